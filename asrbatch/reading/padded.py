"""Utterances at the one length that a model such as Whisper takes. The padding is not stored."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from asrbatch.errors import UsageError
from asrbatch.features.extractor import Extractor
from asrbatch.reading.blocks import Block, FrameRanges
from asrbatch.reading.rows import Rows
from asrbatch.reading.scaling import Scaling, Speaker
from asrbatch.reading.selection import Selection
from asrbatch.store.arrays import FEATURES
from asrbatch.store.reader import ArrayReader, Ranges


def padded_rows(selection: Selection) -> Rows:
    snapshot = selection.snapshot
    if not snapshot.recipe.front_end.padded_frames or snapshot.recipe.delta_order:
        raise UsageError(
            f"{snapshot.name} holds {snapshot.recipe.describe()}, which no model takes at one "
            "fixed length; make an OUT with --preset whisper, or pad batches with examples()"
        )
    return PaddedRows(selection, "padded", FEATURES)


def _pad(front_end: Extractor, frames: np.ndarray) -> np.ndarray:
    padded = np.empty((front_end.padded_frames or 0, frames.shape[1]), np.float32)
    padded[: len(frames)], padded[len(frames) :] = frames, front_end.padding_value(frames)
    return padded


class PaddedRows(Rows):
    """The padding's value depends on all of an utterance, so each read takes the whole."""

    @property
    def _front_end(self) -> Extractor:
        return self.selection.snapshot.recipe.front_end

    @cached_property
    def counts(self) -> np.ndarray:
        return np.broadcast_to(self._front_end.padded_frames or 0, len(self.selection.snapshot))

    def spoken_frames(self, positions: list[int]) -> np.ndarray:
        """Those that begin within the audio: the ones of the attention mask."""
        rate = self._front_end.sample_rate
        samples = np.rint(self.selection.snapshot.index.column("seconds")[positions] * rate)
        return np.ceil(samples / round(self._front_end.frame_seconds * rate)).astype(np.int64)

    def read(self, position: int, frames: slice | None = None) -> np.ndarray:
        padded = _pad(self._front_end, super().read(position))
        return padded if frames is None else padded[frames].copy()

    def read_many(self, positions: list[int], into: np.ndarray | None = None) -> list[np.ndarray]:
        stored = super().read_many(positions, into)
        if into is None:
            return [_pad(self._front_end, frames) for frames in stored]
        for padded, frames in zip(into, stored, strict=True):
            padded[len(frames) :] = self._front_end.padding_value(frames)
        return list(into)

    def fill(self, positions: list[int], into: np.ndarray) -> Iterator[np.ndarray]:
        return iter(self.read_many(positions, into))

    def block(self, pieces: FrameRanges) -> Block:
        return _PaddedBlock(pieces, self.stored_ranges, self._front_end)

    def of_new(self, rows: np.ndarray, own: np.ndarray, speaker: Speaker) -> np.ndarray:
        return _pad(self._front_end, rows)


class _PaddedBlock(Block):
    def __init__(self, pieces: FrameRanges, stored: Ranges, front_end: Extractor) -> None:
        whole = stored.take(pieces.positions)
        self._ranges, self._ends = whole.joined(), np.cumsum(whole.counts)
        self._pieces, self._front_end = pieces, front_end

    def read(self, reader: ArrayReader, scaling: Scaling | None) -> np.ndarray:
        utterances = np.split(reader.gather(self._ranges), self._ends)[:-1]
        rows, done = reader.empty(int(self._pieces.counts.sum())), 0
        for frames, _, start, count in zip(utterances, *self._pieces, strict=True):
            rows[done : done + count] = _pad(self._front_end, frames)[start : start + count]
            done += count
        return rows
