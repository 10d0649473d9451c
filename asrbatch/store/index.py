"""utterances.parquet: a row for each written utterance, in the order of the ids."""

import io
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from asrbatch.store.arrays import FEATURES, SPLICED, SUMS
from asrbatch.store.columns import Strings, categories, numbers
from asrbatch.store.reader import Ranges

SCHEMA = pa.schema(
    {
        "id": pa.string(),
        "speaker": pa.string(),  # null when the corpus names none
        "text": pa.large_string(),  # null without a transcript
        "raw_text": pa.large_string(),
        "frames": pa.int64(),
        "seconds": pa.float64(),
        # Where in the store.
        "part": pa.string(),
        "offset": pa.int64(),
        "spliced_offset": pa.int64(),
        "spliced_frames": pa.int64(),
        "sums_row": pa.int64(),
        # Where from. A URL has lost its secrets; a command, which may hold some, is null.
        "source": pa.string(),
        "audio": pa.large_string(),  # null unless the recording is a file of its own
        "container": pa.large_string(),  # these four for any other recording
        "member": pa.large_string(),
        "member_offset": pa.int64(),
        "member_size": pa.int64(),
        "start": pa.float64(),
        "end": pa.float64(),
        "channel": pa.int16(),
        "speed": pa.float64(),
        "source_rate": pa.int32(),
        "source_channels": pa.int16(),
        "plain_wav": pa.bool_(),
        # Signs of a wrong utterance.
        "peak": pa.int32(),
        "clipped": pa.int64(),
        "sample_digest": pa.int64(),  # equal for equal samples; 0 in parts of format 1
        "distance": pa.float32(),  # of its mean from the corpus's, in deviations (RMS of columns)
    }
)
# For each array, the columns that give an utterance's first row and its number of rows.
PLACES = {
    FEATURES: ("offset", "frames"),
    SPLICED: ("spliced_offset", "spliced_frames"),
    SUMS: ("sums_row", None),
}
ROW_GROUP_ROWS = 1 << 16
_REPEATING = [
    "speaker",
    "part",
    "source",
    "container",
    "start",
    "end",
    "channel",
    "speed",
    "source_rate",
]


def encode_index(tables: Iterable[pa.Table]) -> bytes:
    """The index from its rows, some at a time."""
    sink, tables = io.BytesIO(), iter(tables)
    first = next(tables)
    with pq.ParquetWriter(
        sink, first.schema, compression="zstd", use_dictionary=_REPEATING
    ) as file:
        for table in chain([first], tables):
            file.write_table(table, ROW_GROUP_ROWS)
    return sink.getvalue()


def decode_index(data: bytes, columns: list[str] | None = None) -> pa.Table:
    """The columns that format 1 lacks are null."""
    file = pq.ParquetFile(pa.BufferReader(data))
    return _read(file, range(file.num_row_groups), columns, threads=True)


def decode_row_groups(data: bytes, columns: list[str]) -> Iterator[pa.Table]:
    """As `decode_index`, some rows at a time, and without threads, which each keep memory."""
    file = pq.ParquetFile(pa.BufferReader(data))
    return (_read(file, [group], columns, threads=False) for group in range(file.num_row_groups))


def _read(
    file: pq.ParquetFile, groups: Sequence[int], columns: list[str] | None, threads: bool
) -> pa.Table:
    stored = file.schema_arrow.names
    names = columns or [*SCHEMA.names, *(name for name in stored if name not in SCHEMA.names)]
    table = file.read_row_groups(groups, [name for name in names if name in stored], threads)
    rows = sum(file.metadata.row_group(group).num_rows for group in groups)
    found = [table[n] if n in stored else pa.nulls(rows, SCHEMA.field(n).type) for n in names]
    return pa.Table.from_arrays(found, names)


class Index:
    """The file's bytes. Each column is decoded when it is first needed."""

    def __init__(self, data: bytes) -> None:
        self._data = data
        self._columns: dict[str, np.ndarray] = {}

    def _decode(self, name: str, repeating: bool = False) -> Iterator[pa.Array]:
        """A row group at a time, since Arrow keeps the memory that it has once used."""
        file = pq.ParquetFile(pa.BufferReader(self._data), read_dictionary=[name] * repeating)
        for group in range(file.num_row_groups):
            yield from file.read_row_group(group, [name], use_threads=False)[name].chunks

    @cached_property
    def table(self) -> pa.Table:
        return decode_index(self._data)

    @cached_property
    def ids(self) -> Strings:
        return Strings(self._decode("id"))

    @cached_property
    def texts(self) -> Strings:
        return Strings(self._decode("text"))

    @cached_property
    def speakers(self) -> tuple[Strings, np.ndarray]:
        """The names, and each utterance's number among them, or -1."""
        return categories(self._decode("speaker", repeating=True))

    @cached_property
    def speaker_numbers(self) -> dict[str, int]:
        return {name: number for number, name in enumerate(self.speakers[0])}

    def speaker(self, position: int) -> str | None:
        names, numbers = self.speakers
        return None if numbers[position] < 0 else names[numbers[position]]

    @cached_property
    def parts(self) -> tuple[list[str], np.ndarray]:
        """The names, and each utterance's number among them."""
        names, numbers = categories(self._decode("part", repeating=True))
        return list(names), numbers

    def column(self, name: str) -> np.ndarray:
        """A numeric column, read-only."""
        if name not in self._columns:
            self._columns[name] = numbers(self._decode(name))
        return self._columns[name]

    def places(self, array: str) -> Ranges:
        """Where each utterance stands in `array`."""
        first, count = PLACES[array]
        starts = self.column(first)
        counts = self.column(count) if count else np.broadcast_to(1, len(starts))
        return Ranges(*self.parts, starts, counts)

    def place(self, array: str, position: int) -> tuple[str, int, int]:
        """The part, first row and number of rows of an utterance in `array`."""
        names, parts, starts, counts = self.places(array)
        return names[parts[position]], starts.item(position), counts.item(position)
