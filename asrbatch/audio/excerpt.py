"""What a decoding library is given to read."""

import io
import os
from bisect import bisect
from collections.abc import Sequence
from typing import Any

from asrbatch.audio.byte_reader import ByteReader


class Excerpt(io.RawIOBase):
    """Part of a source as a file.

    `patches`, in order of position, are shown in place of what is there. With a `claimed_size`,
    reading stops at the true end, but a seek past it finds zeros. A library takes a failed read for
    the end of the file, so a fault is kept for `check` to raise afterwards.
    """

    def __init__(
        self,
        source: ByteReader,
        start: int,
        end: int,
        patches: Sequence[tuple[int, bytes]] = (),
        claimed_size: int = 0,
    ) -> None:
        self._source, self._start, self._length = source, start, end - start
        self._patches = patches
        self.size = claimed_size or self._length
        self.fault: BaseException | None = None
        self._position = 0

    def readinto(self, buffer: Any) -> int:
        try:
            data = b"" if self.fault else self._peek(self._position, len(buffer))
        except BaseException as error:
            self.fault, data = error, b""
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)

    def _peek(self, position: int, count: int) -> bytes | memoryview:
        if position > self._length:
            return bytes(max(0, min(count, self.size - position)))
        data = self._source.read(self._start + position, min(count, self._length - position))
        if not self._patches:
            return data
        patched = bytearray(data)
        first, stop = (bisect(self._patches, (at,)) for at in (position, position + len(data)))
        for at, patch in self._patches[max(0, first - 1) : stop]:
            offset = max(0, at - position)
            part = patch[max(0, position - at) :][: len(data) - offset]
            patched[offset : offset + len(part)] = part
        return memoryview(patched)

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = min(max(0, offset + (0, self._position, self.size)[whence]), 1 << 62)
        return self._position

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def check(self) -> None:
        if self.fault:
            raise self.fault
