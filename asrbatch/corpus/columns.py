"""Manifests with one utterance to a row and named columns.

NeMo and WeNet JSON lines, Common Voice, CSV, TSV, Parquet and DataFrames all end here.
"""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from asrbatch import files
from asrbatch.corpus import fields
from asrbatch.corpus.arrays import Column, flags, matches, repeated, whole
from asrbatch.corpus.cells import to_names, to_numbers, to_strings
from asrbatch.corpus.delimited import read_delimited
from asrbatch.corpus.folder import look_beside
from asrbatch.corpus.lines import read_texts
from asrbatch.corpus.options import CorpusOptions
from asrbatch.corpus.origin import Origin, Place
from asrbatch.corpus.paths import bases, ids_from_paths, locate
from asrbatch.corpus.records import read_records
from asrbatch.corpus.speeds import refuse_false_copies
from asrbatch.corpus.table import Listing
from asrbatch.errors import AsrbatchError, UsageError
from asrbatch.files.text import open_decompressed

_NO_CONTENT = r"(?i)^\s*(totals?|sum|합계|`*)\s*$"
# An object or a list in one of these is refused. In another field, it means something else.
_PLAIN_FIELDS = ("audio_filepath", "id", "text", "offset", "start", "end", "duration", "channel")
_TEXT_FILE = r"(?i)^(\S+|.*/.*)\.(txt|lab)$"


def list_table(
    table: pa.Table,
    place: Place,
    options: CorpusOptions,
    *,
    manifest: str | None = None,
    located: dict[str, Column] | None = None,
    already_cut: bool = False,
) -> Listing:
    """A row for each of the table's, by its columns' names and --columns.

    `located` is for a caller that knows where each row's audio lies: it gives the listing's
    columns for that, and an `id` for rows that the table gives none. With `already_cut`, times
    refer to a recording that the audio was cut from, and cut nothing unless --columns names them.
    """
    columns = _take_roles(table, place)
    if located is None:
        return _list_rows(columns, place, manifest, options, table.column_names)
    listing = Listing(dict(located), place)
    for role, name in (("id", "id"), ("text", "raw_text"), ("speaker", "speaker")):
        if role in columns:
            listing.columns[name] = columns[role]
    if not already_cut and ("start" in columns or "end" in columns):
        listing.columns |= _spans(columns, located["audio"])
    return listing


def read_csv(location: str, options: CorpusOptions, audio_optional: bool = False) -> Listing:
    table, origin, names = read_delimited(location, options.encoding, audio_optional)
    if (decoration := _decoration(table)).any():
        table, origin = table.filter(pa.array(~decoration)), origin[~decoration]
    columns = _take_roles(table, origin)
    del table
    listing = _list_rows(columns, origin, location, options, names)
    if len(names) == 1:
        look_beside(listing, options.encoding)
    return listing


def _decoration(table: pa.Table) -> np.ndarray:
    """Rows of units or totals, which name no file, no transcript and no utterance."""
    roles, mask = fields.roles(table.column_names), np.ones(len(table), bool)
    for name in roles.get("audio", []):
        mask &= flags(pc.is_null(table[name]))
    for role in ("id", "text", "text_file", "other_text") if mask.any() else ():
        for name in roles.get(role, []):
            mask &= flags(matches(table[name].fill_null(""), _NO_CONTENT))
    return mask


def read_json(location: str, options: CorpusOptions, first: dict[str, Any]) -> Listing:
    _need_audio(list(first), location)
    shape: dict[str, Any] = {  # a later line may hold fields that the first does not
        name: float if role in fields.NUMERIC else str
        for role, names in fields.roles({*first, *fields.KNOWN}).items()
        for name in names
        if name in _PLAIN_FIELDS or not isinstance(first.get(name), dict | list)
    }
    if fields.is_index(first):
        shape = {name: kind for name, kind in shape.items() if name != "offset"} | {"speed": float}
    if isinstance(first.get("audio"), dict):
        shape["audio"] = {"path": str}
    parts, numbers = [], []
    for columns, origin in read_records(location, options.encoding, shape, _take_roles):
        parts.append(pa.table(columns))
        numbers.append(origin.numbers)
    table = pa.concat_tables(parts, promote_options="default")
    columns = dict(zip(table.column_names, table.columns, strict=True))
    del parts, table
    origin = Origin([location], np.concatenate(numbers))
    return _list_rows(columns, origin, location, options, list(first))


def read_parquet(location: str, options: CorpusOptions) -> Listing:
    from pyarrow.parquet import ParquetFile

    with open_decompressed(location) as file:
        try:
            parquet = ParquetFile(file)
            schema = parquet.schema_arrow
            _need_audio(schema.names, location)
            wanted = fields.with_roles(schema.names, location)
            # Embedded audio is never loaded: of a struct, only the path is.
            nested = {field.name for field in schema if pa.types.is_struct(field.type)}
            table = parquet.read([f"{name}.path" if name in nested else name for name in wanted])
        except pa.ArrowException as error:
            raise AsrbatchError(f"{location} cannot be read as Parquet: {error}") from None
    origin = Origin([location], np.arange(1, len(table) + 1), unit="row")
    listing = _list_rows(_take_roles(table, origin), origin, location, options, schema.names)
    if nested & set(wanted) and len(listing):
        first = listing.columns["audio"][0].as_py()
        if not first or not files.exists(first):
            raise AsrbatchError(
                f"{location} embeds its audio, or {first} is missing; write the audio out as files"
            )
    return listing


def read_frame(frame: Any, options: CorpusOptions) -> Listing:
    """A pandas DataFrame, a dictionary of columns, or anything that Arrow takes as a table."""
    if hasattr(frame, "reset_index"):
        levels = [name for name in frame.index.names if name and name not in frame.columns]
        frame = frame.reset_index(levels) if levels else frame
    try:
        if hasattr(frame, "items"):
            given = [(str(name), column) for name, column in frame.items()]
        else:
            frame = pa.table(frame)
            given = list(zip(frame.column_names, frame.columns, strict=True))
        names, columns = [name for name, _ in given], dict(given)
        _need_audio(names, "the table")
        wanted = fields.with_roles(names, "the table")
        table = pa.table({name: _to_arrow(columns[name]) for name in wanted})
    except (pa.ArrowException, TypeError, UnicodeError) as error:
        raise UsageError(f"cannot take this {type(frame).__name__} as a corpus: {error}") from None

    def place(row: int) -> str:
        return f"row {row} of the table"

    return _list_rows(_take_roles(table, place), place, None, options, names)


def _to_arrow(column: Any) -> Column:
    if isinstance(column, pa.Array | pa.ChunkedArray):
        return column
    if isinstance(column, str | bytes) or not isinstance(column, Iterable):
        column = [column]  # a single record
    elif isinstance(column, Iterator):
        column = list(column)
    try:
        return pa.array(column, from_pandas=True)
    except (pa.ArrowException, OverflowError):  # Path objects, or numbers among strings
        return pa.array(map(_to_string, column), pa.string())


def _to_string(cell: Any) -> str | None:
    if isinstance(cell, Mapping):  # as Hugging Face's datasets describe audio
        return _to_string(cell.get("path"))
    if isinstance(cell, list | tuple | np.ndarray):
        raise TypeError(f"a cell must hold one value, not {cell!r:.60}")
    if cell is None or str(cell) == "<NA>" or cell != cell:
        return None
    return os.fsdecode(cell) if isinstance(cell, bytes | os.PathLike) else str(cell)


def _need_audio(names: Sequence[str], source: str) -> None:
    if "audio" not in fields.roles(names):
        raise AsrbatchError(
            f"{source} names no audio files: its fields are {', '.join(names):.200}; "
            + fields.NO_AUDIO_COLUMN
        )


def _take_roles(table: pa.Table, place: Place) -> dict[str, Column]:
    """One column of strings or numbers for each role that has any value."""
    columns, roles = {}, fields.roles(table.column_names)
    if not roles.keys() & {"start", "end"}:
        roles.pop("duration", None)  # it cuts nothing, so it may be typed in any way
    for role, names in roles.items():
        filled = []
        for name in names:
            column = table[name]
            if pa.types.is_struct(column.type) and "path" in column.type.names:
                column = pc.struct_field(column, "path")
            if column.null_count == len(column):
                continue
            if role in fields.NUMERIC:
                seconds = to_numbers(column, name, place)
                filled.append(pc.divide(seconds, float(fields.units_per_second(name))))
            else:
                filled.append((to_strings if "text" in role else to_names)(column, name, place))
            if not filled[-1].null_count:
                break
        if filled:
            columns[role] = pc.coalesce(*filled) if len(filled) > 1 else filled[0]
    if "speed" in table.column_names:  # only an OUT's index has it read
        columns["speed"] = to_numbers(table["speed"], "speed", place)
    return columns or {"audio": pa.nulls(len(table), pa.string())}


def _list_rows(
    columns: dict[str, Column],
    place: Place,
    manifest: str | None,
    options: CorpusOptions,
    names: Sequence[str],
) -> Listing:
    source, nothing = manifest or "the table", pa.nulls(len(next(iter(columns.values()))), "string")
    refuse_false_copies(columns, place)
    listing = Listing({"id": nothing}, place)
    folders = (
        bases(manifest, options.working_directory, "clips")
        if fields.is_common_voice(names)
        else bases(manifest, options.working_directory)
    )
    audio = locate(columns.pop("audio", nothing), folders, source, listing.notes)
    listing.skip(pc.is_null(audio), "no audio file is named")
    listing.columns["audio"] = audio
    listing.columns |= {role: columns[role] for role in ("speaker", "channel") if role in columns}
    if "start" in columns or "end" in columns:
        listing.columns |= _spans(columns, audio)
    if "start" in columns and "end" in columns:
        lone_end = pc.and_(pc.is_null(columns["start"]), pc.is_valid(columns["end"]))
        listing.skip(lone_end, "it has an end but no start")
    ids = columns.get("id", nothing)
    listing.columns["id"] = pc.coalesce(ids, _make_ids(listing)) if ids.null_count else ids

    if "text" in columns and _names_text_files(columns["text"]):
        columns["text_file"] = columns.pop("text")
    if "text_file" in columns:
        wanted = whole(pc.is_null(columns.get("text", nothing)))
        wanted = pc.and_(wanted, whole(pc.is_valid(columns["text_file"])))
        paths = locate(columns["text_file"].filter(wanted), folders, source, listing.notes)
        texts = read_texts(whole(paths), options.encoding)
        columns["text_file"] = pc.replace_with_mask(nothing, wanted, texts)
    if texts := [columns[role] for role in ("text", "text_file", "other_text") if role in columns]:
        listing.columns["raw_text"] = pc.coalesce(*texts) if texts[0].null_count else texts[0]
    elif unknown := [name for name in names if name and not fields.roles([name])]:
        listing.notes.append(
            f"No transcripts were found in {source}. If one of {', '.join(unknown):.200} "
            "holds them, name it text."
        )
    return listing


def _names_text_files(text: Column) -> bool:
    return all(pc.all(matches(rows, _TEXT_FILE)).as_py() for rows in (text[:100], text))


def _spans(columns: dict[str, Column], audio: Column) -> dict[str, Column]:
    """A duration cuts only a segment: for a whole file, manifests often state it wrongly."""
    nothing = pa.nulls(len(audio), pa.float64())
    start, end = columns.get("start", nothing), columns.get("end", nothing)
    if "duration" in columns:
        if start.null_count:
            start = pc.if_else(pa.array(repeated(audio)), start.fill_null(0.0), start)
        duration = columns["duration"]
        end = pc.coalesce(end, pc.if_else(pc.equal(duration, -1), -1.0, pc.add(start, duration)))
    return {"start": start, "end": end}


def _make_ids(listing: Listing) -> Column:
    """The file's stem; where a file recurs, also the span in milliseconds and the channel."""
    columns, listing.ids_from_paths = listing.columns, True
    ids = ids_from_paths(columns["audio"])
    parts = [name for name in ("start", "end", "channel") if name in columns]
    if parts and (recurs := repeated(ids)).any():
        suffixes = []
        for name in parts:
            values = pc.round(pc.multiply(columns[name], 1.0 if name == "channel" else 1000.0))
            digits = pc.max_element_wise(values, 0.0).cast(pa.int64(), safe=False).cast(pa.string())
            suffixes.append(pc.ascii_lpad(digits, 1 if name == "channel" else 8, "0"))
        longer = pc.binary_join_element_wise(ids, *suffixes, "-")
        ids = pc.if_else(pa.array(recurs), longer, ids)
    if ids.null_count:
        missing = flags(pc.is_null(ids))
        places = pa.array(
            [listing.place(row) for row in np.flatnonzero(missing).tolist()], pa.string()
        )
        ids = pc.replace_with_mask(whole(ids), pa.array(missing), places)
    return ids
