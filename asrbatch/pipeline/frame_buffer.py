"""Holds one utterance's frames until it is known to be whole: in memory, or on disk if long."""

import tempfile
from typing import IO

import numpy as np

from asrbatch import files

_MEMORY_BYTES = 16 << 20


class FrameBuffer:
    def __init__(self) -> None:
        self.frames = 0
        self._blocks: list[np.ndarray] = []
        self._file: IO[bytes] | None = None

    def append(self, block: np.ndarray) -> None:
        self.frames += len(block)
        self._dim = block.shape[1]
        self._blocks.append(block)
        if self.frames * self._dim * block.itemsize > _MEMORY_BYTES:
            try:
                self._file = self._file or tempfile.TemporaryFile()  # noqa: SIM115
                self._file.writelines(np.ascontiguousarray(held).data for held in self._blocks)
                self._file.flush()
            except OSError as error:
                raise files.storage_error(tempfile.gettempdir(), error) from error
            self._blocks = []

    def rows(self, start: int, end: int) -> np.ndarray:
        if self._file:
            self._file.seek(start * self._dim * 4)
            data = self._file.read((end - start) * self._dim * 4)
            return np.frombuffer(data, np.float32).reshape(-1, self._dim)
        if len(self._blocks) > 1:
            self._blocks = [np.concatenate(self._blocks)]
        return self._blocks[0][start:end]

    def close(self) -> None:
        if self._file:
            self._file.close()
