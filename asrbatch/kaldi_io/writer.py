"""Writes a Kaldi archive as fast as the disk takes it."""

import os
from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import IO, Any

import numpy as np

from asrbatch import kaldi_io
from asrbatch.files.local import start_writeback
from asrbatch.kaldi_io.compression import compress

_BATCH_BYTES = 1 << 20  # small enough for the cache, and for the allocator to reuse
_BATCH_PIECES = 1024  # the most that one writev takes


class ArkWriter:
    """Use in a `with` block.

    With `overlap`, a thread writes one batch while the caller makes the next. That pays only when
    a core is free.
    """

    def __init__(self, file: IO[bytes], binary: bool = True, overlap: bool = False) -> None:
        self._file, self._binary, self._overlap = file, binary, overlap
        self._batch: list[Any] = []
        self._position = self._batch_start = 0
        self._thread = ThreadPoolExecutor(1)
        self._writing: Future | None = None

    def __enter__(self) -> "ArkWriter":
        return self

    def __exit__(self, failure: type | None, *_: object) -> None:
        with self._thread:
            if failure is None:
                self._flush()
                self._wait()

    def add(self, key: str, matrix: np.ndarray) -> int:
        """Append `matrix`, which must not change afterwards. Returns its offset, for an scp."""
        if self._binary:
            return self.add_blocks(key, len(matrix), [matrix])
        offset = self._append(f"{key} ".encode())
        self._append(kaldi_io.matrix_bytes(matrix, binary=False))
        return offset

    def add_blocks(self, key: str, rows: int, blocks: Iterable[np.ndarray]) -> int:
        """The same in binary, for a matrix that comes some rows at a time."""
        offset = self._append(f"{key} ".encode())
        for block in blocks:
            if self._position == offset:
                self._append(kaldi_io.matrix_header(block, rows))
            self._append(np.ascontiguousarray(block), block.nbytes)
        return offset

    def add_compressed(self, key: str, matrix: np.ndarray) -> int:
        """The same as copy-feats --compress writes it, for a float32 matrix with rows."""
        offset = self._append(f"{key} ".encode())
        self._append(kaldi_io.BINARY + compress(matrix))
        return offset

    def _append(self, data: Any, size: int = 0) -> int:
        self._batch.append(data)
        self._position += size or len(data)
        if self._position - self._batch_start >= _BATCH_BYTES or len(self._batch) == _BATCH_PIECES:
            self._flush()
        return self._position

    def _wait(self) -> None:
        if self._writing:
            self._writing.result()

    def _flush(self) -> None:
        batch = self._batch, self._position - self._batch_start
        self._batch, self._batch_start = [], self._position
        if self._overlap:
            self._wait()
            self._writing = self._thread.submit(self._write, *batch)
        else:
            self._write(*batch)

    def _write(self, batch: list[Any], size: int) -> None:
        written = os.writev(self._file.fileno(), batch)
        if written < size:  # a signal, or a full disk
            self._file.write(b"".join(batch)[written:])
        start_writeback(self._file)
