"""JSON records that are one row each, with whatever fields they have."""

import math
import re
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from asrbatch.corpus import fields
from asrbatch.corpus.arrays import stacked
from asrbatch.corpus.json_blocks import Record, parse_block, parse_blocks
from asrbatch.corpus.origin import Origin
from asrbatch.corpus.records import PLAIN_FIELDS, flatten, holds_names, to_table
from asrbatch.corpus.spill import collect_tables

# A null offset becomes NaN, to tell it from a missing one, which means 0.
_NULL_OFFSET = re.compile(rb'("offset"\s*:\s*)null')


def read_flat(location: str, encoding: str, typed: dict[str, str]) -> tuple[pa.Table, Origin]:
    """Records that are one row each, with all their fields but lists.

    `typed` gives the role of each field that --columns names.
    """

    def by_python(records: Iterator[Record], origin: Origin) -> pa.Table:
        rows = [r | {"offset": math.nan} if r.get("offset", 0) is None else r for r in records]
        return to_table(list(map(flatten, rows)), origin)

    def blocks() -> Iterator[pa.Table]:
        by_arrow = partial(_parse_flat, typed=typed)
        for table, origin in parse_blocks(location, encoding, by_arrow, by_python):
            lines.append(origin.numbers)
            yield table

    lines: list[np.ndarray] = []
    tables = collect_tables(blocks())
    names = dict.fromkeys(name for table in tables for name in table.column_names)
    sizes = list(map(len, tables))
    columns = {
        name: stacked(
            [table[name] if name in table.column_names else None for table in tables], sizes
        )
        for name in names
    }
    return pa.table(columns), Origin([location], np.concatenate(lines))


def _parse_flat(block: bytes, first: dict[str, Any], typed: dict[str, str]) -> pa.Table | None:
    flat = flatten(first)
    if b"null" in block:
        block = _NULL_OFFSET.sub(rb"\1NaN", block)
    if not all(map(str.isprintable, flat)):
        return None
    if any(isinstance(value, list) for value in flat.values()):
        # Arrow passes over lists, which may be long, only if it is told every field to read.
        later = dict.fromkeys([*fields.KNOWN, *(name for name in typed if "." not in name)])
        table = parse_block(block, pa.schema(_plain_type(later | first, typed, every=True)))
    else:
        table = parse_block(block, pa.schema(_plain_type(first, typed, every=False)), "infer")
    if table is None:
        return None
    while any(map(pa.types.is_struct, table.schema.types)):
        if any(pa.types.is_struct(f.type) and f.name in PLAIN_FIELDS for f in table.schema):
            return None
        table = table.flatten()
    names = table.column_names
    for column in table.schema:
        is_name = holds_names(column.name) or typed.get(column.name, "start") not in fields.NUMERIC
        if is_name and column.type not in (pa.string(), pa.int64(), pa.null()):
            return None
        if pa.types.is_nested(column.type) and column.name in PLAIN_FIELDS:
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
        elif every and (name in PLAIN_FIELDS or not isinstance(value, list)):
            by_value = {bool: pa.bool_(), int: pa.int64(), float: pa.float64()}.get(type(value))
            types[name] = pa.float64() if is_number else by_value or pa.string()
    return pa.struct(types)
