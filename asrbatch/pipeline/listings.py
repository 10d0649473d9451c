"""Has the workers list a corpus's shards, and keeps each listing in the OUT.

A listing is stored under a digest of its shard's location and stamp, so an unchanged shard is
never opened again.
"""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial

import pyarrow as pa
from google_crc32c import value as crc32c
from xxhash import xxh3_128_hexdigest

from asrbatch import __version__, files
from asrbatch.execution import Workers
from asrbatch.store import layout

ListOne = Callable[[str], pa.Table]

_SMALL_SHARDS_BYTES = 64 << 20
_FEW_SHARDS = 8
_SHARDS_CHECKED = 3


class ShardListings:
    """`get_workers(small, inputs)` is called only if some shard is new."""

    def __init__(self, out: str, get_workers: Callable[[bool, list[str]], Workers]) -> None:
        self._folder, self._get_workers = files.join(out, layout.LISTINGS), get_workers
        self.used: set[str] = set()
        self._unsaved: dict[str, bytes] = {}

    def __call__(self, function: ListOne, locations: list[str]) -> list[pa.Table]:
        """`function(location)` for each location. It may be a `partial` of plain values."""
        stamps = dict(zip(locations, files.stamps(locations), strict=True))
        names = {location: _name(function, location, stamp) for location, stamp in stamps.items()}
        present = set(files.names(self._folder))
        known = [location for location in stamps if names[location] in present]
        loaded = files.at_once(lambda location: self._load(names[location]), known)
        tables = {location: t for location, t in zip(known, loaded, strict=True) if t is not None}
        if new := [location for location in stamps if location not in tables]:
            listed: Iterable[tuple[str, bytes]]
            if _is_little(function, {location: stamps[location] for location in new}):
                listed = zip(new, files.at_once(partial(_list, function), new), strict=True)
            else:
                workers = self._get_workers(False, new[:_SHARDS_CHECKED])
                listed = workers.map(partial(_list, function), new, name="list-shards")
            for location, data in listed:
                tables[location] = _decode(data)
                if name := names[location]:
                    self._unsaved[name] = data
        self.used.update(filter(None, names.values()))
        return [tables[location] for location in locations]

    def keep(self, what: str, locations: Sequence[str], read: Callable[[], pa.Table]) -> pa.Table:
        """`read()`, which fetches these small files, unless none has changed since it last ran."""
        stamps = [stamp and tuple(stamp) for stamp in files.stamps(locations)]
        facts = repr((__version__, what, list(locations), stamps))
        name = xxh3_128_hexdigest(facts.encode(errors="surrogatepass")) + ".listing"
        if (table := self._load(name)) is None:
            self._unsaved[name] = _encode(table := read())
        self.used.add(name)
        return table

    def save(self) -> None:
        """Call it once the run holds the OUT."""
        files.write_all(self._folder, self._unsaved)
        self._unsaved = {}

    def _load(self, name: str) -> pa.Table | None:
        with suppress(FileNotFoundError):
            data = files.read(files.join(self._folder, name))
            if data[:4] == _checksum(memoryview(data)[4:]):  # else the shard is listed again
                return _decode(data)
        return None


def _is_little(function: ListOne, stamps: dict[str, files.Stamp | None]) -> bool:
    """Whether these shards are listed here sooner than a worker could start on them.

    A function's `is_quick(location)` says that it reads little of that shard, whatever its size.
    """
    is_quick = getattr(getattr(function, "func", function), "is_quick", lambda _: False)
    sizes = (stamp.size for name, stamp in stamps.items() if stamp and not is_quick(name))
    return len(stamps) <= _FEW_SHARDS and sum(sizes) < _SMALL_SHARDS_BYTES


def _name(function: ListOne, location: str, stamp: files.Stamp | None) -> str:
    """Empty if the store gives nothing by which to tell that the shard has changed."""
    if not stamp or not (stamp.version or stamp.changed):
        return ""
    inner = getattr(function, "func", function)
    arguments = getattr(function, "args", ()), getattr(function, "keywords", {})
    what = __version__, inner.__module__, inner.__qualname__, arguments, location, tuple(stamp)
    return xxh3_128_hexdigest(repr(what).encode(errors="surrogatepass")) + ".listing"


def _list(function: ListOne, location: str) -> bytes:
    return _encode(function(location))


def _encode(table: pa.Table) -> bytes:
    """A checksum, and then the table as a compressed Arrow stream."""
    sink = pa.BufferOutputStream()
    options = pa.ipc.IpcWriteOptions(compression="zstd", use_threads=False)
    with pa.ipc.new_stream(sink, table.schema, options=options) as stream:
        stream.write_table(table)
    data = sink.getvalue().to_pybytes()
    return _checksum(data) + data


def _decode(data: bytes) -> pa.Table:
    return pa.ipc.open_stream(memoryview(data)[4:]).read_all()


def _checksum(data: bytes | memoryview) -> bytes:
    return crc32c(data).to_bytes(4, "little")
