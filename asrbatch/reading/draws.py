"""Which utterances an epoch holds: all of them once, or a mix's share of each source."""

from typing import NamedTuple

import numpy as np

from asrbatch.errors import UsageError


class Shares(NamedTuple):
    sources: np.ndarray  # the source of each selected utterance
    weights: tuple[float, ...]
    size: int | None  # utterances in an epoch; None for as many as there are

    def counts(self) -> np.ndarray:
        """How many utterances each source gives to an epoch."""
        weights, size = np.array(self.weights), self.size or len(self.sources)
        held = np.bincount(self.sources, minlength=len(weights))
        if len(emptied := np.flatnonzero((held == 0) & (weights > 0))):
            raise UsageError(
                f"this subset leaves nothing of source {emptied[0] + 1}; mix the others without it"
            )
        exact = weights / weights.sum() * size
        counts = exact.astype(np.int64)
        counts[np.argsort(counts - exact, kind="stable")[: size - counts.sum()]] += 1
        return np.maximum(counts, weights > 0)  # so that no source is rounded away


class Draws:
    """An epoch's slots, each of which takes an utterance no longer than its `limits` entry.

    A source is sorted by length and sampled at even steps, from a start that moves on each epoch.
    So its utterances take equal turns, and one layout of batches fits every epoch.
    """

    def __init__(self, lengths: np.ndarray, shares: Shares | None) -> None:
        self._sources: list[tuple[np.ndarray, int]] = []
        self.limits = lengths
        if shares:
            for source, count in enumerate(shares.counts().tolist()):
                own = np.flatnonzero(shares.sources == source)
                if count:
                    self._sources.append((own[np.argsort(-lengths[own], kind="stable")], count))
            longest = [own[np.arange(count) * len(own) // count] for own, count in self._sources]
            self.limits = lengths[np.concatenate(longest)]

    def fill(self, seed: int, epoch: int) -> tuple[np.ndarray, np.ndarray]:
        """Each slot's utterance, and how many earlier slots hold the same one."""
        if not self._sources:
            return np.arange(len(self.limits)), np.zeros(len(self.limits), np.int64)
        random, positions, copies = np.random.default_rng(seed), [], []
        for own, count in self._sources:
            start = (int(random.integers(len(own))) + epoch * count) % len(own)
            steps = np.arange(count) * len(own) + start
            positions.append(own[steps // count])
            copies.append(steps % count // len(own))
        return np.concatenate(positions), np.concatenate(copies)


class Position(int):
    """A sampler's index. It carries the epoch, since a loader's workers see nothing else."""

    draw: tuple[int, int, int]  # the sampler's seed, the epoch, and the copy within the epoch
