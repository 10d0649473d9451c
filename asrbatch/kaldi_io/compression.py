"""Expands Kaldi's compressed matrices."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple, TypeVar

import numpy as np

Key = TypeVar("Key")
Other = TypeVar("Other")

_LEVELS = 256
_VALUES_AT_ONCE = 1 << 17  # of matrices and their tables, which then stay in the CPU's cache
_KNOTS = (0, 64, 192, 255)
# (4, 256): how much of each of a column's four quantiles a byte stands for.
_WEIGHTS = np.array([np.interp(range(_LEVELS), _KNOTS, unit) for unit in np.eye(4)], np.float32)


class Quantized(NamedTuple):
    """Kaldi's usual compression: a byte for each value, placed among its column's quantiles."""

    low: float
    span: float
    quantiles: bytes  # four 16-bit codes a column
    codes: np.ndarray  # (rows, columns)


def expand_evenly(
    codes: np.ndarray, low: float | np.ndarray, span: float | np.ndarray
) -> np.ndarray:
    """The values of codes that divide `span` into equal steps."""
    values = codes.astype(np.float32)
    values *= np.float32(span / (256**codes.itemsize - 1))
    values += np.float32(low)
    return values


def expand(matrices: list[Quantized]) -> list[np.ndarray]:
    """Matrices of one width. No matrix's values depend on the others."""
    lows, spans, quantiles, codes = zip(*matrices, strict=True)
    shape, lengths = (len(codes), codes[0].shape[1]), list(map(len, codes))
    coded = np.frombuffer(b"".join(quantiles), "<u2").reshape(*shape, 4)
    tables = expand_evenly(coded, *np.array([lows, spans])[:, :, None, None]) @ _WEIGHTS
    indices = np.arange(0, tables.size, _LEVELS, dtype="<i8").reshape(shape).repeat(lengths, axis=0)
    # A table starts at a multiple of 256, so a code is the lowest byte of its value's index.
    np.concatenate(codes, out=indices.view(np.uint8)[:, ::8])
    values = tables.take(indices, mode="wrap")  # none wraps, but that mode is the quickest
    end = 0
    return [values[end : (end := end + length)] for length in lengths]


def expanding(
    table: Iterable[tuple[Key, Quantized | Other]],
) -> Iterator[tuple[Key, np.ndarray | Other]]:
    """`table` with each Quantized expanded. Short ones share the cost of NumPy's calls."""
    keys: list[Key] = []
    held: list[Quantized] = []
    size = width = 0
    for key, matrix in table:
        rows, columns = matrix.codes.shape if isinstance(matrix, Quantized) else (0, -1)
        if held and (columns != width or size >= _VALUES_AT_ONCE):
            yield from zip(keys, expand(held), strict=True)
            keys, held, size = [], [], 0
        if isinstance(matrix, Quantized):
            keys.append(key)
            held.append(matrix)
            size, width = size + (rows + _LEVELS) * (columns or 1), columns
        else:
            yield key, matrix
    if held:
        yield from zip(keys, expand(held), strict=True)
