"""Finds the column that embeds audio, and parts it from the small columns beside it."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from asrbatch.corpus.batching import Column
from asrbatch.errors import UsageError

# Other bare binary columns may be paths or checksums.
_NAMED_AUDIO = re.compile(r"(?i)(audio|speech|wav|flac|mp3|ogg|opus)(_?(bytes|data))?|bytes")
_BINARY = (pa.binary(), pa.large_binary(), pa.binary_view())


def audio_column(schema: pa.Schema, chosen: str | None, source: str) -> str | None:
    """The dotted name of the column that holds audio files, if any. --columns names `chosen`."""
    columns = dict(_columns(schema))
    embedding = {name: kind for name, kind in columns.items() if _bytes_type(kind) in _BINARY}
    if chosen is not None:
        numbered = {str(number): name for number, name in enumerate(schema.names, 1)}
        wanted = re.sub(r"(?i)\.(bytes|path)$", "", numbered.get(chosen, chosen)).lower()
        return next((name for name in embedding if name.lower() == wanted), None)
    names = [
        name
        for name, kind in embedding.items()
        if (pa.types.is_struct(kind) or _NAMED_AUDIO.fullmatch(name))
        and _feature(schema, name) in (None, "Audio", "Value")
    ]
    if not names:
        _refuse_other_audio(columns, source)
    if len(names) > 1:
        raise UsageError(
            f"{source} has audio in the columns {', '.join(names):.200}; "
            f"pick one, as in --columns audio={names[0]}"
        )
    return names[0] if names else None


def _refuse_other_audio(columns: dict[str, pa.DataType], source: str) -> None:
    """Else a path beside it would be read in its place."""
    for name, kind in columns.items():
        item = kind.value_type if pa.types.is_list(kind) or pa.types.is_large_list(kind) else kind
        several = item != kind and _bytes_type(item) in _BINARY and _NAMED_AUDIO.match(name)
        decoded = name.endswith(".array") and f"{name[:-6]}.sampling_rate" in columns
        if several or decoded:
            raise UsageError(
                f"{source} holds {'lists of files' if several else 'decoded samples'} in {name}; "
                "save it with one datasets.Audio() in each row, "
                "or name a column of paths with --columns audio=NAME"
            )


def _columns(fields: Any, prefix: str = "") -> Iterator[tuple[str, pa.DataType]]:
    """Dotted names and types. A struct with `bytes` is one file, and is not taken apart."""
    for field in fields:
        if pa.types.is_struct(field.type) and "bytes" not in field.type.names:
            yield from _columns(field.type, f"{prefix}{field.name}.")
        else:
            yield prefix + field.name, field.type


def _bytes_type(kind: pa.DataType) -> pa.DataType:
    return kind.field("bytes").type if pa.types.is_struct(kind) and "bytes" in kind.names else kind


def _feature(schema: pa.Schema, name: str) -> str | None:
    """What `datasets` calls the column. Its images and videos are stored just as its audio is."""
    with suppress(KeyError, TypeError, ValueError):
        return json.loads(schema.metadata[b"huggingface"])["info"]["features"][name]["_type"]
    return None


def leaf(table: pa.Table, name: str) -> pa.ChunkedArray | None:
    """The column with this dotted name, if there is one."""
    while any(map(pa.types.is_struct, table.schema.types)):
        table = table.flatten()
    return table[name] if name in table.column_names else None


def audio_bytes(table: pa.Table, audio: str) -> pa.ChunkedArray:
    cells = leaf(table, f"{audio}.bytes")
    cells = leaf(table, audio) if cells is None else cells
    assert cells is not None
    return cells


def small_leaves(fields: pa.Schema | pa.StructType, prefix: str = "") -> list[str]:
    """The dotted names of all but bytes and lists, which may be as large as the audio."""
    leaves = []
    for field in fields:
        if pa.types.is_struct(field.type):
            leaves += small_leaves(field.type, f"{prefix}{field.name}.")
        elif _is_small(field.type):
            leaves.append(prefix + field.name)
    return leaves


def _is_small(kind: pa.DataType) -> bool:
    return not (kind in _BINARY or pa.types.is_nested(kind) or hasattr(kind, "storage_type"))


def small_columns(table: pa.Table, names: list[str]) -> pa.Table:
    """`table` with only its small leaves. Each of `names` keeps its number, if only as nulls."""
    nothing = pa.nulls(len(table))
    kept = dict(zip(table.column_names, map(_small_part, table.columns), strict=True))
    columns = [nothing if kept.get(name) is None else kept[name] for name in names]
    return pa.Table.from_arrays(columns, names)


def _small_part(column: pa.ChunkedArray) -> Column | None:
    if not pa.types.is_struct(column.type):
        if column.type == pa.string_view():  # which few of Arrow's functions take
            return column.cast(pa.string())
        return column if _is_small(column.type) else None
    parts = zip(column.type.names, map(_small_part, column.flatten()), strict=True)
    kept = {name: part for name, part in parts if part is not None}
    return pc.make_struct(*kept.values(), field_names=list(kept)) if kept else None
