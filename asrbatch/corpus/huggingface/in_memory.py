"""A `datasets.Dataset`, or any table with audio files' bytes in it, given from Python."""

import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from asrbatch.corpus.huggingface.read import SOURCES
from asrbatch.corpus.huggingface.rows import chosen_audio, list_rows
from asrbatch.corpus.huggingface.schema import audio_bytes, audio_column, small_columns
from asrbatch.corpus.huggingface.shards import addresses
from asrbatch.corpus.options import CorpusOptions
from asrbatch.corpus.splits import pick_split, rows_of_split
from asrbatch.corpus.table import Listing
from asrbatch.errors import UsageError

_HELD = "in-memory"  # the audio source
_BATCH_ROWS = 4096


class _Mapping(NamedTuple):
    """A file's bytes in this process's memory."""

    start: int
    end: int
    offset: int  # of `start` in the file
    path: str


def read_held(source: Any, options: CorpusOptions) -> list[Listing] | None:
    """None if `source` is no Dataset and holds no audio."""
    if any(kind.__module__.startswith("datasets.") for kind in type(source).__mro__):
        return _read_dataset(source, options)
    table = _with_bytes(source)
    if table is None or not audio_column(table.schema, chosen_audio(options), "the table"):
        return None
    listings = _read_batches([table], table.schema, [], options)
    return [rows_of_split(listing, "the table", options) for listing in listings]


def _read_dataset(dataset: Any, options: CorpusOptions) -> list[Listing]:
    if isinstance(dataset, Mapping):
        by_name = {str(name): split for name, split in dataset.items()}
        dataset = by_name[pick_split("the DatasetDict", list(by_name), options)]
        options = replace(options, split=None)
    if not hasattr(dataset, "cache_files"):
        raise UsageError(
            "a streaming dataset can be read only in order; "
            "give its files instead, as in hf://datasets/OWNER/NAME"
        )
    # The Arrow format applies select, filter and shuffle, and neither copies nor decodes.
    batches = dataset.with_format("arrow").iter(_BATCH_ROWS)
    mappings = _mappings(entry["filename"] for entry in dataset.cache_files)
    listings = _read_batches(batches, dataset.data.schema, mappings, options)
    return [rows_of_split(listing, "the Dataset", options) for listing in listings]


def _with_bytes(frame: Any) -> pa.Table | None:
    """An Arrow table, if a DataFrame's or dictionary's cells may be audio files."""
    if not hasattr(frame, "items"):
        return pa.table(frame) if hasattr(frame, "__arrow_c_stream__") else None
    if not any(_holds_bytes(column) for _, column in frame.items()):
        return None
    try:
        return pa.table(frame)
    except (pa.ArrowException, TypeError) as error:
        raise UsageError(f"cannot take this {type(frame).__name__} as a corpus: {error}") from None


def _holds_bytes(column: Any) -> bool:
    if isinstance(column, pa.Array | pa.ChunkedArray):
        return pa.types.is_struct(column.type) or pa.types.is_binary(column.type)
    if isinstance(column, str | bytes | Mapping) or not hasattr(column, "__len__"):
        return False
    if getattr(column, "dtype", object) != object:  # noqa: E721
        return False
    first = next((cell for cell in column if cell is not None), None)
    if isinstance(first, Mapping):
        return any(isinstance(cell, Mapping) and cell.get("bytes") for cell in column)
    return isinstance(first, bytes) and b"\0" in first  # which no path has


def _mappings(paths: Iterable[str]) -> list[_Mapping]:
    """Where Linux has mapped these files. Rows that lie there need not pass through the driver.

    A file that was replaced since is marked as deleted, and so is not found.
    """
    wanted, found = set(map(os.path.realpath, paths)), []
    with suppress(FileNotFoundError):
        for line in os.fsdecode(Path("/proc/self/maps").read_bytes()).splitlines():
            span, _, offset, *_, path = line.split(maxsplit=5)
            if path in wanted:
                start, end = (int(number, 16) for number in span.split("-"))
                found.append(_Mapping(start, end, int(offset, 16), path))
    return found


def _read_batches(
    batches: Iterable[pa.Table], schema: pa.Schema, mappings: list[_Mapping], options: CorpusOptions
) -> list[Listing]:
    audio = audio_column(schema, chosen_audio(options), "the dataset")
    tables, places = [], []
    for batch in filter(len, batches):
        tables.append(small_columns(batch, batch.column_names).combine_chunks())
        cells = audio_bytes(batch, audio) if audio else pa.chunked_array([pa.nulls(len(batch))])
        if cells.type != pa.binary():
            cells = cells.cast(pa.large_binary())
        places.append(_locate(cells, mappings, options))
    if not tables:
        return []
    table, located = pa.concat_tables(tables), pa.concat_tables(places)
    names = pc.ascii_lpad(pa.array(np.arange(len(table))).cast(pa.string()), 6, "0")
    columns = dict(zip(located.column_names, located.columns, strict=True))
    return list_rows(table, audio, columns, names, "row {} of the dataset".format, None, options)


def _locate(cells: pa.ChunkedArray, mappings: list[_Mapping], options: CorpusOptions) -> pa.Table:
    """Each cell as a range of a mapped file, or else as audio that the run holds."""
    starts = pa.chunked_array(map(addresses, filter(len, cells.chunks))).fill_null(0).to_numpy()
    offsets, paths = np.zeros_like(starts), np.full(len(cells), f"{_HELD}://table", object)
    mapped, absent = np.zeros(len(cells), bool), cells.is_null().to_numpy()
    for start, end, offset, path in mappings:
        inside = (start <= starts) & (starts < end)
        offsets[inside], paths[inside] = starts[inside] - start + offset, path
        mapped |= inside
    if (held := ~mapped & ~absent).any():
        buffers = [cell.as_buffer() for cell, wanted in zip(cells, held, strict=True) if wanted]
        offsets[held] = options.hold_audio(buffers)
    return pa.table(
        {
            "source": np.where(mapped, SOURCES["arrow"], _HELD),
            "audio": pa.array(paths, pa.string()),
            "member_offset": pa.array(offsets, mask=absent),
            "member_size": pc.binary_length(cells).cast(pa.int64()),
        }
    )
