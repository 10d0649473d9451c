"""JSON records that are one row each, with whatever fields they have."""

import re
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.json

from asrbatch.corpus import fields
from asrbatch.corpus.arrays import in_threads, stacked
from asrbatch.corpus.json_blocks import load_record, parse_block, read_blocks
from asrbatch.corpus.origin import Origin
from asrbatch.corpus.records import PLAIN_FIELDS, flatten, holds_names, to_table

_NULL_OFFSET = re.compile(rb'("offset"\s*:\s*)null')


def read_flat(location: str, encoding: str, typed: dict[str, str]) -> tuple[pa.Table, Origin]:
    """Records that are one row each, with all their fields but lists.

    `typed` gives the role of each field that --columns names.
    """

    def parse(item: tuple[bytes, np.ndarray]) -> tuple[pa.Table, np.ndarray]:
        block, origin = item[0], Origin([location], item[1])
        if has_null := b"null" in block:  # unlike a missing offset, which means 0
            block = _NULL_OFFSET.sub(rb"\1NaN", block)
        first = load_record(block[: block.index(b"\n")], origin(0))
        table = _parse_flat(block, first, typed)
        # Older Arrows take the line `null` for a record.
        if table is None or len(table) != len(item[1]) or (has_null and b"\nnull" in block):
            lines = enumerate(block.split(b"\n")[:-1])
            table = to_table(
                [flatten(load_record(line, origin(row))) for row, line in lines], origin
            )
        return table, item[1]

    tables, numbers = zip(*in_threads(parse, read_blocks(location, encoding)), strict=True)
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
