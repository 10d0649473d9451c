"""The rank and the epoch, the shuffling that they seed, and where a pass has got to."""

import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import numpy as np

from asrbatch.errors import UsageError
from asrbatch.reading.arguments import require_count

T = TypeVar("T")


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


@dataclass
class _Pass:
    epoch: int
    number: int = 0  # of passes before it in this epoch
    step: int = 0  # batches given so far
    ended: bool = False
    resuming: bool = False  # the next iterator continues it, where otherwise it would start anew
    next_epoch: int | None = None

    def following(self) -> "_Pass":
        if self.next_epoch is None:
            return _Pass(self.epoch, self.number + 1)
        return _Pass(self.next_epoch)


class Epochs(Generic[T]):
    """Every pass has a new order, but only `set_epoch` changes which rank gets which data.

    So a rank that makes an extra pass, to look at one batch, still gets only its own data.
    """

    def __init__(self, shuffle: bool, seed: int, rank: int | None, world_size: int | None) -> None:
        self.shuffle, self.seed = bool(shuffle), require_count("seed", seed, 0)
        self.rank, self.world_size = _rank_and_world(rank, world_size)
        self._pass = _Pass(0)

    def __len__(self) -> int:
        raise NotImplementedError

    def _batches(
        self, assignment: "Shuffler", order: "Shuffler", epoch: int, first: int
    ) -> Iterator[T]:
        """A pass, from batch `first`. `assignment` deals data to ranks, and `order` orders it."""
        raise NotImplementedError

    def _layout(self) -> int:
        """A checksum of what decides the batches, beside the seed and the number of ranks."""
        raise NotImplementedError

    def set_epoch(self, epoch: int) -> None:
        """Call it on every rank before each epoch, for an order that a restart will repeat."""
        epoch = require_count("epoch", epoch, 0)
        if not (self._pass.resuming and self._pass.epoch == epoch):
            self._pass = _Pass(epoch)

    def __iter__(self) -> Iterator[T]:
        # A loader makes iterators that it never uses, and may save our state before its first
        # batch. So the last pass is left at once, but the new one begins only with a batch.
        self._leave_used_pass()
        return self._iterate()

    def _leave_used_pass(self) -> None:
        if (self._pass.step or self._pass.ended) and not self._pass.resuming:
            self._pass = self._pass.following()

    def _iterate(self) -> Iterator[T]:
        self._leave_used_pass()
        this = self._pass
        this.resuming = False
        assignment, order = (
            Shuffler([self.seed, this.epoch, number], self.shuffle)
            for number in (0, this.number + 1)
        )
        if this.step < len(self):
            for batch in self._batches(assignment, order, this.epoch + this.number, this.step):
                this.step += 1
                yield batch
        this.ended = True

    def _settings(self) -> dict[str, int]:
        return {"seed": self.seed, "shuffle": self.shuffle, "world_size": int(self.world_size)}

    def state_dict(self, batches_done: int | None = None) -> dict[str, int]:
        """Where this pass has got to, as a few numbers. It is the same on every rank.

        A plain DataLoader's workers run ahead, so give the batches of this epoch that were used.
        """
        at = self._pass.following() if self._pass.ended and batches_done is None else self._pass
        step = at.step if batches_done is None else require_count("batches_done", batches_done, 0)
        if step > at.step:
            raise UsageError(f"batches_done is {step:,}, but this epoch has given {at.step:,}")
        place = {"epoch": at.epoch, "pass": at.number, "step": step}
        return place | self._settings() | {"layout": self._layout()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """The next pass goes on from `state`, without going through the batches before it."""
        if not isinstance(state, Mapping) or self.state_dict().keys() - state.keys():
            raise UsageError("load_state_dict takes what a sampler's state_dict returned")
        for name, value in self._settings().items():
            if state[name] != value:
                raise UsageError(
                    f"this state was saved with {name}={state[name]}, not {value}; "
                    "use the same, or start a new epoch with set_epoch"
                )
        if state["layout"] != self._layout():
            raise UsageError(
                "this state was saved with other utterances, weights or batch sizes; "
                "use the same, or start a new epoch with set_epoch"
            )
        before = self._pass
        self._pass = _Pass(state["epoch"], state["pass"], state["step"], resuming=state["step"] > 0)
        # StatefulDataLoader hands its state over late, after the loop has set the next epoch.
        if before.epoch > state["epoch"] and before == _Pass(before.epoch):
            self._pass.next_epoch = before.epoch
            if not state["step"]:
                self._pass = before


class Shuffler:
    def __init__(self, seed: list[int], active: bool) -> None:
        self._seed, self._random = seed, np.random.default_rng(seed) if active else None

    def branch(self, number: int) -> "Shuffler":
        """One that does not depend on what this one has shuffled so far."""
        return Shuffler([*self._seed, number], self._random is not None)

    def order(self, count: int) -> np.ndarray:
        return self._random.permutation(count) if self._random else np.arange(count)

    def within(self, groups: np.ndarray) -> np.ndarray:
        """A permutation that shuffles only within each of the sorted `groups`."""
        order = self.order(len(groups))
        return order[np.argsort(groups[order], kind="stable")]
