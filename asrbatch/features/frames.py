"""From samples to windowed frames. A vector holds the same position of LANES successive frames."""

from typing import Any

import numpy as np

from asrbatch.compiled import helper
from asrbatch.features import dither
from asrbatch.features.simd import (
    LANES,
    Pointer,
    Value,
    floats_at,
    inlined,
    read_columns,
    shorts_at,
    splat,
)
from asrbatch.features.spec import MIRROR, ZEROS

_ZERO = np.float32(0)


@inlined
def _convert(source: Pointer, scale: Value, target: Pointer) -> None:
    (source + 256 * LANES).prefetch()  # About what the next frames will need.
    target.store(source.load().to_floats() * scale)


@inlined
def _load(source: Pointer) -> Value:
    return source.load().to_floats()


@inlined
def _emphasize(now: Value, before: Value, share: Value, scale: Value, target: Pointer) -> None:
    target.store((now - before * share) * scale)


@helper
def _copy_vectors(source: Any, count: int, share: Any, scale: Any, target: Any) -> None:
    if share:
        for i in range(count // LANES):
            now = source + i * LANES
            _emphasize(_load(now), _load(now + -1), share, scale, target + i * LANES)
    else:
        for i in range(count // LANES):
            _convert(source + i * LANES, scale, target + i * LANES)


@helper
def _sample(audio: Any, at: int) -> Any:
    """One sample in every lane; zero beyond the ends."""
    head, head_size, body, floats, size = audio
    if at < 0 or at >= size:
        return splat(_ZERO)
    if at < head_size:
        return splat(head[at])
    at -= head_size
    return splat(floats_at(body)[at] if floats else np.float32(shorts_at(body)[at]))


@helper
def _fold(at: int, size: int, padding: int) -> int:
    """The sample that padding repeats at a place beyond the ends."""
    if padding == ZEROS or 0 <= at < size:
        return at
    repeated = int(padding == MIRROR)
    period = max(1, 2 * (size - 1 + repeated))
    at %= period
    return at if at < size else period - repeated - at


@helper
def copy_samples(plan: Any, audio: Any, silence: int, start: int, count: int, target: Any) -> None:
    """Copy `count` scaled samples from `start`, padding the audio. It may write a vector more.

    `audio` has `size` samples: the float32 buffer `head`, then those at the address `body`,
    which are float32 if `floats` is set and otherwise int16. Then come `silence` zeros.
    """
    _, head_size, body, floats, size = audio
    share, scale, done = plan.signal_preemphasis, plan.sample_scale, 0
    while done < count:
        at = start + done
        vectorized = min(count - done, size - at) & -LANES
        if at > head_size and vectorized > 0:
            at -= head_size
            if floats:
                _copy_vectors(floats_at(body) + at, vectorized, share, scale, target + done)
            else:
                _copy_vectors(shorts_at(body) + at, vectorized, share, scale, target + done)
            done += vectorized
        else:
            at = _fold(at, size + silence, plan.padding)
            before = _sample(audio, at - 1 if at < size else at)
            _emphasize(_sample(audio, at), before, share, scale, target + done)
            done += 1


def _put_four(columns: list[Value], rows: Pointer) -> Value:
    a, b, c, d = rows[0], rows[1], rows[2], rows[3] = columns
    return (a + b) + (c + d)


@inlined
def _extract_four(samples: Pointer, step: Value, rows: Pointer) -> Value:
    return _put_four(read_columns(samples, step), rows)


@inlined
def _dither_four(
    samples: Pointer, step: Value, rows: Pointer, first: Value, second: Value, deviation: Value
) -> Value:
    noise = dither.two_gaussians(first, deviation) + dither.two_gaussians(second, deviation)
    return _put_four([x + n for x, n in zip(read_columns(samples, step), noise, strict=True)], rows)


@helper
def _extract(
    samples: Any, step: int, length: int, deviation: Any, seed: int, first_frame: int, rows: Any
) -> Any:
    """Copy a dithered frame into each lane; frames start `step` apart. Returns their sums."""
    total = all_but_last = splat(_ZERO)
    fours = (length >> 2) + 1  # Groups of four samples; the last one passes the frame's end.
    if deviation:
        dither.seed_lanes(seed, first_frame, rows)
        output, state = rows[0], rows[1]
        for i in range(fours):
            first = output
            second, state = dither.next_output(state), dither.next_state(first, state)
            output, state = dither.next_output(state), dither.next_state(second, state)
            four = _dither_four(samples + 4 * i, step, rows + 4 * i, first, second, deviation)
            all_but_last, total = total, total + four
    else:
        for i in range(fours):
            all_but_last, total = total, total + _extract_four(samples + 4 * i, step, rows + 4 * i)
    for i in range(length & -4, length):
        all_but_last = all_but_last + rows[i]
    return all_but_last


@helper
def _apply_window(rows: Any, length: int, mean: Any, preemphasis: Any, window: Any) -> Any:
    """Subtract the mean, pre-emphasise and window, in place. Returns the raw energy."""
    a = b = c = d = splat(_ZERO)  # Four partial sums, so that additions overlap in the CPU.
    previous = rows[0] - mean
    for i in range(length):
        current = rows[i] - mean
        a, b, c, d = b, c, d, a + current * current
        rows[i] = (current - previous * preemphasis) * window[i]
        previous = current
    return (a + b) + (c + d)


@inlined
def _window_four(samples: Pointer, step: Value, window: Pointer, rows: Pointer) -> Value:
    a, b, c, d = columns = read_columns(samples, step)
    for i, column in enumerate(columns):
        rows[i] = column * window[i]
    return a * a + b * b + c * c + d * d


@helper
def windowed(plan: Any, samples: Any, step: int, seed: int, first_frame: int, rows: Any) -> Any:
    """Put a frame into each lane of `rows`, ready for the FFT. Returns their raw energies."""
    length, window, energy = plan.length, floats_at(plan.window), splat(_ZERO)
    if plan.only_window:  # With no mean to wait for, one pass does.
        for i in range(length >> 2):
            energy = energy + _window_four(samples + 4 * i, step, window + 4 * i, rows + 4 * i)
        return energy
    total = _extract(samples, step, length, plan.dither, seed, first_frame, rows)
    mean = total / np.float32(length) if plan.remove_dc else splat(_ZERO)
    return _apply_window(rows, length, mean, plan.preemphasis, window)
