"""The one checked path from shards to rows. Every view, Dask's and xarray's too, reads here.

No file stays open between reads, so a reader needs no care across threads and forks.
"""

import json
import os
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from asrbatch import files
from asrbatch.errors import DamagedStore
from asrbatch.files.local import with_descriptor
from asrbatch.store import layout
from asrbatch.store.arrays import CHECKSUM_BYTES, ArraySpec
from asrbatch.store.shards import ABSENT, TAG_BYTES, chunk_tag, decompress, is_intact, shard_tag

REQUESTS_IN_FLIGHT = 32
_BLOCK_BYTES = 2 << 20
_KEPT_INDEX_BYTES = 16 << 20
# Of rows from one fetch. A local fetch should stay in the CPU's cache; a remote one is slow.
_LOCAL_FETCH_BYTES = 1 << 19
_REMOTE_FETCH_BYTES = 8 << 20

_fetch_remote = files.read


def damaged(location: str, how: str) -> DamagedStore:
    return DamagedStore(f"{location} {how}; see 'asrbatch verify' for how to repair the OUT")


def _fetch_local(location: str, start: int, end: int) -> bytes:
    try:
        return with_descriptor(location, os.pread, end - start, start)
    except OSError:
        return files.read(location, start, end)  # which retries, and explains the fault


class Ranges(NamedTuple):
    """Runs of rows: `counts[n]` rows from row `starts[n]` of the part `names[parts[n]]`."""

    names: Sequence[str]
    parts: np.ndarray
    starts: np.ndarray
    counts: np.ndarray

    def take(self, which: np.ndarray) -> "Ranges":
        return Ranges(self.names, self.parts[which], self.starts[which], self.counts[which])

    def joined(self) -> "Ranges":
        """The same rows in the fewest runs, naming only the parts that hold them."""
        _, parts, starts, counts = self
        begins = np.ones(len(parts), bool)
        begins[1:] = (parts[1:] != parts[:-1]) | (starts[1:] != (starts + counts)[:-1])
        firsts = np.flatnonzero(begins)
        used, parts = np.unique(parts[firsts], return_inverse=True)
        names = [self.names[number] for number in used.tolist()]
        return Ranges(names, parts, starts[firsts], np.add.reduceat(counts, firsts))


# Rows to fill, their part, and their first row in it.
Request = tuple[np.ndarray, str, int]


class _Fetch(NamedTuple):
    """Rows `start` to `end` of one shard, and the row of the shard at which each target begins."""

    shard: tuple[str, int]
    start: int
    end: int
    targets: list[tuple[np.ndarray, int]]


class MissingShard(DamagedStore):
    pass


class _Shard(NamedTuple):
    location: str
    extents: memoryview  # its checked index: an offset and a length for each chunk
    tag: int | None  # format 1 has none


class ArrayReader:
    """Reads one of the arrays, from any part of an OUT. It pickles, and is safe in threads."""

    def __init__(self, out: str, spec: ArraySpec) -> None:
        self.out, self.spec = out, spec
        self.is_remote = files.is_url(out)
        self._dtype = np.dtype(np.float32 if spec.step else spec.dtype)
        self.row_bytes = spec.dim * self._dtype.itemsize  # as read
        self._fetch_bytes = _fetch_remote if self.is_remote else _fetch_local
        fetch_bytes = _REMOTE_FETCH_BYTES if self.is_remote else _LOCAL_FETCH_BYTES
        chunks = 1 << (fetch_bytes // spec.chunk_bytes).bit_length()
        self._fetch_rows = min(chunks * spec.chunk_rows, spec.shard_rows)  # divides a shard
        self._parts_folder = files.join(out, layout.PARTS)
        self._shards: dict[tuple[str, int], _Shard] = {}
        self._moves: dict[str, dict[str, Any]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return ArrayReader, (self.out, self.spec)

    def empty(self, count: int) -> np.ndarray:
        return np.empty((count, self.spec.dim), self._dtype)

    def read(self, part: str, start: int, count: int) -> np.ndarray:
        """`count` rows from row `start` of a part, as a new array."""
        rows = np.empty((count, self.spec.dim), self._dtype)
        self.read_into(rows, part, start)
        return rows

    def blocks(self, part: str, start: int, count: int) -> Iterator[np.ndarray]:
        """As `read`, a few megabytes at a time."""
        step = self.spec.chunk_rows * max(1, _BLOCK_BYTES // self.spec.chunk_bytes)
        for first in range(start, start + count, step):
            yield self.read(part, first, min(step, start + count - first))

    def read_into(self, rows: np.ndarray, part: str, start: int) -> None:
        number, within = divmod(start, self.spec.shard_rows)
        if 0 < len(rows) <= self._fetch_rows and within + len(rows) <= self.spec.shard_rows:
            self._fill((part, number), within, within + len(rows), [(rows, within)])
        else:
            self.read_all([(rows, part, start)])

    def gather(self, ranges: Ranges) -> np.ndarray:
        """The rows of all the ranges, end to end."""
        rows, done, requests = self.empty(int(ranges.counts.sum())), 0, []
        for part, start, count in zip(*(column.tolist() for column in ranges[1:]), strict=True):
            requests.append((rows[done : done + count], ranges.names[part], start))
            done += count
        self.read_all(requests)
        return rows

    def read_all(self, requests: Iterable[Request]) -> None:
        """Fill every request. Neighbours share a fetch, and remote fetches run at once."""
        fetches = list(self._plan(requests))
        if self.is_remote:
            with suppress(MissingShard):
                self._concurrently(self._load, list({f.shard for f in fetches} - set(self._shards)))
            self._concurrently(lambda fetch: self._fill(*fetch), fetches)
        else:
            for fetch in fetches:
                self._fill(*fetch)

    def _concurrently(self, action: Callable[[Any], object], items: list) -> None:
        if len(items) < 2:
            list(map(action, items))
            return
        files.filesystem(self.out)  # connect once, not once in each thread
        with ThreadPoolExecutor(REQUESTS_IN_FLIGHT) as threads:
            list(threads.map(action, items))

    def _plan(self, requests: Iterable[Request]) -> Iterator[_Fetch]:
        """Fetches of bounded size that take in no chunk which nobody asked for."""
        shard_rows, chunk_rows = self.spec.shard_rows, self.spec.chunk_rows
        pieces = []
        for rows, part, start in requests:
            done = 0
            while done < len(rows):
                number, within = divmod(start + done, shard_rows)
                step = self._fetch_rows - within % self._fetch_rows
                pieces.append(((part, number), within, rows[done : done + step]))
                done += step
        if not pieces:
            return
        pieces.sort(key=lambda piece: piece[:2])
        shard, start, _ = pieces[0]
        end = start
        targets: list[tuple[np.ndarray, int]] = []
        for own_shard, first, rows in pieces:
            apart = first // chunk_rows > (end - 1) // chunk_rows + 1
            if own_shard != shard or apart or first + len(rows) - start > self._fetch_rows:
                yield _Fetch(shard, start, end, targets)
                shard, start, end, targets = own_shard, first, first, []
            end = max(end, first + len(rows))
            targets.append((rows, first))
        yield _Fetch(shard, start, end, targets)

    def _fetch(self, location: str, start: int, end: int) -> memoryview:
        try:
            data = self._fetch_bytes(location, start, end)
        except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
            how = "is missing; if the OUT has been overwritten or cleaned, open it again; if not,"
            raise MissingShard(f"{location} {how} see 'asrbatch verify'") from None
        if len(data) != end - start:
            raise damaged(location, "is cut short")
        return memoryview(data)

    def _load(self, shard: tuple[str, int]) -> _Shard:
        part, key = shard[0], self.spec.shard_key(shard[1])
        location = f"{self._parts_folder}/{part}/{key}"
        index = self._fetch(location, 0, self.spec.index_bytes)
        if not is_intact(index):
            raise damaged(location, "has a damaged index")
        if len(self._shards) * len(index) >= _KEPT_INDEX_BYTES:
            with suppress(KeyError, RuntimeError, StopIteration):  # another thread made room
                del self._shards[next(iter(self._shards))]
        tag = None if layout.is_format_1(part) else shard_tag(part, key)
        loaded = self._shards[shard] = _Shard(location, index[:-CHECKSUM_BYTES].cast("Q"), tag)
        return loaded

    def _fill(
        self, shard: tuple[str, int], start: int, end: int, targets: list[tuple[np.ndarray, int]]
    ) -> None:
        move = self._moves.get(shard[0])
        if not move:
            try:
                return self._fill_from_shard(shard, start, end, targets)
            except MissingShard:
                if not (move := self._find_move(shard[0])):
                    raise
        firsts, shifts = move[self.spec.name]
        for rows, row in targets:
            row += shard[1] * self.spec.shard_rows
            self.read_into(rows, move["part"], row + shifts[bisect_right(firsts, row) - 1])

    def _find_move(self, part: str) -> dict[str, Any] | None:
        """Where `clean` has merged a part into, so that it takes nothing from an open reader."""
        folder = files.join(self.out, layout.GENERATIONS)
        for name in files.names(folder):
            with suppress(FileNotFoundError, NotADirectoryError):
                self._moves |= json.loads(files.read(files.join(folder, name, layout.MOVES)))
        return self._moves.get(part)

    def _fill_from_shard(
        self, shard: tuple[str, int], start: int, end: int, targets: list[tuple[np.ndarray, int]]
    ) -> None:
        location, extents, tag = self._shards.get(shard) or self._load(shard)
        spec, chunk_rows, compressed = self.spec, self.spec.chunk_rows, self.spec.compressed
        first, last = start // chunk_rows, (end - 1) // chunk_rows
        if extents[2 * last] == ABSENT:
            raise damaged(location, "lacks a chunk")
        stop = extents[2 * last] + extents[2 * last + 1] + (0 if tag is None else TAG_BYTES)
        data = self._fetch(location, extents[2 * first], stop)
        chunks: list[Any] = []
        taken, chunk_bytes, step = 0, spec.chunk_bytes, spec.step
        for number, size in enumerate(extents[2 * first + 1 : 2 * last + 2 : 2], first):
            chunk = data[taken : (taken := taken + size)]
            if not is_intact(chunk):
                raise damaged(location, "fails its checksum")
            if tag is not None:
                if data[taken : taken + TAG_BYTES] != chunk_tag(tag, number):
                    raise damaged(location, "holds a chunk that belongs elsewhere")
                taken += TAG_BYTES
            chunk = chunk[:-CHECKSUM_BYTES]
            if compressed:
                chunk = memoryview(decompress(chunk, spec))
            if len(chunk) != chunk_bytes:
                raise damaged(location, "holds another array's chunks")
            chunks.append(np.frombuffer(chunk, spec.dtype) if step else chunk)
        # Floats are copied as bytes, and whole steps as numbers, which makes floats of them.
        width = spec.dim if step else self.row_bytes
        for rows, row in targets:
            target: Any = rows.reshape(-1) if step else rows.data.cast("B")
            number = row // chunk_rows - first
            skip, filled, wanted = row % chunk_rows * width, 0, len(target)
            while filled < wanted:
                chunk = chunks[number][skip : skip + wanted - filled]
                target[filled : (filled := filled + len(chunk))] = chunk
                number, skip = number + 1, 0
            if step:
                target *= step
