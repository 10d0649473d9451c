"""Steps on whole Arrow columns that the readers share.

They go through a long column a batch at a time, and spill what they make of it (see spill.py).
Arrow's own functions, and `whole`, would bring all of it into memory.
"""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from itertools import accumulate, chain, islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from xxhash import xxh3_128_digest

from asrbatch.corpus import spill
from asrbatch.corpus.lookup import Lookup

Column = Any  # an Arrow array, chunked or not

_MOST_JOINED_BYTES = 200 << 20  # above it, gathering in threads is quicker than one copy
_BATCH_ROWS = 1 << 15
_MOST_THREADS = 4
_HASHED_BYTES = 32
_SORTED_BYTES = 24
_MIXER = np.uint64(0x9E3779B97F4A7C15)
_CHUNKS_READ_AT_ONCE = 8
_WINDOWS = 24  # a large column is read this often to reorder it


def whole(column: Column) -> pa.Array:
    if not isinstance(column, pa.ChunkedArray):
        return column
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def flags(mask: Column) -> np.ndarray:
    """A mask as NumPy booleans; null is false."""
    return whole(mask).fill_null(False).to_numpy(zero_copy_only=False)


def first_true(mask: Column) -> int | None:
    return row if (row := pc.index(mask, True).as_py()) >= 0 else None


def rowwise(function: Callable[..., Column], *columns: Any) -> Column:
    """`function` of these columns, for one that treats each row by itself. Scalars may be given."""
    chunked = [one for one in columns if isinstance(one, pa.ChunkedArray)]
    if not chunked or len(chunked[0]) <= _BATCH_ROWS:
        return function(*columns)

    def apply(rows: slice) -> pa.Array:
        return whole(function(*(whole(one[rows]) if _is_column(one) else one for one in columns)))

    return spill.collect(in_threads(apply, _batch_rows(chunked[0])))


def _is_column(value: Any) -> bool:
    return isinstance(value, pa.Array | pa.ChunkedArray | np.ndarray)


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


def constant(value: Any, count: int, kind: pa.DataType | None = None) -> pa.ChunkedArray:
    """A column of one value. Its chunks are all one array, so it takes no memory."""
    if kind and pa.types.is_dictionary(kind):
        chunk = constant(value, min(count, _BATCH_ROWS), kind.value_type).chunk(0).cast(kind)
    else:
        chunk = pa.repeat(pa.scalar(value, kind), min(count, _BATCH_ROWS))
    return pa.chunked_array([*[chunk] * (count // _BATCH_ROWS), chunk[: count % _BATCH_ROWS]])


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


def positions(keys: Column, among: Column) -> Column:
    """For each key, its first row in `among`, or null."""
    if len(keys) == len(among) and _holds_for_all(pc.equal, keys, among):
        return pa.array(np.arange(len(keys), dtype=np.int32))
    if not _is_large_text(among):
        return rowwise(partial(pc.index_in, value_set=whole(among), skip_nulls=True), keys)
    found = _find_by_digest(keys, among)
    return pa.array(found, mask=(found < 0) | flags(keys.is_null()))


def distinct(column: Column) -> pa.Array:
    """For a column with few distinct values."""
    return pc.unique(map_batches(column, pc.unique))


def is_among(keys: Column, among: Column) -> np.ndarray:
    return flags(positions(keys, among).is_valid())


def numbered(column: Column) -> np.ndarray:
    """For each row, the number of its value among the distinct ones, as they first appear."""
    if not _is_large_text(column):
        return pc.dictionary_encode(whole(column), null_encoding="encode").indices.to_numpy()
    rows = np.arange(len(column), dtype=np.int32)
    if _surely_distinct(column):
        return rows
    firsts = _find_by_digest(column, column)
    return (np.cumsum(firsts == rows, dtype=np.int32) - 1)[firsts]


def is_first(numbers: np.ndarray) -> np.ndarray:
    """Which rows are the first with their number, of those that `numbered` gives."""
    return np.diff(np.maximum.accumulate(numbers), prepend=np.int32(-1)) > 0


def _is_large_text(column: Column) -> bool:
    """Whether Arrow's own hash table of it would be too large."""
    if column.type not in (pa.string(), pa.large_string()) or not len(column):
        return False
    sizes = accumulate(batch.nbytes for batch in batches(column))
    return any(spill.is_large(len(column), size) for size in sizes)


def _find_by_digest(keys: Column, among: Column) -> np.ndarray:
    """Each key's first row in `among`, or -1. With 128 bits, no digests meet by chance."""
    digests = np.empty((len(among), 2), np.int64)
    for rows in _batch_rows(among):
        digests[rows] = _digests(among[rows])
    lookup, found = Lookup(digests), np.empty(len(keys), np.int32)
    for rows in _batch_rows(keys):
        found[rows] = lookup.positions(digests[rows] if keys is among else _digests(keys[rows]))
    return found


def _digests(strings: Column) -> np.ndarray:
    encoded = whole(strings).cast(pa.large_binary()).fill_null(b"\xff")  # which no UTF-8 holds
    digests = b"".join(map(xxh3_128_digest, encoded.to_numpy(zero_copy_only=False)))
    return np.frombuffer(digests, np.int64).reshape(-1, 2)


def unpaired(found: Column, count: int) -> pa.Array:
    """Which of `count` rows are not among those `found`."""
    mask = np.ones(count, bool)
    mask[whole(found).drop_null().to_numpy()] = False
    return pa.array(mask)


def unambiguous(column: Column) -> Column:
    """Null in place of each value that stands twice."""
    twice = repeated(column)
    return rowwise(pc.if_else, twice, None, column) if twice.any() else column


def take(column: Column, rows: Column | np.ndarray) -> Column:
    """As Arrow's, which first joins all chunks. No copy if the rows are all there, in order."""
    rows = pa.array(rows) if isinstance(rows, np.ndarray) else whole(rows)
    if len(rows) == len(column) and not rows.null_count and is_ascending(rows):
        return column
    if not isinstance(column, pa.ChunkedArray):
        return column.take(rows)
    is_long = column.type == pa.large_string() and column.nbytes > _MOST_JOINED_BYTES
    if not is_long and not _is_large_text(column):
        return rowwise(whole(column).take, pa.chunked_array([rows]))
    step = max(len(rows) // _WINDOWS, _BATCH_ROWS)
    windows = (rows[start : start + step] for start in range(0, len(rows), step))
    taken = in_threads(partial(gather, column), windows)
    return spill.collect(chain.from_iterable(map(batches, taken)), column.type)


def gather(column: pa.ChunkedArray, rows: pa.Array) -> pa.Array:
    """These rows of a large column, in memory. It reads a few chunks at a time."""
    chunks, wanted = column.chunks, rows.drop_null().cast(pa.int64()).to_numpy()
    ends = np.cumsum([len(chunk) for chunk in chunks])
    owners = np.searchsorted(ends, wanted, "right").astype(np.min_scalar_type(len(chunks)))
    order, pieces = np.argsort(owners, kind="stable"), [pa.nulls(0, column.type)]
    by_chunk = np.split(wanted[order], np.cumsum(np.bincount(owners)))
    for chunk, end, own in zip(chunks, ends, by_chunk, strict=False):
        if len(own):
            pieces.append(chunk.take(own - (end - len(chunk))))
            if len(pieces) % _CHUNKS_READ_AT_ONCE == 0:
                spill.release()
    valid, places = flags(rows.is_valid()), np.zeros(len(rows), np.int32)
    places[np.flatnonzero(valid)[order]] = np.arange(len(order))
    return pa.concat_arrays(pieces).take(pa.array(places, mask=~valid))


def with_rows(table: pa.Table, rows: Column | np.ndarray) -> pa.Table:
    """`take`, for a table."""

    def taken(column: Column) -> Column:
        is_null = column.null_count == len(column)
        return constant(None, len(rows), column.type) if is_null else take(column, rows)

    return pa.table(list(map(taken, table.columns)), schema=table.schema)


def with_column(table: pa.Table, name: str, column: Column) -> pa.Table:
    return table.set_column(table.schema.get_field_index(name), name, column)


def repeated(column: Column) -> np.ndarray:
    """Which rows hold a value that another row holds too."""
    if _surely_distinct(column):
        return np.zeros(len(column), bool)
    numbers = numbered(column)
    return (np.bincount(numbers) > 1)[numbers]


def _surely_distinct(column: Column) -> bool:
    if is_ascending(column):
        return True
    if column.type != pa.string() or column.null_count or len(column) <= _BATCH_ROWS:
        return False
    # Sorting numbers is several times as fast as Arrow's table of strings.
    hashes = np.concatenate(list(in_threads(_hash_endings, batches(column))))
    hashes.sort()
    return bool((hashes[1:] != hashes[:-1]).all())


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
    return len(column) < 2 or _holds_for_all(pc.less, column[:-1], column[1:])


def _holds_for_all(compare: Callable[..., Column], left: Column, right: Column) -> bool:
    """Row by row. It does not hold for a null."""
    compared = (compare(left[rows], right[rows]) for rows in _batch_rows(left))
    return all(pc.all(some, skip_nulls=False).as_py() for some in compared)


def sort_order(column: Column) -> pa.Array:
    """As Arrow's `sort_indices`, for strings without nulls. Equal ones come in any order."""
    keys = _sort_keys(column)
    order = np.argsort(keys)
    keys = keys[order]
    tied = np.append(keys[1:] == keys[:-1], False)
    tied[1:] |= tied[:-1].copy()
    if tied.any():
        rows = order[tied]
        order[tied] = rows[pc.sort_indices(whole(take(column, rows)))]
    return pa.array(order)


def extremes(column: Column) -> list[str]:
    """Some strings, with the least and the greatest among them."""
    pairs = (pair.as_py().values() for pair in in_threads(pc.min_max, batches(column)))
    return [end for pair in pairs for end in pair if end is not None]


def _sort_keys(column: Column) -> np.ndarray:
    """Numbers in the order of the strings' first bytes, which sort ten times as fast.

    Each position is one digit, whose base is the range of the bytes that occur there.
    """
    start = len(os.path.commonprefix([end.encode() for end in extremes(column)]))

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


def _chunks(column: Column) -> list[pa.Array]:
    return column.chunks if isinstance(column, pa.ChunkedArray) else [column]


def batches(column: Column) -> Iterator[pa.Array]:
    for chunk in _chunks(column):
        yield from (chunk[rows] for rows in slices(len(chunk)))


def _batch_rows(column: Column) -> Iterator[slice]:
    """The rows of each of its batches."""
    end = 0
    for batch in batches(column):
        yield slice(end, end := end + len(batch))


def slices(count: int, size: int = 0) -> Iterator[slice]:
    """So many rows, in batches. What one reads of spilled columns is released before the next."""
    size = size or _BATCH_ROWS
    for start in range(0, count, size):
        yield slice(start, min(start + size, count))
        spill.release()


def map_batches(column: Column, change: Callable[[pa.Array], pa.Array]) -> pa.ChunkedArray:
    """Apply `change` to a bounded number of rows at a time, so that its copies stay small."""
    return spill.collect(in_threads(change, batches(column)), column.type)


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
    before, after = spill.Spool(), spill.Spool()
    for halves in in_threads(cut_batch, chain.from_iterable(map(batches, drain(chunks)))):
        before.add(halves[0])
        after.add(halves[1])
    kind = pa.string()
    return pa.chunked_array(before.chunks(), kind), pa.chunked_array(after.chunks(), kind)
