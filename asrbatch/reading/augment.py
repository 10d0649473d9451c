"""SpecAugment (Park et al., 2019), with the masks that Lhotse draws by default."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

import numpy as np

from asrbatch.errors import UsageError
from asrbatch.reading.arguments import require_count, require_number

if TYPE_CHECKING:
    from asrbatch.reading.training import Example


@dataclass(frozen=True, kw_only=True)
class SpecAugment:
    """Masks bands and spans of an example's features, in place. Give it to `examples`.

    A mask is narrower than its `_width`. Time masks cover at most `time_fraction` of the frames.
    """

    frequency_masks: int = 2
    frequency_width: int | None = None  # a third of the bins: 27 of 80
    time_masks: int = 10
    time_width: int = 100
    time_fraction: float = 0.15
    warp: int = 0  # the most frames by which a point in time is moved
    fill: float | Literal["mean"] = "mean"
    probability: float = 0.9
    bins: int | None = None  # of a frame before deltas and splicing; `examples` fills it in

    def __post_init__(self) -> None:
        for name in ("frequency_masks", "time_masks", "warp"):
            require_count(name, getattr(self, name), 0)
        require_count("time_width", self.time_width)
        for name in ("frequency_width", "bins"):
            if getattr(self, name) is not None:
                require_count(name, getattr(self, name))
        for name in ("time_fraction", "probability"):
            require_number(name, getattr(self, name), most=1)
        if self.fill != "mean" and not isinstance(self.fill, int | float | np.number):
            raise UsageError(f"fill takes a number or 'mean', not {self.fill!r}")

    def __call__(
        self, example: "Example", random: np.random.Generator, frames: int | None = None
    ) -> "Example":
        """Only the first `frames` are changed, if the rest is padding."""
        whole = np.require(example.features, requirements=["C", "W"])
        features = whole[:frames]
        chance, *uniform = random.random(1 + 2 * (self.frequency_masks + self.time_masks)).tolist()
        if chance >= self.probability or not features.size:
            return example
        if self.warp:
            _warp(features, self.warp, random)
        frames, dim = features.shape
        fill = _mean(features) if self.fill == "mean" else self.fill

        def span(length: int, below: int) -> slice:
            width = int(uniform.pop() * min(below, length))
            start = int(uniform.pop() * (length - width + 1))
            return slice(start, start + width)

        # A band is masked in every spliced frame and in the deltas, or they would give it away.
        bins = self.bins if self.bins and dim % self.bins == 0 else dim
        by_bin = features.reshape(frames, -1, bins)
        for _ in range(self.frequency_masks):
            by_bin[:, :, span(bins, self.frequency_width or math.ceil(bins / 3))] = fill
        most = self.time_fraction * frames
        count = min(self.time_masks, math.ceil(most / self.time_width))
        for _ in range(count):
            features[span(frames, min(self.time_width, int(most / count)))] = fill
        return example._replace(features=whole)


def _mean(features: np.ndarray) -> float:
    """Several times as fast as `mean`, which adds in pairs for an accuracy not needed here."""
    return float(np.einsum("ij->", features)) / features.size


def _warp(features: np.ndarray, most: int, random: np.random.Generator) -> None:
    """Move one frame earlier or later, and stretch both sides to fit, linearly."""
    last = len(features) - 1
    if last <= 2 * most + 1:
        return
    centre = int(random.integers(most + 1, last - most))
    moved = centre + int(random.integers(-most, most + 1))
    times = np.interp(np.arange(last + 1), [0, moved, last], [0, centre, last])
    before = np.minimum(times.astype(np.int64), last - 1)
    weights = (times - before).astype(np.float32)[:, None]
    earlier = features[before]
    features[:] = earlier + weights * (features[before + 1] - earlier)
