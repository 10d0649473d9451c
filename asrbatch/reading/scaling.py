"""What a view does to stored rows. Each scaling changes the rows that it is given, in place."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from hashlib import blake2b
from types import EllipsisType
from typing import TYPE_CHECKING, Protocol

import numpy as np

from asrbatch import cmvn
from asrbatch.errors import UsageError
from asrbatch.nnet import Nnet

if TYPE_CHECKING:
    from asrbatch.reading.snapshot import Snapshot
from asrbatch.store.reader import MissingShard

# A name; None for an utterance that is its own speaker; or ... if the caller did not say.
Speaker = str | EllipsisType | None


class Scaling(Protocol):
    @property
    def key(self) -> str:
        """The same only for the same numbers."""

    def __call__(self, arrays: Sequence[np.ndarray], positions: Sequence[int], /) -> None:
        """Take some rows from each of several utterances, and their positions in the index."""

    def apply_to_new(self, rows: np.ndarray, own: np.ndarray, speaker: Speaker) -> None:
        """Take an utterance that is not stored, with its `own` statistics."""


@dataclass(frozen=True)
class Transform:
    """The feature transform, without its Splice. It treats every row alike."""

    nnet: Nnet

    @cached_property
    def key(self) -> str:
        return blake2b(self.nnet.to_bytes(), digest_size=16).hexdigest()

    def __call__(self, arrays: Sequence[np.ndarray], _: Sequence[int]) -> None:
        for rows in arrays:
            for component in self.nnet.components:
                component.forward(rows, in_place=True)

    def apply_to_new(self, rows: np.ndarray, own: np.ndarray, speaker: Speaker) -> None:
        self([rows], ())


@dataclass(frozen=True)
class Cmvn:
    """apply-cmvn, as if it came when a frame had only its first `bins` columns."""

    snapshot: "Snapshot"
    by_speaker: bool
    norm_vars: bool
    bins: int

    @property
    def key(self) -> str:
        return repr([self.by_speaker and self.snapshot.key, self.norm_vars, self.bins])

    def __call__(self, arrays: Sequence[np.ndarray], positions: Sequence[int]) -> None:
        stats = self.snapshot.speaker_stats
        find = stats.of_their_speakers if self.by_speaker else stats.of_utterances
        for rows, own in zip(arrays, find(np.asarray(positions, np.int64)), strict=True):
            cmvn.apply_before_deltas(rows, own, self.bins, self.norm_vars)

    def apply_to_new(self, rows: np.ndarray, own: np.ndarray, speaker: Speaker) -> None:
        stats = self._of_speaker(speaker, own) if self.by_speaker else own
        cmvn.apply_before_deltas(rows, stats, self.bins, self.norm_vars)

    def _of_speaker(self, speaker: Speaker, own: np.ndarray) -> np.ndarray:
        numbers = self.snapshot.index.speaker_numbers
        if isinstance(speaker, str) and speaker in numbers:
            try:
                return self.snapshot.speaker_stats.of_speaker(numbers[speaker])
            except MissingShard as error:
                raise MissingShard(
                    f"{error}. A copy for serving needs features.zarr/parts/*/sums/, or "
                    "speaker=None"
                ) from None
        if speaker is None or (speaker is ... and not numbers):
            return own
        fault = "none is given" if speaker is ... else f"{self.snapshot.name} has no {speaker!r}"
        stored = f"a stored one, such as speaker={next(iter(numbers))!r}, or " if numbers else ""
        raise UsageError(
            f"this view normalises by speaker, and {fault}; "
            f"give {stored}speaker=None to normalise the recording by itself"
        )


@dataclass(frozen=True)
class InTurn:
    first: Scaling
    second: Scaling

    @property
    def key(self) -> str:
        return self.first.key + self.second.key

    def __call__(self, arrays: Sequence[np.ndarray], positions: Sequence[int]) -> None:
        self.first(arrays, positions)
        self.second(arrays, positions)

    def apply_to_new(self, rows: np.ndarray, own: np.ndarray, speaker: Speaker) -> None:
        self.first.apply_to_new(rows, own, speaker)
        self.second.apply_to_new(rows, own, speaker)
