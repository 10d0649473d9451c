"""Finds digests among millions of others, in eight bytes for each."""

import numpy as np
from numpy.typing import ArrayLike


class Lookup:
    """A digest is a 64-bit integer, or a row of them."""

    def __init__(self, values: np.ndarray) -> None:
        # Each entry is a digest with its position in place of its low bits, since sorting
        # numbers is many times as fast as `argsort`.
        self._values, self._low = values, (1 << len(values).bit_length()) - 1
        self._entries = self._high_bits(values)
        self._entries |= np.arange(len(values), dtype=np.uint32)
        self._entries.sort()

    def _high_bits(self, digests: np.ndarray) -> np.ndarray:
        return (digests if digests.ndim == 1 else digests[:, 0]) & ~self._low

    def positions(self, digests: ArrayLike) -> np.ndarray:
        """Where each first stands among the values, or -1."""
        digests = np.asarray(digests, np.int64)
        found, high = np.full(len(digests), -1), self._high_bits(digests)
        sought = np.argsort(high)  # neighbours then share the CPU's cache
        places = np.searchsorted(self._entries, high[sought])
        while len(sought := sought[(inside := places < len(self._entries))]):
            places = places[inside]
            entries = self._entries[places]
            positions = entries & self._low
            same = (self._values[positions] == digests[sought]).reshape(len(sought), -1).all(axis=1)
            found[sought[same]] = positions[same]
            may_follow = ~same & (entries - positions == high[sought])
            sought, places = sought[may_follow], places[may_follow] + 1
        return found

    def find(self, digests: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        """The positions in `digests` of those that are there, and their positions in the values."""
        positions = self.positions(digests)
        return (found := np.flatnonzero(positions >= 0)), positions[found]
