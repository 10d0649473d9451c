"""The feature kernel. It computes MFCC, and stops earlier for fbank or a spectrogram.

It works on LANES frames at once, one in each lane, so every step is the scalar algorithm on
vectors. Lanes never mix: a frame's bits depend neither on its lane nor on its neighbours.
"""

import math
from typing import Any

import numba
import numpy as np
from numba import types

from asrbatch.compiled import compiled, helper
from asrbatch.features import fft, frames
from asrbatch.features.simd import (
    LANES,
    Pointer,
    Value,
    floats_at,
    inlined,
    splat,
    vectors_at,
    words_at,
    write_columns,
)

EPSILON = np.float32(2.0**-23)

# The kernel's settings, as one record that `KernelPlan` fills. Tables are given by address.
_TABLES = "window radices twiddles offsets split_twiddles slopes weights dct"
_INTEGERS = "length shift points passes filters dim first_column work_at padding"
_SWITCHES = (
    "only_window remove_dc raw_energy fused raw_fft magnitudes logarithm cepstra use_energy "
    "first_goes_last"
)
_FLOATS = (
    "sample_scale dither signal_preemphasis preemphasis energy_floor "
    "log_offset log_floor log_scale log_shift"
)
SETTINGS = np.dtype(
    [(name, np.int64) for name in f"{_TABLES} {_INTEGERS} {_SWITCHES}".split()]
    + [(name, np.float32) for name in _FLOATS.split()],
    align=True,
)

_ZERO = np.float32(0)
# Far above any audio, and low enough that no power can overflow float32.
_MAX_ENERGY = np.float32(1e31)


@inlined
def floored_log(number: Value, floor: Value) -> Value:
    """The natural log of `number`, or of `floor` if that is larger.

    Write it as 2ᵉ m with m near 1. Then log m = 2 atanh((m - 1) / (m + 1)), and four terms of that
    series reach float32 precision.
    """
    root_half, one = 0x3F3504F3, 0x3F800000
    bits = number.at_least(floor).reinterpret() + (one - root_half)
    mantissa = ((bits & 0x7FFFFF) + root_half).reinterpret()
    ratio = (mantissa - 1.0) / (mantissa + 1.0)
    square = ratio * ratio
    series = ((square * (2 / 7) + 2 / 5) * square + 2 / 3) * square + 2.0
    return ((bits >> 23) - 127).to_floats() * math.log(2) + ratio * series


@inlined
def _four_logs(values: Pointer, offset: Value, floor: Value, scale: Value, shift: Value) -> None:
    """Four vectors as one long one, so that their chains of steps overlap in the CPU."""
    values.store(floored_log(values.load(4 * LANES) + offset, floor) * scale + shift)


@inlined
def _sqrt(number: Value) -> Value:
    return number.sqrt()


@helper
def _apply_mel_filters(spectrum: Any, filters: int, slopes: Any, weights: Any, out: Any) -> None:
    """Between two mel edges one filter rises and the previous one falls: sum both at once."""
    rising = splat(_ZERO)
    for edge in range(filters + 1):
        bins = spectrum + slopes[2 * edge]
        up = down = odd_up = odd_down = splat(_ZERO)
        for i in range(slopes[2 * edge + 1]):
            a, b = bins[2 * i], bins[2 * i + 1]
            up, down = up + a * weights[4 * i], down + a * weights[4 * i + 1]
            odd_up, odd_down = odd_up + b * weights[4 * i + 2], odd_down + b * weights[4 * i + 3]
        weights = weights + 4 * slopes[2 * edge + 1]
        up, down = up + odd_up, down + odd_down
        if edge:
            out[edge - 1] = rising + down
        rising = up


@helper
def _cepstra(logs: Any, filters: int, dct: Any, count: int, out: Any) -> None:
    """The DCT. Even cosines are symmetric and odd ones antisymmetric, which halves the work."""
    half = (filters + 1) >> 1
    for j in range(filters >> 1):
        low, high = logs[j], logs[filters - 1 - j]
        logs[j], logs[filters - 1 - j] = low + high, low - high
    for _ in range((count + 7) >> 3):
        a = b = c = d = e = f = g = h = splat(_ZERO)
        for j in range(half):
            even, odd = logs[j], logs[filters - 1 - j]
            a, b, c, d = a + even * dct[0], b + odd * dct[1], c + even * dct[2], d + odd * dct[3]
            e, f, g, h = e + even * dct[4], f + odd * dct[5], g + even * dct[6], h + odd * dct[7]
            dct = dct + 8
        out[0], out[1], out[2], out[3], out[4], out[5], out[6], out[7] = a, b, c, d, e, f, g, h
        out = out + 8


def _array(element: Any, dimensions: int = 1, readonly: bool = False) -> Any:
    return types.Array(element, dimensions, "C", readonly=readonly)


@compiled(
    _nrt=False,
    signature=(
        _array(numba.from_dtype(SETTINGS)),
        _array(types.float32),
        _array(types.uint8, readonly=True),
        types.boolean,
        *[types.int64] * 5,
        _array(types.float32),
        _array(types.float32, 2),
    ),
)
def compute_frames(
    settings: Any, head: Any, body: Any, floats: bool, silence: int, start: int, first_frame: int,
    count: int, seed: int, scratch: Any, out: Any,
) -> bool:  # fmt: skip
    """Write `count` frames to `out`, which needs room for LANES + 3 more rows than that.

    The audio is `head`, the bytes `body` and `silence` zeros. The first frame begins at its sample
    `start`. `body` holds float32 samples if `floats` is set, and otherwise int16.
    Returns False if a frame holds NaN, an infinity or an absurdly large sample.
    """
    plan = settings[0]
    length, shift, points, dim = plan.length, plan.shift, plan.points, plan.dim
    size = len(head) + (len(body) >> (2 if floats else 1))
    audio = floats_at(head.ctypes.data), len(head), np.int64(body.ctypes.data), floats, size
    rows = vectors_at((np.int64(scratch.ctypes.data) + 63) & -64)
    work = rows + plan.work_at
    samples = floats_at(work)
    offsets, split_twiddles, zero = (
        words_at(plan.offsets),
        floats_at(plan.split_twiddles),
        splat(_ZERO),
    )
    step, all_energy = min(shift, length), zero

    for frame in range(0, count, LANES):
        # Frames that overlap are copied as one run. Lanes past the last frame get silence.
        used = min(LANES, count - frame)
        runs, run = (used, length) if shift > length else (1, (used - 1) * shift + length)
        for i in range(runs):
            first = start + (frame + i) * shift
            frames.copy_samples(plan, audio, silence, first, run, samples + i * run)
        for i in range(runs * run, (LANES - 1) * step + length):
            samples[i] = _ZERO

        energy = frames.windowed(plan, samples, step, seed, first_frame + frame, rows)
        all_energy = all_energy + energy
        if not plan.raw_energy:
            energy = zero
            for i in range(length):
                energy = energy + rows[i] * rows[i]
            energy = energy * np.float32(4)  # The plan stores the window at half scale.

        radices, twiddles = words_at(plan.radices), floats_at(plan.twiddles)
        fft.run_passes(rows, length, points, radices, plan.passes, twiddles, work)
        if plan.fused:
            fft.power_spectrum(rows, points, offsets, split_twiddles, work)
        else:
            fft.complex_spectrum(rows, points, offsets, split_twiddles, work)
            if plan.raw_fft:
                work[1] = work[2 * points]  # Kaldi packs the two real bins together.
            else:
                for i in range(points + 1):
                    work[i] = work[2 * i] * work[2 * i] + work[2 * i + 1] * work[2 * i + 1]
        if plan.magnitudes:
            for i in range(points + 1):
                work[i] = _sqrt(work[i])

        columns, values, width = work, work, dim
        if plan.filters:
            columns, values, width = rows, rows + plan.first_column, plan.filters
            _apply_mel_filters(work, width, words_at(plan.slopes), floats_at(plan.weights), values)
        if plan.logarithm:
            for i in range(0, width, 4):
                four = floats_at(values + i)
                _four_logs(four, plan.log_offset, plan.log_floor, plan.log_scale, plan.log_shift)
        if plan.cepstra:
            columns = work
            _cepstra(values, width, floats_at(plan.dct), dim, columns)
        if plan.use_energy:
            columns[0] = floored_log(energy, plan.energy_floor)
        if plan.first_goes_last:
            columns[dim] = columns[0]
            columns = columns + 1

        # Columns are written in fours, and the last four can overrun into the next row.
        # Writing them first lets the other columns overwrite the overrun.
        table = floats_at(out.ctypes.data) + frame * dim
        for i in range((dim - 1) & -4, -1, -4):
            write_columns(table + i, dim, columns + i)

    rows[0], valid = all_energy, True
    for lane in range(LANES):
        valid &= floats_at(rows)[lane] < _MAX_ENERGY
    return valid
