"""utterances.parquet: a row for each written utterance, in the order of the ids."""

from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from asrbatch.store.shards import FEATURES, SPLICED, SUMS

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
        "audio": pa.large_string(),
        "start": pa.float64(),
        "end": pa.float64(),
        "channel": pa.int16(),
        "speed": pa.float64(),
        "source_rate": pa.int32(),
        "source_channels": pa.int16(),
        # Signs of a wrong utterance.
        "peak": pa.int32(),
        "clipped": pa.int64(),
        "distance": pa.float32(),  # of its mean from the corpus's, in deviations (RMS of columns)
    }
)
# For each array, the columns that give an utterance's first row and its number of rows.
PLACES = {
    FEATURES: ("offset", "frames"),
    SPLICED: ("spliced_offset", "spliced_frames"),
    SUMS: ("sums_row", None),
}
_REPEATING = ["speaker", "part", "start", "end", "channel", "speed", "source_rate"]


def encode_index(table: pa.Table) -> pa.Buffer:
    sink = pa.BufferOutputStream()
    pq.write_table(table, sink, compression="zstd", use_dictionary=_REPEATING, row_group_size=2**17)
    return sink.getvalue()


def decode_index(data: bytes, columns: list[str] | None = None) -> pa.Table:
    return pq.ParquetFile(pa.BufferReader(data)).read(columns)


class Index:
    def __init__(self, table: pa.Table) -> None:
        self.table = table
        self._columns: dict[str, np.ndarray] = {}

    @cached_property
    def positions(self) -> dict[str, int]:
        return {id: position for position, id in enumerate(self.table["id"].to_pylist())}

    def column(self, name: str) -> np.ndarray:
        if name not in self._columns:
            self._columns[name] = self.table[name].to_numpy()
        return self._columns[name]

    def place(self, array: str, position: int) -> tuple[str, int, int]:
        """The part, first row and number of rows of an utterance in `array`."""
        first, count = PLACES[array]
        rows = int(self.column(count)[position]) if count else 1
        return self.column("part")[position], int(self.column(first)[position]), rows
