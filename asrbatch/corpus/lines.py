"""Text files to Arrow columns of lines, a block at a time."""

import codecs
import io
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from asrbatch import files
from asrbatch.corpus.arrays import Column, batches, cut, flags, in_threads, whole
from asrbatch.corpus.origin import Origin
from asrbatch.errors import AsrbatchError

MAX_LINE_BYTES = 16 << 20
BLOCK_BYTES = 4 << 20

_REMOTE_READERS = 16
_SMALL_FILE_BYTES = 1 << 16


@dataclass
class Lines:
    """The lines of a file, or of several, that are not blank; without their line ends."""

    text: pa.ChunkedArray
    origin: Origin

    def cut(self, separator: str | None) -> tuple[Column, Column]:
        """Each line before and after its first `separator`. The lines are freed on the way."""
        chunks, self.text = self.text.chunks, pa.chunked_array([], pa.string())
        return cut(chunks, separator)


@contextmanager
def opened(location: str) -> Iterator[IO[bytes]]:
    """The file's bytes, unzipped if its name ends in .gz."""
    try:
        with files.open_read(location) as file:
            zipped = location.lower().endswith(".gz")
            yield io.BufferedReader(pa.CompressedInputStream(file, "gzip")) if zipped else file
    except (FileNotFoundError, NotADirectoryError):
        raise AsrbatchError(f"{location} does not exist; check the path") from None
    except OSError as error:
        if str(error).startswith(("zlib", "Truncated")):
            raise AsrbatchError(f"{location} is no whole gzip file; copy it again") from None
        raise files.storage_error(location, error) from error


class NotText(AsrbatchError):
    """A file is not in the encoding that it was read in."""


def _not_text(location: str, line: int, encoding: str) -> NotText:
    others = " or ".join([name for name in ("utf-8", "cp949", "utf-16") if name != encoding][:2])
    return NotText(
        f"{location} line {line} is not {encoding} text; "
        f"mend that line, or name the file's encoding with --encoding, such as {others}"
    )


def too_long(place: str) -> AsrbatchError:
    return AsrbatchError(
        f"{place} is longer than the limit of {MAX_LINE_BYTES >> 20} MB; is this the right file?"
    )


def count_lines(block: bytes) -> int:
    if len(block) < _SMALL_FILE_BYTES:
        return block.count(b"\n")
    return int(np.count_nonzero(np.frombuffer(block, np.uint8) == 10))


def _decode(decoder: Any, data: bytes, final: bool, location: str, line: int, encoding: str) -> str:
    """The text of `data`, which starts on `line`. Joined files have byte-order marks inside."""
    try:
        text = decoder.decode(data, final)
    except UnicodeError as error:
        before = getattr(error, "object", b"")[: getattr(error, "start", 0)]
        raise _not_text(location, line + before.count(b"\n"), encoding) from None
    if (zero := text.find("\0")) >= 0:
        raise _not_text(location, line + text.count("\n", 0, zero), encoding)
    return text.replace("\ufeff", "")


def _decoder(encoding: str) -> io.IncrementalNewlineDecoder:
    return io.IncrementalNewlineDecoder(codecs.getincrementaldecoder(encoding)(), translate=True)


def read_chunks(location: str, encoding: str) -> Iterator[tuple[int, bytes]]:
    """The file as UTF-8 with Unix line ends, cut anywhere, and the line where each piece starts."""
    decoder, line, size, final = _decoder(encoding), 1, _SMALL_FILE_BYTES, False
    with opened(location) as file:
        while not final:
            data = file.read(size)
            size, final = BLOCK_BYTES if len(data) == size else size, not data
            if encoding == "utf-8" and (plain := _plain_lines(data)):
                head = _decode(decoder, data[: plain.start], False, location, line, encoding)
                last = line + count_lines(data)
                tail = _decode(decoder, data[plain.stop :], False, location, last, encoding)
                chunk = b"".join([head.encode(), memoryview(data)[plain], tail.encode()])
            else:
                chunk = _decode(decoder, data, final, location, line, encoding).encode()
            if chunk:
                yield line, chunk
                line += count_lines(chunk)


def _plain_lines(data: bytes) -> slice | None:
    """A large block's inner lines, if decoding, which holds Python's lock, would not alter them."""
    if len(data) < _SMALL_FILE_BYTES or b"\r" in data or b"\0" in data or b"\n" not in data:
        return None
    inner = slice(data.index(b"\n") + 1, data.rindex(b"\n") + 1)
    if data.isascii():
        return inner
    if b"\xef" in data and codecs.BOM_UTF8 in data:
        return None
    ends = pa.py_buffer(np.array([inner.start, inner.stop], np.int32))
    try:
        pa.StringArray.from_buffers(1, ends, pa.py_buffer(data)).validate(full=True)
    except pa.ArrowInvalid:
        return None
    return inner


def whole_lines(chunks: Iterable[tuple[int, bytes]], location: str) -> Iterator[tuple[int, bytes]]:
    """Runs of whole lines, each ending in a newline, and the number of each run's first line."""
    rest, line, chunk = b"", 1, b""
    for line, chunk in chunks:
        end = chunk.rfind(b"\n") + 1
        if len(rest) + (chunk.find(b"\n") if end else len(chunk)) > MAX_LINE_BYTES:
            raise too_long(f"{location} line {line}")
        if end:
            yield line, b"".join([rest, memoryview(chunk)[:end]])
            rest = chunk[end:]
        else:
            rest += chunk
    if rest:
        yield line + count_lines(chunk), rest + b"\n"


def split_lines(block: bytes) -> pa.Array:
    """The lines of a block, each with its newline. Nothing is copied."""
    ends = np.flatnonzero(np.frombuffer(block, np.uint8) == 10) + 1
    offsets = np.concatenate([[0], ends]).astype(np.int32)
    return pa.StringArray.from_buffers(len(ends), pa.py_buffer(offsets), pa.py_buffer(block))


def _for_each_file(read: Callable[[str], Any], locations: Sequence[str]) -> Iterator[Any]:
    """`read` of each location, in order; remote ones are fetched side by side."""
    if locations and files.is_url(locations[0]):
        return in_threads(read, locations, _REMOTE_READERS)
    return map(read, locations)


def read_texts(locations: pa.Array, encoding: str) -> pa.Array:
    """The content of each small file; null where it is missing."""

    def read(location: str) -> str | None:
        try:
            data = files.read(location, 0, _SMALL_FILE_BYTES)
            if len(data) == _SMALL_FILE_BYTES:
                data = files.read(location, 0, MAX_LINE_BYTES + 1)
        except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
            return None
        if len(data) > MAX_LINE_BYTES:
            raise too_long(location)
        return _decode(_decoder(encoding), data, True, location, 1, encoding).strip("\n")

    texts = (list(_for_each_file(read, batch.to_pylist())) for batch in batches(locations))
    return whole(pa.chunked_array(texts, pa.string()))


def read_lines(locations: Sequence[str], encoding: str) -> Lines:
    """The lines of all these files. Small files share a block, since Arrow costs per call."""
    chunks: list[pa.Array] = []
    kept, counts, waiting, size = [np.zeros(0, bool)], [], list[bytes](), 0

    def flush() -> None:
        lines = split_lines(b"".join(waiting))
        filled = pc.invert(pc.utf8_is_space(lines))
        lines = pc.ascii_rtrim(lines, "\n")
        chunks.append(lines.filter(filled) if filled.false_count else lines)
        kept.append(flags(filled))
        waiting.clear()

    def read(location: str) -> Iterable[tuple[int, bytes]]:
        blocks = whole_lines(read_chunks(location, encoding), location)
        return list(blocks) if len(locations) > 1 else blocks

    for blocks in _for_each_file(read, locations):
        counts.append(0)
        for _, block in blocks:
            waiting.append(block)
            counts[-1] += count_lines(block)
            if (size := size + len(block)) >= BLOCK_BYTES // 2:
                flush()
                size = 0
    flush()
    rows = np.flatnonzero(np.concatenate(kept)).astype(np.int32)
    starts = np.cumsum([0, *counts], dtype=np.int32)
    file = (np.searchsorted(starts, rows, side="right") - 1).astype(np.int32)
    return Lines(pa.chunked_array(chunks), Origin(locations, rows - starts[file] + 1, file))
