"""What a view does to stored rows. Each scaling changes the rows that it is given, in place."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from hashlib import blake2b
from typing import TYPE_CHECKING

import numpy as np

from asrbatch import cmvn
from asrbatch.nnet import Nnet

if TYPE_CHECKING:
    from asrbatch.reading.snapshot import Snapshot

# Takes some rows from each of several utterances, and those utterances' positions in the index.
Scaling = Callable[[Sequence[np.ndarray], Sequence[int]], None]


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


@dataclass(frozen=True)
class Cmvn:
    snapshot: "Snapshot"
    by_speaker: bool
    norm_vars: bool

    def __call__(self, arrays: Sequence[np.ndarray], positions: Sequence[int]) -> None:
        stats = self.snapshot.speaker_stats
        find = stats.of_their_speakers if self.by_speaker else stats.of_utterances
        for rows, own in zip(arrays, find(np.asarray(positions, np.int64)), strict=True):
            rows[:] = cmvn.apply(rows, own, self.norm_vars)
