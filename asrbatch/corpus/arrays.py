"""Steps on Arrow columns that the readers share. Each treats a row by itself."""

from collections.abc import Callable
from functools import partial
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from asrbatch.corpus import spill
from asrbatch.corpus.batching import Column, batches, drain, in_threads, map_batches, rowwise, whole


def flags(mask: Column) -> np.ndarray:
    """A mask as NumPy booleans; null is false."""
    return whole(mask).fill_null(False).to_numpy(zero_copy_only=False)


def first_true(mask: Column) -> int | None:
    return row if (row := pc.index(mask, True).as_py()) >= 0 else None


def matches(column: Column, pattern: str) -> Column:
    return rowwise(partial(pc.match_substring_regex, pattern=pattern), column)


def concat(*pieces: Column | str) -> Column:
    """Strings joined row by row."""
    return rowwise(pc.binary_join_element_wise, *pieces, "")


def keep(column: Column, mask: Column | np.ndarray) -> Column:
    """The rows in `mask`; no copy if that is all."""
    count = np.count_nonzero(mask) if isinstance(mask, np.ndarray) else pc.sum(mask).as_py()
    if count == len(column):
        return column
    return rowwise(pc.filter, column, mask) if count else column[:0]


def blank_to_null(column: Column) -> Column:
    blank = rowwise(pc.equal, column, "")
    return rowwise(pc.if_else, blank, None, column) if pc.any(blank).as_py() else column


def trimmed(column: Column) -> Column:
    """Without white space at either end. Batches that have none are not kept twice."""

    def trim(batch: pa.Array) -> pa.Array:
        shorter = pc.utf8_trim_whitespace(batch)
        return shorter if len(raw_bytes(shorter)) < len(raw_bytes(batch)) else batch

    if isinstance(column, pa.Array):
        return trim(column)
    return map_batches(column, trim)


def with_column(table: pa.Table, name: str, column: Column) -> pa.Table:
    return table.set_column(table.schema.get_field_index(name), name, column)


def stacked(parts: list[Column | None], sizes: list[int]) -> pa.ChunkedArray:
    """One column of them all, with nulls for None. Mixed numbers become floats, and other
    mixed types text."""
    kinds = {part.type for part in parts if part is not None} - {pa.null()}
    if len(kinds) > 1:
        is_number = all(pa.types.is_integer(one) or pa.types.is_floating(one) for one in kinds)
        kinds = {pa.float64() if is_number else pa.string()}
    kind, chunks = kinds.pop() if kinds else pa.null(), list[pa.Array]()
    for part, size in zip(parts, sizes, strict=True):
        part = pa.nulls(size, kind) if part is None else part.cast(kind, safe=False)
        chunks += part.chunks if isinstance(part, pa.ChunkedArray) else [part]
    return pa.chunked_array(chunks, kind)


def raw_bytes(batch: pa.Array) -> np.ndarray:
    """All the bytes of an array of strings, not copied."""
    _, offsets, data = batch.buffers()
    if not len(batch) or data is None:
        return np.zeros(0, np.uint8)
    ends = np.frombuffer(offsets, np.int64 if batch.type == pa.large_string() else np.int32)
    return np.frombuffer(data, np.uint8)[ends[batch.offset] : ends[batch.offset + len(batch)]]


def beyond_ascii(batch: pa.Array) -> bool:
    """Whether any byte is other than printable ASCII."""
    data = raw_bytes(batch)
    return len(data) > 0 and bool(data.min() < 32 or data.max() > 126)


def holds(characters: bytes) -> Callable[[pa.Array], bool]:
    return lambda batch: any(map(raw_bytes(batch).tobytes().__contains__, characters))


def opens_with(characters: bytes) -> Callable[[pa.Array], bool]:
    """Whether any row of a batch may start with one of these."""

    def check(batch: pa.Array) -> bool:
        firsts = pc.binary_slice(batch.cast(pa.binary()), 0, 1)
        return holds(characters)(firsts)

    return check


def change_where(
    column: Column,
    pattern: str,
    change: Callable[[pa.Array], Column],
    only_if: Callable[[pa.Array], bool] = lambda _: True,
) -> Column:
    """Apply a costly `change` to the rows that match. Untouched batches are not copied.

    `only_if` rules out a whole batch by its bytes, which is many times quicker than matching.
    """

    def change_batch(batch: pa.Array) -> pa.Array:
        if not only_if(batch) or not (mask := matches(batch, pattern)).true_count:
            return batch
        if mask.true_count == len(batch):
            return whole(change(batch))
        return pc.replace_with_mask(batch, mask.fill_null(False), whole(change(batch.filter(mask))))

    return map_batches(column, change_batch)


def replace(column: Column, pattern: str, replacement: str) -> pa.Array:
    change = partial(pc.replace_substring_regex, pattern=pattern, replacement=replacement)
    return whole(change_where(column, pattern, change))


def in_python(change: Callable[[str], str]) -> Callable[[pa.Array], pa.Array]:
    return lambda batch: pa.array(list(map(change, batch.to_pylist())), batch.type)


def cut(
    column: Column, separator: str | None, *, last: bool = False
) -> tuple[pa.ChunkedArray, pa.ChunkedArray]:
    """What stands before and after the first or last `separator`; None means white space.

    In a row without one, null stands after. A list of chunks is emptied on the way.
    """

    def cut_batch(batch: pa.Array) -> tuple[pa.Array, pa.Array]:
        if separator:
            parts = pc.split_pattern(batch, separator, max_splits=1, reverse=last)
        else:
            parts = pc.utf8_split_whitespace(pc.utf8_ltrim_whitespace(batch), max_splits=1)
        starts, values = parts.offsets.to_numpy(), parts.values
        count = np.diff(starts)
        before = values.take(pa.array(starts[:-1], mask=count < 1))
        return before, values.take(pa.array(starts[:-1] + 1, mask=count < 2))

    chunks = column if isinstance(column, list) else [column]
    before, after = spill.Spool(), spill.Spool()
    for halves in in_threads(cut_batch, chain.from_iterable(map(batches, drain(chunks)))):
        before.add(halves[0])
        after.add(halves[1])
    kind = pa.string()
    return pa.chunked_array(before.chunks(), kind), pa.chunked_array(after.chunks(), kind)
