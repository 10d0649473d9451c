"""Statistics by speaker, summed from the utterances' when first asked for."""

from functools import cached_property, lru_cache

import numpy as np

from asrbatch.store.arrays import SUMS
from asrbatch.store.index import Index
from asrbatch.store.reader import ArrayReader

_KEPT_BYTES = 64 << 20
_READ_BYTES = 8 << 20


class SpeakerStats:
    """They cover the whole OUT, also for a subset. The arrays are shared, so read-only."""

    def __init__(self, index: Index, sums: ArrayReader) -> None:
        self._index, self._sums = index, sums
        self.of_speaker = lru_cache(_KEPT_BYTES // (sums.row_bytes + 400))(self._add_up)

    def of_utterances(self, positions: np.ndarray) -> np.ndarray:
        """Each utterance's own statistics, stacked."""
        if len(positions) == 1:
            return self.of_utterance(positions[0])[np.newaxis]
        rows = self._sums.gather(self._index.places(SUMS).take(positions).joined())
        return rows.reshape(len(positions), 2, self._sums.spec.dim // 2)

    def of_utterance(self, position: int) -> np.ndarray:
        return self._sums.read(*self._index.place(SUMS, position)).reshape(2, -1)

    def of_their_speakers(self, positions: np.ndarray) -> list[np.ndarray]:
        """An utterance without a speaker is its own speaker."""
        numbers = self._index.speakers[1][positions]
        own = iter(self.of_utterances(positions[numbers < 0]) if (numbers < 0).any() else ())
        return [self.of_speaker(n) if n >= 0 else next(own) for n in numbers.tolist()]

    @cached_property
    def _members(self) -> tuple[np.ndarray, np.ndarray]:
        """All positions sorted by speaker, and the offset at which each speaker starts."""
        names, numbers = self._index.speakers
        order = np.argsort(numbers, kind="stable")
        return order, np.searchsorted(numbers[order], np.arange(len(names) + 1))

    def _add_up(self, number: int) -> np.ndarray:
        order, starts = self._members
        members = order[starts[number] : starts[number + 1]]
        step = max(1, _READ_BYTES // self._sums.row_bytes)
        total = np.zeros((2, self._sums.spec.dim // 2))
        for first in range(0, len(members), step):
            total += self.of_utterances(members[first : first + step]).sum(axis=0)
        total.setflags(write=False)
        return total
