"""Check an Ogg file's pages, and split it into the files that were joined to make it.

A decoder alone would skip a damaged page, which shifts all later audio.
"""

import struct
import zlib
from collections.abc import Iterator

from asrbatch.audio import ffmpeg, sndfile, tags
from asrbatch.audio.byte_reader import ByteReader
from asrbatch.audio.decoded import DecodedAudio, concatenate
from asrbatch.errors import BadAudio

MAGIC = b"OggS"
_HEADER = struct.Struct("<4sxB8xII4xB")  # magic, flags, stream, page number, segments
_CHECKSUM = slice(22, 26)
_FIRST, _LAST = 2, 4  # flags of a stream's first and last page
_MIRRORED = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))


def open_ogg(source: ByteReader, start: int) -> DecodedAudio:
    ends: dict[int, int] = {}  # of each joined file, by its start
    fault, was_first = None, 0
    try:
        for position, size, flags in _pages(source, start):
            if flags & _FIRST and not was_first:
                start = position
            ends[start], was_first = position + size, flags & _FIRST
    except BadAudio as error:
        if not ends:
            raise
        fault = error
    return concatenate((_open_part(source, *span) for span in ends.items()), len(ends), fault)


def _open_part(source: ByteReader, start: int, end: int) -> DecodedAudio:
    # FFmpeg is much faster on Opus, but reorders surround channels and miscounts short Vorbis.
    packet = bytes(source.read(start + _HEADER.size + 1, 10))
    if packet.startswith(b"\x01vorbis") or (packet.startswith(b"OpusHead") and packet[-1] > 2):
        return sndfile.open_range(source, b"", start, end, 0)
    return ffmpeg.open_range(source, start, end, "ogg")


def _pages(source: ByteReader, position: int) -> Iterator[tuple[int, int, int]]:
    """The position, size and flags of each page, up to the first bad one."""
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
        magic, flags, stream, number, segments = fields
        size = _HEADER.size + segments + sum(head[_HEADER.size :][:segments])
        data = source.read(position, size)
        if len(data) < size and MAGIC.startswith(head[:4]):
            raise BadAudio("truncated: the Ogg file ends within a page")
        in_order = flags & _FIRST or next_numbers.get(stream) == number
        if magic != MAGIC or not in_order or _checksum(data) != head[_CHECKSUM]:
            raise BadAudio(f"damaged: an Ogg page is missing or corrupt at byte {position:,}")
        yield position, size, flags
        next_numbers[stream] = number + 1
        position += size


def _checksum(page: memoryview) -> bytes:
    """Ogg's CRC is zlib's with every bit order reversed, and without its two inversions."""
    mirrored = bytearray(page).translate(_MIRRORED)
    mirrored[_CHECKSUM] = bytes(4)
    return (zlib.crc32(mirrored, 0xFFFFFFFF) ^ 0xFFFFFFFF).to_bytes(4, "big").translate(_MIRRORED)
