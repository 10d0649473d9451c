"""The bytes of a part's arrays: Zarr v3 shards, with a checksum on every chunk.

Shards are written and parsed here because zarr-python reads a missing chunk as the fill value,
and takes a millisecond for each read.
"""

import math
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from google_crc32c import value as crc32c

from asrbatch.recipe import Recipe
from asrbatch.store.layout import to_json

FEATURES, SPLICED, SUMS = "features", "spliced", "sums"
CHECKSUM_BYTES = 4
ABSENT = 2**64 - 1

# Overlapping rows are all that compresses, and the quickest levels find them.
_ZSTD_LEVEL = -12
_CHUNK_ROWS = 256
_MAX_CHUNK_BYTES = 1 << 20
_SHARD_BYTES = 8 << 20
# The CRC-32C of any bytes followed by their own CRC-32C.
_RESIDUE = 0x48674BC7

_per_thread = threading.local()


class ArraySpec(NamedTuple):
    """What is the same about one array in every part of an OUT."""

    name: str
    dim: int
    dtype: str
    compressed: bool
    chunk_rows: int
    shard_rows: int

    @property
    def chunk_bytes(self) -> int:
        return self.chunk_rows * self.dim * np.dtype(self.dtype).itemsize

    @property
    def index_bytes(self) -> int:
        """A shard starts with each chunk's offset and length, and their checksum."""
        return 16 * (self.shard_rows // self.chunk_rows) + CHECKSUM_BYTES

    def shard_key(self, number: int) -> str:
        return f"{self.name}/c/{number}/0"

    def metadata(self, rows: int) -> bytes:
        raw: dict[str, Any] = {"name": "bytes", "configuration": {"endian": "little"}}
        zstd = {"name": "zstd", "configuration": {"level": _ZSTD_LEVEL, "checksum": False}}
        checksum = {"name": "crc32c"}
        sharding = {
            "chunk_shape": [self.chunk_rows, self.dim],
            "codecs": [raw, zstd, checksum] if self.compressed else [raw, checksum],
            "index_codecs": [raw, checksum],
            "index_location": "start",
        }
        grid = {"chunk_shape": [self.shard_rows, self.dim]}
        return to_json(
            {
                "zarr_format": 3,
                "node_type": "array",
                "shape": [rows, self.dim],
                "data_type": self.dtype,
                "chunk_grid": {"name": "regular", "configuration": grid},
                "chunk_key_encoding": {"name": "default", "configuration": {"separator": "/"}},
                "fill_value": "NaN",
                "codecs": [{"name": "sharding_indexed", "configuration": sharding}],
                "dimension_names": [f"{self.name}_row", f"{self.name}_column"],
            }
        )


def array_specs(recipe: Recipe) -> dict[str, ArraySpec]:
    """The arrays of a new part. `sums` has one row an utterance: its statistics, flattened."""

    def spec(name: str, dim: int, dtype: str, chunk_rows: int, new_values: int) -> ArraySpec:
        size = np.dtype(dtype).itemsize
        chunk_rows = min(chunk_rows, _power_of_two(_MAX_CHUNK_BYTES / (dim * size)))
        shard_rows = max(chunk_rows, _power_of_two(_SHARD_BYTES / (new_values * size)))
        return ArraySpec(name, dim, dtype, new_values < dim, chunk_rows, shard_rows)

    sums_dim = 2 * (recipe.dim + 1)
    specs = [
        spec(FEATURES, recipe.dim, "float32", _CHUNK_ROWS, recipe.dim),
        spec(SUMS, sums_dim, "float64", 32, sums_dim),
    ]
    if recipe.stores_spliced:
        new_values = recipe.dim * min(recipe.subsample, len(recipe.offsets))
        specs.append(spec(SPLICED, recipe.spliced_dim, "float32", _CHUNK_ROWS, new_values))
    return {spec.name: spec for spec in specs}


def _power_of_two(at_most: float) -> int:
    return 1 << max(0, int(math.log2(at_most)))


def is_intact(checked: bytes | memoryview) -> bool:
    """Whether bytes that end in their checksum match it."""
    return crc32c(checked) == _RESIDUE


def decompress(payload: bytes | memoryview, spec: ArraySpec) -> bytes:
    if not hasattr(_per_thread, "decompressor"):
        import zstandard

        _per_thread.decompressor = zstandard.ZstdDecompressor()
    return _per_thread.decompressor.decompress(payload, max_output_size=spec.chunk_bytes)


class ArrayWriter:
    """Takes rows, and hands each full shard to `save(key, bytes)`.

    `observe` sees every row once, a chunk at a time, while the chunk is still in the CPU's cache.
    """

    def __init__(
        self,
        spec: ArraySpec,
        save: Callable[[str, bytes | bytearray], None],
        observe: Callable[[np.ndarray], None] | None = None,
    ) -> None:
        self.rows = 0
        self._spec, self._save, self._observe = spec, save, observe
        self._chunk = np.empty((spec.chunk_rows, spec.dim), spec.dtype)
        self._chunk_bytes = memoryview(self._chunk).cast("B")
        self._compress = None
        if spec.compressed:
            import zstandard

            self._compress = zstandard.ZstdCompressor(level=_ZSTD_LEVEL).compress
        self._start_shard()

    def append(self, rows: np.ndarray) -> None:
        chunk, size, taken, count = self._chunk, self._spec.chunk_rows, 0, len(rows)
        while taken < count:
            filled = self.rows % size
            step = min(size - filled, count - taken)
            chunk[filled : filled + step] = rows[taken : taken + step]
            taken += step
            self.rows += step
            if filled + step == size:
                self._end_chunk(chunk)
                if self.rows % self._spec.shard_rows == 0:
                    self._end_shard()

    def close(self) -> None:
        if filled := self.rows % self._spec.chunk_rows:
            self._chunk[filled:] = np.nan
            self._end_chunk(self._chunk[:filled])
        if self._places:
            self._end_shard()
        self._save(f"{self._spec.name}/zarr.json", self._spec.metadata(self.rows))

    def _start_shard(self) -> None:
        self._shard = bytearray(self._spec.index_bytes)
        self._places: list[int] = []

    def _end_chunk(self, rows: np.ndarray) -> None:
        if self._observe:
            self._observe(rows)
        payload = self._compress(self._chunk_bytes) if self._compress else self._chunk_bytes
        self._places += (len(self._shard), len(payload) + CHECKSUM_BYTES)
        self._shard += payload
        self._shard += _checksum(payload)

    def _end_shard(self) -> None:
        places = np.full(self._spec.index_bytes // 8, ABSENT, "<u8")
        places[: len(self._places)] = self._places
        index = places.tobytes()
        self._shard[: self._spec.index_bytes] = index + _checksum(index)
        self._save(self._spec.shard_key((self.rows - 1) // self._spec.shard_rows), self._shard)
        self._start_shard()


def _checksum(data: bytes | memoryview) -> bytes:
    return crc32c(data).to_bytes(CHECKSUM_BYTES, "little")
