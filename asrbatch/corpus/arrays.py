"""Steps on whole Arrow columns that the readers share."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from itertools import chain, islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

Column = Any  # an Arrow array, chunked or not

_BATCH_ROWS = 1 << 15
_MOST_THREADS = 4
_HASHED_BYTES = 32
_SORTED_BYTES = 24
_MIXER = np.uint64(0x9E3779B97F4A7C15)
_MOST_STRING_BYTES = 1 << 30  # one array of type string ends at 2 GB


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


def trimmed(column: Column) -> Column:
    """Without white space at either end. Batches that have none are not kept twice."""

    def trim(batch: pa.Array) -> pa.Array:
        shorter = pc.utf8_trim_whitespace(batch)
        return shorter if len(raw_bytes(shorter)) < len(raw_bytes(batch)) else batch

    if isinstance(column, pa.Array):
        return trim(column)
    return map_batches(column, trim)


def positions(keys: Column, among: Column) -> Column:
    """For each key, its first row in `among`, or null."""
    if len(keys) == len(among) and pc.all(pc.equal(keys, among), skip_nulls=False).as_py():
        return pa.array(np.arange(len(keys), dtype=np.int32))
    return pc.index_in(keys, value_set=whole(among), skip_nulls=True)


def unpaired(found: Column, count: int) -> pa.Array:
    """Which of `count` rows are not among those `found`."""
    mask = np.ones(count, bool)
    mask[whole(found).drop_null().to_numpy()] = False
    return pa.array(mask)


def unambiguous(column: Column) -> Column:
    """Null in place of each value that stands twice."""
    return pc.if_else(pa.array(repeated(column)), None, column)


def take(column: Column, rows: Column) -> Column:
    """As Arrow's, but with no copy where the rows are all there, in order."""
    if len(rows) == len(column) and not rows.null_count and is_ascending(rows):
        return column
    if not _is_huge(column):
        return column.take(rows)
    wide = widened(column)
    return map_batches(rows, lambda some: wide.take(some).cast(pa.string()))


def _is_huge(column: Column) -> bool:
    return column.type == pa.string() and column.nbytes > _MOST_STRING_BYTES


def widened(column: Column) -> pa.Array:
    return whole(column.cast(pa.large_string()) if _is_huge(column) else column)


def repeated(column: Column) -> np.ndarray:
    """Which rows hold a value that another row holds too."""
    if is_ascending(column):
        return np.zeros(len(column), bool)
    if column.type == pa.string() and not column.null_count and len(column) > _BATCH_ROWS:
        # Sorting numbers is several times as fast as Arrow's table of strings.
        hashes = np.sort(np.concatenate(list(in_threads(_hash_endings, batches(column)))))
        if (hashes[1:] != hashes[:-1]).all():
            return np.zeros(len(column), bool)
    codes = pc.dictionary_encode(widened(column), null_encoding="encode").indices.to_numpy()
    return np.bincount(codes)[codes] > 1


def _hash_endings(batch: pa.Array) -> np.ndarray:
    """A hash of each string's length and last bytes, where names and paths differ."""
    lengths = pc.binary_length(batch).to_numpy()
    data = np.concatenate([np.zeros(_HASHED_BYTES, np.uint8), raw_bytes(batch)])
    words = np.ndarray(len(data) - 7, "<u8", data, strides=1)  # one starts at every byte
    ends, hashes = np.cumsum(lengths) + _HASHED_BYTES, lengths.astype(np.uint64)
    for back in range(8, _HASHED_BYTES + 1, 8):
        foreign_bits = 8 * np.clip(back - lengths, 0, 8).astype(np.uint64)  # of the row before
        hashes = (hashes ^ hashes >> 29) * _MIXER + (words[ends - back] >> foreign_bits)
    return hashes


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


def is_ascending(column: Column) -> bool:
    """Whether the values are sorted, with none twice."""
    return len(column) < 2 or bool(pc.all(pc.less(column[:-1], column[1:])).as_py())


def sort_order(column: Column) -> pa.Array:
    """As Arrow's `sort_indices`, for strings without nulls. Equal ones come in any order."""
    keys = _sort_keys(column)
    order = np.argsort(keys)
    keys = keys[order]
    tied = np.append(keys[1:] == keys[:-1], False)
    tied[1:] |= tied[:-1].copy()
    if tied.any():
        rows = order[tied]
        order[tied] = rows[pc.sort_indices(widened(column).take(rows))]
    return pa.array(order)


def _sort_keys(column: Column) -> np.ndarray:
    """Numbers in the order of the strings' first bytes, which sort ten times as fast.

    Each position is one digit, whose base is the range of the bytes that occur there.
    """
    ends = pc.min_max(column).as_py().values()
    start = len(os.path.commonprefix([end.encode() for end in ends]))

    def by_position(batch: pa.Array) -> np.ndarray:
        heads = pc.binary_slice(batch.cast(pa.binary()), start, start + _SORTED_BYTES)
        padded = pc.ascii_rpad(heads.view(pa.string()), _SORTED_BYTES, "\0")
        return raw_bytes(padded).reshape(-1, _SORTED_BYTES).T.copy()

    keys, room = np.zeros(len(column), np.uint64), 1 << 64
    for digits in np.concatenate(list(in_threads(by_position, batches(column))), axis=1):
        base = int(digits.max() - digits.min()) + 1
        if base > 1 and (room := room // base):
            keys *= base
            keys += digits - digits.min()
    return keys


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


def batches(column: Column) -> Iterator[pa.Array]:
    for chunk in column.chunks if isinstance(column, pa.ChunkedArray) else [column]:
        for start in range(0, len(chunk), _BATCH_ROWS):
            yield chunk.slice(start, _BATCH_ROWS)


def map_batches(column: Column, change: Callable[[pa.Array], pa.Array]) -> pa.ChunkedArray:
    """Apply `change` to a bounded number of rows at a time, so that its copies stay small."""
    changed = list(in_threads(change, batches(column)))
    return pa.chunked_array(changed, None if changed else column.type)


def in_threads(work: Callable[[Any], Any], items: Iterable[Any], threads: int = 0) -> Iterator[Any]:
    """`map`, a few items ahead. Arrow, NumPy and zlib work outside Python's lock."""
    items, threads = iter(items), threads or min(pa.cpu_count(), _MOST_THREADS)
    if len(first := list(islice(items, 2))) < 2:
        yield from map(work, first)
        return
    with ThreadPoolExecutor(threads) as pool:
        running = deque[Future]()
        for item in chain(drain(first), items):
            running.append(pool.submit(work, item))
            if len(running) > threads:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()


def drain(items: list[Any]) -> Iterator[Any]:
    """The items, each freed as soon as its taker is done with it."""
    items.reverse()
    while items:
        yield items.pop()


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
    halves = list(in_threads(cut_batch, chain.from_iterable(map(batches, drain(chunks)))))
    before, after = ([pair[side] for pair in halves] for side in (0, 1))
    return pa.chunked_array(before, pa.string()), pa.chunked_array(after, pa.string())
