"""JSON lines and JSON arrays to Arrow tables, a block at a time.

A `Shape` names the fields to keep, in a record's own form: `str` or `float` for a value, a
dictionary for an object, and a list of one shape for an array.
"""

import json
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from asrbatch.corpus.arrays import flags, in_threads, raw_bytes
from asrbatch.corpus.lines import split_lines
from asrbatch.corpus.origin import Origin
from asrbatch.errors import AsrbatchError
from asrbatch.files.text import BLOCK_BYTES, MAX_LINE_BYTES, read_chunks, too_long, whole_lines

Shape = Any

_TYPES = {bool: pa.bool_(), int: pa.float64(), float: pa.float64()}
_READ = pyarrow.json.ReadOptions(use_threads=False, block_size=BLOCK_BYTES + MAX_LINE_BYTES)


def first_record(location: str, encoding: str) -> dict[str, Any]:
    block, numbers = next(_blocks(location, encoding))
    return _load(block[: block.index(b"\n")], f"{location} line {numbers[0]}")


def read_records(
    location: str, encoding: str, shape: Shape, convert: Callable[[pa.Table, Origin], Any]
) -> Iterator[tuple[Any, Origin]]:
    """For each block, what `convert` makes of its records, and their lines."""

    def parse(item: tuple[bytes, np.ndarray]) -> tuple[Any, Origin]:
        block, origin = item[0], Origin([location], item[1])
        first = _load(block[: block.index(b"\n")], origin(0))
        table = _parse(block, pa.schema(_arrow_type(shape, first)), first)
        # Older Arrows take the line `null` for a record.
        if table is None or len(table) != len(origin.numbers) or b"\nnull" in block:
            table = _parse_irregular(block, shape, origin)
        return convert(table, origin), origin

    return in_threads(parse, _blocks(location, encoding))


def _parse(block: bytes, schema: pa.Schema, first: dict[str, Any]) -> pa.Table | None:
    """Parse with Arrow. Return None unless each field keeps the type it has in the first record."""
    attempts = [(schema, "ignore")]
    flat = not any(isinstance(value, dict | list) for value in first.values())
    if flat and len(schema) >= 2 * len(first) and all(map(str.isprintable, first)):
        # Arrow spends time on every absent field, so try the first record's fields alone.
        types = {name: _TYPES.get(type(value), pa.string()) for name, value in first.items()}
        types |= {field.name: field.type for field in schema if field.name in first}
        attempts.insert(0, (pa.schema(types), "error"))
    for fields, others in attempts:
        options = pyarrow.json.ParseOptions(fields, unexpected_field_behavior=others)
        with suppress(pa.ArrowInvalid):
            table = pyarrow.json.read_json(pa.BufferReader(block), _READ, options)
            if b"\\" in block:
                table.validate(full=True)  # half a surrogate pair gives bytes that are not UTF-8
            found = dict(zip(table.column_names, table.columns, strict=True))
            columns = [found.get(f.name) or pa.nulls(len(table), f.type) for f in schema]
            return pa.table(columns, schema=schema)
    return None


def _parse_irregular(block: bytes, shape: Shape, origin: Origin) -> pa.Table:
    """The slow way, for a block that Arrow refuses: convert mixed types, or name the bad line."""
    records = []
    for row, line in enumerate(block.split(b"\n")[:-1]):
        try:
            records.append(_conform(_load(line, ""), shape, ""))
        except AsrbatchError as error:
            raise AsrbatchError(f"{origin(row)}{error}") from None
    return pa.Table.from_pylist(records, pa.schema(_arrow_type(shape, None, typed_numbers=False)))


def _load(line: bytes, place: str) -> dict[str, Any]:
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


def _arrow_type(shape: Shape, example: Any, typed_numbers: bool = True) -> pa.DataType:
    if isinstance(shape, dict):
        example = example if isinstance(example, dict) else {}
        return pa.struct(
            {name: _arrow_type(shape[name], example.get(name), typed_numbers) for name in shape}
        )
    if isinstance(shape, list):
        if isinstance(example, int):  # Lhotse writes one channel with or without brackets
            return _arrow_type(shape[0], example)
        item = example[0] if isinstance(example, list) and example else None
        return pa.list_(_arrow_type(shape[0], item, typed_numbers))
    if shape is float and typed_numbers and not isinstance(example, str):
        return pa.float64()
    return pa.int64() if isinstance(example, int) else pa.string()


def _conform(value: Any, shape: Shape, name: str) -> Any:
    """`value` cut down to `shape`, with strings for leaves."""
    if value is None:
        return None
    if isinstance(shape, dict):
        if not isinstance(value, dict):
            raise AsrbatchError(f": {name} must be an object")
        return {key: _conform(item, shape[key], key) for key, item in value.items() if key in shape}
    if isinstance(shape, list):
        items = value if isinstance(value, list) else [value]
        return [_conform(item, shape[0], name) for item in items]
    if isinstance(value, dict | list):
        raise AsrbatchError(f": {name} must be one {'number' if shape is float else 'string'}")
    try:
        return None if value != value else str(value).encode()  # NaN is pandas' empty cell
    except UnicodeEncodeError:
        raise AsrbatchError(f": {name} holds half of a Unicode surrogate pair") from None


def _blocks(location: str, encoding: str) -> Iterator[tuple[bytes, np.ndarray]]:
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
