"""Text files to Arrow columns of lines, a block at a time."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from asrbatch import files
from asrbatch.corpus import spill
from asrbatch.corpus.arrays import cut, flags
from asrbatch.corpus.batching import Column, batches, in_threads, whole
from asrbatch.corpus.origin import Origin
from asrbatch.files import text

_REMOTE_READERS = 16

# Given what is read, from which files, and how, it gives the table: perhaps an earlier run's.
Keep = Callable[[str, Sequence[str], Callable[[], pa.Table]], pa.Table]
_keep: ContextVar[Keep | None] = ContextVar("keep", default=None)


@contextmanager
def keeping_transcripts(keep: Keep) -> Iterator[None]:
    """Within the block, many remote files are read through `keep`, as each costs a request."""
    token = _keep.set(keep)
    try:
        yield
    finally:
        _keep.reset(token)


def _kept(what: str, locations: Sequence[str], read: Callable[[], pa.Table]) -> pa.Table:
    many = len(locations) > 1 and files.is_object_store(locations[0])
    return keep(what, locations, read) if many and (keep := _keep.get()) else read()


@dataclass
class Lines:
    """The lines of a file, or of several, that are not blank; without their line ends."""

    text: pa.ChunkedArray
    origin: Origin

    def cut(self, separator: str | None) -> tuple[Column, Column]:
        """Each line before and after its first `separator`. The lines are freed on the way."""
        chunks, self.text = self.text.chunks, pa.chunked_array([], pa.string())
        return cut(chunks, separator)


def split_lines(block: bytes) -> pa.Array:
    """The lines of a block, each with its newline. Nothing is copied."""
    ends = np.flatnonzero(np.frombuffer(block, np.uint8) == 10) + 1
    offsets = np.concatenate([[0], ends]).astype(np.int32)
    return pa.StringArray.from_buffers(len(ends), pa.py_buffer(offsets), pa.py_buffer(block))


def for_each_file(
    read: Callable[..., Any], locations: Sequence[str], *more: Sequence[Any]
) -> Iterator[Any]:
    """As `map`, but remote files are fetched side by side."""
    if locations and files.is_url(locations[0]):
        items = zip(locations, *more, strict=True)
        return in_threads(lambda item: read(*item), items, _REMOTE_READERS)
    return map(read, locations, *more)


def read_texts(locations: Column, encoding: str) -> tuple[pa.ChunkedArray, dict[int, text.NotText]]:
    """The content of each small file, null where it is missing; and which do not decode."""
    faults: dict[int, text.NotText] = {}

    def read(location: str, row: int) -> str | None:
        try:
            data = files.read(location, 0, text.SMALL_FILE_BYTES)
            if len(data) == text.SMALL_FILE_BYTES:
                data = files.read(location, 0, text.MAX_LINE_BYTES + 1)
        except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
            return None
        if len(data) > text.MAX_LINE_BYTES:
            raise text.too_long(location)
        try:
            return text.TextDecoder(location, encoding).decode(data, 1, final=True).strip("\n")
        except text.NotText as error:
            faults[row] = error
            return None

    def fetch(batch: list[str], rows: range) -> pa.Table:
        texts = pa.array(for_each_file(read, batch, rows), pa.string())
        causes = [faults[row].args[0] if row in faults else None for row in rows] if faults else []
        fault = pa.array(causes, pa.string()) if causes else pa.nulls(len(rows), pa.string())
        return pa.table({"text": texts, "fault": fault})

    texts, done = spill.Spool(), 0
    for batch in batches(locations):
        rows = range(done, done := done + len(batch))
        paths = batch.to_pylist()
        table = _kept(f"texts in {encoding}", paths, partial(fetch, paths, rows))
        texts.add(whole(table["text"]))
        for n in np.flatnonzero(flags(pc.is_valid(table["fault"]))).tolist():
            faults[rows[n]] = text.NotText(table["fault"][n].as_py())
    return pa.chunked_array(texts.chunks(), pa.string()), faults


def read_lines(locations: Sequence[str], encoding: str) -> Lines:
    """The lines of all these files."""
    table = _kept(f"lines in {encoding}", locations, partial(_read_lines, locations, encoding))
    line, file = (table[name].to_numpy() for name in ("line", "file"))
    return Lines(table["text"], Origin(locations, line, file))


def _read_lines(locations: Sequence[str], encoding: str) -> pa.Table:
    """Small files share a block, since Arrow costs per call."""
    chunks = spill.Spool()
    kept, counts, waiting, size = [np.zeros(0, bool)], [], list[bytes](), 0

    def flush() -> None:
        lines = split_lines(b"".join(waiting))
        filled = pc.invert(pc.utf8_is_space(lines))
        lines = pc.ascii_rtrim(lines, "\n")
        chunks.add(lines.filter(filled) if filled.false_count else lines)
        kept.append(flags(filled))
        waiting.clear()

    def read(location: str) -> Iterable[tuple[int, bytes]]:
        blocks = text.whole_lines(text.read_chunks(location, encoding), location)
        return list(blocks) if len(locations) > 1 else blocks

    for blocks in for_each_file(read, locations):
        counts.append(0)
        for _, block in blocks:
            waiting.append(block)
            counts[-1] += text.count_lines(block)
            if (size := size + len(block)) >= text.BLOCK_BYTES // 2:
                flush()
                size = 0
    flush()
    filled, starts = np.concatenate(kept), np.cumsum([0, *counts], dtype=np.int32)
    file = np.repeat(np.arange(len(counts), dtype=np.int32), counts)[filled]
    line = np.arange(1, len(filled) + 1, dtype=np.int32)[filled] - starts[file]
    return pa.table({"text": pa.chunked_array(chunks.chunks()), "line": line, "file": file})
