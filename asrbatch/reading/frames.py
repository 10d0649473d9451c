"""Batches of shuffled frames, for frame-level networks.

Short pieces of utterances are drawn at random from the whole corpus into a buffer, and the
buffer's frames are shuffled. The next buffer is read while this one is in use.
"""

import zlib
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from asrbatch.errors import UsageError
from asrbatch.reading.arguments import require_count
from asrbatch.reading.blocks import FrameRanges
from asrbatch.reading.epochs import Epochs, Shuffler
from asrbatch.reading.rows import Rows

_BUFFER_BYTES = 64 << 20
_PIECE_FRAMES = 1024


class FrameBatch(NamedTuple):
    features: np.ndarray  # (size, dim) float32
    targets: Any  # (size, ...), or None if none were given
    utterances: np.ndarray  # each frame's row of `view.utterances`
    frames: np.ndarray  # and its number within that utterance


class FrameBatches(Epochs[FrameBatch]):
    """In a pass, the ranks together get every frame once, in equal numbers of batches."""

    def __init__(
        self,
        rows: Rows,
        size: int = 256,
        targets: Mapping[str, Any] | None = None,
        *,
        buffer_frames: int | None = None,
        shuffle: bool = True,
        seed: int = 0,
        rank: int | None = None,
        world_size: int | None = None,
    ) -> None:
        super().__init__(shuffle, seed, rank, world_size)
        if rows.selection.shares:
            raise UsageError(
                "frame_batches gives every frame once, so it cannot follow a mix's weights; "
                "use examples().sampler(), or open the OUTs as a list"
            )
        self._rows, self._size, self._targets = rows, require_count("size", size), targets
        if buffer_frames is None:
            buffer_frames = _BUFFER_BYTES // rows.reader.row_bytes
        self._buffer_batches = max(1, require_count("buffer_frames", buffer_frames) // size)
        self._checksum = zlib.crc32(np.append(rows.lengths, [size, self._buffer_batches]).data)
        total = int(rows.lengths.sum())
        self._share = np.array([total * (self.rank + n) // self.world_size for n in (0, 1)])
        self._count = -(-total // (self.world_size * size))
        if total // self.world_size < self._count:
            raise UsageError(
                f"{total:,} frames in batches of {size} cannot give {self.world_size} ranks "
                "as many batches each; use a larger size, or fewer ranks"
            )

    def __len__(self) -> int:
        return self._count

    def _layout(self) -> int:
        return self._checksum

    def _batches(
        self, assignment: Shuffler, order: Shuffler, epoch: int, first: int
    ) -> Iterator[FrameBatch]:
        pieces = _split_long(self._rows.frame_ranges())
        [pieces] = pieces.take(assignment.order(len(pieces.counts))).cut(self._share)
        pieces = pieces.take(order.order(len(pieces.counts)))
        # Batches are full, except that the last ones shrink so that none is empty.
        steps, frames = np.arange(self._count + 1), int(pieces.counts.sum())
        edges = np.minimum(steps * self._size, frames - steps[::-1])
        # Buffers of one size, since a small last one would be poorly mixed.
        buffers = -(-self._count // self._buffer_batches)
        firsts = np.arange(buffers + 1) * self._count // buffers
        contents = pieces.cut(edges[firsts])
        begun = int(firsts.searchsorted(first, "right")) - 1
        with ThreadPoolExecutor(1) as thread:
            coming = thread.submit(self._read, contents[begun])
            for number, (low, high) in enumerate(pairwise(firsts[begun:].tolist()), begun + 1):
                buffer = coming.result()
                if number < buffers:
                    coming = thread.submit(self._read, contents[number])
                shuffled = order.branch(number).order(len(buffer.features))
                wanted = edges[max(low, first) : high + 1] - edges[low]
                for start, stop in pairwise(wanted.tolist()):
                    chosen = shuffled[start:stop]
                    yield FrameBatch._make(c if c is None else c.take(chosen, 0) for c in buffer)

    def _read(self, pieces: FrameRanges) -> FrameBatch:
        rows = self._rows
        features = rows.block(pieces).read(rows.reader, rows.scaling)
        numbers = rows.selection.positions.searchsorted(pieces.positions)
        targets = None if self._targets is None else self._labels(self._targets, pieces, numbers)
        return FrameBatch(features, targets, np.repeat(numbers, pieces.counts), pieces.frames())

    def _labels(self, targets: Mapping[str, Any], pieces: FrameRanges, numbers: np.ndarray) -> Any:
        ids, found = self._rows.selection.snapshot.index.ids.take(pieces.positions), []
        lengths = self._rows.lengths[numbers]
        for id, length, start, count in zip(ids, lengths, *pieces[1:], strict=True):
            try:
                labels = np.asarray(targets[id])
            except KeyError:
                raise UsageError(
                    f"there are no targets for {id!r}; train on subset(ids) of those that have some"
                ) from None
            if labels.ndim and len(labels) != length:
                raise UsageError(
                    f"{id!r} has {length:,} frames in this view, but {len(labels):,} targets; "
                    "align it with the same frame options"
                )
            found.append(labels[start : start + count] if labels.ndim else np.full(count, labels))
        return np.concatenate(found)


def _split_long(whole: FrameRanges) -> FrameRanges:
    """Split long utterances, so that a buffer holds many speakers."""
    splits = -(-whole.counts // _PIECE_FRAMES)
    starts = FrameRanges(whole.positions, whole.starts, splits).frames() * _PIECE_FRAMES
    counts = np.minimum(np.repeat(whole.counts, splits) - starts, _PIECE_FRAMES)
    return FrameRanges(np.repeat(whole.positions, splits), starts, counts)
