"""JSON that is not one flat record to a row: keyed by id, or with lists of utterances inside."""

import re
from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa

from asrbatch.corpus import fields
from asrbatch.corpus.choices import Choice
from asrbatch.corpus.json_blocks import Record, parse_text
from asrbatch.corpus.origin import Origin
from asrbatch.corpus.records import flatten, to_table
from asrbatch.corpus.rule import Manifest
from asrbatch.corpus.suffixes import AUDIO_NAME
from asrbatch.errors import AsrbatchError
from asrbatch.files.text import read_chunks

MAX_DOCUMENT_BYTES = 1 << 30

_MOST_DEPTH = 20
_LAYOUT_TEXTS = re.findall(r"text=([^,]+)", ",".join(row[1] for row in fields.LAYOUTS.values()))


def read_document(location: str, encoding: str, chosen: dict[str, Choice]) -> Manifest:
    chunks, size = [], 0
    for _, chunk in read_chunks(location, encoding):
        chunks.append(chunk)
        if (size := size + len(chunk)) > MAX_DOCUMENT_BYTES:
            raise AsrbatchError(
                f"{location} is nested JSON over the limit of {MAX_DOCUMENT_BYTES >> 30} GB; "
                "write it as JSON lines, with one utterance to a line"
            )
    records = parse_text(b"".join(chunks).decode(), location)
    del chunks
    if len(records) == 1:
        records = _by_column(records[0]) or _by_key(records[0], chosen) or records
    if not records:
        raise AsrbatchError(f"{location} lists no utterances")
    lists = nested_lists(records, chosen)
    rows = [row for record in records for row in unnest(record, lists)]
    origin = Origin([location], np.arange(1, len(rows) + 1), unit="item")
    return to_manifest(rows, origin, location, lists)


def to_manifest(
    rows: list[Record], origin: Origin, location: str, lists: tuple[str, ...]
) -> Manifest:
    table = to_table(rows, origin) if rows else pa.table({})
    return Manifest(table, origin, location, dict(rows[0]) if rows else {}, True, True, lists)


def is_by_column(document: Record) -> bool:
    """Whether it is keyed by column and then by row, as pandas' `to_json()` writes it."""
    first = next(iter(document.values()), None)
    if not isinstance(first, dict) or not first:
        return False
    return all(
        isinstance(cells, dict) and cells.keys() == first.keys() for cells in document.values()
    ) and (
        all(map(str.isdecimal, first))
        or (len(fields.roles(document)) > 1 and not fields.roles(first))
    )


def _by_column(document: Record) -> list[Record]:
    if not is_by_column(document):
        return []
    keys = next(iter(document.values()))
    are_ids = not all(map(str.isdecimal, keys)) and "id" not in fields.roles(document)
    return [
        {name: cells[key] for name, cells in document.items()} | ({"id": key} if are_ids else {})
        for key in keys
    ]


def _by_key(document: Record, chosen: dict[str, Choice]) -> list[Record]:
    """The records of an object that is keyed by id, or by file."""
    values = list(document.values())
    if all(re.search(AUDIO_NAME, key) for key in document) and {*map(type, values)} == {str}:
        return [{"path": key, "text": text} for key, text in document.items()]
    if {*map(type, values)} != {dict} or any(
        choice.column.partition(".")[0] in document for choice in chosen.values()
    ):
        return []
    shared = set(values[0]).intersection(*values[1:])
    if not fields.roles(shared) and not any(
        c.column.split(".")[0] in shared for c in chosen.values()
    ):
        return []
    return [{"id": key} | record for key, record in document.items()]


def nested_lists(records: Iterable[Record], chosen: dict[str, Choice]) -> tuple[str, ...]:
    """The lists whose items are utterances: those that --columns reaches into, or else the only
    ones that lead to a transcript."""
    typed = {fields.fold(choice.column) for choice in chosen.values()}
    for record in records:
        ways = list(_fields(record))
        if reached := [lists for lists, name in ways if fields.fold(name) in typed]:
            if deepest := max(reached, key=len):
                return deepest
            if "text" in chosen:
                continue
        for wanted in ("text", "audio"):
            found = {lists for lists, name in ways if _role(lists, name) == wanted}
            if found:
                shallowest = [lists for lists in found if len(lists) == min(map(len, found))]
                return shallowest[0] if len(shallowest) == 1 else ()
    return ()


def _role(lists: tuple[str, ...], name: str) -> str | None:
    if name in _LAYOUT_TEXTS:
        return "text"
    return fields.role_of(name.removeprefix(f"{lists[-1]}.") if lists else name)


def _fields(record: Record, lists: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], str]]:
    """Each field's dotted name, with the lists on the way to it."""
    for name, value in flatten(record, f"{lists[-1]}." if lists else "").items():
        if not isinstance(value, list):
            yield lists, name
        elif value and isinstance(value[0], dict) and len(lists) < _MOST_DEPTH:
            yield from _fields(value[0], (*lists, name))


def unnest(record: Record, lists: tuple[str, ...], prefix: str = "") -> Iterator[Record]:
    """A flat row for each item of the innermost list, with the fields of all that hold it."""
    row = flatten(record, prefix)
    if not lists:
        yield row
        return
    items = row.pop(lists[0], None)
    for item in items if isinstance(items, list) else []:
        if isinstance(item, dict):
            yield from (row | inner for inner in unnest(item, lists[1:], f"{lists[0]}."))
