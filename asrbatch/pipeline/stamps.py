"""Stamps a corpus's files. A look at each is most of a rerun's work, so workers share it."""

import os
from collections.abc import Callable
from functools import partial
from hashlib import blake2b
from typing import TYPE_CHECKING

import numpy as np
from xxhash import xxh3_64_digest

from asrbatch.audio.sources import AudioSource
from asrbatch.execution import WorkerDied, Workers

if TYPE_CHECKING:  # a worker needs no Arrow
    import pyarrow as pa

MISSING = -1
FILES_WORTH_WORKERS = 150_000
_FILES_PER_TASK = 20_000
_FILES_AT_ONCE = 1 << 18  # a store lists many in one request

# Given whether the work is small, and some locations that they must see.
GetWorkers = Callable[[bool, list[str]], Workers]
StampFiles = Callable[[AudioSource, "pa.ChunkedArray", bool, GetWorkers], np.ndarray]


def format_1_digest(data: bytes) -> bytes:
    return blake2b(data, digest_size=8).digest()


def stamp_files(
    source: AudioSource, locations: "pa.ChunkedArray", format_1: bool, get_workers: GetWorkers
) -> np.ndarray:
    """Rows of each location's size, a digest of it with its stamp, and perhaps format 1's."""
    from asrbatch.corpus import spill

    def listed(rows: slice) -> list[str]:
        found = locations[rows].to_numpy(zero_copy_only=False).tolist()
        spill.release()
        return found

    count, first = len(locations), locations[0].as_py()
    on_workers = count > FILES_WORTH_WORKERS and source.is_shared_storage and first.startswith("/")
    step = _FILES_PER_TASK if on_workers else _FILES_AT_ONCE
    batches = [slice(start, start + step) for start in range(0, count, step)]
    stamp, columns = partial(_stamp, source, format_1), np.empty((2 + format_1, count), np.int64)
    if on_workers:
        sample = [locations[row].as_py() for row in (0, count // 2, count - 1)]
        attempts = get_workers(False, sample).attempt(stamp, batches, listed, name="stamp-files")
        batches = []
        for rows, stamped in attempts:
            if isinstance(stamped, WorkerDied):
                batches.append(rows)
            else:
                columns[:, rows] = stamped
    for rows in batches:
        columns[:, rows] = stamp(listed(rows))
    return columns


def _stamp(source: AudioSource, format_1: bool, locations: list[str]) -> np.ndarray:
    sizes, digests, old_digests = [], bytearray(), bytearray()
    for location, stamp in zip(locations, source.stamps(locations), strict=True):
        size, version, changed = stamp or (MISSING, "missing", "")
        sizes.append(size)
        if version or changed:
            digests += xxh3_64_digest(f"{location}\n{size}\n{version}{changed}".encode())
        else:  # the store tells nothing but the size, so only the bytes can show a change
            digests += os.urandom(8)
        if format_1:
            old_digests += format_1_digest(f"{location}\n{size}\n{version}".encode())
    return np.append(sizes, np.frombuffer(digests + old_digests, "<i8")).reshape(-1, len(sizes))
