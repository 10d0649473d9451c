"""From samples to windowed frames. A vector holds the same position of LANES successive frames."""

from typing import Any

import numpy as np

from asrbatch.compiled import helper
from asrbatch.features.simd import (
    LANES,
    Pointer,
    Value,
    floats_at,
    inlined,
    read_columns,
    shorts_at,
    splat,
    words_at,
)

_ZERO = np.float32(0)


@inlined
def _convert(source: Pointer, scale: Value, target: Pointer) -> None:
    target.store(source.load().to_floats() * scale)


@helper
def copy_samples(
    head: Any, head_size: int, body: int, size: int, floats: bool, scale: Any,
    start: int, count: int, target: Any,
) -> None:  # fmt: skip
    """Copy `count` scaled samples from `start`, mirroring the audio beyond its ends.

    The audio's `size` samples are the floats `head`, then the int16 or `floats` at address `body`.
    """
    done = 0
    while done < count:
        at = start + done
        whole = min(count - done, size - at) & -LANES
        if at >= head_size and whole > 0:
            at -= head_size
            if floats:
                for i in range(whole // LANES):
                    _convert(floats_at(body) + (at + i * LANES), scale, target + (done + i * LANES))
            else:
                for i in range(whole // LANES):
                    _convert(shorts_at(body) + (at + i * LANES), scale, target + (done + i * LANES))
            done += whole
            continue
        while at < 0 or at >= size:
            at = -1 - at if at < 0 else 2 * size - 1 - at
        if at < head_size:
            target[done] = head[at] * scale
        elif floats:
            target[done] = floats_at(body)[at - head_size] * scale
        else:
            target[done] = np.float32(shorts_at(body)[at - head_size]) * scale
        done += 1


@inlined
def _gather_four(samples: Pointer, step: Value, rows: Pointer) -> Value:
    a, b, c, d = rows[0], rows[1], rows[2], rows[3] = read_columns(samples, step)
    return (a + b) + (c + d)


@helper
def gather(samples: Any, step: int, length: int, rows: Any) -> Any:
    """Give each lane the frame that starts `step` after the previous lane's. Returns their sums."""
    total = splat(_ZERO)
    for i in range(length >> 2):
        total = total + _gather_four(samples + 4 * i, step, rows + 4 * i)
    whole = length & -4
    _gather_four(samples + whole, step, rows + whole)
    for i in range(whole, length):
        total = total + rows[i]
    return total


def _gaussian(bits: Value, amount: Value) -> Value:
    """For u uniform in (-1, 1), u (a - b log2(1 - u²)) is very nearly Gaussian.

    A float's bits serve as its logarithm, and a and b give variance 1 and kurtosis 3.
    """
    a, b = 1.245558, 0.235062
    u = bits.to_floats()  # Times 2³¹, which the constants undo.
    log = (2.0**62 * (1 + 2.0**-16) - u * u).reinterpret().to_floats()
    return u * (amount * ((a + b * (127 + 62)) * 2.0**-31) - amount * (b * 2.0**-54) * log)


@inlined
def _dither_two(rows: Pointer, counters: Value, amount: Value) -> Value:
    bits = counters.reinterpret()
    for multiplier in (0x21F0AAAD, 0x735A2D97):
        bits = (bits ^ bits >> 16) * multiplier
    bits = bits ^ bits >> 16
    first = rows[0] = rows[0] + _gaussian(bits, amount)
    second = rows[1] = rows[1] + _gaussian(bits << 16 | bits >> 16, amount)
    return first + second


@inlined
def _add_words(a: Value, b: Value) -> Value:
    return (a.reinterpret() + b.reinterpret()).reinterpret()


@helper
def add_dither(rows: Any, length: int, amount: Any, seed: int, frame: int, spare: Any) -> Any:
    """Add noise that depends on `seed`, the frame's number and the position. Returns the new sums.

    Each frame hashes a counter of its own, whose start and stride come from SplitMix64.
    """
    words = words_at(spare)
    for lane in range(LANES):
        state = np.uint64(seed) + np.uint64(frame + lane) * np.uint64(0x9E3779B97F4A7C15)
        state = (state ^ state >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
        state = (state ^ state >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
        state ^= state >> np.uint64(31)
        words[lane] = state
        words[LANES + lane] = state >> np.uint64(32) | np.uint64(1)
    counters, strides, total = spare[0], spare[1], splat(_ZERO)
    for i in range(length >> 1):
        total = total + _dither_two(rows + 2 * i, counters, amount)
        counters = _add_words(counters, strides)
    if length & 1:
        rows[length] = total
        _dither_two(rows + (length - 1), counters, amount)
        total = total + rows[length - 1]
    return total


@helper
def shape(rows: Any, length: int, mean: Any, preemphasis: Any, window: Any) -> Any:
    """Subtract the mean, pre-emphasise and window, in place. Returns the energy after step one."""
    even = odd = splat(_ZERO)
    previous = rows[0] - mean
    for i in range(length >> 1):
        first, second = rows[2 * i] - mean, rows[2 * i + 1] - mean
        even, odd = even + first * first, odd + second * second
        rows[2 * i] = (first - previous * preemphasis) * window[2 * i]
        rows[2 * i + 1] = (second - first * preemphasis) * window[2 * i + 1]
        previous = second
    if length & 1:
        last = rows[length - 1] - mean
        even = even + last * last
        rows[length - 1] = (last - previous * preemphasis) * window[length - 1]
    return even + odd
