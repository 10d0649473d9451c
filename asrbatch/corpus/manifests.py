"""Reads a manifest of any form, CSV, JSON or in memory, as one flat table."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa

from asrbatch.corpus import documents, fields
from asrbatch.corpus.batching import Column
from asrbatch.corpus.columns import distinct_names, is_decoration, list_manifest, list_table
from asrbatch.corpus.delimited import read_delimited
from asrbatch.corpus.folder import look_beside
from asrbatch.corpus.json_blocks import first_record
from asrbatch.corpus.json_rows import read_flat
from asrbatch.corpus.options import CorpusOptions
from asrbatch.corpus.paths import file_name, stems
from asrbatch.corpus.records import flatten
from asrbatch.corpus.roots import Homes, locate
from asrbatch.corpus.rule import Manifest, find_column
from asrbatch.corpus.suffixes import AUDIO_NAME
from asrbatch.corpus.table import Listing
from asrbatch.errors import AsrbatchError, UsageError


def read_csv(location: str, options: CorpusOptions) -> Listing:
    table, origin, has_header = read_delimited(location, options.encoding, options.chosen)
    manifest = Manifest(table, origin, location, has_header=has_header)
    if (decoration := is_decoration(manifest, options)).any():
        table, origin = table.filter(pa.array(~decoration)), origin[~decoration]
        manifest = Manifest(table, origin, location, has_header=has_header)
    listing = list_manifest(manifest, options)
    if table.num_columns == 1 and len(listing):
        look_beside(listing, options.encoding)
    return listing


def read_json(location: str, options: CorpusOptions) -> Listing:
    chosen, first = options.chosen, {}
    with suppress(AsrbatchError):  # it may be one object over many lines
        first = first_record(location, options.encoding)
    if _is_one_utterance(first, options):
        flat = flatten(first)
        typed = {find_column(one.column, flat) or one.column: role for role, one in chosen.items()}
        table, origin = read_flat(location, options.encoding, typed)
        return list_manifest(Manifest(table, origin, location, flat, is_json=True), options)
    manifest = documents.read_document(location, options.encoding, chosen)
    if "audio" not in chosen and not _names_audio(manifest.first, manifest.lists):
        stem = re.sub(r"(?i)\.json(\.gz)?$", "", file_name(location))
        audio = locate(pa.array([stem]), Homes.of(location, options), by_name=True)
        if re.search(AUDIO_NAME, audio[0].as_py()):  # a label file, named after its recording
            rows = np.zeros(len(manifest.table), int)
            located = {"id": stems(audio).take(rows), "audio": audio.take(rows)}
            return list_manifest(manifest, options, located)
    return list_manifest(manifest, options)


def _names_audio(row: dict[str, Any], lists: tuple[str, ...] = ()) -> bool:
    """Whether a field at the top of the row, or of one of its lists' items, names a file."""
    for name, value in row.items():
        for prefix in reversed(lists):
            name = name.removeprefix(f"{prefix}.")
        is_file = "." not in name and isinstance(value, str) and re.search(AUDIO_NAME, value)
        if is_file or fields.role_of(name) == "audio":
            return True
    return False


def _is_one_utterance(record: dict[str, Any], options: CorpusOptions) -> bool:
    """Whether each record is a row, so that the file can be read in blocks."""
    if documents.is_by_column(record):
        return False
    chosen, flat = options.chosen, flatten(record)
    if documents.nested_lists([record], chosen) or any(
        re.search(r"\.\d$", c.column) for c in chosen.values()
    ):
        return False
    return (
        bool(find_column(chosen["audio"].column, flat)) if "audio" in chosen else _names_audio(flat)
    )


def read_frame(frame: Any, options: CorpusOptions) -> Listing:
    """A pandas DataFrame, a dictionary of columns, or anything that Arrow takes as a table."""
    if hasattr(frame, "reset_index"):
        levels = [name for name in frame.index.names if name and name not in frame.columns]
        frame = frame.reset_index(levels) if levels else frame
    try:
        if hasattr(frame, "items"):
            given = [(str(name), column) for name, column in frame.items()]
            names = distinct_names([name for name, _ in given])
            frame = {
                name: _to_arrow(name, cells) for name, (_, cells) in zip(names, given, strict=True)
            }
        table = pa.table(frame)
    except (pa.ArrowException, TypeError, UnicodeError) as error:
        raise UsageError(f"cannot take this {type(frame).__name__} as a corpus: {error}") from None
    return list_table(table, lambda row: f"row {row} of the table", options)


def _to_arrow(name: str, column: Any) -> Column:
    if isinstance(column, pa.Array | pa.ChunkedArray):
        return column
    if isinstance(column, str | bytes) or not isinstance(column, Iterable):
        column = [column]  # a single record
    elif isinstance(column, Iterator):
        column = list(column)
    try:
        return pa.array(column, from_pandas=True)
    except (pa.ArrowException, OverflowError):  # Path objects, or numbers among strings
        if fields.role_of(name) or all(
            isinstance(cell, str | int | os.PathLike) for cell in column
        ):
            return pa.array(map(_to_string, column), pa.string())
        return pa.nulls(len(column))


def _to_string(cell: Any) -> str | None:
    if isinstance(cell, Mapping):  # as Hugging Face's datasets describe audio
        return _to_string(cell.get("path"))
    if isinstance(cell, list | tuple | np.ndarray):
        raise TypeError(f"a cell must hold one value, not {cell!r:.60}")
    if cell is None or str(cell) == "<NA>" or cell != cell:
        return None
    return os.fsdecode(cell) if isinstance(cell, bytes | os.PathLike) else str(cell)
