"""Reads a view's rows by position in the index. The view itself looks up the ids."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from asrbatch.reading.blocks import Block, FrameRanges
from asrbatch.reading.scaling import Scaling, Speaker
from asrbatch.reading.selection import Selection
from asrbatch.store.reader import ArrayReader, Ranges

_READ_AHEAD_BYTES = 8 << 20


@dataclass(frozen=True)
class Rows:
    """The selected utterances' rows of one stored array, perhaps scaled."""

    selection: Selection
    name: str  # of the view
    array: str
    scaling: Scaling | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.selection, self.name, self.array, self.scaling)

    @property
    def key(self) -> tuple[str, ...]:
        """The same only for the same numbers."""
        return (self.name, self.scaling.key if self.scaling else "", *self.selection.key)

    @cached_property
    def reader(self) -> ArrayReader:
        return self.selection.snapshot.readers[self.array]

    @cached_property
    def stored_ranges(self) -> Ranges:
        return self.selection.snapshot.index.places(self.array)

    def frame_ranges(self) -> FrameRanges:
        """One range for each utterance, with all of its frames."""
        return FrameRanges(self.selection.positions, np.zeros_like(self.lengths), self.lengths)

    @cached_property
    def counts(self) -> np.ndarray:
        """The number of rows at each position of the index, selected or not."""
        return self.stored_ranges.counts

    @cached_property
    def lengths(self) -> np.ndarray:
        lengths = self.counts[self.selection.positions]
        lengths.setflags(write=False)
        return lengths

    def read(self, position: int, frames: slice | None = None) -> np.ndarray:
        names, parts, starts, counts = self.stored_ranges
        start, count = starts.item(position), counts.item(position)
        if frames is not None:
            try:
                wanted = range(start, start + count)[frames]
            except TypeError:
                raise TypeError("start and stop are whole numbers of frames, not seconds") from None
            start, count = wanted.start, len(wanted)
        rows = self.reader.read(names[parts.item(position)], start, count)
        if self.scaling:
            self.scaling([rows], [position])
        return rows

    def read_many(self, positions: list[int], into: np.ndarray | None = None) -> list[np.ndarray]:
        """New arrays, or the first rows of each matrix of `into`."""
        names, parts, starts, counts = self.stored_ranges.take(np.array(positions, np.int64))
        if into is None:
            arrays = list(map(self.reader.empty, counts.tolist()))
        else:
            arrays = [rows[:count] for rows, count in zip(into, counts.tolist(), strict=True)]
        part_names = [names[part] for part in parts.tolist()]
        self.reader.read_all(zip(arrays, part_names, starts.tolist(), strict=True))
        if self.scaling:
            self.scaling(arrays, positions)
        return arrays

    def fill(self, positions: list[int], into: np.ndarray) -> Iterator[np.ndarray]:
        """As `read_many`, but a local utterance is handed over while it is in the CPU's cache."""
        if self.reader.is_remote:
            yield from self.read_many(positions, into)
            return
        names, parts, starts, counts = self.stored_ranges
        for position, matrix in zip(positions, into, strict=True):
            rows = matrix[: counts.item(position)]
            self.reader.read_into(rows, names[parts.item(position)], starts.item(position))
            if self.scaling:
                self.scaling([rows], [position])
            yield rows

    def scan(self) -> Iterator[np.ndarray]:
        """Every utterance in turn, read several at a time."""
        groups = np.cumsum(self.lengths) * self.reader.row_bytes // _READ_AHEAD_BYTES
        edges = [*np.flatnonzero(np.diff(groups, prepend=-1)).tolist(), len(self.selection)]
        for first, end in pairwise(edges):
            yield from self.read_many(self.selection.positions[first:end].tolist())

    def block(self, pieces: FrameRanges) -> Block:
        return Block(pieces, self.stored_ranges, self.scaling)

    def of_new(self, rows: np.ndarray, own: np.ndarray, speaker: Speaker) -> np.ndarray:
        """What reading would give, had these rows and their `own` statistics been stored."""
        if self.scaling:
            self.scaling.apply_to_new(rows, own, speaker)
        return rows
