"""Kaldi's compressed matrices, both ways."""

import struct
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from typing import NamedTuple, TypeVar

import numpy as np

Key = TypeVar("Key")
Other = TypeVar("Other")

_LEVELS = 256
_TOP_CODE = 65535
_FEW_ROWS = 8  # up to here, two bytes a value take no more room than quantiles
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


def compress(matrix: np.ndarray) -> bytes:
    """A float32 matrix from its token on. Each operation has Kaldi's precision, for its bytes."""
    rows, low, high = len(matrix), matrix.min(), matrix.max()
    if high == low:
        high = np.float32(float(low) + (1 + abs(float(low))))
    span = high - low
    header = struct.pack("<ffii", low, span, *matrix.shape)
    if rows <= _FEW_ROWS:
        return b"CM2 " + header + _even_codes(matrix, low, span).astype("<u2").tobytes()

    columns = np.ascontiguousarray(matrix.T)
    codes = _even_codes(np.sort(columns)[:, [0, rows // 4, rows // 4 * 3, -1]], low, span)
    # The four must rise, even in a constant column, so each leaves room for those above it.
    ranks = np.arange(4)
    codes = np.maximum.accumulate(codes - ranks, axis=1).clip(max=_TOP_CODE - 3) + ranks
    quantiles = low + span * np.float32(1 / _TOP_CODE) * codes.astype(np.float32)
    levels = np.empty(columns.shape, np.uint8)
    _kernel()(columns, quantiles, levels)
    return b"CM " + header + codes.astype("<u2").tobytes() + levels.tobytes()


def _even_codes(values: np.ndarray, low: np.float32, span: np.float32) -> np.ndarray:
    return (((values - low) / span * _TOP_CODE).astype(float) + 0.499).astype(int)


@cache
def _kernel() -> Callable[[np.ndarray, np.ndarray, np.ndarray], None]:
    from asrbatch.compiled import compiled

    return compiled(_place_among_quantiles)


def _place_among_quantiles(columns: np.ndarray, quantiles: np.ndarray, levels: np.ndarray) -> None:
    for column in range(len(columns)):
        least, lower, upper, most = quantiles[column]
        for row in range(columns.shape[1]):
            value = columns[column, row]
            if value < lower:
                start, end, first, last = least, lower, _KNOTS[0], _KNOTS[1]
            elif value < upper:
                start, end, first, last = lower, upper, _KNOTS[1], _KNOTS[2]
            else:
                start, end, first, last = upper, most, _KNOTS[2], _KNOTS[3]
            level = (value - start) / (end - start) * np.float32(last - first) + 0.5
            # Quantiles that float32 cannot tell apart give NaN or infinity.
            levels[column, row] = first + (int(min(level, last - first)) if level > 0 else 0)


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
