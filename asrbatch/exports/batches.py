"""Divides an OUT's utterances among tasks, which read them in the order that they were stored."""

from collections.abc import Iterable, Iterator
from itertools import pairwise

import numpy as np
import pyarrow as pa

from asrbatch.store.reader import ArrayReader

_BATCH_BYTES = 1 << 26
_READ_BYTES = 1 << 20


def stored_order(table: pa.Table) -> np.ndarray:
    parts = table["part"].combine_chunks().dictionary_encode().indices.to_numpy()
    return np.lexsort((table["offset"].to_numpy(), parts))


def cut_by_weight(weights: np.ndarray) -> list[slice]:
    """Consecutive slices that each weigh about 1. They do not depend on the number of workers."""
    before = np.floor(np.cumsum(weights) - weights)
    edges = [0, *(np.flatnonzero(np.diff(before) > 0) + 1).tolist(), len(weights)]
    return [slice(start, end) for start, end in pairwise(edges)]


def feature_batches(table: pa.Table, dim: int, most_rows: int) -> list[np.ndarray]:
    """The table's row numbers, a task's worth at a time."""
    order = stored_order(table)
    weights = table["frames"].to_numpy()[order] * (4 * dim / _BATCH_BYTES)
    return [order[cut] for cut in cut_by_weight(np.maximum(weights, 1 / most_rows))]


def read_in_order(reader: ArrayReader, table: pa.Table) -> Iterator[Iterable[np.ndarray]]:
    """Each utterance's rows, in one block or, if it is long, several. Neighbours share a read."""
    parts, starts = table["part"].to_pylist(), table["offset"].to_pylist()
    ends = (table["offset"].to_numpy() + table["frames"].to_numpy()).tolist()
    most = max(1, _READ_BYTES // reader.row_bytes)

    def blocks(part: str, start: int, end: int) -> Iterator[np.ndarray]:
        for row in range(start, end, most):
            yield reader.read(part, row, min(most, end - row))

    done = 0
    while done < len(parts):
        part, base, last = parts[done], starts[done], done
        while last + 1 < len(parts) and parts[last + 1] == part and ends[last + 1] - base <= most:
            last += 1
        if last == done:
            yield blocks(part, base, ends[done])
        else:
            window = reader.read(part, base, ends[last] - base)
            for row in range(done, last + 1):
                yield (window[starts[row] - base : ends[row] - base],)
        done = last + 1
