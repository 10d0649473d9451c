"""Cuts JSON lines and JSON arrays into blocks of records, one to a line, and parses them."""

import json
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from asrbatch.corpus.arrays import flags, raw_bytes
from asrbatch.corpus.lines import split_lines
from asrbatch.corpus.origin import Origin
from asrbatch.errors import AsrbatchError
from asrbatch.files.text import BLOCK_BYTES, MAX_LINE_BYTES, read_chunks, too_long, whole_lines

_READ = pyarrow.json.ReadOptions(use_threads=False, block_size=BLOCK_BYTES + MAX_LINE_BYTES)


def first_record(location: str, encoding: str) -> dict[str, Any]:
    block, numbers = next(read_blocks(location, encoding))
    return load_record(block[: block.index(b"\n")], f"{location} line {numbers[0]}")


def load_record(line: bytes, place: str) -> dict[str, Any]:
    try:
        record = json.loads(line.rstrip(b", \t").decode(), strict=False)
    except (ValueError, RecursionError) as error:
        cause = "too large or too deep"
        if isinstance(error, json.JSONDecodeError):
            cause = f"{error.msg} at column {error.colno}"
        raise AsrbatchError(f"{place} is not valid JSON ({cause}); fix that line") from None
    if not isinstance(record, dict):
        raise AsrbatchError(f"{place} must hold one JSON object for each utterance")
    return record


def parse_block(block: bytes, schema: pa.Schema, others: str = "ignore") -> pa.Table | None:
    """Parse with Arrow. Return None unless each field keeps the type it has in the first record."""
    options = pyarrow.json.ParseOptions(schema, unexpected_field_behavior=others)
    with suppress(pa.ArrowInvalid):
        table = pyarrow.json.read_json(pa.BufferReader(block), _READ, options)
        if b"\\" in block:
            table.validate(full=True)  # half a surrogate pair gives bytes that are not UTF-8
        return table
    return None


def read_blocks(location: str, encoding: str) -> Iterator[tuple[bytes, np.ndarray]]:
    """Records, one to a line, and the line of the file where each starts."""
    chunks, empty = read_chunks(location, encoding), True
    for line, chunk in chunks:
        if start := chunk.lstrip()[:4096].partition(b"\n")[0].rstrip():
            indented = start == b"{" or start.startswith(b"[")
            split = _cut_objects if indented else _drop_blank_lines
            for block in split(chain([(line, chunk)], chunks), location):
                empty = False
                yield block
    if empty:
        raise AsrbatchError(f"{location} lists no utterances")


def _drop_blank_lines(
    chunks: Iterator[tuple[int, bytes]], location: str
) -> Iterator[tuple[bytes, np.ndarray]]:
    for line, block in whole_lines(chunks, location):
        lines = split_lines(block)
        rows = np.flatnonzero(~flags(pc.utf8_is_space(lines))).astype(np.int32)
        if len(rows) == len(lines):
            yield block, rows + line
        elif len(rows):
            yield raw_bytes(lines.take(rows)).tobytes(), rows + line


def _cut_objects(
    chunks: Iterator[tuple[int, bytes]], location: str
) -> Iterator[tuple[bytes, np.ndarray]]:
    """Rewrite an array, or indented objects, as lines, without parsing or holding all of it."""
    rest, line, brackets = b"", 0, 0
    for chunk_line, chunk in chunks:
        block, line = rest + chunk, line or chunk_line
        starts, ends = _object_bounds(block)
        data = np.frombuffer(block, np.uint8)
        newlines = np.flatnonzero(data == 10)
        done = int(ends[-1]) if len(ends) else 0
        if done:
            # Each object, then the gap after it, as the items of an Arrow array.
            offsets = np.stack([np.append(0, ends[:-1]), starts[: len(ends)]], axis=1)
            flat = pa.py_buffer(block.replace(b"\n", b" ", len(newlines)))
            edges = pa.py_buffer(np.append(offsets, done).astype(np.int32))
            items = pa.StringArray.from_buffers(offsets.size, edges, flat)
            numbers = (line + np.searchsorted(newlines, starts[: len(ends)])).astype(np.int32)
            gaps = pc.ascii_trim(items.take(np.arange(0, len(items), 2)), " \t,")
            brackets += _check_gaps(gaps, Origin([location], numbers))
            objects = pc.binary_join_element_wise(items.take(np.arange(1, len(items), 2)), "", "\n")
            yield raw_bytes(objects).tobytes(), numbers
        rest, line = block[done:], line + int(np.searchsorted(newlines, done))
        if len(rest) > MAX_LINE_BYTES:
            raise too_long(f"the record at {location} line {line}")
    if rest.strip(b" \t\n,[]") or brackets + rest.count(b"[") != rest.count(b"]"):
        raise AsrbatchError(
            f"{location} is cut short, or no list of JSON objects, from line {line}; fix it"
        )


def _check_gaps(gaps: pa.Array, origin: Origin) -> int:
    """How many arrays open between these objects, where nothing else may stand."""
    opened = 0
    for row in np.flatnonzero(flags(pc.not_equal(gaps, ""))).tolist():
        gap = gaps[row].as_py()
        if gap.strip(" \t,[]"):
            raise AsrbatchError(f"{origin(row)}: expected a JSON object, not {gap!r:.40}")
        opened += gap.count("[") - gap.count("]")
    return opened


def _object_bounds(block: bytes) -> tuple[np.ndarray, np.ndarray]:
    """Where the outermost objects start, and where those that are whole end."""
    if b"\\" in block:
        block = block.replace(b"\\\\", b"__").replace(b'\\"', b"__")
    data = np.frombuffer(block, np.uint8)
    quotes = np.flatnonzero(data == ord('"'))
    braces = np.flatnonzero((data == ord("{")) | (data == ord("}")))
    braces = braces[np.searchsorted(quotes, braces) % 2 == 0]
    opens = data[braces] == ord("{")
    depth = np.cumsum(np.where(opens, 1, -1))
    sound = np.minimum.accumulate(depth) >= 0
    return braces[sound & opens & (depth == 1)], braces[sound & ~opens & (depth == 0)] + 1
