"""Steps over a whole utterance. Each sees all its frames, and returns what to do in place."""

from collections.abc import Callable, Iterable

import numpy as np

from asrbatch import cmvn
from asrbatch.compiled import compiled
from asrbatch.features.extractor import Normalizer


def floor_below_peak(blocks: Iterable[np.ndarray], depth: float) -> Normalizer:
    """Raise every value to at least the largest one less `depth`."""
    floor = max(block.max() for block in blocks) - np.float32(depth)
    return lambda frames: _at_least(frames, floor)


def standardization(
    blocks: Iterable[np.ndarray], dim: int, divisor: Callable[[np.ndarray], np.ndarray]
) -> Normalizer:
    """Subtract each column's mean, and divide by the `divisor` of its unbiased variance."""
    stats = cmvn.empty(dim)
    for block in blocks:
        cmvn.accumulate(stats, block)
    (mean, variance), count = cmvn.mean_and_variance(stats), stats[0, -1]
    variance = np.maximum(variance, 0) * (count / max(count - 1, 1))
    mean, scale = mean.astype(np.float32), (1 / divisor(variance)).astype(np.float32)
    return lambda frames: _center_and_scale(frames, mean, scale)


# NumPy takes several times as long over these two, which would rival the kernel's own time.
@compiled
def _at_least(frames: np.ndarray, floor: np.float32) -> np.ndarray:
    values = frames.reshape(-1)
    for i in range(len(values)):
        values[i] = np.maximum(values[i], floor)
    return frames


@compiled
def _center_and_scale(frames: np.ndarray, mean: np.ndarray, scale: np.ndarray) -> np.ndarray:
    for row in range(len(frames)):
        for column in range(len(mean)):
            frames[row, column] = (frames[row, column] - mean[column]) * scale[column]
    return frames
