"""Reads Parquet shards in bounded memory: the small columns whole, and the audio page by page."""

import io
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from asrbatch.errors import BadAudio
from asrbatch.files.archives.blocks import Blocks
from asrbatch.files.faults import storage_error
from asrbatch.files.retry import retrying
from asrbatch.files.urls import is_url

# A cell's offset packs its leaf column, row group and row, so that offsets ascend as it is read.
ROW_BITS, _GROUP_BITS = 31, 20
_BATCH_BYTES, _MOST_BATCH_ROWS = 1 << 20, 256
_BUFFER_BYTES = 16 << 10  # a larger read goes past the buffer, which saves a copy


class DamagedShard(Exception):
    """The bytes were read, and are not what the format says."""


def first_offset(column: int, group: int) -> int:
    """Of a row group's first cell in a leaf column. The following rows count on from it."""
    return (column << _GROUP_BITS | group) << ROW_BITS


def _column_and_group(offset: int) -> tuple[int, int]:
    return divmod(offset >> ROW_BITS, 1 << _GROUP_BITS)


@contextmanager
def finding_damage(location: str) -> Iterator[None]:
    """Arrow reports bad bytes as an OSError too, but one without an error number."""
    import pyarrow as pa

    try:
        yield
    except MemoryError:
        raise
    except (FileNotFoundError, BadAudio):
        raise DamagedShard("it is missing, or shrank while it was read") from None
    except (pa.ArrowException, OSError, UnicodeError, IndexError) as error:
        if getattr(error, "errno", None):
            raise storage_error(location, error) from None
        words = "".join(c if c.isprintable() else " " for c in str(error)).split()
        raise DamagedShard(" ".join(words)[:150]) from None


class ParquetShard:
    """`parquet` is Arrow's reader. It is imported late, so that other jobs start sooner."""

    def __init__(self, location: str) -> None:
        import pyarrow as pa
        from pyarrow.parquet import ParquetFile

        self._location = location
        with finding_damage(location):
            if is_url(location):
                self._file: Any = _RemoteFile(Blocks(location))
            else:
                self._file = retrying(location, lambda: pa.OSFile(os.fsencode(location)))
            self.parquet = ParquetFile(
                self._file,
                buffer_size=_BUFFER_BYTES,
                pre_buffer=False,
                page_checksum_verification=True,
            )

    def close(self) -> None:
        self._file.close()

    def _chunk(self, offset: int) -> Any:
        column, group = _column_and_group(offset)
        return self.parquet.metadata.row_group(group).column(column)

    def expect(self, first: int, last: int) -> None:
        """The cells between these offsets are about to be read, so fetch them in large blocks."""
        if isinstance(self._file, _RemoteFile):
            with finding_damage(self._location):
                start, end = self._chunk(first), self._chunk(last)
            self._file.blocks.expect(_start_of(start), _start_of(end) + end.total_compressed_size)

    def batches(self, offset: int) -> Iterator[Any]:
        """The column chunk where `offset` lies, as Arrow arrays of about a megabyte."""
        import pyarrow as pa

        with finding_damage(self._location):
            chunk, (_, group) = self._chunk(offset), _column_and_group(offset)
            rows = _BATCH_BYTES * chunk.num_values // max(1, chunk.total_uncompressed_size)
            rows = min(max(rows, 1), _MOST_BATCH_ROWS)
            for batch in self.parquet.iter_batches(
                rows, [group], [chunk.path_in_schema], use_threads=False
            ):
                cells = batch.column(0)
                yield cells.flatten()[0] if pa.types.is_struct(cells.type) else cells

    def cells(self, offsets: Sequence[int]) -> Iterator[memoryview]:
        """The bytes at these ascending offsets, which lie in one row group."""
        batches, start = self.batches(offsets[0]), first_offset(*_column_and_group(offsets[0]))
        batch: Any = ()
        for offset in offsets:
            while offset >= start + len(batch):
                start += len(batch)
                if (batch := next(batches, None)) is None:
                    raise DamagedShard("a row group has fewer rows than its footer says")
            cell = batch[offset - start]
            yield memoryview(cell.as_buffer() if cell.is_valid else b"").cast("B")


def _start_of(chunk: Any) -> int:
    return chunk.dictionary_page_offset or chunk.data_page_offset


class _RemoteFile(io.RawIOBase):
    """Hands Arrow views of the fetched blocks, without a copy."""

    def __init__(self, blocks: Blocks) -> None:
        self.blocks, self._position = blocks, 0

    def read(self, count: int = -1) -> Any:
        data = self.blocks.read(self._position, self.blocks.size if count < 0 else count)
        self._position += len(data)
        return data

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = (0, self._position, self.blocks.size)[whence] + offset
        return self._position

    def close(self) -> None:
        self.blocks.close()
        super().close()

    def readable(self) -> bool:
        return True

    seekable = readable
