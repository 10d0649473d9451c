import os

import numpy as np
import pytest

from asrbatch import kaldi_io
from asrbatch.kaldi_io.writer import ArkWriter


@pytest.mark.parametrize("overlap", [False, True])
@pytest.mark.parametrize("cut_short", [False, True])
def test_every_byte_is_written_once_in_order(tmp_path, monkeypatch, overlap, cut_short):
    random = np.random.default_rng(0)
    lengths = [0, *random.integers(0, 3, 2000), 50_000, 1, 30_000]  # many pieces, then large ones
    matrices = [random.random((length, 13), np.float32) for length in lengths]
    if cut_short:

        def write_a_third(descriptor, pieces):
            data = b"".join(pieces)
            return os.write(descriptor, data[: len(data) // 3])

        monkeypatch.setattr(os, "writev", write_a_third)
    with open(tmp_path / "a.ark", "wb") as file, ArkWriter(file, overlap=overlap) as ark:
        offsets = [ark.add("key", matrix) for matrix in matrices]
    entries = [b"key " + kaldi_io.matrix_bytes(matrix) for matrix in matrices]
    assert (tmp_path / "a.ark").read_bytes() == b"".join(entries)
    assert offsets == (np.cumsum([0, *map(len, entries[:-1])]) + len("key ")).tolist()
