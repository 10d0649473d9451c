"""Features that Kaldi stored: each member is a matrix in an archive, and there is no audio."""

from collections.abc import Generator, Iterable, Iterator, Sequence

import numpy as np
from xxhash import xxh3_64_digest

from asrbatch import files
from asrbatch.audio.sources.base import Address, AudioSource


class KaldiMatrices(AudioSource):
    name = "matrix"
    is_shared_storage = is_light = True
    bytes_per_second = 8000

    def stamps(self, locations: Iterable[str]) -> Iterator[files.Stamp | None]:
        return files.stamps(locations)

    def digests(self, addresses: Sequence[Address]) -> Iterator[int]:
        return (0 if isinstance(m, str) else matrix_digest(m) for m in read_matrices(addresses))


def read_matrices(addresses: Iterable[Address]) -> Generator[np.ndarray | str, None, None]:
    """Each float32 matrix, or the cause of its being unreadable."""
    from asrbatch.kaldi_io.archive import Entry, read_entries

    for _, matrix in read_entries(Entry("", ark, place or "0") for ark, place, *_ in addresses):
        yield matrix


def matrix_digest(matrix: np.ndarray) -> int:
    return int.from_bytes(xxh3_64_digest(matrix.ravel().data), signed=True)
