"""Reads Parquet shards in bounded memory: the small columns whole, and the audio page by page."""

import io
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from asrbatch.files.faults import storage_error
from asrbatch.files.reading import RangeReader
from asrbatch.files.retry import retrying
from asrbatch.files.urls import is_url

# A cell's offset packs three numbers, so that offsets ascend as the file is read.
ROW_BITS, _GROUP_BITS = 31, 20
_BATCH_BYTES = 1 << 20
_LOCAL_BUFFER_BYTES = 16 << 10  # a larger read goes past the buffer, which saves a copy
_REMOTE_BUFFER_BYTES = 32 << 20


class DamagedShard(Exception):
    """The bytes were read, and are not what the format says."""


def first_offset(column: int, group: int) -> int:
    """Of a row group's first cell in a leaf column. The following rows count on from it."""
    return (column << _GROUP_BITS | group) << ROW_BITS


@contextmanager
def finding_damage(location: str = "the shard") -> Iterator[None]:
    """Arrow reports bad bytes as an OSError too, but one without an error number."""
    import pyarrow as pa

    try:
        yield
    except (MemoryError, FileNotFoundError):
        raise
    except (pa.ArrowException, OSError, UnicodeError) as error:
        if getattr(error, "errno", None):
            raise storage_error(location, error) from None
        words = "".join(c if c.isprintable() else " " for c in str(error)).split()
        raise DamagedShard(" ".join(words)[:150]) from None


def open_parquet(location: str, for_audio: bool = False) -> Any:
    """A ParquetFile. `for_audio` reads forwards in large requests, and else only what is asked."""
    import pyarrow as pa
    from pyarrow.parquet import ParquetFile

    remote = is_url(location)
    if remote:
        file: Any = _RemoteShard(location)
    else:
        file = retrying(location, lambda: pa.OSFile(os.fsencode(location)))
    buffer_size = _REMOTE_BUFFER_BYTES if remote else _LOCAL_BUFFER_BYTES
    with finding_damage(location):
        return ParquetFile(
            file,
            buffer_size=buffer_size if for_audio else 0,
            pre_buffer=remote and not for_audio,  # joins neighbouring columns into one request
            page_checksum_verification=True,
        )


class _RemoteShard(io.RawIOBase):
    """Hands Arrow each response as it came, without a copy."""

    def __init__(self, url: str) -> None:
        self._remote = RangeReader(url)
        self._url, self._size = url, self._remote.size

    def read(self, count: int = -1) -> bytes:
        start = self._remote.tell()
        end = self._size if count < 0 else min(start + count, self._size)
        data = self._remote.read_range(start, end) if end > start else b""
        if len(data) < end - start:
            raise storage_error(self._url, OSError("it shrank while it was read"))
        self._remote.seek(start + len(data))
        return data

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        return self._remote.seek(offset, whence)

    def readable(self) -> bool:
        return True

    seekable = readable


def read_batches(parquet: Any, column: int, group: int) -> Iterator[Any]:
    """One leaf column of a row group, as Arrow arrays of about a megabyte."""
    import pyarrow as pa

    with finding_damage():
        if group >= parquet.num_row_groups or column >= parquet.metadata.num_columns:
            raise DamagedShard("it has changed since it was listed")
        chunk = parquet.metadata.row_group(group).column(column)
        rows = _BATCH_BYTES * chunk.num_values // max(1, chunk.total_uncompressed_size)
        for batch in parquet.iter_batches(
            min(max(rows, 1), 256), [group], [chunk.path_in_schema], use_threads=False
        ):
            cells = batch.column(0)
            while pa.types.is_struct(cells.type):
                cells = cells.flatten()[0]
            yield cells


def read_cells(parquet: Any, offsets: Sequence[int]) -> Iterator[memoryview]:
    """The bytes at these ascending offsets, which lie in one row group."""
    column, group = divmod(offsets[0] >> ROW_BITS, 1 << _GROUP_BITS)
    batches = read_batches(parquet, column, group)
    cells: Any = ()
    start = first_offset(column, group)
    for offset in offsets:
        while offset >= start + len(cells):
            start += len(cells)
            if (cells := next(batches, None)) is None:
                raise DamagedShard("a row group has fewer rows than its footer says")
        cell = cells[offset - start]
        yield memoryview(cell.as_buffer() if cell.is_valid else b"").cast("B")
