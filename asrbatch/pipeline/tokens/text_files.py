"""Reads a byte range of a text file as blocks that split no word."""

import codecs
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from asrbatch import files
from asrbatch.files.text import read_chunks

BLOCK_BYTES = 1 << 19
BETWEEN_LINES, BETWEEN_WORDS = b"\n\r", b"\n\r \t"
_REMOTE_READ_BYTES = 1 << 24


class ByteRange(NamedTuple):
    """Bytes `start` to `end` of a plain UTF-8 file, or (end None) a file to decode whole."""

    location: str
    encoding: str
    cost: int
    start: int = 0
    end: int | None = None


def read_blocks(text: ByteRange, breaks: bytes) -> Iterator[bytes]:
    """Blocks that end at one of the bytes `breaks`. Plain files are not checked; see `check`."""
    if text.end is not None:
        blocks = cut_at(breaks, _read_range(text, text.end, breaks))
        # Drop byte-order marks as decoding does. Looking for one byte first is quicker.
        return (b.replace(codecs.BOM_UTF8, b"") if b"\xef" in b else b for b in blocks)
    chunks = read_chunks(text.location, text.encoding)
    return cut_at(breaks, (small for _, chunk in chunks for small in in_chunks(chunk)))


def check(text: ByteRange) -> None:
    """Raise an error that names the first line of the file that is not text."""
    for _ in read_chunks(text.location, text.encoding):
        pass


def in_chunks(data: bytes) -> Iterator[bytes]:
    return (data[start : start + BLOCK_BYTES] for start in range(0, len(data), BLOCK_BYTES))


def cut_at(breaks: bytes, chunks: Iterable[bytes]) -> Iterator[bytes]:
    held: list[bytes | memoryview] = []
    for chunk in chunks:
        end = max(chunk.rfind(byte) for byte in breaks) + 1
        if end:
            yield b"".join([*held, memoryview(chunk)[:end]])
            held.clear()
        held.append(chunk[end:])
    yield b"".join(held)


def _read_range(text: ByteRange, end: int, breaks: bytes) -> Iterator[bytes]:
    """From the first break at or after the range's start, to the first at or after its end."""
    location = text.location
    start = _next_break(location, text.start, breaks) if text.start else 0
    end = _next_break(location, end, breaks)
    step = _REMOTE_READ_BYTES if files.is_url(location) else BLOCK_BYTES
    for offset in range(start, end, step):
        yield from in_chunks(files.read(location, offset, min(offset + step, end)))


def _next_break(location: str, offset: int, breaks: bytes) -> int:
    while data := files.read(location, offset, offset + (1 << 16)):
        if found := re.compile(b"[%s]" % breaks).search(data):
            return offset + found.start()
        offset += len(data)
    return offset
