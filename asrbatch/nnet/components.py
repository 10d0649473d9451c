"""The three components, on (frames, dim) float32 arrays."""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np

from asrbatch.features.splice import splice, splice_view
from asrbatch.kaldi_io import MAX_COLUMNS, FormatError

MAX_OFFSET = 10_000


def check_dim(dim: int) -> int:
    if not 0 < dim <= MAX_COLUMNS:
        raise FormatError(f"a dimension must be from 1 to {MAX_COLUMNS:,}, not {dim}")
    return dim


@dataclass(frozen=True)
class Splice:
    """Row t becomes rows t + offset side by side, repeating the first and last row at the edges."""

    input_dim: int
    offsets: tuple[int, ...]

    def __post_init__(self) -> None:
        object.__setattr__(self, "offsets", tuple(map(int, self.offsets)))
        if not self.offsets or max(map(abs, self.offsets)) > MAX_OFFSET:
            raise FormatError(f"<Splice> needs frame offsets, each within {MAX_OFFSET:,} of 0")
        check_dim(self.output_dim)

    @property
    def output_dim(self) -> int:
        return self.input_dim * len(self.offsets)

    def forward(self, features: np.ndarray, in_place: bool = False) -> np.ndarray:
        """Perhaps a read-only view of overlapping rows, which saves the next component a copy."""
        left, right = -self.offsets[0], self.offsets[-1]
        if not (self._is_window and len(features) > max(left, right)):
            return splice(features, self.offsets)
        window = splice_view(features, left, right)
        window.setflags(write=False)
        return window

    @cached_property
    def _is_window(self) -> bool:
        return 0 in self.offsets and self.offsets == tuple(
            range(self.offsets[0], self.offsets[-1] + 1)
        )

    def info(self) -> str:
        return f"frame_offsets [ {' '.join(map(str, self.offsets))} ]"


@dataclass(frozen=True, eq=False)
class Elementwise:
    """Combines each column with one of `values`."""

    values: np.ndarray
    learn_rate_coef: float = 0.0

    operation: ClassVar[np.ufunc]
    label: ClassVar[str]

    def __post_init__(self) -> None:
        with np.errstate(over="ignore"):
            values = np.array(self.values, np.float32)
        values.setflags(write=False)
        object.__setattr__(self, "values", values)
        check_dim(len(values))
        if not np.isfinite(values).all():
            raise FormatError(f"<{type(self).__name__}> holds a value that is not finite")

    def __eq__(self, other: object) -> bool:
        return (
            type(other) is type(self)
            and self.learn_rate_coef == other.learn_rate_coef
            and np.array_equal(self.values, other.values)
        )

    @property
    def input_dim(self) -> int:
        return len(self.values)

    output_dim = input_dim

    def forward(self, features: np.ndarray, in_place: bool = False) -> np.ndarray:
        return self.operation(features, self.values, features if in_place else None, order="C")

    def info(self) -> str:
        values = self.values.astype(np.float64)
        m2, m3, m4 = (np.mean((values - values.mean()) ** power) for power in (2, 3, 4))
        # Kaldi prints 0 / 0 with its sign bit.
        skewness, kurtosis = (f"{m3 / m2**1.5:g}", f"{m4 / m2**2 - 3:g}") if m2 else ["-nan"] * 2
        return (
            f"{self.label} ( min {values.min():g}, max {values.max():g}, mean {values.mean():g}, "
            f"stddev {m2**0.5:g}, skewness {skewness}, kurtosis {kurtosis} ) , "
            f"lr-coef {self.learn_rate_coef:g}"
        )


class AddShift(Elementwise):
    operation = np.add
    label = "shift_data"


class Rescale(Elementwise):
    operation = np.multiply
    label = "scale_data"


Component = Splice | Elementwise
