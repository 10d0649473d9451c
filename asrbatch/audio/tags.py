"""Tell audio from the tags and chunks that stand before and after it."""

import re
import struct

import numpy as np

from asrbatch.audio.byte_reader import ByteReader

MAX_TRAILER_BYTES = 1 << 20
CHUNK_NAME = re.compile(rb"[A-Za-z_][\w ]{3}")
_ID3V1_BYTES = 128
_APE_HEADER_BYTES = 32


def skip_tags(source: ByteReader, position: int) -> int:
    """The position after the ID3 and APE tags that start at `position`, if any."""
    while True:
        head = bytes(source.read(position, 16))
        if head.startswith(b"ID3") and len(head) >= 10 and head[3] < 5:
            size = head[6] << 21 | head[7] << 14 | head[8] << 7 | head[9]
            position += size + (20 if head[5] & 0x10 else 10)
        elif head.startswith(b"TAG"):
            position += _ID3V1_BYTES
        elif head.startswith(b"APETAGEX"):
            position += _APE_HEADER_BYTES + int.from_bytes(head[12:], "little")
        else:
            return position


def end_before_tags(tail: memoryview) -> int:
    """Where the APE and ID3v1 tags at the end of a file start within its `tail`."""
    end = len(tail)
    if end >= _ID3V1_BYTES and tail[-_ID3V1_BYTES:][:3] == b"TAG":
        end -= _ID3V1_BYTES
    if end >= _APE_HEADER_BYTES and tail[end - _APE_HEADER_BYTES :][:8] == b"APETAGEX":
        size, _, flags = struct.unpack_from("<III", tail, end - 20)
        end = max(0, end - size - (_APE_HEADER_BYTES if flags >> 31 else 0))
    return end


def end_before_chunks(tail: memoryview, order: str) -> int:
    """Where the audio ends within the `tail` of a WAV file whose header does not say.

    Chunks are known by their sizes, which lead from one to the next and exactly to the end.
    """
    end = end_before_tags(tail)
    start = max(0, end - MAX_TRAILER_BYTES)
    data = np.frombuffer(tail[start:end], np.uint8)
    if len(data) < 8:
        return end
    text = (data - np.uint8(32)) < 95
    small_size = (data[7:] if order == "<" else data[4:-3]) == 0
    candidates = np.flatnonzero(text[:-7] & text[1:-6] & text[2:-5] & text[3:-4] & small_size)
    boundaries = {end}
    for position in (candidates[::-1] + start).tolist():
        name, size = struct.unpack_from(order + "4sI", tail, position)
        after = position + 8 + size
        if size and CHUNK_NAME.match(name) and boundaries & {after, after + size % 2}:
            boundaries.add(position)
    return min(boundaries)
