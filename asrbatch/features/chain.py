"""From one utterance's frames to its stored rows: the normalizer, deltas, splice and subsampling.

A run and `view.extract` both go through here, in the same blocks, and so give the same bits.
"""

from collections.abc import Callable, Iterator
from typing import Any, Protocol

import numpy as np

from asrbatch.features.extractor import Extractor, Normalizer
from asrbatch.features.splice import splice_view

_BLOCK_SPLICED_ROWS = 4096
_BLOCK_SAMPLES = 1 << 17  # where each frame is one 16-bit sample

# Gives an utterance's frames from one number up to another.
Frames = Callable[[int, int], np.ndarray]


class Steps(Protocol):
    """What a recipe says about them."""

    @property
    def front_end(self) -> Extractor: ...
    @property
    def delta_order(self) -> int: ...
    @property
    def delta_window(self) -> int: ...
    @property
    def splice(self) -> tuple[int, ...]: ...
    @property
    def subsample(self) -> int: ...
    @property
    def stores_spliced(self) -> bool: ...
    def count_spliced(self, frames: Any) -> Any: ...


def block_frames(steps: Steps) -> int:
    return _BLOCK_SAMPLES if steps.front_end.int16_step else _BLOCK_SPLICED_ROWS * steps.subsample


def why_no_rows(front_end: Extractor, seconds: float) -> str:
    if seconds > (limit := front_end.max_seconds or np.inf):
        return (
            f"too long: {seconds:g} s, and {front_end.kind} takes {limit:g} s at most; "
            "cut it into segments"
        )
    if not front_end.has_audio:
        return "too short: its matrix is empty"
    return f"too short: {seconds * 1000:g} ms holds no frame"


def whole_features(frames: Frames, count: int, steps: Steps) -> np.ndarray:
    return _features(frames(0, count), _normalizer(frames, count, steps), steps)


def blocks(
    frames: Frames, count: int, steps: Steps
) -> Iterator[tuple[np.ndarray, np.ndarray | None]]:
    """Each stretch's features and any spliced rows, as if computed from all of the utterance."""
    step = block_frames(steps)
    margin = steps.delta_order * steps.delta_window + max(steps.splice)
    normalizer, rows = _normalizer(frames, count, steps), steps.count_spliced(count)
    for start in range(0, count, step):
        first = max(0, start - margin)
        base = frames(first, min(start + step + margin, count))
        features, spliced = _features(base, normalizer, steps), None
        own = slice(start - first, start - first + step)
        if steps.stores_spliced:
            spliced = splice_view(features, *steps.splice)[own][:: steps.subsample]
            spliced = spliced[: max(0, rows - start // steps.subsample)]
        yield features[own], spliced


def _normalizer(frames: Frames, count: int, steps: Steps) -> Normalizer | None:
    step = block_frames(steps)
    return steps.front_end.normalizer(
        frames(n, min(n + step, count)) for n in range(0, count, step)
    )


def _features(base: np.ndarray, normalizer: Normalizer | None, steps: Steps) -> np.ndarray:
    features = normalizer(base) if normalizer else base
    if steps.delta_order:
        from asrbatch.features.deltas import add_deltas

        return add_deltas(features, steps.delta_order, steps.delta_window)
    return features
