"""The FFT of real frames of any even size, as a complex FFT of half the size, in place.

Complex point n is rows 2n (real) and 2n + 1 (imaginary). The passes decimate in frequency, which
leaves the points in digit-reversed order. The last step reads them through a table of offsets, and
splits the complex FFT into the bins of the real one.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from asrbatch.compiled import helper
from asrbatch.features.simd import Pointer, Value, inlined, splat

_ZERO = np.float32(0)
_TUNED_RADICES = (4, 10, 2, 5)  # in the order in which a size is divided by them


class FftTables(NamedTuple):
    radices: np.ndarray  # Of each pass.
    twiddles: np.ndarray  # For each pass in twiddle.
    offsets: np.ndarray  # The row at which the passes leave each point, or each group of four.
    split_twiddles: np.ndarray  # For the split into real bins, in the order of use.


def make_tables(points: int, leave_fours: bool) -> FftTables:
    """With `leave_fours`, the last radix-4 pass is left for `power_spectrum` to do."""
    radices = _factor(points // 4 if leave_fours else points)
    twiddles, span = [np.zeros(0)], points
    for radix in radices:
        exponents = np.arange(span)
        if radix in _TUNED_RADICES:
            exponents = np.outer(exponents[: span // radix], np.arange(1, radix)).ravel()
        twiddles.append(np.exp(-2j * np.pi * exponents / span))
        span //= radix
    offsets = np.zeros(1, int)
    for radix in reversed(radices):
        offsets = np.add.outer(offsets, np.arange(radix) * span).ravel()
        span *= radix
    split_twiddles = -1j * np.exp(-1j * np.pi * np.arange(points + 1) / points)
    if leave_fours:
        split_twiddles = split_twiddles[:-1].reshape(4, -1).T.ravel()
    return FftTables(
        np.array(radices, np.int32),
        np.concatenate(twiddles).astype(np.complex64),
        2 * offsets.astype(np.int32),
        split_twiddles.astype(np.complex64),
    )


def _factor(number: int) -> list[int]:
    radices = []
    for radix in (*_TUNED_RADICES, *range(3, number + 1)):
        while number % radix == 0:
            radices.append(radix)
            number //= radix
    return radices


class _Complex:
    def __init__(self, re: Any, im: Any) -> None:
        self.re, self.im = re, im

    @classmethod
    def at(cls, memory: Pointer, index: Any) -> "_Complex":
        return cls((memory + index)[0], (memory + index)[1])

    def put(self, memory: Pointer, index: Any) -> None:
        (memory + index)[0], (memory + index)[1] = self.re, self.im

    def __add__(self, other: "_Complex") -> "_Complex":
        return _Complex(self.re + other.re, self.im + other.im)

    def __sub__(self, other: "_Complex") -> "_Complex":
        return _Complex(self.re - other.re, self.im - other.im)

    def __mul__(self, other: "_Complex") -> "_Complex":
        re = self.re * other.re - self.im * other.im
        return _Complex(re, self.re * other.im + self.im * other.re)

    def scaled(self, factor: float) -> "_Complex":
        return _Complex(self.re * factor, self.im * factor)

    def conjugate(self) -> "_Complex":
        return _Complex(self.re, -self.im)

    def power(self) -> Value:
        return self.re * self.re + self.im * self.im


def _dft(points: list[_Complex]) -> list[_Complex]:
    """The DFT of 2 or 4 points, without multiplications. Radix 8 overflows AVX2's registers."""
    if len(points) == 2:
        return [points[0] + points[1], points[0] - points[1]]
    (a, b), (c, d) = _dft(points[::2]), _dft(points[1::2])
    rotated = _Complex(d.im, -d.re)
    return [a + c, b + rotated, a - c, b - rotated]


def _dft_5(points: list[_Complex]) -> Iterator[tuple[int, _Complex]]:
    """Each output with its number. Outputs k and 5 - k differ only in the sign of their sines."""
    first, b, c, d, e = points
    total, gap, near, far = (b + e) + (c + d), (b + e) - (c + d), b - e, c - d
    yield 0, first + total
    # Factored so that four constants do, which spares registers.
    middle, gap = first - total.scaled(1 / 4), gap.scaled(math.sqrt(5) / 4)
    sine, ratio = math.sin(2 * math.pi / 5), (math.sqrt(5) - 1) / 2
    for k, even, odd in (
        (1, middle + gap, near + far.scaled(ratio)),
        (2, middle - gap, near.scaled(ratio) - far),
    ):
        for place, signed in ((k, sine), (5 - k, -sine)):
            yield place, _Complex(even.re + odd.im * signed, even.im - odd.re * signed)


def _put_one(k: int, result: _Complex, rows: Pointer, stride: Value, twiddles: Pointer) -> None:
    (result * _Complex.at(twiddles, 2 * k - 2) if k else result).put(rows, stride * k)


def _put_twiddled(results: list[_Complex], rows: Pointer, stride: Value, twiddles: Pointer) -> None:
    for k, result in enumerate(results):
        _put_one(k, result, rows, stride, twiddles)


@inlined
def _radix_2(rows: Pointer, stride: Value, twiddles: Pointer) -> None:
    _put_twiddled(_dft([_Complex.at(rows, stride * k) for k in range(2)]), rows, stride, twiddles)


@inlined
def _radix_4(rows: Pointer, stride: Value, twiddles: Pointer) -> None:
    _put_twiddled(_dft([_Complex.at(rows, stride * k) for k in range(4)]), rows, stride, twiddles)


@inlined
def _first_radix_4(rows: Pointer, stride: Value) -> None:
    """The first butterfly of a block, whose twiddles are all 1."""
    for k, result in enumerate(_dft([_Complex.at(rows, stride * n) for n in range(4)])):
        result.put(rows, stride * k)


@inlined
def _padded_radix_4(rows: Pointer, stride: Value, twiddles: Pointer) -> None:
    """A radix-4 butterfly whose fourth input is zero padding, and so is never read."""
    points = [_Complex.at(rows, stride * k) for k in range(3)]
    (a, b), c = _dft(points[::2]), points[1]
    rotated = _Complex(c.im, -c.re)
    _put_twiddled([a + c, b + rotated, a - c, b - rotated], rows, stride, twiddles)


@inlined
def _radix_5(rows: Pointer, stride: Value, twiddles: Pointer) -> None:
    for k, result in _dft_5([_Complex.at(rows, stride * n) for n in range(5)]):
        _put_one(k, result, rows, stride, twiddles)


@inlined
def _radix_10(rows: Pointer, stride: Value, twiddles: Pointer) -> None:
    """As 2 and 5 share no factor, the points can be so ordered that no twiddle comes between."""
    points = [_Complex.at(rows, stride * n) for n in range(10)]
    pairs = [_dft([points[n], points[n - 5]]) for n in range(0, 10, 2)]
    for parity in range(2):
        for k, result in _dft_5([pair[parity] for pair in pairs]):
            _put_one(k if k % 2 == parity else k + 5, result, rows, stride, twiddles)


@helper
def _generic_pass(radix: int, rows: Any, points: int, span: int, roots: Any, scratch: Any) -> None:
    """A pass of any radix, as a direct DFT. Only prime factors other than 2 and 5 need it."""
    stride = span // radix
    for block in range(points // span):
        for j in range(stride):
            first = rows + 2 * (block * span + j)
            for r in range(radix):
                scratch[2 * r], scratch[2 * r + 1] = (
                    first[2 * r * stride],
                    first[2 * r * stride + 1],
                )
            for k in range(radix):
                re = im = splat(_ZERO)
                exponent = k * j
                for r in range(radix):
                    a, b = scratch[2 * r], scratch[2 * r + 1]
                    cos, sin = roots[2 * exponent], roots[2 * exponent + 1]
                    re, im = re + (a * cos - b * sin), im + (a * sin + b * cos)
                    exponent += k * stride
                    exponent -= span if exponent >= span else 0
                first[2 * k * stride], first[2 * k * stride + 1] = re, im


@helper
def run_passes(
    rows: Any, length: int, points: int, radices: Any, passes: int, twiddles: Any, scratch: Any
) -> None:
    """Pad the frame's `length` rows with zeros, and transform them."""
    nonzero = (length + 1) >> 1
    needed = max(nonzero, 3 * points >> 2) if passes and radices[0] == 4 else points
    zero = rows[0] - rows[0]  # A constant would become a call to memset, which is slower.
    for i in range(length, 2 * needed):
        rows[i] = zero
    span, blocks = points, 1
    for number in range(passes):
        radix = radices[number]
        stride = span // radix
        if radix == 4 and number:
            for block in range(blocks):
                _first_radix_4(rows + 2 * block * span, 2 * stride)
                for j in range(1, stride):
                    _radix_4(rows + 2 * (block * span + j), 2 * stride, twiddles + 6 * j)
            twiddles = twiddles + 6 * stride
        elif radix == 4:
            unpadded = max(0, nonzero - 3 * stride)
            for j in range(unpadded):
                _radix_4(rows + 2 * j, 2 * stride, twiddles + 6 * j)
            for j in range(unpadded, stride):
                _padded_radix_4(rows + 2 * j, 2 * stride, twiddles + 6 * j)
            twiddles = twiddles + 6 * stride
        elif radix in _TUNED_RADICES:
            for block in range(blocks):
                for j in range(stride):
                    first, own = rows + 2 * (block * span + j), twiddles + 2 * (radix - 1) * j
                    if radix == 2:
                        _radix_2(first, 2 * stride, own)
                    elif radix == 5:
                        _radix_5(first, 2 * stride, own)
                    else:
                        _radix_10(first, 2 * stride, own)
            twiddles = twiddles + 2 * (radix - 1) * stride
        else:
            _generic_pass(radix, rows, points, span, twiddles, scratch)
            twiddles = twiddles + 2 * span
        span, blocks = stride, blocks * radix


def _split(point: _Complex, mirror: _Complex, twiddle: _Complex) -> tuple[_Complex, _Complex]:
    """Bins k and N - k of the real FFT, doubled, from points k and N - k of the complex one."""
    even, odd = point + mirror.conjugate(), (point - mirror.conjugate()) * twiddle
    return even + odd, (even - odd).conjugate()


def _last_pass(rows: Pointer) -> list[_Complex]:
    return _dft([_Complex.at(rows, 2 * j) for j in range(4)])


@inlined
def _first_powers(rows: Pointer, quarter: Value, split_twiddles: Pointer, out: Pointer) -> None:
    points = _last_pass(rows)
    for j in range(3):
        low, high = _split(points[j], points[-j], _Complex.at(split_twiddles, 2 * j))
        out[quarter * j], out[quarter * (4 - j)] = low.power(), high.power()


@inlined
def _eight_powers(
    rows: Pointer,
    mirror_rows: Pointer,
    quarter: Value,
    split_twiddles: Pointer,
    up: Pointer,
    down: Pointer,
) -> None:
    # Each half loads its points afresh: all of them at once would spill from AVX2's registers.
    for half in ((0, 2), (1, 3)):
        points, mirrors = _last_pass(rows), _last_pass(mirror_rows)
        for j in half:
            low, high = _split(points[j], mirrors[3 - j], _Complex.at(split_twiddles, 2 * j))
            up[quarter * j], down[quarter * (3 - j)] = low.power(), high.power()


@helper
def power_spectrum(rows: Any, points: int, offsets: Any, split_twiddles: Any, out: Any) -> None:
    """The last radix-4 pass, the split into real bins and the squaring, fused into one loop."""
    quarter = points >> 2
    _first_powers(rows, quarter, split_twiddles, out)
    for k in range(1, (quarter >> 1) + 1):
        mirror = quarter - k
        _eight_powers(
            rows + offsets[k],
            rows + offsets[mirror],
            quarter,
            split_twiddles + 8 * k,
            out + k,
            out + mirror,
        )


@inlined
def _two_bins(
    point: Pointer, mirror: Pointer, twiddle: Pointer, up: Pointer, down: Pointer
) -> None:
    low, high = _split(_Complex.at(point, 0), _Complex.at(mirror, 0), _Complex.at(twiddle, 0))
    low.put(up, 0)
    high.put(down, 0)


@helper
def complex_spectrum(rows: Any, points: int, offsets: Any, split_twiddles: Any, out: Any) -> None:
    """The complex bins from 0 to `points`, after all the passes."""
    for k in range((points >> 1) + 1):
        mirror = offsets[points - k if k else 0]
        _two_bins(
            rows + offsets[k],
            rows + mirror,
            split_twiddles + 2 * k,
            out + 2 * k,
            out + 2 * (points - k),
        )
