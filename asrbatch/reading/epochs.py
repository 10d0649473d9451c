"""The rank and the epoch, and the shuffling that they seed."""

import sys

import numpy as np

from asrbatch.errors import UsageError
from asrbatch.reading.arguments import require_count


def _rank_and_world(rank: int | None, world_size: int | None) -> tuple[int, int]:
    group = sys.modules.get("torch.distributed")
    if rank is None and world_size is None:
        if group and group.is_available() and group.is_initialized():
            return group.get_rank(), group.get_world_size()
        return 0, 1
    if rank is None and world_size == 1:
        rank = 0
    if rank is None or world_size is None:
        raise UsageError("give both rank and world_size, or neither to ask torch.distributed")
    if require_count("rank", rank, 0) >= require_count("world_size", world_size):
        raise UsageError(f"rank runs from 0 to {world_size - 1}, and cannot be {rank}")
    return rank, world_size


class Epochs:
    """Every pass has a new order, but only `set_epoch` changes which rank gets which data.

    So a rank that makes an extra pass, to look at one batch, still gets only its own data.
    """

    def __init__(self, shuffle: bool, seed: int, rank: int | None, world_size: int | None) -> None:
        self.shuffle, self.seed = shuffle, require_count("seed", seed, 0)
        self.rank, self.world_size = _rank_and_world(rank, world_size)
        self.set_epoch(0)

    def set_epoch(self, epoch: int) -> None:
        """Call it on every rank before each epoch, for an order that a restart will repeat."""
        self._epoch, self._passes = require_count("epoch", epoch, 0), 0

    def _next_pass(self) -> tuple["Shuffler", "Shuffler"]:
        """Return one shuffler that assigns data to ranks, and one that orders this pass."""
        self._passes += 1
        assignment, order = ([self.seed, self._epoch, passes] for passes in (0, self._passes))
        return Shuffler(assignment, self.shuffle), Shuffler(order, self.shuffle)


class Shuffler:
    def __init__(self, seed: list[int], active: bool) -> None:
        self._random = np.random.default_rng(seed) if active else None

    def order(self, count: int) -> np.ndarray:
        return self._random.permutation(count) if self._random else np.arange(count)

    def within(self, groups: np.ndarray) -> np.ndarray:
        """A permutation that shuffles only within each of the sorted `groups`."""
        order = self.order(len(groups))
        return order[np.argsort(groups[order], kind="stable")]
