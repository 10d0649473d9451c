"""The Zarr v3 arrays of a part: their names, chunking, codecs and metadata."""

import math
from typing import Any, NamedTuple

from asrbatch.recipe import Recipe
from asrbatch.store.layout import to_json

FEATURES, SPLICED, SUMS = "features", "spliced", "sums"
CHECKSUM_BYTES = 4
# Overlapping rows are all that compresses, and the quickest levels find them.
ZSTD_LEVEL = -12
# For rounded values. The first is nearly as small as zstd, and is read in half the time. It would
# hide the repeats in spliced rows, since it shuffles single bits.
_BLOSC = {FEATURES: ("lz4", 9, "bitshuffle"), SPLICED: ("zstd", 1, "shuffle")}

_CHUNK_ROWS = 256
_CHUNK_SAMPLES = 1 << 14  # where each row is one 16-bit sample
_MAX_CHUNK_BYTES = 1 << 20
_SHARD_BYTES = 8 << 20
_ITEM_BYTES = {"int16": 2, "float32": 4, "float64": 8}
_RAW: dict[str, Any] = {"name": "bytes", "configuration": {"endian": "little"}}
_CHECKSUM: dict[str, Any] = {"name": "crc32c"}


class ArraySpec(NamedTuple):
    """What is the same about one array in every part of an OUT."""

    name: str
    dim: int
    dtype: str
    compressed: bool
    chunk_rows: int
    shard_rows: int
    step: float | None = None  # integers are stored, and read as float32 multiples of this

    @property
    def chunk_bytes(self) -> int:
        return self.chunk_rows * self.dim * _ITEM_BYTES[self.dtype]

    @property
    def blosc(self) -> dict[str, Any]:
        """The settings that compress an array with a step."""
        cname, clevel, shuffle = _BLOSC[self.name]
        return {"cname": cname, "clevel": clevel, "shuffle": shuffle, "blocksize": _MAX_CHUNK_BYTES}

    @property
    def index_bytes(self) -> int:
        """A shard starts with each chunk's offset and length, and their checksum."""
        return 16 * (self.shard_rows // self.chunk_rows) + CHECKSUM_BYTES

    def shard_key(self, number: int) -> str:
        return f"{self.name}/c/{number}/0"

    def metadata(self, rows: int) -> bytes:
        sharding = {
            "chunk_shape": [self.chunk_rows, self.dim],
            "codecs": self._codecs(),
            "index_codecs": [_RAW, _CHECKSUM],
            "index_location": "start",
        }
        grid = {"chunk_shape": [self.shard_rows, self.dim]}
        return to_json(
            {
                "zarr_format": 3,
                "node_type": "array",
                "shape": [rows, self.dim],
                "data_type": "float32" if self.step else self.dtype,
                "chunk_grid": {"name": "regular", "configuration": grid},
                "chunk_key_encoding": {"name": "default", "configuration": {"separator": "/"}},
                "fill_value": "NaN",
                "codecs": [{"name": "sharding_indexed", "configuration": sharding}],
                "dimension_names": [f"{self.name}_row", f"{self.name}_column"],
            }
        )

    def _codecs(self) -> list[dict[str, Any]]:
        if not self.step:
            zstd = _codec("zstd", level=ZSTD_LEVEL, checksum=False)
            return [_RAW, *[zstd] * self.compressed, _CHECKSUM]
        scale = {"offset": 0, "scale": 1 / self.step, "dtype": "<f4", "astype": "<i2"}
        blosc = _codec("blosc", typesize=2, **self.blosc)
        rounding = _codec("numcodecs.fixedscaleoffset", **scale)
        return [rounding, _RAW, *[blosc] * self.compressed, _CHECKSUM]


def _codec(name: str, **configuration: Any) -> dict[str, Any]:
    return {"name": name, "configuration": configuration}


def array_specs(recipe: Recipe) -> dict[str, ArraySpec]:
    """The arrays of a new part. `sums` has one row an utterance: its statistics, flattened."""

    def spec(name: str, dim: int, dtype: str, chunk_rows: int, new_values: int) -> ArraySpec:
        size, step = _ITEM_BYTES[dtype], recipe.step if dtype == "int16" else None
        chunk_rows = min(chunk_rows, _power_of_two(_MAX_CHUNK_BYTES / (dim * size)))
        shard_rows = max(chunk_rows, _power_of_two(_SHARD_BYTES / (new_values * size)))
        compressed = new_values < dim or bool(step and recipe.compress)
        return ArraySpec(name, dim, dtype, compressed, chunk_rows, shard_rows, step)

    dtype, sums_dim = "int16" if recipe.step else "float32", 2 * (recipe.dim + 1)
    rows = _CHUNK_SAMPLES if recipe.front_end.int16_step else _CHUNK_ROWS
    specs = [
        spec(FEATURES, recipe.dim, dtype, rows, recipe.dim),
        spec(SUMS, sums_dim, "float64", 32, sums_dim),
    ]
    if recipe.stores_spliced:
        new_values = recipe.dim * min(recipe.subsample, len(recipe.offsets))
        specs.append(spec(SPLICED, recipe.spliced_dim, dtype, _CHUNK_ROWS, new_values))
    return {spec.name: spec for spec in specs}


def _power_of_two(at_most: float) -> int:
    return 1 << max(0, int(math.log2(at_most)))
