"""Reads text files, plain or compressed and in any encoding, as blocks of UTF-8."""

import codecs
import io
import os
import re
from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from importlib import import_module
from itertools import islice
from typing import IO

from asrbatch import files
from asrbatch.errors import AsrbatchError

MAX_LINE_BYTES = 16 << 20
BLOCK_BYTES = 4 << 20
SMALL_FILE_BYTES = 1 << 16

_COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".xz": "lzma", ".zst": "zstd"}
# How those four, zip and tar begin.
_PACKED = re.compile(rb"(?s)\x1f\x8b|BZh[1-9]1AY|\xfd7zXZ|\x28\xb5\x2f\xfd|PK\x03\x04|.{257}ustar")


class NotText(AsrbatchError):
    """A file is not in the encoding that it was read in."""


def compression_of(location: str) -> str | None:
    """The compression that the file's suffix names, if any."""
    name = files.without_query(location)
    return _COMPRESSIONS.get(os.path.splitext(name)[1].lower())


@contextmanager
def open_decompressed(location: str) -> Iterator[IO[bytes]]:
    compression = compression_of(location)
    try:
        with files.open_read(location) as file:
            # Arrow is quicker than `gzip`, and unlike `zstandard` it notices a truncated file.
            if compression in ("gzip", "zstd"):
                import pyarrow as pa

                yield io.BufferedReader(pa.CompressedInputStream(file, compression))
            else:
                yield import_module(compression).open(file) if compression else file
    except (FileNotFoundError, NotADirectoryError):
        raise AsrbatchError(f"{location} does not exist; check the path") from None
    except AsrbatchError:
        raise
    except Exception as error:  # each compression and each store has errors of its own
        if compression and not getattr(error, "errno", None):
            raise AsrbatchError(
                f"cannot read {location} as a whole {compression} file ({error}); copy it again"
            ) from None
        raise files.storage_error(location, error) from error


def too_long(place: str) -> AsrbatchError:
    return AsrbatchError(
        f"{place} is longer than the limit of {MAX_LINE_BYTES >> 20} MB; is this the right file?"
    )


def count_lines(block: bytes | memoryview) -> int:
    if len(block) < SMALL_FILE_BYTES:
        return bytes(block).count(b"\n")
    import numpy as np  # which `tokenizer encode` does without

    return int(np.count_nonzero(np.frombuffer(block, np.uint8) == 10))


class TextDecoder:
    """Decodes one file piece by piece, to Unix line ends and without byte-order marks."""

    def __init__(self, location: str, encoding: str) -> None:
        self._location, self._encoding = location, encoding
        decoder = codecs.getincrementaldecoder(encoding)()
        self._decoder = io.IncrementalNewlineDecoder(decoder, translate=True)

    def decode(self, data: bytes, line: int, final: bool = False) -> str:
        """The text of `data`, which starts on `line`."""
        decoded = True
        try:
            text = self._decoder.decode(data, final)
        except UnicodeError as error:
            valid = getattr(error, "object", b"")[: getattr(error, "start", 0)]
            text = valid.decode(self._encoding, "ignore") + "\0"
            decoded = False
        if (bad := text.find("\0")) < 0:
            return text.replace("\ufeff", "")  # concatenated files have them inside too
        if line == 1 and _PACKED.match(data):
            raise NotText(
                f"{self._location} is an archive, or compressed under another name; unpack it, "
                f"or give compressed text its suffix ({', '.join(_COMPRESSIONS)})"
            )
        line += text.count("\n", 0, bad)
        if decoded:
            raise NotText(
                f"{self._location} line {line} holds a NUL character, so it is not "
                f"{self._encoding} text; remove it or, if the file is UTF-16, add --encoding utf-16"
            )
        others = [name for name in ("utf-8", "cp949", "utf-16") if name != self._encoding]
        raise NotText(
            f"{self._location} line {line} is not {self._encoding} text; fix that line, or name "
            f"the file's encoding with --encoding, such as {others[0]} or {others[1]}"
        )


def read_chunks(location: str, encoding: str) -> Iterator[tuple[int, bytes]]:
    """The file as UTF-8, cut anywhere, and the number of the line where each piece starts."""
    chunks = _decode_chunks(location, encoding)
    yield from islice(chunks, 1)
    # Only a longer file, once the caller wants more than its start, is read ahead in a thread.
    if not (chunk := next(chunks, None)):
        return
    with closing(chunks), ThreadPoolExecutor(1) as pool:
        while chunk:
            following = pool.submit(next, chunks, None)
            yield chunk
            chunk = following.result()


def _decode_chunks(location: str, encoding: str) -> Generator[tuple[int, bytes]]:
    decoder, line, size, final = TextDecoder(location, encoding), 1, SMALL_FILE_BYTES, False
    with open_decompressed(location) as file:
        while not final:
            data = file.read(size)
            size, final = BLOCK_BYTES if len(data) == size else size, not data
            if encoding == "utf-8" and (plain := _plain_lines(data)):
                head = decoder.decode(data[: plain.start], line)
                count = head.count("\n") + count_lines(memoryview(data)[plain])
                tail = decoder.decode(data[plain.stop :], line + count)
                chunk = b"".join([head.encode(), memoryview(data)[plain], tail.encode()])
            else:
                chunk = decoder.decode(data, line, final).encode()
                count = count_lines(chunk)
            if chunk:
                yield line, chunk
                line += count


def _plain_lines(data: bytes) -> slice | None:
    """A large block's whole lines, if they need no decoding, which would hold the GIL."""
    if len(data) < SMALL_FILE_BYTES or b"\r" in data or b"\0" in data or b"\n" not in data:
        return None
    inner = slice(data.index(b"\n") + 1, data.rindex(b"\n") + 1)
    if data.isascii():
        return inner
    if b"\xef" in data and codecs.BOM_UTF8 in data:
        return None
    import numpy as np
    import pyarrow as pa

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
