"""Time derivatives of features, as from Kaldi's add-deltas."""

from functools import cache
from typing import Any

import numpy as np

from asrbatch.compiled import compiled
from asrbatch.errors import UsageError
from asrbatch.features.simd import LANES, Pointer, Value, floats_at, inlined, splat

_ZERO = np.float32(0)


def add_deltas(features: np.ndarray, order: int, window: int) -> np.ndarray:
    """Map (frames, dim) to (frames, dim * (order + 1)) float32: features, deltas, and so on.

    Each order filters the features themselves, whose first and last rows repeat beyond the ends.
    """
    if order < 0 or window < 1:
        raise UsageError("--delta-order must be 0 or more, and --delta-window 1 or more")
    count, dim = features.shape
    context, width = order * window, dim * (order + 1)
    # The kernel reads and writes whole vectors, so both arrays are padded at the end.
    out = np.empty(count * width + LANES, np.float32)
    if features.size:
        padded = np.empty((count + 2 * context + LANES, dim), np.float32)
        padded[:context], padded[context + count :] = features[0], features[-1]
        padded[context : context + count] = features
        _filter_rows(padded, count, _taps(order, window), window, out)
    return out[: count * width].reshape(count, width)


@cache
def _taps(order: int, window: int) -> np.ndarray:
    """The filter coefficients: a row for each order, left-aligned and padded with zeros."""
    slope = np.arange(-window, window + 1)
    taps = np.zeros((order + 1, 2 * order * window + 1))
    taps[0, 0] = 1
    for n in range(order):
        taps[n + 1] = np.convolve(taps[n], slope / (slope @ slope))[: taps.shape[1]]
    return taps.astype(np.float32)


@inlined
def _load(source: Pointer) -> Value:
    return source.load()


@inlined
def _store(target: Pointer, vector: Value) -> None:
    target.store(vector)


@compiled(_nrt=False)
def _filter_rows(padded: Any, count: int, taps: Any, window: int, out: Any) -> None:
    dim, orders = padded.shape[1], len(taps)
    source, target = floats_at(padded.ctypes.data), floats_at(out.ctypes.data)
    for row in range(count):
        for n in range(orders):
            first = source + (row + (orders - 1 - n) * window) * dim
            for column in range(0, dim, LANES):
                total = splat(_ZERO)
                for j in range(2 * n * window + 1):
                    total = total + _load(first + (j * dim + column)) * taps[n, j]
                _store(target + ((row * orders + n) * dim + column), total)
