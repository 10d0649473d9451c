"""The pitch tracker's loops: downsampling, correlation and the Viterbi search.

Correlation has a frame in each lane, and the search a state. The search maximises scores, which are
Kaldi's costs negated.
"""

from typing import Any

import numpy as np

from asrbatch.compiled import compiled, helper
from asrbatch.features.simd import (
    LANES,
    Value,
    floats_at,
    inlined,
    splat,
    vectors_at,
    words_at,
    write_columns,
)

_ZERO, _ONE, _WORST = np.float32(0), np.float32(1), np.float32(-np.inf)


@compiled(fastmath={"reassoc", "contract"})
def polyphase(padded: Any, first: Any, weights: Any, period: int, out: Any) -> None:
    phases, taps = weights.shape
    for phase in range(phases):
        source = floats_at(padded.ctypes.data) + first[phase]
        row = floats_at(weights.ctypes.data) + phase * taps
        for i in range(phase, len(out), phases):
            total = _ZERO
            for j in range(taps):
                total += source[j] * row[j]
            out[i], source = total, source + period


@inlined
def _over_root(number: Value, square: Value) -> Value:
    """The floor makes silence's 0 / 0 a 0."""
    return number / square.at_least(1e-37).sqrt()


@helper
def _fill_lane(signal: Any, start: int, span: int, preemphasis: float, lane: Any) -> None:
    """Copy a frame to every LANES-th float at `lane`, with zeros beyond the signal's ends."""
    source = floats_at(signal.ctypes.data) + start
    begin, end = max(0, -start), min(span, len(signal) - start)
    if begin or end < span:
        for i in range(span):
            lane[i * LANES] = _ZERO
    for i in range(begin, end):
        lane[i * LANES] = source[i] - preemphasis * source[max(i - 1, begin)]


@helper
def _correlate(
    rows: Any, length: int, first_lag: int, lags: int, ballast: Any, plain: Any, damped: Any
) -> None:
    """The NCCF without and with the ballast. It runs up to three lags over, four at a time."""
    zero = mean = energy = splat(_ZERO)
    for i in range(length):
        mean = mean + rows[i]
    mean = mean / np.float32(length)
    for i in range(length + first_lag + lags - 1):
        rows[i] = rows[i] - mean
    for i in range(length):
        energy = energy + rows[i] * rows[i]
    for lag in range(0, lags, 4):
        later = rows + (first_lag + lag)
        a = b = c = d = aa = bb = cc = dd = zero
        for i in range(length):
            now, p, q, r, s = rows[i], later[i], later[i + 1], later[i + 2], later[i + 3]
            a, b, c, d = a + now * p, b + now * q, c + now * r, d + now * s
            aa, bb, cc, dd = aa + p * p, bb + q * q, cc + r * r, dd + s * s
        plain[lag], plain[lag + 1], plain[lag + 2], plain[lag + 3] = a, b, c, d
        damped[lag], damped[lag + 1], damped[lag + 2], damped[lag + 3] = aa, bb, cc, dd
    for lag in range(lags):
        product, energies = plain[lag], energy * damped[lag]
        plain[lag] = _over_root(product, energies)
        damped[lag] = _over_root(product, energies + ballast)


@inlined
def _larger(new: Value, old: Value) -> Value:
    return new.at_least(old)


@inlined
def _where_above(new: Value, old: Value, then: Value, otherwise: Value) -> Value:
    above = new.builder.fcmp_ordered(">", new.value, old.value)
    return Value(new.builder, new.builder.select(above, then.value, otherwise.value))


@helper
def _best_sources(
    scores: Any, states: int, step_cost: float, numbers: Any, bounds: Any, found: Any, best: Any
) -> Any:
    """For each state i, write the greatest scores[j] - step_cost (i - j)², and return its j.

    That j never falls as i rises. So a few states far apart are solved first, and their answers
    bound the search for those between them. Each such level reads the scores about once.
    """
    stride = 1
    while stride * LANES < states:
        stride *= LANES
    bounds[0] = _ZERO
    while stride:
        groups = (states - 1) // (stride * LANES) + 1
        bounds[groups] = np.float32(states - 1)
        for group in range(groups):
            low, high = np.int64(bounds[group]), np.int64(bounds[group + 1])
            targets = numbers[group] * np.float32(stride)
            source, top = splat(bounds[group]), splat(_WORST)
            for j in range(low, max(low, high) + 1):  # Rounding can swap two bounds.
                state = splat(floats_at(numbers)[j])
                score = splat(scores[j]) - (targets - state) * (targets - state) * step_cost
                source, top = _where_above(score, top, state, source), _larger(score, top)
            vectors_at(found)[group], best[group] = source, top
        bounds, found, stride = found, bounds, stride // LANES
    return bounds


@helper
def _add_frame(best: Any, local: Any, groups: int, scores: Any) -> None:
    """The new scores, less the greatest, so that they keep their precision."""
    top = splat(_WORST)
    for group in range(groups):
        scores[group] = best[group] + local[group]
        top = _larger(scores[group], top)
    best[0], greatest = top, _WORST
    for lane in range(LANES):
        greatest = max(greatest, floats_at(best)[lane])
    for group in range(groups):
        scores[group] = scores[group] - greatest


def scratch_for(span: int, lags: int, states: int) -> np.ndarray:
    """Zeros for the areas of `best_path`, and room to align them."""
    padded = states + 2 * LANES
    return np.zeros((span + 2 * lags + 2 * padded + 16) * LANES + 5 * padded + 16, np.float32)


@compiled(_nrt=False)
def best_path(
    signal: Any, starts: Any, length: int, first_lag: int, preemphasis: float, ballast: Any,
    taps: Any, weights: Any, preference: Any, step_cost: float, scratch: Any, back: Any,
    measured: Any, path: Any,
) -> None:  # fmt: skip
    """Write each frame's state to `path`, and its NCCF without ballast to `measured`."""
    (count, lags), (states, width) = measured.shape, weights.shape
    span, groups = length + first_lag + lags - 1, (states - 1) // LANES + 1
    numbers = vectors_at((np.int64(scratch.ctypes.data) + 63) & -64)
    ballasts, rows = numbers + groups, numbers + (groups + 1)
    plain = rows + (span + 3)
    damped = plain + (lags + 3)
    by_state = damped + (lags + 3)
    by_frame = by_state + groups * LANES
    scores = by_frame + groups * LANES
    best = scores + groups
    bounds, found = floats_at(best + groups), floats_at(best + (2 * groups + 1))
    for i in range(groups * LANES):
        floats_at(numbers)[i] = i
    for i in range(states, groups * LANES):
        by_state[i] = splat(_WORST)

    for first in range(0, count, LANES):
        for lane in range(LANES):
            frame = min(first + lane, count - 1)
            _fill_lane(signal, starts[frame], span, preemphasis, floats_at(rows) + lane)
            floats_at(ballasts)[lane] = ballast[frame]
        _correlate(rows, length, first_lag, lags, ballasts[0], plain, damped)
        tap, weight = words_at(taps.ctypes.data), floats_at(weights.ctypes.data)
        for i in range(states):
            nccf = splat(_ZERO)
            for j in range(i * width, (i + 1) * width):
                nccf = nccf + damped[tap[j]] * weight[j]
            by_state[i] = nccf * preference[i] - _ONE
        for i in range(0, groups * LANES, 4):
            write_columns(floats_at(by_frame) + i, groups * LANES, by_state + i)

        for lane in range(min(LANES, count - first)):
            for lag in range(lags):
                measured[first + lane, lag] = floats_at(plain)[lag * LANES + lane]
            sources = _best_sources(
                floats_at(scores), states, step_cost, numbers, bounds, found, best
            )
            for i in range(states):
                back[first + lane, i] = np.int32(sources[i])
            _add_frame(best, by_frame + lane * groups, groups, scores)

    state = 0
    for i in range(states):
        if floats_at(scores)[i] > floats_at(scores)[state]:
            state = i
    for frame in range(count - 1, -1, -1):
        path[frame], state = state, back[frame, state]
