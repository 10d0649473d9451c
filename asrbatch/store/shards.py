"""The bytes of a part's arrays: Zarr v3 shards, with a checksum and a tag on every chunk.

Shards are written and parsed here because zarr-python reads a missing chunk as the fill value,
and takes a millisecond for each read. A checksum shows that a chunk is intact, and its tag that it
is in its own place. Tags stand between the chunks, where Zarr allows unused bytes.
"""

import threading
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from google_crc32c import value as crc32c
from xxhash import xxh3_64_intdigest

from asrbatch.store.arrays import CHECKSUM_BYTES, ZSTD_LEVEL, ArraySpec

ABSENT = 2**64 - 1
TAG_BYTES = 8
# The CRC-32C of any bytes followed by their own CRC-32C.
_RESIDUE = 0x48674BC7

_per_thread = threading.local()


def is_intact(checked: bytes | memoryview) -> bool:
    """Whether bytes that end in their checksum match it."""
    return crc32c(checked) == _RESIDUE


def shard_tag(part: str, key: str) -> int:
    return xxh3_64_intdigest(f"{part}/{key}".encode())


def chunk_tag(shard_tag: int, chunk: int) -> bytes:
    """What follows the chunk with this number in its shard."""
    return (shard_tag ^ chunk).to_bytes(TAG_BYTES, "little")


def decompress(payload: bytes | memoryview, spec: ArraySpec) -> bytes:
    if spec.step:
        return _blosc().decompress(payload)
    if not hasattr(_per_thread, "decompressor"):
        import zstandard

        _per_thread.decompressor = zstandard.ZstdDecompressor()
    return _per_thread.decompressor.decompress(payload, max_output_size=spec.chunk_bytes)


def _compressor(spec: ArraySpec) -> Callable[[Any], bytes]:
    if spec.step:
        shuffle = getattr(_blosc(), spec.blosc["shuffle"].upper())
        return _blosc().Blosc(**spec.blosc | {"shuffle": shuffle}).encode
    import zstandard

    return zstandard.ZstdCompressor(level=ZSTD_LEVEL).compress


@cache
def _blosc() -> Any:
    """Imported only for an OUT that needs it, since that takes a tenth of a second."""
    import multiprocessing

    from numcodecs import blosc

    # Making its lock fixes the start method, which the user may have yet to choose.
    chosen = multiprocessing.get_start_method(allow_none=True)
    blosc.compress(bytes(1), b"lz4", 1)
    multiprocessing.set_start_method(chosen, force=True)
    return blosc


class ArrayWriter:
    """Takes rows of the stored type, and hands each full shard to `save(key, bytes)`.

    `observe` sees every row once, a chunk at a time, while the chunk is still in the CPU's cache.
    """

    def __init__(
        self,
        part: str,
        spec: ArraySpec,
        save: Callable[[str, bytes | bytearray], None],
        observe: Callable[[np.ndarray], None] | None = None,
    ) -> None:
        self.rows = 0
        self._part, self._spec, self._save, self._observe = part, spec, save, observe
        self._chunk = np.empty((spec.chunk_rows, spec.dim), spec.dtype)
        self._chunk_bytes = self._chunk.data.cast("B")
        self._compress = _compressor(spec) if spec.compressed else None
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
            self._chunk[filled:] = 0 if self._spec.step else np.nan
            self._end_chunk(self._chunk[:filled])
        if self._places:
            self._end_shard()
        self._save(f"{self._spec.name}/zarr.json", self._spec.metadata(self.rows))

    def _start_shard(self) -> None:
        self._shard = bytearray(self._spec.index_bytes)
        self._places: list[int] = []
        self._key = self._spec.shard_key(self.rows // self._spec.shard_rows)
        self._tag = shard_tag(self._part, self._key)

    def _end_chunk(self, rows: np.ndarray) -> None:
        if self._observe:
            self._observe(rows)
        payload = self._compress(self._chunk) if self._compress else self._chunk_bytes
        tag = chunk_tag(self._tag, len(self._places) // 2)
        self._places += (len(self._shard), len(payload) + CHECKSUM_BYTES)
        self._shard += payload
        self._shard += _checksum(payload) + tag

    def _end_shard(self) -> None:
        places = np.full(self._spec.index_bytes // 8, ABSENT, "<u8")
        places[: len(self._places)] = self._places
        index = places.tobytes()
        self._shard[: self._spec.index_bytes] = index + _checksum(index)
        self._save(self._key, self._shard)
        self._start_shard()


def _checksum(data: bytes | memoryview) -> bytes:
    return crc32c(data).to_bytes(CHECKSUM_BYTES, "little")
