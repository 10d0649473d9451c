"""Keeps large columns in temporary files, so that memory does not follow a corpus's text.

A spilled column is an ordinary Arrow column whose bytes are a mapped file. What has been read of
it counts as the process's memory until `release`, so go through it a batch at a time.
"""

import mmap
import tempfile
import threading
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from weakref import WeakKeyDictionary, finalize

import numpy as np
import pyarrow as pa

from asrbatch.errors import StorageError

LARGE_BYTES = 48 << 20
# A corpus within both of these is read sooner in memory.
FEW_ROWS = 1_200_000
_LITTLE_MEMORY_BYTES = 600 << 20
_WRITE_BYTES = 1 << 17  # Linux may map all that was written at once, when one byte of it is read

# Each file's addresses. It has no name, and goes when the last array in it does.
_mapped: WeakKeyDictionary[mmap.mmap, range] = WeakKeyDictionary()
_lock = threading.Lock()


def is_large(rows: int, size: int) -> bool:
    """Whether a column of so many rows and bytes belongs in a file."""
    little = rows <= FEW_ROWS and pa.total_allocated_bytes() <= _LITTLE_MEMORY_BYTES
    return size > LARGE_BYTES and (bool(_mapped) or not little)


class _File:
    """A temporary file, which is written and then mapped."""

    def __init__(self) -> None:
        with _explaining():
            self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        finalize(self, self._file.close)

    def append(self, data: pa.Buffer) -> int:
        """Returns where the data starts."""
        start, done = self._file.tell(), 0
        with _explaining():
            while done < len(data):
                done += self._file.write(data[done : done + _WRITE_BYTES])
        return start

    def map(self, access: int) -> mmap.mmap:
        memory = mmap.mmap(self._file.fileno(), 0, access=access)
        start = pa.py_buffer(memory).address
        with _lock:
            _mapped[memory] = range(start, start + len(memory))
        return memory


@contextmanager
def _explaining() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StorageError(
            "a corpus this large is kept in temporary files, which cannot be written "
            f"({error.strerror}); set TMPDIR to a local folder with more room"
        ) from None


class Spool:
    """Gathers a column's chunks: in memory or, once they are large, in a file."""

    def __init__(self) -> None:
        self._chunks: list[pa.Array] = []
        self._waiting: list[int] = []  # the chunks that are still in memory
        self._rows = self._bytes = 0
        self._nulls = pa.nulls(0)
        self._file: _File | None = None
        self._places: dict[int, tuple[int, int]] = {}  # of the chunks that are in the file

    def add(self, chunk: pa.Array) -> None:
        if chunk.null_count == len(chunk):  # such chunks share one buffer
            if len(self._nulls) < len(chunk) or self._nulls.type != chunk.type:
                self._nulls = chunk
            chunk = self._nulls[: len(chunk)] if len(chunk) else chunk
        elif _can_spill(chunk):
            self._waiting.append(len(self._chunks))
            self._rows, self._bytes = self._rows + len(chunk), self._bytes + chunk.nbytes
        self._chunks.append(chunk)
        while self._waiting and (self._file or is_large(self._rows, self._bytes)):
            self._write(self._waiting.pop(0))

    def _write(self, number: int) -> None:
        chunk = self._chunks[number]
        self._file = self._file or _File()
        message = pa.record_batch([chunk], ["column"]).serialize()
        self._places[number] = self._file.append(message), len(message)
        self._chunks[number] = pa.nulls(0, chunk.type)

    def chunks(self) -> list[pa.Array]:
        """Call it once, at the end."""
        chunks, self._chunks = self._chunks, []
        if self._file:
            data = pa.py_buffer(self._file.map(mmap.ACCESS_READ))
            for number, place in self._places.items():
                schema = pa.schema({"column": chunks[number].type})
                chunks[number] = pa.ipc.read_record_batch(data.slice(*place), schema).column(0)
                release()
            trim()
        return chunks


def _can_spill(chunk: pa.Array) -> bool:
    """Whether it is a plain array that lies in memory."""
    if pa.types.is_nested(chunk.type) or pa.types.is_dictionary(chunk.type):
        return False
    values = chunk.buffers()[-1]
    with _lock:
        return bool(values) and not any(values.address in one for one in _mapped.values())


def collect(chunks: Iterable[pa.Array], kind: pa.DataType | None = None) -> pa.ChunkedArray:
    """One column of these chunks. `kind` is its type if there are none."""
    spool = Spool()
    for chunk in chunks:
        spool.add(chunk)
    found = spool.chunks()
    return pa.chunked_array(found, None if found else kind)


def collect_tables(tables: Iterable[pa.Table]) -> list[pa.Table]:
    """The same tables, with the columns of one name spilled together."""
    spools, names = defaultdict[str, Spool](Spool), []
    for table in tables:
        names.append(table.column_names)
        for name, column in zip(table.column_names, table.columns, strict=True):
            spools[name].add(column.chunk(0) if column.num_chunks == 1 else column.combine_chunks())
    chunks = {name: iter(spool.chunks()) for name, spool in spools.items()}
    collected = []
    for own in names:
        collected.append(pa.table([next(chunks[name]) for name in own], own))
        release()
    return collected


def numbers(values: np.ndarray) -> np.ndarray:
    """The array or, if it is large, a spilled copy, which can be written too.

    A run keeps many such arrays, so they count as large sooner.
    """
    if values.nbytes <= LARGE_BYTES // 5:
        return values
    file = _File()
    file.append(pa.py_buffer(np.ascontiguousarray(values)))
    return np.frombuffer(file.map(mmap.ACCESS_WRITE), values.dtype)


def release() -> None:
    """Give back the memory of all that was read from spilled columns. They stay readable."""
    if _mapped:
        with _lock:
            files = list(_mapped)
        for memory in files:
            memory.madvise(mmap.MADV_DONTNEED)


def trim() -> None:
    """After a step on a large corpus: Arrow and the C library keep much of what it has freed."""
    if _mapped:
        release()
        pa.default_memory_pool().release_unused()
        pa.system_memory_pool().release_unused()
