"""Reads a stretch of a text file, plain or compressed, as blocks of UTF-8."""

import codecs
import os
import re
from collections.abc import Iterable, Iterator
from importlib import import_module
from typing import IO, NamedTuple

from asrbatch import files
from asrbatch.errors import AsrbatchError

BLOCK_BYTES = 1 << 19
BETWEEN_LINES, BETWEEN_WORDS = b"\n\r", b"\n\r \t"
_REMOTE_READ_BYTES = 1 << 24
_COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".xz": "lzma", ".zst": "zstandard"}
# How those four, zip and tar begin.
_PACKED = re.compile(rb"(?s)\x1f\x8b|BZh[1-9]1AY|\xfd7zXZ|\x28\xb5\x2f\xfd|PK\x03\x04|.{257}ustar")


class ByteRange(NamedTuple):
    """Bytes `start` to `end` of a plain UTF-8 file, or (end None) a file to decode whole."""

    location: str
    encoding: str
    cost: int
    start: int = 0
    end: int | None = None


def compression_of(location: str) -> str | None:
    """The library that unpacks this file, if its name asks for one."""
    return _COMPRESSIONS.get(os.path.splitext(location.partition("?")[0])[1].lower())


def read_blocks(stretch: ByteRange, breaks: bytes) -> Iterator[bytes]:
    """Blocks that end at one of the bytes `breaks`. Plain files are not checked; see `check`."""
    chunks = _decode(stretch) if stretch.end is None else _read_range(stretch, breaks)
    return cut_at(breaks, chunks)


def check(stretch: ByteRange) -> None:
    """Raise an error that names the first line of the file that is not text."""
    for _ in _decode(stretch):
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


def _read_range(stretch: ByteRange, breaks: bytes) -> Iterator[bytes]:
    """From the first break at or after the stretch's start, to the first at or after its end."""
    assert stretch.end is not None
    location = stretch.location
    start = _next_break(location, stretch.start, breaks) if stretch.start else 0
    end = _next_break(location, stretch.end, breaks)
    step = _REMOTE_READ_BYTES if files.is_url(location) else BLOCK_BYTES
    for offset in range(start, end, step):
        data = files.read(location, offset, min(offset + step, end))
        yield from in_chunks(data if offset else data.removeprefix(codecs.BOM_UTF8))


def _next_break(location: str, offset: int, breaks: bytes) -> int:
    # Starting a byte early keeps the request within the file, as S3 demands.
    while len(data := files.read(location, offset - 1, offset + (1 << 16))) > 1:
        if found := re.compile(b"[%s]" % breaks).search(data, 1):
            return offset - 1 + found.start()
        offset += len(data) - 1
    return offset


def _decode(stretch: ByteRange) -> Iterator[bytes]:
    decoder = codecs.getincrementaldecoder(stretch.encoding)()
    line, first = 1, True
    for chunk in _read_stream(stretch.location):
        try:
            text, fault = decoder.decode(chunk, final=not chunk), "there is a NUL byte"
        except UnicodeError as error:
            before = getattr(error, "object", b"")[: getattr(error, "start", 0)]
            text = before.decode(stretch.encoding, "ignore") + "\0"
            fault = f"this is not {stretch.encoding}"
        if "\0" in text:
            if first and _PACKED.match(chunk):
                raise AsrbatchError(
                    f"{stretch.location} is an archive, or compressed under another name; unpack "
                    f"it, or give compressed text its ending ({', '.join(_COMPRESSIONS)})"
                )
            line += text.count("\n", 0, text.index("\0"))
            raise AsrbatchError(
                f"{stretch.location}, line {line}: {fault}; mend the line, or name the file's "
                "encoding with --encoding (cp949, utf-16, latin-1 ...)"
            )
        line += text.count("\n")
        yield (text.removeprefix("\ufeff") if first else text).encode()
        first = False


def _read_stream(location: str) -> Iterator[bytes]:
    """The file's chunks, decompressed, and then an empty one."""
    library = compression_of(location)
    with files.open_read(location) as file:
        try:
            if library == "zstandard":
                yield from _read_zstd(file)
            else:
                stream = import_module(library).open(file) if library else file
                yield from iter(lambda: stream.read(BLOCK_BYTES), b"")
        except Exception as error:  # Each compression library has errors of its own.
            cause = f"cannot read {location} to its end ({error}); check that the file is whole"
            raise AsrbatchError(cause) from None
    yield b""


def _read_zstd(file: IO[bytes]) -> Iterator[bytes]:
    """Frame by frame, since the library's own reader takes a truncated file for a whole one."""
    import zstandard

    frame, data = None, b""
    while data := data or file.read(BLOCK_BYTES // 8):
        frame = frame or zstandard.ZstdDecompressor().decompressobj()
        yield from in_chunks(frame.decompress(data))
        frame, data = (None, frame.unused_data) if frame.eof else (frame, b"")
    if frame:
        raise EOFError("it stops within a frame")
