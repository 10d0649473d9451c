"""Kaldi's compressed matrices, against the bytes of copy-feats --compress."""

import numpy as np
import pytest

import asrbatch
from asrbatch.errors import UsageError
from asrbatch.exports import kaldi as kaldi_export
from asrbatch.kaldi_io.writer import ArkWriter
from tests.exports.common import read_list, validate_data_dir
from tests.support import DEMO_CORPUS, cli, kaldi


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    out = tmp_path_factory.mktemp("demo") / "out"
    return asrbatch.run(DEMO_CORPUS / "en1", out, tokenizer=None, quiet=True)


def test_any_matrix_has_kaldis_bytes(tmp_path):
    random, matrices = np.random.default_rng(0), []
    for rows in [*range(1, 14), *random.integers(14, 700, 30)]:
        values = random.normal(random.normal(0, 20), 10 ** random.uniform(-3, 3), (rows, 7))
        flat_ends = np.c_[values, np.full((rows, 2), [values.min(), values.max()])]
        matrices += [values, values.round(), flat_ends, np.full((rows, 3), values[0, 0])]
    for name in ("add", "add_compressed"):
        with open(tmp_path / name, "wb") as file, ArkWriter(file) as ark:
            for number, matrix in enumerate(matrices):
                getattr(ark, name)(f"m{number}", matrix.astype(np.float32))
    kaldi("copy-feats --compress=true ark:add ark:- | cmp - add_compressed", cwd=tmp_path)


def test_an_export_is_what_kaldi_makes_of_the_plain_one(demo, tmp_path):
    dest = tmp_path / "data"
    asrbatch.export(demo, "kaldi", dest)
    plain = read_list(dest / "feats.scp")
    kaldi("copy-feats --compress=true scp:feats.scp ark:- | copy-feats ark:- ark:../theirs", dest)
    cli("export", demo.generation.out, "kaldi", dest, "--compress")
    validate_data_dir(dest)
    kaldi("copy-feats scp:feats.scp ark:- | cmp - ../theirs", dest)
    first = next(iter(plain))  # an earlier list must not find other bytes at its offsets
    assert read_list(dest / "feats.scp")[first].split(":")[0] != plain[first].split(":")[0]


def test_a_matrix_too_long_to_hold_stays_plain(demo, tmp_path, monkeypatch):
    most = int(demo.lengths.max()) * demo.dim - 1
    monkeypatch.setattr(kaldi_export, "_MOST_COMPRESSED_VALUES", most)
    asrbatch.export(demo, "kaldi", tmp_path / "data", compress=True)
    validate_data_dir(tmp_path / "data")
    ark = next(tmp_path.rglob("1.ark")).read_bytes()
    assert ark.count(b" \0BFM ") == (demo.lengths == demo.lengths.max()).sum()


def test_other_targets_refuse_it(demo, tmp_path):
    with pytest.raises(UsageError, match="drop it for lhotse"):
        asrbatch.export(demo, "lhotse", tmp_path / "cuts", compress=True)
