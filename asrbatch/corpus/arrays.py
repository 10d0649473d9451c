"""Steps on whole Arrow columns that the readers share."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

Column = Any  # an Arrow array, chunked or not

_BATCH_ROWS = 1 << 16


def whole(column: Column) -> pa.Array:
    if not isinstance(column, pa.ChunkedArray):
        return column
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def flags(mask: Column) -> np.ndarray:
    """A mask as NumPy booleans; null is false."""
    return whole(mask).fill_null(False).to_numpy(zero_copy_only=False)


def first_true(mask: Column) -> int | None:
    return row if (row := pc.index(mask, True).as_py()) >= 0 else None


def matches(column: Column, pattern: str) -> Column:
    return pc.match_substring_regex(column, pattern)


def concat(*pieces: Column | str) -> Column:
    """Strings joined row by row."""
    return pc.binary_join_element_wise(*pieces, "")


def blank_to_null(column: Column) -> Column:
    blank = pc.equal(column, "")
    return pc.if_else(blank, None, column) if pc.any(blank).as_py() else column


def positions(keys: Column, among: Column) -> Column:
    """For each key, its first row in `among`, or null."""
    if len(keys) == len(among) and pc.all(pc.equal(keys, among), skip_nulls=False).as_py():
        return pa.array(np.arange(len(keys), dtype=np.int32))
    return pc.index_in(keys, value_set=whole(among), skip_nulls=True)


def repeated(column: Column) -> np.ndarray:
    """Which rows hold a value that another row holds too."""
    if is_ascending(column):
        return np.zeros(len(column), bool)
    codes = pc.dictionary_encode(whole(column), null_encoding="encode").indices.to_numpy()
    return np.bincount(codes)[codes] > 1


def is_ascending(column: Column) -> bool:
    """Whether the values are sorted, with none twice."""
    return len(column) < 2 or bool(pc.all(pc.less(column[:-1], column[1:])).as_py())


def change_where(column: Column, pattern: str, change: Callable[[pa.Array], pa.Array]) -> Column:
    """Apply a costly `change` to the rows that match. Untouched batches are not copied."""

    def change_batch(batch: pa.Array) -> pa.Array:
        mask = matches(batch, pattern).fill_null(False)
        if not mask.true_count:
            return batch
        if mask.true_count == len(batch):
            return change(batch)
        return pc.replace_with_mask(batch, mask, change(batch.filter(mask)))

    return map_batches(column, change_batch)


def map_batches(column: Column, change: Callable[[pa.Array], pa.Array]) -> pa.ChunkedArray:
    """Apply `change` to a bounded number of rows at a time, so that its copies stay small."""
    chunks = column.chunks if isinstance(column, pa.ChunkedArray) else [column]
    batches = [
        change(chunk.slice(start, _BATCH_ROWS))
        for chunk in chunks
        for start in range(0, len(chunk), _BATCH_ROWS)
    ]
    return pa.chunked_array(batches, column.type)


def in_python(change: Callable[[str], str]) -> Callable[[pa.Array], pa.Array]:
    return lambda batch: pa.array(list(map(change, batch.to_pylist())), batch.type)


def cut_at_last(column: Column, separator: str) -> tuple[Column, Column]:
    """What stands before and after the last `separator`, which every row must hold."""
    parts = pc.split_pattern(column, separator, max_splits=1, reverse=True)
    return pc.list_element(parts, 0), pc.list_element(parts, 1)
