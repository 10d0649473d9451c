"""Finds the column that embeds audio, and parts it from the small columns beside it."""

import json
import re
from contextlib import suppress

import pyarrow as pa
import pyarrow.compute as pc

from asrbatch.corpus.arrays import Column
from asrbatch.errors import UsageError

# Other bare binary columns may be paths or checksums.
_NAMED_AUDIO = re.compile(r"(?i)(audio|speech|wav|flac|mp3|ogg|opus)(_?(bytes|data))?|bytes")
_BINARY = (pa.binary(), pa.large_binary())


def audio_column(schema: pa.Schema, chosen: str | int | None, source: str) -> str | None:
    """The column of audio files' bytes, if any. `chosen` is what --columns says."""
    embedding = [field for field in schema if _bytes_type(field.type) in _BINARY]
    if chosen is not None:
        for field in embedding:
            number = schema.names.index(field.name) + 1
            spellings = (field.name, f"{field.name}.bytes", f"{field.name}.path", str(number))
            if str(chosen).lower() in map(str.lower, spellings):
                return field.name
        return None
    names = [
        field.name
        for field in embedding
        if (pa.types.is_struct(field.type) or _NAMED_AUDIO.fullmatch(field.name))
        and _feature(schema, field.name) in (None, "Audio", "Value")
    ]
    if len(names) > 1:
        raise UsageError(
            f"{source} has audio in the columns {', '.join(names):.200}; "
            f"pick one, as in --columns audio={names[0]}"
        )
    return names[0] if names else None


def _bytes_type(kind: pa.DataType) -> pa.DataType:
    is_file = pa.types.is_struct(kind) and "bytes" in kind.names
    return kind.field("bytes").type if is_file else kind


def _feature(schema: pa.Schema, name: str) -> str | None:
    """What `datasets` calls the column. Its images and videos are stored just as its audio is."""
    with suppress(KeyError, TypeError, ValueError):
        return json.loads(schema.metadata[b"huggingface"])["info"]["features"][name]["_type"]
    return None


def audio_bytes(column: Column) -> Column:
    return pc.struct_field(column, "bytes") if pa.types.is_struct(column.type) else column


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
        return column if _is_small(column.type) else None
    parts = zip(column.type.names, map(_small_part, column.flatten()), strict=True)
    kept = {name: part for name, part in parts if part is not None}
    return pc.make_struct(*kept.values(), field_names=list(kept)) if kept else None
