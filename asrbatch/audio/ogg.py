"""Check an Ogg file's pages and find its links, so that libsndfile decodes all of it.

Left alone, it stops after the first of several joined files, and passes over a damaged page,
which shifts everything after it.
"""

import struct
import zlib

from asrbatch.audio import sndfile, tags
from asrbatch.audio.recording import Recording
from asrbatch.audio.source import Excerpt, Source
from asrbatch.errors import BadAudio

MAGIC = b"OggS"
_PAGE = struct.Struct("<4sxB8xII4xB")  # magic, flags, stream, page number, segments
_FIRST, _LAST = 2, 4
_MIRRORED = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))


def open_ogg(source: Source, start: int) -> Recording:
    links: list[int] = []
    next_pages: dict[int, int] = {}
    position, flags, fault = start, 0, None
    ends: list[int] = []
    while position < source.size:
        head = source.read(position, _PAGE.size + 255)
        if flags & _LAST and head[:4] != MAGIC:
            if (after := tags.skip_tags(source, position)) > position:
                position = after
                continue
            if MAGIC not in bytes(source.read(position, tags.MAX_TRAILER_BYTES)):
                break
        was_first = flags & _FIRST
        magic, flags, stream, number, segments = _PAGE.unpack(
            bytes(head[: _PAGE.size]).ljust(_PAGE.size, b"\0")
        )
        size = _PAGE.size + segments + sum(head[_PAGE.size : _PAGE.size + segments])
        page = source.read(position, size)
        if len(page) < size and MAGIC.startswith(magic.rstrip(b"\0")):
            fault = BadAudio("truncated: the Ogg file ends within a page")
            break
        in_order = flags & _FIRST or next_pages.get(stream) == number
        if magic != MAGIC or not in_order or not _checksum_holds(page):
            fault = BadAudio(f"damaged: an Ogg page is missing or corrupt at byte {position:,}")
            break
        next_pages[stream] = number + 1
        if flags & _FIRST and not was_first:
            links.append(position)
            ends.append(position)
        position = ends[-1] = position + size
    streams = [Excerpt(source, *link) for link in zip(links, ends, strict=True)]
    if fault and not streams:
        raise fault
    return sndfile.open_streams(streams, fault)


def _checksum_holds(page: memoryview) -> bool:
    """Ogg's CRC is zlib's with every bit order reversed, and without its two inversions."""
    mirrored = bytearray(page).translate(_MIRRORED)
    stored = int.from_bytes(mirrored[22:26], "big")
    mirrored[22:26] = bytes(4)
    return zlib.crc32(mirrored, 0xFFFFFFFF) ^ 0xFFFFFFFF == stored
