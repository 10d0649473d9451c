"""Statistics by speaker, summed from the utterances' when first asked for."""

from collections.abc import Iterator, Mapping

import numpy as np

from asrbatch.store.index import Index
from asrbatch.store.reader import ArrayReader
from asrbatch.store.shards import SUMS


class SpeakerStats(Mapping[str, np.ndarray]):
    def __init__(self, index: Index, sums: ArrayReader) -> None:
        self._index, self._sums = index, sums
        names = zip(index.table["speaker"].to_pylist(), index.positions, strict=True)
        self._names = [speaker or id for speaker, id in names]
        self._members: dict[str, list[int]] = {}
        for position, name in enumerate(self._names):
            self._members.setdefault(name, []).append(position)

    def __len__(self) -> int:
        return len(self._members)

    def __iter__(self) -> Iterator[str]:
        return iter(self._members)

    def __getitem__(self, speaker: str) -> np.ndarray:
        return np.sum([self.own(position) for position in self._members[speaker]], axis=0)

    def own(self, position: int) -> np.ndarray:
        return self._sums.read(*self._index.place(SUMS, position)).reshape(2, -1)

    def of(self, position: int) -> np.ndarray:
        return self[self._names[position]]
