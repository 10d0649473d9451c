"""Check an Ogg file's pages and find its links, so that libsndfile decodes all of it.

Left alone, it stops after the first of several joined files, and passes over a damaged page,
which shifts everything after it.
"""

import struct
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from asrbatch.audio import ffmpeg, opus, sndfile, tags
from asrbatch.audio.byte_reader import ByteReader
from asrbatch.audio.excerpt import Excerpt
from asrbatch.audio.recording import Recording
from asrbatch.errors import BadAudio

MAGIC = b"OggS"
_HEADER = struct.Struct("<4sxBqII4xB")  # magic, flags, time stamp, stream, page number, segments
_STAMP, _CHECKSUM = slice(6, 14), slice(22, 26)
_FIRST, _LAST = 2, 4
_MIRRORED = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))


class _Page(NamedTuple):
    position: int
    data: memoryview
    flags: int
    stamp: int
    stream: int
    body_offset: int


@dataclass
class _Link:
    start: int
    stream: int
    clock: opus.Clock | None
    end: int = 0
    patches: list[tuple[int, bytes]] = field(default_factory=list)

    def add(self, page: _Page) -> None:
        self.end = page.position + len(page.data)
        if self.clock and page.stream == self.stream:
            lacing, body = page.data[_HEADER.size : page.body_offset], page.data[page.body_offset :]
            stamp = self.clock.stamp(lacing, body, page.stamp, bool(page.flags & _LAST))
            if stamp != page.stamp:
                data = bytearray(page.data)
                data[_STAMP] = stamp.to_bytes(8, "little")
                data[_CHECKSUM] = _checksum(data)
                self.patches.append((page.position - self.start, bytes(data[: _HEADER.size])))


def open_ogg(source: ByteReader, start: int) -> Recording:
    links: list[_Link] = []
    fault, was_first = None, 0
    try:
        for page in _pages(source, start):
            if page.flags & _FIRST and not was_first:
                is_opus = page.data[page.body_offset :][:8] == opus.MAGIC
                links.append(_Link(page.position, page.stream, opus.Clock() if is_opus else None))
            links[-1].add(page)
            was_first = page.flags & _FIRST
    except BadAudio as error:
        if not links:
            raise
        fault = error
    streams = [Excerpt(source, link.start, link.end, link.patches) for link in links]
    try:
        return sndfile.open_streams(streams, fault)
    except sndfile.Refused:
        # The pages are sound, so they hold another codec.
        return ffmpeg.open_with_ffmpeg(source, start, "ogg")


def _pages(source: ByteReader, position: int) -> Iterator[_Page]:
    next_numbers: dict[int, int] = {}
    flags = 0
    while position < source.size:
        head = bytes(source.read(position, _HEADER.size + 255))
        if flags & _LAST and not head.startswith(MAGIC):
            if (after := tags.skip_tags(source, position)) > position:
                position = after
                continue
            if MAGIC not in bytes(source.read(position, tags.MAX_TRAILER_BYTES)):
                return
        fields = _HEADER.unpack_from(head.ljust(_HEADER.size, b"\0"))
        magic, flags, stamp, stream, number, segments = fields
        body_offset = _HEADER.size + segments
        size = body_offset + sum(head[_HEADER.size : body_offset])
        data = source.read(position, size)
        if len(data) < size and MAGIC.startswith(head[:4]):
            raise BadAudio("truncated: the Ogg file ends within a page")
        in_order = flags & _FIRST or next_numbers.get(stream) == number
        if magic != MAGIC or not in_order or _checksum(data) != head[_CHECKSUM]:
            raise BadAudio(f"damaged: an Ogg page is missing or corrupt at byte {position:,}")
        yield _Page(position, data, flags, stamp, stream, body_offset)
        next_numbers[stream] = number + 1
        position += size


def _checksum(page: memoryview | bytearray) -> bytes:
    """Ogg's CRC is zlib's with every bit order reversed, and without its two inversions."""
    mirrored = bytearray(page).translate(_MIRRORED)
    mirrored[_CHECKSUM] = bytes(4)
    return (zlib.crc32(mirrored, 0xFFFFFFFF) ^ 0xFFFFFFFF).to_bytes(4, "big").translate(_MIRRORED)
