"""Ranges of frames from several utterances, read as one block of rows."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from asrbatch.reading.scaling import Scaling, Transform
from asrbatch.store.reader import ArrayReader, Ranges


class FrameRanges(NamedTuple):
    """`counts[n]` rows from row `starts[n]` of the utterance at `positions[n]` in the index."""

    positions: np.ndarray
    starts: np.ndarray
    counts: np.ndarray

    def take(self, which: np.ndarray) -> "FrameRanges":
        return FrameRanges(*(column[which] for column in self))

    def cut(self, edges: np.ndarray) -> list["FrameRanges"]:
        """Treat the ranges as one run of rows, and split it at the ascending `edges`."""
        ends, between = np.cumsum(self.counts), []
        for low, high in pairwise(edges.tolist()):
            first, last = ends.searchsorted(low, "right"), ends.searchsorted(high)
            own = slice(first, last + 1)
            begins = ends[own] - self.counts[own]
            skipped = np.maximum(low - begins, 0)
            counts = np.minimum(ends[own], high) - begins - skipped
            between.append(FrameRanges(self.positions[own], self.starts[own] + skipped, counts))
        return between

    def frames(self) -> np.ndarray:
        """For each row, its number within its utterance."""
        shifts = self.starts - (np.cumsum(self.counts) - self.counts)
        return np.arange(self.counts.sum()) + np.repeat(shifts, self.counts)


class Block:
    """Where some frame ranges are stored. It holds no index, so it is cheap to send."""

    def __init__(self, frames: FrameRanges, stored: Ranges, scaling: Scaling | None) -> None:
        own = stored.take(frames.positions)
        self._ranges = own._replace(
            starts=own.starts + frames.starts, counts=frames.counts
        ).joined()
        self._frames = frames if scaling and not isinstance(scaling, Transform) else None

    def read(self, reader: ArrayReader, scaling: Scaling | None) -> np.ndarray:
        rows = reader.gather(self._ranges)
        if scaling and self._frames:
            positions, _, counts = self._frames
            scaling(np.split(rows, np.cumsum(counts))[:-1], positions.tolist())
        elif scaling:
            scaling([rows], ())
        return rows
