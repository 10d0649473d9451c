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
        save: Callable[[str, bytes], None],
        observe: Callable[[np.ndarray], None] | None = None,
    ) -> None:
        self.rows = 0
        self._part, self._spec, self._save, self._observe = part, spec, save, observe
        self._chunk = np.empty((spec.chunk_rows, spec.dim), spec.dtype)
        self._compress = _compressor(spec) if spec.compressed else None
        self._payloads: list[bytes | memoryview] = []
        self._checksums: list[int] = []

    def append(self, rows: np.ndarray) -> None:
        """`rows` must not change afterwards, since whole chunks of them are not copied."""
        size, taken, count = self._spec.chunk_rows, 0, len(rows)
        is_ready = rows.flags.c_contiguous and rows.dtype == self._chunk.dtype
        while taken < count:
            filled = self.rows % size
            step = min(size - filled, count - taken)
            some = rows[taken : taken + step]
            taken += step
            self.rows += step
            if step == size and is_ready:
                self._end_chunk(some, size)
                continue
            self._chunk[filled : filled + step] = some
            if filled + step == size:
                self._end_chunk(self._chunk, size)

    def close(self) -> None:
        if filled := self.rows % self._spec.chunk_rows:
            self._chunk[filled:] = 0 if self._spec.step else np.nan
            self._end_chunk(self._chunk, filled)
        if self._payloads:
            self._end_shard()
        self._save(f"{self._spec.name}/zarr.json", self._spec.metadata(self.rows))

    def _end_chunk(self, chunk: np.ndarray, rows: int) -> None:
        if self._observe:
            self._observe(chunk[:rows])
        payload: bytes | memoryview
        if self._compress:
            payload = self._compress(chunk)
        else:
            payload = chunk.tobytes() if chunk is self._chunk else chunk.data.cast("B")
        self._payloads.append(payload)
        self._checksums.append(crc32c(payload))
        if self.rows % self._spec.shard_rows == 0:
            self._end_shard()

    def _end_shard(self) -> None:
        spec, payloads = self._spec, self._payloads
        key = spec.shard_key((self.rows - 1) // spec.shard_rows)
        lengths = np.array(list(map(len, payloads))) + CHECKSUM_BYTES
        ends = spec.index_bytes + np.cumsum(lengths + TAG_BYTES)
        places = np.full((spec.shard_rows // spec.chunk_rows, 2), ABSENT, "<u8")
        places[: len(payloads)] = np.stack([ends - TAG_BYTES - lengths, lengths], axis=1)
        index, tag = places.tobytes(), shard_tag(self._part, key)
        pieces: list[bytes | memoryview] = [index, _as_stored(crc32c(index))]
        for number, (payload, checksum) in enumerate(zip(payloads, self._checksums, strict=True)):
            pieces += payload, _as_stored(checksum), chunk_tag(tag, number)
        self._save(key, b"".join(pieces))
        self._payloads, self._checksums = [], []


def _as_stored(checksum: int) -> bytes:
    return checksum.to_bytes(CHECKSUM_BYTES, "little")
