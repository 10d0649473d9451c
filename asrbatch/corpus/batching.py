"""Goes through a long Arrow column a batch at a time, and spills what is made of it (spill.py).

Arrow's own functions, and `whole`, would bring all of it into memory.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain, islice
from typing import Any

import numpy as np
import pyarrow as pa

from asrbatch.corpus import spill

Column = Any  # an Arrow array, chunked or not
BATCH_ROWS = 1 << 15
_MOST_THREADS = 4


def whole(column: Column) -> pa.Array:
    if not isinstance(column, pa.ChunkedArray):
        return column
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def rowwise(function: Callable[..., Column], *columns: Any) -> Column:
    """`function` of these columns, for one that treats each row by itself. Scalars may be given."""
    chunked = [one for one in columns if isinstance(one, pa.ChunkedArray)]
    if not chunked or len(chunked[0]) <= BATCH_ROWS:
        return function(*columns)

    def apply(rows: slice) -> pa.Array:
        return whole(function(*(whole(one[rows]) if _is_column(one) else one for one in columns)))

    return spill.collect(in_threads(apply, batch_rows(chunked[0])))


def _is_column(value: Any) -> bool:
    return isinstance(value, pa.Array | pa.ChunkedArray | np.ndarray)


def constant(value: Any, count: int, kind: pa.DataType | None = None) -> pa.ChunkedArray:
    """A column of one value. Its chunks are all one array, so it takes no memory."""
    if kind and pa.types.is_dictionary(kind):
        chunk = constant(value, min(count, BATCH_ROWS), kind.value_type).chunk(0).cast(kind)
    else:
        chunk = pa.repeat(pa.scalar(value, kind), min(count, BATCH_ROWS))
    return pa.chunked_array([*[chunk] * (count // BATCH_ROWS), chunk[: count % BATCH_ROWS]])


def _chunks(column: Column) -> list[pa.Array]:
    return column.chunks if isinstance(column, pa.ChunkedArray) else [column]


def batches(column: Column) -> Iterator[pa.Array]:
    for chunk in _chunks(column):
        yield from (chunk[rows] for rows in slices(len(chunk)))


def batch_rows(column: Column) -> Iterator[slice]:
    """The rows of each of its batches."""
    end = 0
    for batch in batches(column):
        yield slice(end, end := end + len(batch))


def slices(count: int, size: int = 0) -> Iterator[slice]:
    """So many rows, in batches. What one reads of spilled columns is released before the next."""
    size = size or BATCH_ROWS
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
