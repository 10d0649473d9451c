"""JSON records to Arrow tables.

A `Shape` names the fields to keep, in a record's own form: `str` or `float` for a value, a
dictionary for an object, and a list of one shape for an array.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import chain
from typing import Any

import pyarrow as pa

from asrbatch.corpus import fields
from asrbatch.corpus.json_blocks import Record, parse_block, parse_blocks
from asrbatch.corpus.origin import Origin
from asrbatch.errors import AsrbatchError

Shape = Any

# An object or a list in one of these is refused. In another field, it means something else.
PLAIN_FIELDS = ("audio_filepath", "id", "text", "offset", "start", "end", "duration", "channel")
_MOST_DEPTH = 20
_MOST_FIELDS = 500


def read_records(
    location: str, encoding: str, shape: Shape, convert: Callable[[pa.Table, Origin], Any]
) -> Iterator[tuple[Any, Origin]]:
    """For each block, what `convert` makes of its records, and their lines."""

    def by_arrow(block: bytes, first: Record) -> pa.Table | None:
        return parse_block(block, pa.schema(_arrow_type(shape, first)))

    return parse_blocks(location, encoding, by_arrow, partial(_conform_all, shape), convert)


def flatten(record: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested objects' fields get dotted names, and so do the halves of a pair of numbers."""
    flat: dict[str, Any] = {}
    for name, value in record.items():
        if isinstance(value, dict) and prefix.count(".") < _MOST_DEPTH:
            flat |= flatten(value, f"{prefix}{name}.")
        elif (
            isinstance(value, list)
            and [type(v) in (int, float) for v in value[:3]] == [True] * 2
            and name not in PLAIN_FIELDS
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
            if name not in PLAIN_FIELDS:
                continue
            row = next(row for row, cell in enumerate(cells) if isinstance(cell, list | dict))
            kind = "number" if fields.role_of(name) in fields.NUMERIC else "string"
            raise AsrbatchError(f"{origin(row)}: {name} must be one {kind}")
        if not name.isprintable():
            continue
        with suppress(pa.ArrowException, OverflowError, UnicodeError):
            if len(kinds) < 2 or (kinds == {int, float} and not holds_names(name)):
                columns[name] = pa.array(cells)
                continue
        if holds_names(name):  # NaN is pandas' empty cell
            cells = [None if cell != cell else cell for cell in cells]
        texts = [None if cell is None else str(cell) for cell in cells]
        try:
            columns[name] = pa.array(texts, pa.string())
        except UnicodeError as error:
            place = origin(texts.index(error.object))  # type: ignore[attr-defined]
            raise AsrbatchError(f"{place}: {name} holds half of a Unicode surrogate pair") from None
    return pa.table(columns or {"": pa.nulls(len(rows))})


def holds_names(name: str) -> bool:
    return fields.role_of(name.rpartition(".")[2]) not in (None, *fields.NUMERIC)


def _conform_all(shape: Shape, records: Iterator[Record], origin: Origin) -> pa.Table:
    """The slow way, for a block that Arrow refuses: convert mixed types, or name the bad line."""
    rows = []
    for row, record in enumerate(records):
        try:
            rows.append(_conform(record, shape, ""))
        except AsrbatchError as error:
            raise AsrbatchError(f"{origin(row)}{error}") from None
    return pa.Table.from_pylist(rows, pa.schema(_arrow_type(shape, None, typed_numbers=False)))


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
