"""JSON lines and JSON arrays to Arrow tables, a block at a time.

A `Shape` names the fields to keep, in a record's own form: `str` or `float` for a value, a
dictionary for an object, and a list of one shape for an array.
"""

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

from asrbatch.corpus import fields
from asrbatch.corpus.arrays import flags, in_threads, raw_bytes, stacked
from asrbatch.corpus.lines import split_lines
from asrbatch.corpus.origin import Origin
from asrbatch.errors import AsrbatchError
from asrbatch.files.text import BLOCK_BYTES, MAX_LINE_BYTES, read_chunks, too_long, whole_lines

Shape = Any

_NULL_OFFSET = re.compile(rb'("offset"\s*:\s*)null')
# An object or a list in one of these is refused. In another field, it means something else.
_PLAIN_FIELDS = ("audio_filepath", "id", "text", "offset", "start", "end", "duration", "channel")
_MOST_DEPTH = 20
_MOST_FIELDS = 500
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
        table = _parse(block, pa.schema(_arrow_type(shape, first)))
        # Older Arrows take the line `null` for a record.
        if table is None or len(table) != len(origin.numbers) or b"\nnull" in block:
            table = _parse_irregular(block, shape, origin)
        return convert(table, origin), origin

    return in_threads(parse, _blocks(location, encoding))


def flatten(record: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested objects' fields get dotted names, and so do the halves of a pair of numbers."""
    flat: dict[str, Any] = {}
    for name, value in record.items():
        if isinstance(value, dict) and prefix.count(".") < _MOST_DEPTH:
            flat |= flatten(value, f"{prefix}{name}.")
        elif (
            isinstance(value, list)
            and [type(v) in (int, float) for v in value[:3]] == [True] * 2
            and name not in _PLAIN_FIELDS
        ):
            flat |= {f"{prefix}{name}.1": value[0], f"{prefix}{name}.2": value[1]}
        else:
            flat[prefix + name] = value
    return flat


def to_table(rows: list[dict[str, Any]], origin: Origin) -> pa.Table:
    """Of flat records. A field of mixed types becomes text, and lists are left out."""
    names = list(dict.fromkeys(chain.from_iterable(rows)))
    columns = {}
    for name in names[:_MOST_FIELDS] + [n for n in names[_MOST_FIELDS:] if fields.role_of(n)]:
        cells = [row.get(name) for row in rows]
        kinds = set(map(type, cells)) - {type(None)}
        if kinds & {list, dict}:
            if name not in _PLAIN_FIELDS:
                continue
            row = next(row for row, cell in enumerate(cells) if isinstance(cell, list | dict))
            kind = "number" if fields.role_of(name) in fields.NUMERIC else "string"
            raise AsrbatchError(f"{origin(row)}: {name} must be one {kind}")
        if not name.isprintable():
            continue
        with suppress(pa.ArrowException, OverflowError, UnicodeError):
            if len(kinds) < 2 or (kinds == {int, float} and not _is_name(name)):
                columns[name] = pa.array(cells)
                continue
        if _is_name(name):  # NaN is pandas' empty cell
            cells = [None if cell != cell else cell for cell in cells]
        texts = [None if cell is None else str(cell) for cell in cells]
        try:
            columns[name] = pa.array(texts, pa.string())
        except UnicodeError as error:
            place = origin(texts.index(error.object))  # type: ignore[attr-defined]
            raise AsrbatchError(f"{place}: {name} holds half of a Unicode surrogate pair") from None
    return pa.table(columns or {"": pa.nulls(len(rows))})


def _is_name(name: str) -> bool:
    return fields.role_of(name.rpartition(".")[2]) not in (None, *fields.NUMERIC)


def read_flat(location: str, encoding: str, typed: dict[str, str]) -> tuple[pa.Table, Origin]:
    """Records that are one row each, with all their fields but lists.

    `typed` gives the role of each field that --columns names.
    """

    def parse(item: tuple[bytes, np.ndarray]) -> tuple[pa.Table, np.ndarray]:
        block, origin = item[0], Origin([location], item[1])
        if has_null := b"null" in block:  # unlike a missing offset, which means 0
            block = _NULL_OFFSET.sub(rb"\1NaN", block)
        first = _load(block[: block.index(b"\n")], origin(0))
        table = _parse_flat(block, first, typed)
        # Older Arrows take the line `null` for a record.
        if table is None or len(table) != len(item[1]) or (has_null and b"\nnull" in block):
            lines = enumerate(block.split(b"\n")[:-1])
            table = to_table([flatten(_load(line, origin(row))) for row, line in lines], origin)
        return table, item[1]

    tables, numbers = zip(*in_threads(parse, _blocks(location, encoding)), strict=True)
    names = dict.fromkeys(name for table in tables for name in table.column_names)
    sizes = list(map(len, tables))
    columns = {
        name: stacked(
            [table[name] if name in table.column_names else None for table in tables], sizes
        )
        for name in names
    }
    return pa.table(columns), Origin([location], np.concatenate(numbers))


def _parse_flat(block: bytes, first: dict[str, Any], typed: dict[str, str]) -> pa.Table | None:
    flat = flatten(first)
    if not all(map(str.isprintable, flat)):
        return None
    if any(isinstance(value, list) for value in flat.values()):
        # Arrow passes over lists, which may be long, only if it is told every field to read.
        later = dict.fromkeys([*fields.KNOWN, *(name for name in typed if "." not in name)])
        table = _parse(block, pa.schema(_plain_type(later | first, typed, every=True)))
    else:
        table = _parse(block, pa.schema(_plain_type(first, typed, every=False)), "infer")
    if table is None:
        return None
    while any(map(pa.types.is_struct, table.schema.types)):
        if any(pa.types.is_struct(f.type) and f.name in _PLAIN_FIELDS for f in table.schema):
            return None
        table = table.flatten()
    names = table.column_names
    for column in table.schema:
        is_name = _is_name(column.name) or typed.get(column.name, "start") not in fields.NUMERIC
        if is_name and column.type not in (pa.string(), pa.int64(), pa.null()):
            return None
        if pa.types.is_nested(column.type) and column.name in _PLAIN_FIELDS:
            return None
    plain = [not pa.types.is_nested(kind) for kind in table.schema.types]
    kept = [
        n for n, column in enumerate(table.columns) if plain[n] and column.null_count < len(table)
    ]
    return table.select(kept) if kept and len(set(names)) == len(names) else None


def _plain_type(record: dict[str, Any], typed: dict[str, str], every: bool) -> pa.DataType:
    """The types of a record's strings, lest Arrow take one for a date; or of all but its lists."""
    types = {}
    for name, value in record.items():
        is_number = (typed.get(name) or fields.role_of(name)) in fields.NUMERIC
        if isinstance(value, dict):
            types[name] = _plain_type(value, typed, every)
        elif isinstance(value, str):
            types[name] = pa.string()
        elif every and (name in _PLAIN_FIELDS or not isinstance(value, list)):
            by_value = {bool: pa.bool_(), int: pa.int64(), float: pa.float64()}.get(type(value))
            types[name] = pa.float64() if is_number else by_value or pa.string()
    return pa.struct(types)


def _parse(block: bytes, schema: pa.Schema, others: str = "ignore") -> pa.Table | None:
    """Parse with Arrow. Return None unless each field keeps the type it has in the first record."""
    options = pyarrow.json.ParseOptions(schema, unexpected_field_behavior=others)
    with suppress(pa.ArrowInvalid):
        table = pyarrow.json.read_json(pa.BufferReader(block), _READ, options)
        if b"\\" in block:
            table.validate(full=True)  # half a surrogate pair gives bytes that are not UTF-8
        return table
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
