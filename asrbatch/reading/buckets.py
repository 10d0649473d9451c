"""Batches of utterances of about one length, shared evenly among ranks."""

import heapq
import warnings
import zlib
from collections.abc import Iterator

import numpy as np

from asrbatch.errors import UsageError
from asrbatch.phrases import counted
from asrbatch.reading.arguments import require_count
from asrbatch.reading.draws import Draws, Position, Shares
from asrbatch.reading.epochs import Epochs, Shuffler

_BUCKET_SPREAD = 1.1  # a bucket's longest over its shortest, before it is filled to whole batches


class BucketSampler(Epochs[list[int]]):
    """A DataLoader's `batch_sampler`: lists of positions, as many on every rank.

    Together the ranks get every position once, or a mix's share of each source. At each step
    their batches are of similar length.
    """

    def __init__(
        self,
        lengths: np.ndarray,
        max_frames: int = 20_000,
        *,
        max_utterances: int | None = None,
        shuffle: bool = True,
        seed: int = 0,
        rank: int | None = None,
        world_size: int | None = None,
        shares: Shares | None = None,
    ) -> None:
        super().__init__(shuffle, seed, rank, world_size)
        max_frames = require_count("max_frames", max_frames)
        most = max_frames if max_utterances is None else max_utterances
        most = require_count("max_utterances", most)
        if too_long := int((lengths > max_frames).sum()):
            raise UsageError(
                f"max_frames={max_frames:,} is too few for {counted(too_long, 'utterance')}; "
                f"raise it to {lengths.max():,}, or use subset(max_duration=SECONDS)"
            )
        self._draws = Draws(lengths, shares)
        lengths = self._draws.limits
        members = np.argsort(-lengths, kind="stable")
        buckets, sizes = _fill_buckets(lengths[members], max_frames, most)
        sizes = _split_for_ranks(sizes, self.world_size)
        self.repeated = -len(sizes) % self.world_size
        if self.repeated:
            warnings.warn(
                f"{len(members):,} batches of one utterance do not divide among {self.world_size} "
                f"ranks, so each epoch repeats {self.repeated} of the shortest; raise max_frames",
                stacklevel=3,
            )
            members = np.append(members, np.resize(members[::-1], self.repeated))
            buckets = np.append(buckets, [buckets[-1] + 1] * self.repeated)
            sizes += [1] * self.repeated
        self._members, self._buckets, self._sizes = members, buckets, np.array(sizes, np.int64)
        self._checksum = zlib.crc32(np.append(lengths, self._sizes).data)

    def __len__(self) -> int:
        return len(self._sizes) // self.world_size

    def _layout(self) -> int:
        return self._checksum

    def _batches(
        self, assignment: Shuffler, order: Shuffler, epoch: int, first: int
    ) -> Iterator[list[int]]:
        # A step is `world_size` neighbouring batches. Rotate which rank gets the first.
        steps, slots = np.divmod(np.arange(len(self._sizes)), self.world_size)
        own = (slots + steps) % self.world_size == self.rank
        taken = np.repeat(own, self._sizes)
        members = self._members[assignment.within(self._buckets)][taken]
        members = members[order.within(self._buckets[taken])]
        edges = np.append(0, np.cumsum(self._sizes[own]))
        positions, copies = self._draws.fill(self.seed, epoch)
        for step in order.order(len(self))[first:].tolist():
            chosen = members[edges[step] : edges[step + 1]]
            batch = list(map(Position, positions[chosen].tolist()))
            for position, copy in zip(batch, copies[chosen].tolist(), strict=True):
                position.draw = self.seed, epoch, copy
            yield list(batch)


def _fill_buckets(
    descending: np.ndarray, max_frames: int, most: int
) -> tuple[np.ndarray, list[int]]:
    """Return each utterance's bucket and the batch sizes, which fit any order within a bucket."""
    buckets, ascending, start = np.empty(len(descending), np.int16), descending[::-1].copy(), 0
    sizes: list[int] = []
    while start < len(descending):
        longest = int(descending[start])
        size = min(max_frames // longest, most)
        alike = len(descending) - int(ascending.searchsorted(int(longest / _BUCKET_SPREAD))) - start
        count = min(-(-alike // size) * size, len(descending) - start)
        buckets[start : start + count] = buckets[start - 1] + 1 if start else 0
        sizes += [size] * (count // size) + [count % size] * (count % size > 0)
        start += count
    return buckets, sizes


def _split_for_ranks(sizes: list[int], world_size: int) -> list[int]:
    """Divide the largest batches until their number is a multiple of `world_size`, if it can be."""
    splits = [1] * len(sizes)
    largest = heapq.nsmallest(world_size, ((-float(size), n) for n, size in enumerate(sizes)))
    for _ in range(min(-len(sizes) % world_size, sum(sizes) - len(sizes))):
        n = largest[0][1]
        splits[n] += 1
        heapq.heapreplace(largest, (-sizes[n] / splits[n], n))
    pairs = zip(sizes, splits, strict=True)
    return [(size + n) // count for size, count in pairs for n in range(count)]
