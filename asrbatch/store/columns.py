"""Columns of the index as a few flat buffers.

These are small, and a forked process shares them for good, where it would copy a million Python
objects as it counted references. Arrow's own conversions are avoided because they import pandas.
"""

import io
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import pairwise

import numpy as np
import pyarrow as pa

_MOST_SIGNPOSTS = 1 << 15
_BATCH = 1 << 12


def _values(array: pa.Array, dtype: type, extra: int = 0) -> np.ndarray:
    values: np.ndarray = np.frombuffer(array.buffers()[1], dtype, array.offset + len(array) + extra)
    return values[array.offset :]


def _present(array: pa.Array) -> np.ndarray:
    if not array.null_count:
        return np.ones(len(array), bool)
    bits = np.unpackbits(np.frombuffer(array.buffers()[0], np.uint8), bitorder="little")
    return bits[array.offset : array.offset + len(array)].view(bool)


def numbers(chunks: Iterable[pa.Array]) -> np.ndarray:
    """A numeric column without nulls."""
    values = np.concatenate([np.from_dlpack(chunk).copy() for chunk in chunks])
    values.setflags(write=False)
    return values


def to_arrow(positions: np.ndarray) -> pa.Array:
    buffer = pa.py_buffer(np.ascontiguousarray(positions, np.int64))
    return pa.Array.from_buffers(pa.int64(), len(positions), [None, buffer])


class Strings:
    """A column of strings, any of which may be None."""

    def __init__(self, chunks: Iterable[pa.Array]) -> None:
        joined, ends, present = io.BytesIO(), [np.zeros(1, np.int64)], [np.zeros(0, bool)]
        for chunk in filter(len, chunks):
            offsets = _values(chunk, np.int32 if chunk.type == pa.string() else np.int64, 1)
            first, last = int(offsets[0]), int(offsets[-1])
            ends.append(offsets[1:].astype(np.int64) + (joined.tell() - first))
            joined.write(memoryview(chunk.buffers()[2] or b"")[first:last])
            present.append(_present(chunk))
        self._bytes, self._offsets = joined.getvalue(), np.concatenate(ends).data
        self.present = np.concatenate(present)

    def __len__(self) -> int:
        return len(self.present)

    def __getitem__(self, position: int) -> str | None:
        return self._encoded(position).decode() if self.present[position] else None

    def __iter__(self) -> Iterator[str]:
        """For a column without None."""
        for first in range(0, len(self), _BATCH):
            for start, end in pairwise(self._offsets[first : first + _BATCH + 1].tolist()):
                yield self._bytes[start:end].decode()

    def take(self, positions: np.ndarray) -> list[str]:
        """For a column without None."""
        return [self._encoded(position).decode() for position in positions.tolist()]

    def _encoded(self, position: int) -> bytes:
        return self._bytes[self._offsets[position] : self._offsets[position + 1]]

    @cached_property
    def _signposts(self) -> tuple[list[bytes], int]:
        stride = len(self) // _MOST_SIGNPOSTS + 1
        return list(map(self._encoded, range(0, len(self), stride))), stride

    def find(self, text: str) -> int:
        """Where `text` stands in a sorted column, or -1."""
        wanted = text.encode(errors="surrogatepass")
        signposts, stride = self._signposts
        before = bisect_right(signposts, wanted) - 1
        if before < 0 or signposts[before] == wanted:
            return max(before * stride, -1)
        first, last = before * stride, min((before + 1) * stride, len(self)) - 1
        position = bisect_left(range(last), wanted, first, key=self._encoded)
        return position if self._encoded(position) == wanted else -1


def categories(chunks: Iterable[pa.Array]) -> tuple[Strings, np.ndarray]:
    """A dictionary column's distinct values, and each row's number among them, or -1 for null."""
    unified = pa.chunked_array(list(chunks)).unify_dictionaries().chunks
    codes = [np.where(_present(c.indices), _values(c.indices, np.int32), -1) for c in unified]
    return Strings([unified[0].dictionary]), np.concatenate(codes)
