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

_ZERO = np.float32(0)


@inlined
def _convert(source: Pointer, scale: Value, target: Pointer) -> None:
    (source + 256 * LANES).prefetch()  # About what the next frames will need.
    target.store(source.load().to_floats() * scale)


@helper
def copy_samples(
    head: Any, head_size: int, body: int, size: int, floats: bool, scale: Any,
    start: int, count: int, target: Any,
) -> None:  # fmt: skip
    """Copy `count` scaled samples from `start`, mirroring the audio beyond its ends.

    The audio has `size` samples: the float32 buffer `head`, then those at the address `body`,
    which are float32 if `floats` is set and otherwise int16.
    """
    done = 0
    while done < count:
        at = start + done
        vectorized = min(count - done, size - at) & -LANES
        if at >= head_size and vectorized > 0:
            at -= head_size
            if floats:
                for i in range(vectorized // LANES):
                    _convert(floats_at(body) + (at + i * LANES), scale, target + (done + i * LANES))
            else:
                for i in range(vectorized // LANES):
                    _convert(shorts_at(body) + (at + i * LANES), scale, target + (done + i * LANES))
            done += vectorized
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
def extract(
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
def apply_window(rows: Any, length: int, mean: Any, preemphasis: Any, window: Any) -> Any:
    """Subtract the mean, pre-emphasise and window, in place. Returns the raw energy."""
    a = b = c = d = splat(_ZERO)  # Four partial sums, so that additions overlap in the CPU.
    previous = rows[0] - mean
    for i in range(length):
        current = rows[i] - mean
        a, b, c, d = b, c, d, a + current * current
        rows[i] = (current - previous * preemphasis) * window[i]
        previous = current
    return (a + b) + (c + d)
