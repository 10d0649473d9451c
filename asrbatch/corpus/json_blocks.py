"""The JSON parser: Arrow's for blocks of regular records, and Python's for whatever else."""

import io
import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from asrbatch.corpus.arrays import flags, raw_bytes
from asrbatch.corpus.batching import in_threads
from asrbatch.corpus.lines import split_lines
from asrbatch.corpus.origin import Origin
from asrbatch.errors import AsrbatchError
from asrbatch.files.text import BLOCK_BYTES, MAX_LINE_BYTES, read_chunks, too_long, whole_lines

Record = dict[str, Any]

_READ = pyarrow.json.ReadOptions(use_threads=False, block_size=BLOCK_BYTES + MAX_LINE_BYTES)
_DECODER = json.JSONDecoder(strict=False)
_GAP = re.compile(r"[\s,]*")


def parse_text(text: str, location: str, line: int = 1) -> list[Record]:
    """The objects in a text of any number of JSON objects, or of arrays of them."""
    records, end = [], 0
    while (start := _GAP.match(text, end).end()) < len(text):  # type: ignore[union-attr]
        try:
            value, end = _DECODER.raw_decode(text, start)
        except json.JSONDecodeError as error:
            start = error.pos
            fault = f"is not valid JSON ({error.msg} at column {error.colno}); fix that line"
        except (ValueError, RecursionError):
            fault = "is not valid JSON (too large or too deep); fix that line"
        else:
            values = value if isinstance(value, list) else [value]
            if all(isinstance(record, dict) for record in values):
                records += values
                continue
            fault = "must hold one JSON object for each utterance"
        line += text.count("\n", 0, start)
        raise AsrbatchError(f"{location} line {line} {fault}")
    return records


def _each_record(block: bytes, numbers: np.ndarray, location: str) -> Iterator[Record]:
    for text, line in zip(io.BytesIO(block), numbers, strict=True):
        records = parse_text(text[:-1].decode(), location, line)
        if len(records) != 1 or text.lstrip().startswith(b"["):
            raise AsrbatchError(
                f"{location} line {line} must hold one JSON object for each utterance"
            )
        yield records[0]


def first_record(location: str, encoding: str) -> Record:
    return next(_each_record(*next(_read_blocks(location, encoding)), location))


def parse_blocks(
    location: str,
    encoding: str,
    by_arrow: Callable[[bytes, Record], pa.Table | None],
    by_python: Callable[[Iterator[Record], Origin], pa.Table],
    convert: Callable[[pa.Table, Origin], Any] = lambda table, _: table,
) -> Iterator[tuple[Any, Origin]]:
    """For each block of records, what `convert` makes of its table, and their lines.

    `by_arrow` gets the block and its first record. If it gives up, `by_python` gets the records.
    """

    def parse(item: tuple[bytes, np.ndarray]) -> tuple[Any, Origin]:
        block, numbers = item
        origin, records = Origin([location], numbers), _each_record(block, numbers, location)
        table = by_arrow(block, first := next(records))
        if table is None or len(table) != len(numbers) or _has_null_line(table, block):
            table = by_python(chain([first], records), origin)
        return convert(table, origin), origin

    return in_threads(parse, _read_blocks(location, encoding))


def _has_null_line(table: pa.Table, block: bytes) -> bool:
    """Older Arrows take the line `null` for a record without values."""
    return all(column.null_count for column in table.columns) and b"\nnull" in block


def parse_block(block: bytes, schema: pa.Schema, others: str = "ignore") -> pa.Table | None:
    """Parse with Arrow. Return None unless each field keeps the type it has in the first record."""
    options = pyarrow.json.ParseOptions(schema, unexpected_field_behavior=others)
    with suppress(pa.ArrowInvalid):
        table = pyarrow.json.read_json(pa.BufferReader(block), _READ, options)
        if b"\\" in block:
            table.validate(full=True)  # half a surrogate pair gives bytes that are not UTF-8
        return table
    return None


def _read_blocks(location: str, encoding: str) -> Iterator[tuple[bytes, np.ndarray]]:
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
    data = np.frombuffer(block, np.uint8)
    is_quote = data == ord('"')
    if b"\\" in block:  # in a run of backslashes, every other one escapes what follows it
        slashes = np.flatnonzero(data[:-1] == ord("\\"))
        run_starts = np.maximum.accumulate(slashes * (np.diff(slashes, prepend=-2) > 1))
        is_quote[slashes[(slashes - run_starts) % 2 == 0] + 1] = False
    braces = np.flatnonzero((data == ord("{")) | (data == ord("}")))
    # A brace is inside a string if an odd number of quotes stand before it.
    between = np.bitwise_xor.reduceat(is_quote.view(np.uint8), np.append(0, braces))[:-1]
    braces = braces[np.bitwise_xor.accumulate(between) == 0]
    opens = data[braces] == ord("{")
    depth = np.cumsum(np.where(opens, 1, -1))
    sound = np.minimum.accumulate(depth) >= 0
    return braces[sound & opens & (depth == 1)], braces[sound & ~opens & (depth == 0)] + 1
