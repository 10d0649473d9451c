"""Writes a Kaldi archive as fast as the disk takes it."""

import os
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import IO, Any

import numpy as np

from asrbatch import kaldi_io

_BATCH_BYTES = 1 << 21


class ArkWriter:
    """Use in a `with` block. A thread writes one batch while the caller makes the next."""

    def __init__(self, file: IO[bytes], binary: bool = True) -> None:
        self._file, self._binary = file, binary
        self._batch: list[Any] = []
        self._position = self._batch_start = 0
        self._thread = ThreadPoolExecutor(1)
        self._writing: Future | None = None

    def __enter__(self) -> "ArkWriter":
        return self

    def __exit__(self, failure: type | None, *_: object) -> None:
        with self._thread:
            if failure is None:
                self._hand_over().result()

    def add(self, key: str, matrix: np.ndarray) -> int:
        """Append `matrix`, which must not change afterwards. Returns its offset, for an scp."""
        name = f"{key} ".encode()
        offset = self._position + len(name)
        if self._binary:
            header = kaldi_io.matrix_header(matrix)
            self._batch += (name, header, np.ascontiguousarray(matrix))
            self._position = offset + len(header) + matrix.nbytes
        else:
            text = kaldi_io.matrix_bytes(matrix, binary=False)
            self._batch += (name, text)
            self._position = offset + len(text)
        if self._position - self._batch_start >= _BATCH_BYTES:
            self._hand_over()
        return offset

    def _hand_over(self) -> Future:
        if self._writing:
            self._writing.result()
        self._writing = self._thread.submit(self._write, self._batch, self._batch_start)
        self._batch, self._batch_start = [], self._position
        return self._writing

    def _write(self, batch: list[Any], start: int) -> None:
        size = self._file.write(b"".join(batch))
        # On Linux this starts the writing back, so that the closing fsync has little left to do.
        with suppress(AttributeError, OSError):
            os.posix_fadvise(self._file.fileno(), start, size, os.POSIX_FADV_DONTNEED)
