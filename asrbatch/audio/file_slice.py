"""A range of a recording's bytes, as the file object that FFmpeg reads."""

import io
import os
from typing import Any

from asrbatch.audio.byte_reader import ByteReader


class FileSlice(io.RawIOBase):
    """FFmpeg may take a failed read for the end of the file, so `check` raises the error later."""

    def __init__(self, reader: ByteReader, start: int, end: int) -> None:
        self._reader, self._start, self.size = reader, start, end - start
        self._error: BaseException | None = None
        self._position = 0

    def readinto(self, buffer: Any) -> int:
        count = min(len(buffer), self.size - self._position)
        if self._error or count <= 0:
            return 0
        try:
            data = self._reader.read(self._start + self._position, count)
        except BaseException as error:
            self._error = error
            return 0
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = min(max(0, offset + (0, self._position, self.size)[whence]), 1 << 62)
        return self._position

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def check(self) -> None:
        if self._error:
            raise self._error
