"""Finds equal values in Arrow columns, and sorts and reorders rows, in bounded memory."""

import os
from collections.abc import Callable
from functools import partial
from itertools import accumulate, chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from xxhash import xxh3_128_digest

from asrbatch.corpus import batching, spill
from asrbatch.corpus.arrays import (
    flags,
    raw_bytes,
)
from asrbatch.corpus.batching import (
    Column,
    batch_rows,
    batches,
    constant,
    in_threads,
    map_batches,
    rowwise,
    whole,
)
from asrbatch.corpus.lookup import Lookup

_MOST_JOINED_BYTES = 200 << 20  # above it, gathering in threads is quicker than one copy
_HASHED_BYTES = 32
_SORTED_BYTES = 24
_MIXER = np.uint64(0x9E3779B97F4A7C15)
_CHUNKS_READ_AT_ONCE = 8
_WINDOWS = 24  # a large column is read this often to reorder it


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
    if _surely_distinct(column):
        return np.arange(len(column), dtype=np.int32)
    return _numbered_with_repeats(column)


def _numbered_with_repeats(column: Column) -> np.ndarray:
    if not _is_large_text(column):
        return pc.dictionary_encode(whole(column), null_encoding="encode").indices.to_numpy()
    firsts = _find_by_digest(column, column)
    return (np.cumsum(firsts == np.arange(len(column), dtype=np.int32), dtype=np.int32) - 1)[firsts]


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
    for rows in batch_rows(among):
        digests[rows] = _digests(among[rows])
    lookup, found = Lookup(digests), np.empty(len(keys), np.int32)
    for rows in batch_rows(keys):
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
    step = max(len(rows) // _WINDOWS, batching.BATCH_ROWS)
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


def repeated(column: Column) -> np.ndarray:
    """Which rows hold a value that another row holds too."""
    if _surely_distinct(column):
        return np.zeros(len(column), bool)
    numbers = _numbered_with_repeats(column)
    return (np.bincount(numbers) > 1)[numbers]


def _surely_distinct(column: Column) -> bool:
    if is_ascending(column):
        return True
    if column.type != pa.string() or column.null_count or len(column) <= batching.BATCH_ROWS:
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


def is_ascending(column: Column) -> bool:
    """Whether the values are sorted, with none twice."""
    return len(column) < 2 or _holds_for_all(pc.less, column[:-1], column[1:])


def _holds_for_all(compare: Callable[..., Column], left: Column, right: Column) -> bool:
    """Row by row. It does not hold for a null."""
    compared = (compare(left[rows], right[rows]) for rows in batch_rows(left))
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
