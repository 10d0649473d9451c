"""Features as whole numbers of a step, which is how 16-bit arrays hold them.

A step is a power of two, so every product here is exact, and rounding twice changes nothing.
"""

from collections.abc import Callable

import numpy as np

from asrbatch.errors import UsageError
from asrbatch.recipe import Recipe

_LIMIT = 1 << 15


def as_stored(features: np.ndarray, recipe: Recipe) -> np.ndarray:
    """What a reader gets back of these float32 rows, deltas included, once an OUT stores them."""
    if not recipe.step:
        return features
    return from_steps(to_steps(features, recipe.step, lambda row: "the audio"), recipe.step)


def to_steps(rows: np.ndarray, step: float, owner: Callable[[int], str]) -> np.ndarray:
    """`owner` names the utterance of a row that does not fit."""
    steps = rows * np.float32(1 / step)
    np.rint(steps, out=steps)
    if steps.size and not -_LIMIT <= steps.min() <= steps.max() < _LIMIT:
        row, column = divmod(int(abs(rows).argmax()), rows.shape[1])
        raise UsageError(
            f"--compress stores these features only within ±{_LIMIT * step:g}, and {owner(row)} "
            f"has {rows[row, column]:g} in column {column}; run without --compress"
        )
    return steps.astype(np.int16)


def from_steps(steps: np.ndarray, step: float) -> np.ndarray:
    return steps * np.float32(step)
