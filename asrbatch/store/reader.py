"""The one checked path from shards to rows. Every view, Dask's and xarray's too, reads here."""

import os
from typing import Any

import numpy as np

from asrbatch import files
from asrbatch.errors import DamagedStore
from asrbatch.store import layout
from asrbatch.store.shards import ABSENT, CHECKSUM_BYTES, ArraySpec, decompress, is_intact

MAX_OPEN_SHARDS = 64


class _Shard:
    """An open shard with its checked index. Its file closes when nothing refers to it."""

    def __init__(self, location: str, spec: ArraySpec) -> None:
        self.location = location
        self._descriptor = None
        if not files.is_url(location):
            self._descriptor = files.retrying(location, lambda: os.open(location, os.O_RDONLY))
        index = self.fetch(0, spec.index_bytes)
        if not is_intact(index):
            raise self.damaged("has a damaged index")
        self.places = memoryview(index)[:-CHECKSUM_BYTES].cast("Q")

    def __del__(self, close: Any = os.close) -> None:
        if self._descriptor is not None:
            close(self._descriptor)

    def damaged(self, how: str) -> DamagedStore:
        return damaged(self.location, how)

    def fetch(self, start: int, end: int) -> bytes:
        if self._descriptor is None:
            data = files.read(self.location, start, end)
        else:
            data = os.pread(self._descriptor, end - start, start)
        if len(data) != end - start:
            raise self.damaged("is cut short")
        return data


def damaged(location: str, how: str) -> DamagedStore:
    return DamagedStore(f"{location} {how}; see 'asrbatch verify' for how to mend the OUT")


class ArrayReader:
    """Reads one of the arrays, from any part of an OUT. It pickles, and is safe in threads."""

    def __init__(self, out: str, spec: ArraySpec) -> None:
        self.out, self.spec = out, spec
        self._open: dict[tuple[str, int], _Shard] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return ArrayReader, (self.out, self.spec)

    def read(self, part: str, start: int, count: int) -> np.ndarray:
        """`count` rows from row `start` of a part, as a new array."""
        rows = np.empty((count, self.spec.dim), self.spec.dtype)
        self.read_into(rows, part, start)
        return rows

    def read_into(self, rows: np.ndarray, part: str, start: int) -> None:
        done = 0
        while done < len(rows):
            number, within = divmod(start + done, self.spec.shard_rows)
            step = min(len(rows) - done, self.spec.shard_rows - within)
            try:
                self._fill(rows[done : done + step], self._shard(part, number), within)
            except FileNotFoundError:
                raise damaged(self._location(part, number), "is missing") from None
            done += step

    def _location(self, part: str, number: int) -> str:
        return files.join(self.out, layout.PARTS, part, self.spec.shard_key(number))

    def _shard(self, part: str, number: int) -> _Shard:
        shard = self._open.get((part, number))
        if shard is None:
            if len(self._open) >= MAX_OPEN_SHARDS:
                self._open.clear()
            shard = self._open[part, number] = _Shard(self._location(part, number), self.spec)
        return shard

    def _fill(self, rows: np.ndarray, shard: _Shard, start: int) -> None:
        spec, places = self.spec, shard.places
        first, last = start // spec.chunk_rows, (start + len(rows) - 1) // spec.chunk_rows
        if places[2 * last] == ABSENT:
            raise shard.damaged("lacks a chunk")
        base = places[2 * first]
        data = memoryview(shard.fetch(base, places[2 * last] + places[2 * last + 1]))
        target = rows.data.cast("B")
        skip, filled = start % spec.chunk_rows * rows.strides[0], 0
        for chunk in range(first, last + 1):
            begin = places[2 * chunk] - base
            checked = data[begin : begin + places[2 * chunk + 1]]
            if not is_intact(checked):
                raise shard.damaged("fails its checksum")
            raw = checked[:-CHECKSUM_BYTES]
            if spec.compressed:
                raw = memoryview(decompress(raw, spec))
            raw = raw[skip : skip + len(target) - filled]
            target[filled : filled + len(raw)] = raw
            skip, filled = 0, filled + len(raw)
