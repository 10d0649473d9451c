"""Checks the counts and names that users pass to a view."""

import math
from collections.abc import Iterable
from numbers import Real
from typing import Any

import numpy as np

from asrbatch.errors import UsageError


def require_count(name: str, value: object, least: int = 1) -> int:
    if not isinstance(value, int | np.integer) or isinstance(value, bool) or value < least:
        raise UsageError(f"{name} takes a whole number of {least} or more, not {value!r}")
    return int(value)


def require_number(name: str, value: Any, most: float = math.inf) -> float:
    number = float(value) if isinstance(value, Real) else math.nan
    if not (math.isfinite(number) and 0 <= number <= most):
        limits = "of 0 or more" if most == math.inf else f"from 0 to {most}"
        raise UsageError(f"{name} takes a number {limits}, not {value!r}")
    return number


def as_list(names: Any) -> list:
    """From one name, or from any collection of them, Arrow's and NumPy's included."""
    if isinstance(names, str) or not isinstance(names, Iterable):
        return [names]
    return names.to_pylist() if hasattr(names, "to_pylist") else list(names)
