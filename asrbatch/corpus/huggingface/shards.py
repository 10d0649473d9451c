"""On a worker: lists one Parquet or Arrow shard, without reading audio where that can be done."""

import os
from contextlib import closing
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from asrbatch import files
from asrbatch.corpus.huggingface import LFS_CAUSE, LFS_POINTER
from asrbatch.corpus.huggingface.schema import (
    audio_bytes,
    audio_column,
    small_columns,
    small_leaves,
)
from asrbatch.corpus.paths import file_name
from asrbatch.errors import AsrbatchError
from asrbatch.files.parquet import DamagedShard, ParquetShard, finding_damage, first_offset

# The last two columns of a listing. A row that embeds no audio has no offset.
OFFSET, SIZE = "asrbatch offset", "asrbatch size"

_ARROW_FILE_START = b"ARROW1\0\0"  # then the same messages as in a stream
_ARROW_STREAM_END = b"\xff\xff\xff\xff\0\0\0\0"


def list_shard(chosen: str | None, location: str) -> pa.Table:
    """The shard's small columns, OFFSET and SIZE.

    The table's metadata names the `audio` column and the `format`, or else tells the `damage`.
    """
    is_arrow = _is_arrow(location)
    try:
        with finding_damage(location):
            table, audio = (_list_arrow if is_arrow else _list_parquet)(location, chosen)
    except DamagedShard as error:
        is_pointer = files.read(location, 0, len(LFS_POINTER)) == LFS_POINTER
        cause = LFS_CAUSE if is_pointer else str(error)
        return pa.table({}, metadata={"damage": cause})
    facts = {"audio": audio or "", "format": "arrow" if is_arrow else "parquet"}
    return table.replace_schema_metadata(facts)


def _is_arrow(location: str) -> bool:
    return file_name(location).lower().endswith((".arrow", ".feather", ".ipc"))


def _is_quick(location: str) -> bool:
    """Whether listing it reads little, whatever its size."""
    return not (_is_arrow(location) and files.is_url(location))


list_shard.is_quick = _is_quick  # type: ignore[attr-defined]


def _with_places(table: pa.Table, offsets: Any, sizes: Any = None) -> pa.Table:
    sizes = pa.nulls(len(table)) if sizes is None else sizes
    table = table.append_column(OFFSET, offsets.cast(pa.int64()))
    return table.append_column(SIZE, sizes.cast(pa.int64()))


def _list_parquet(location: str, chosen: str | None) -> tuple[pa.Table, str | None]:
    with closing(ParquetShard(location)) as shard:
        parquet, schema = shard.parquet, shard.parquet.schema_arrow
        if not (audio := audio_column(schema, chosen, location)):
            return pa.table({}), None  # a manifest, which the driver reads
        paths = [parquet.schema.column(leaf).path for leaf in range(parquet.metadata.num_columns)]
        column = paths.index(audio if audio in paths else f"{audio}.bytes")
        leaves = small_leaves(schema)
        tables, offsets = [parquet.read_row_groups([], leaves, use_threads=False)], []
        for number in range(parquet.num_row_groups):  # in the file's order, for a remote one
            group, first = parquet.metadata.row_group(number), first_offset(column, number)
            tables.append(parquet.read_row_group(number, leaves, use_threads=False))
            absent = _lacks_bytes(shard, first, group.column(column).statistics, group.num_rows)
            if not len(tables[-1]) == len(absent) == group.num_rows:
                raise DamagedShard("a row group has fewer rows than its footer says")
            offsets.append(pa.array(first + np.arange(group.num_rows), mask=absent))
    batches = [batch for table in tables for batch in table.to_batches()]
    table = small_columns(pa.Table.from_batches(batches, tables[0].schema), schema.names)
    table.validate(full=True)
    return _with_places(table.combine_chunks(), pa.chunked_array(offsets, pa.int64())), audio


def _lacks_bytes(shard: ParquetShard, first: int, statistics: Any, rows: int) -> np.ndarray:
    """For each row of a row group. The footer tells, unless the group has rows of both kinds."""
    nulls = statistics.null_count if statistics and statistics.has_null_count else None
    if nulls in (0, rows) or not rows:
        return np.full(rows, bool(nulls))
    return np.concatenate([cells.is_null().to_numpy(False) for cells in shard.batches(first)])


def _list_arrow(location: str, chosen: str | None) -> tuple[pa.Table, str | None]:
    """Arrow keeps each file's bytes as they are, so they are listed as ranges of the shard."""
    with _open_arrow(location) as file:
        if file.read(len(_ARROW_FILE_START)) != _ARROW_FILE_START:
            file.seek(0)
        messages = pa.ipc.MessageReader.open_stream(file)
        if (first := next(messages, None)) is None:
            raise DamagedShard("it is empty")
        schema = pa.ipc.read_schema(first)
        audio = audio_column(schema, chosen, location)
        tables = [_list_batch(schema.empty_table(), audio, location)]
        end = file.tell()
        try:
            with finding_damage(location):
                for message in messages:
                    end, body = file.tell(), message.body
                    batch = pa.ipc.read_record_batch(message, schema)
                    batch.validate(full=True)  # first, since a damaged one crashes other calls
                    shift = end - body.size - body.address
                    rows = pa.Table.from_batches([batch])
                    tables.append(_list_batch(rows, audio, location, shift, end))
            if file.tell() != end + len(_ARROW_STREAM_END):
                raise DamagedShard("it has no end mark")
        except DamagedShard as error:
            raise DamagedShard(f"all after row {sum(map(len, tables))} is lost: {error}") from None
    return pa.concat_tables(tables), audio


def _open_arrow(location: str) -> IO[bytes]:
    """Of a mapped file, the pages that hold audio are never touched."""
    if files.is_url(location):
        return files.open_seekable(location)
    return files.retrying(location, lambda: pa.memory_map(os.fsencode(location)))


def _list_batch(
    batch: pa.Table, audio: str | None, location: str, shift: int = 0, end: int = 0
) -> pa.Table:
    """`shift` leads from an address in memory to a place in the file."""
    # A copy, so that the batch's audio is let go.
    table = small_columns(batch, batch.column_names).take(np.arange(len(batch)))
    if not audio or not len(batch):
        return _with_places(table, pa.nulls(len(table)))
    cells = audio_bytes(batch, audio).chunk(0)
    if cells.type == pa.binary_view():
        raise _not_in_place(location, "as views")
    offsets, sizes = pc.add(addresses(cells), shift), pc.binary_length(cells)
    inside = pc.and_(pc.greater(offsets, 0), pc.less_equal(pc.add(offsets, sizes), end))
    if pc.any(pc.and_not(pc.not_equal(sizes, 0), inside)).as_py():
        raise _not_in_place(location, "compressed")
    return _with_places(table, offsets, sizes)


def _not_in_place(location: str, form: str) -> AsrbatchError:
    return AsrbatchError(
        f"{files.without_secrets(location)} stores its audio {form}, which cannot be read in "
        "place; write the table as Parquet, or with save_to_disk"
    )


def addresses(cells: pa.Array) -> pa.Array:
    """Where in memory each binary value starts, or null."""
    _, offsets, data = cells.buffers()
    kind = np.int32 if cells.type == pa.binary() else np.int64
    starts = np.frombuffer(offsets, kind, cells.offset + len(cells))[cells.offset :]
    mask = cells.is_null().to_numpy(False) if cells.null_count else None
    return pa.array(starts.astype(np.int64) + (data.address if data else 0), mask=mask)
