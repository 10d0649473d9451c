"""Compressed bytes as a stream, and the seek points from which a gzip file can be taken up."""

import os
import struct
import weakref
import zlib
from collections.abc import Callable, Generator, Iterator
from functools import lru_cache
from threading import Lock
from typing import NamedTuple

from asrbatch import files
from asrbatch.errors import BadAudio
from asrbatch.files.archives.blocks import Blocks

GZIP_MAGIC = b"\x1f\x8b"
# Speech shrinks by half and text by a tenth, so only padding or an attack comes near this.
MAX_RATIO, RATIO_FROM_BYTES = 100, 256 << 20
EXPANDS = f"beyond the limits: over {RATIO_FROM_BYTES >> 20} MB expand more than {MAX_RATIO} times"

_RAW, _GZIP = -zlib.MAX_WBITS, 16 + zlib.MAX_WBITS
_WINDOW_BYTES = 1 << zlib.MAX_WBITS
_TRAILER_BYTES = 8
_INPUT_BYTES, _PIECE_BYTES = 64 << 10, 1 << 20
_POINTS_FOUND = 1024
_POINT = struct.Struct("<3q")

# Yields the expanded bytes in pieces, and returns where the compressed ones end.
Pieces = Generator[bytes | memoryview, None, int]


def most_expanded(packed_bytes: int) -> int:
    return max(RATIO_FROM_BYTES, MAX_RATIO * packed_bytes)


class SeekPoint(NamedTuple):
    packed: int = 0  # its position in the file
    expanded: int = 0
    packed_end: int = 0  # by when the members that start after this point have ended
    window: bytes = b""  # the bytes before it; none where a gzip stream starts

    def to_bytes(self) -> bytes:
        return _POINT.pack(*self[:3]) + self.window

    @classmethod
    def from_bytes(cls, data: bytes) -> "SeekPoint":
        return cls._make([*_POINT.unpack_from(data), data[_POINT.size :]])


class Expanded:
    """Bytes by position, from a function that gives them in pieces. Going back calls it again."""

    def __init__(self, pieces: Callable[[], Iterator[bytes | memoryview]]) -> None:
        self._new_pieces, self._first = pieces, 0
        self._restart()

    def offer(self, pieces: Callable[[], Iterator[bytes | memoryview]], first: int) -> None:
        """Nothing before `first` will be read again, and these pieces begin there."""
        self._new_pieces, self._first = pieces, first
        if first > self._end + _PIECE_BYTES or not self._end:
            self._restart()

    def _restart(self) -> None:
        self._pieces, self._piece = self._new_pieces(), memoryview(b"")
        self._start = self._end = self._first

    def read(self, start: int, count: int) -> bytes | memoryview:
        if start < self._start:
            self._restart()
        parts, end = [], start + count
        while True:
            if start < self._end:
                parts.append(self._piece[max(0, start - self._start) : end - self._start])
            if end <= self._end or (piece := next(self._pieces, None)) is None:
                return parts[0] if len(parts) == 1 else b"".join(parts)
            self._piece, self._start = memoryview(piece), self._end
            self._end += len(piece)


def inflate(file: Blocks, position: int, kind: int = _RAW, window: bytes = b"") -> Pieces:
    decompressor = zlib.decompressobj(kind, window)
    while not decompressor.eof:
        data = file.read(position, _INPUT_BYTES)
        try:
            piece = decompressor.decompress(data, _PIECE_BYTES)
        except zlib.error as error:
            raise _damaged(error) from None
        if not data and not piece and not decompressor.eof:
            raise _truncated()
        left = decompressor.unused_data if decompressor.eof else decompressor.unconsumed_tail
        position += len(data) - len(left)
        yield piece
    return position


def gunzip(file: Blocks, point: SeekPoint) -> Pieces:
    """From a seek point to the end of the file, which may be several gzip streams."""
    position = point.packed
    if point.window:
        position = (yield from inflate(file, position, _RAW, point.window)) + _TRAILER_BYTES
    while file.read(position, 2) == GZIP_MAGIC:
        position = yield from inflate(file, position, _GZIP)
    return position


class FirstPass:
    """Expands a gzip file, checks its checksums, and notes a seek point every `spacing` bytes."""

    def __init__(self, file: Blocks, spacing: int) -> None:
        self._file, self._spacing = file, spacing
        self.points = [SeekPoint()]
        self.packed = self.expanded = 0

    def pieces(self) -> Iterator[bytes | memoryview]:
        checked = SeekPoint()
        while self._file.read(start := self.packed, 2) == GZIP_MAGIC:
            if self.points[-1].expanded == self.expanded:  # the last stream's end is no point
                self.points[-1] = SeekPoint(start, self.expanded)
            elif self._is_due():
                self.points.append(SeekPoint(start, self.expanded))
            # zlib_state never frees a decompressor, and bgzip would need one for every 64 kB.
            is_bgzip = self._file.read(start + 12, 2) == b"BC"
            for piece in self._short_stream() if is_bgzip else self._noting_points():
                self.expanded += len(piece)
                yield piece
                if (expanded := self.expanded - checked.expanded) > RATIO_FROM_BYTES:
                    if expanded > most_expanded(self.packed - checked.packed):
                        raise BadAudio(EXPANDS)
                    checked = SeekPoint(self.packed, self.expanded)

    def _is_due(self) -> bool:
        return self.packed - self.points[-1].packed >= self._spacing

    def _short_stream(self) -> Iterator[bytes | memoryview]:
        self.packed = yield from inflate(self._file, self.packed, _GZIP)

    def _noting_points(self) -> Iterator[bytes]:
        from zlib_state import Decompressor

        decompressor, start, fed = Decompressor(_GZIP), self.packed, self.packed
        first = self.expanded
        while not decompressor.eof():
            if count := decompressor.needs_input():
                if not (data := self._file.read(fed, count)):
                    raise _truncated()
                fed += decompressor.feed_input(data)
            try:
                piece = decompressor.read()
            except RuntimeError as error:
                raise _damaged(error) from None
            self.packed = start + decompressor.total_in()
            yield piece
            at_block = decompressor.block_boundary() and not decompressor.eof()
            if at_block and self._is_due() and self.expanded - first >= _WINDOW_BYTES:
                window, spare_bits, _ = decompressor.get_state()
                if not spare_bits:  # Python's zlib can start only at a whole byte
                    self.points.append(SeekPoint(self.packed, self.expanded, 0, window))


def find_seek_point(location: str, offset: int) -> SeekPoint:
    """For a caller without a listing. A process passes through a file once, as far as asked."""
    key = location, next(files.stamps([location])), os.getpid()
    first_pass, stream, lock = _pass_so_far(*key)
    with lock:
        if offset > first_pass.expanded:
            try:
                stream.read(offset, 0)
            except BaseException:
                _pass_so_far.cache_clear()
                raise
        return next(point for point in reversed(first_pass.points) if point.expanded <= offset)


@lru_cache(maxsize=4)
def _pass_so_far(location: str, *_: object) -> tuple[FirstPass, Expanded, Lock]:
    file = Blocks(location)
    first_pass = FirstPass(file, max(_PIECE_BYTES, file.size // _POINTS_FOUND))
    weakref.finalize(first_pass, file.close)
    return first_pass, Expanded(first_pass.pieces), Lock()


def _truncated() -> BadAudio:
    return BadAudio("truncated: its compressed data ends early")


def _damaged(error: Exception) -> BadAudio:
    return BadAudio(f"damaged: {str(error).rpartition(': ')[2]} in its compressed data")
