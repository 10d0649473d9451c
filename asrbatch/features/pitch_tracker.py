"""The pitch tracker of Ghahremani et al. (2014), as in compute-kaldi-pitch-feats.

The audio is filtered and downsampled. Each frame's normalised cross-correlation (NCCF) is measured
at whole lags, and interpolated at the candidates' lags. A Viterbi search picks one for each frame.
"""

import math
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np

from asrbatch.compiled import compiled, helper
from asrbatch.errors import UsageError
from asrbatch.features.simd import LANES, Value, floats_at, inlined, splat, vectors_at, words_at

if TYPE_CHECKING:
    from asrbatch.features.pitch import Pitch

_ZERO, _ONE = np.float32(0), np.float32(1)
_MAX_SAMPLE = 1e14  # far above any audio, and low enough that no sum of squares overflows


class Tracker:
    def __init__(self, pitch: "Pitch") -> None:
        self._pitch, rate = pitch, pitch.resample_frequency
        # The filter's phases repeat after so many samples in and out.
        common = math.gcd(pitch.sample_rate, rate)
        self._period = pitch.sample_rate // common
        times = np.arange(rate // common) / rate
        self._lowpass = _sinc_filters(
            times, pitch.sample_rate, pitch.lowpass_cutoff, pitch.lowpass_filter_width
        )

        # Each is rounded to float32 before the next is made from it, as in Kaldi.
        lags, ratio = [np.float32(1 / pitch.max_f0)], 1 + float(np.float32(pitch.delta_pitch))
        while (lag := np.float32(float(lags[-1]) * ratio)) <= np.float32(1 / pitch.min_f0):
            lags.append(lag)
        self._lags = np.array(lags)
        self._step_cost = np.float32(math.log(ratio) ** 2 * pitch.penalty_factor)
        self._preference = 1 - np.float32(pitch.soft_min_f0) * self._lags

        reach = pitch.upsample_filter_width / (2 * rate)
        self._first_lag = math.ceil(rate * (1 / pitch.max_f0 - reach))
        self._last_lag = math.floor(rate * (1 / pitch.min_f0 + reach))
        times = self._lags.astype(float) - self._first_lag / rate
        first, weights = _sinc_filters(times, rate, rate / 2, pitch.upsample_filter_width)
        taps = first[:, None] + np.arange(weights.shape[1])
        self._taps = taps.clip(0, self._last_lag - self._first_lag).astype(np.int32)
        self._weights = weights * (taps == self._taps)

    def track(self, samples: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each frame's NCCF at its pitch, and that pitch in hertz."""
        pitch, signal = self._pitch, self._downsample(samples)
        length, shift = pitch.window_samples, pitch.shift_samples
        if len(signal) < length:
            return np.empty(0, np.float32), np.empty(0, np.float32)
        if not abs(signal).max() < _MAX_SAMPLE:
            raise UsageError("samples must be finite and on the int16 scale; fix or rescale them")
        span = length + self._last_lag
        if pitch.pitch_snip_edges:
            starts = np.arange(0, len(signal) - length + 1, shift)
        else:
            starts = np.arange(int(len(signal) / shift + 0.5)) * shift + shift // 2 - span // 2

        ballast = np.empty(len(starts), np.float32)
        ballast[:] = (self._variance(signal, starts + span) * length) ** 2 * pitch.nccf_ballast
        count, states = len(starts), len(self._lags)
        measured = np.empty((count, self._last_lag + 1 - self._first_lag), np.float32)
        path = _best_path(
            signal, starts, length, self._first_lag,
            np.float32(pitch.pitch_preemphasis_coefficient), ballast, self._taps, self._weights,
            self._preference, self._step_cost, measured, np.empty((count, states), np.int16),
            np.zeros((span + 2 * measured.shape[1] + states + 10) * LANES + 16, np.float32),
        )  # fmt: skip
        nearby = np.take_along_axis(measured, self._taps[path], axis=1)
        return (nearby * self._weights[path]).sum(axis=1), 1 / self._lags[path]

    def _downsample(self, samples: np.ndarray) -> np.ndarray:
        first, weights = self._lowpass
        margin = weights.shape[1]
        padded = np.zeros(len(samples) + 2 * margin, np.float32)
        padded[margin : margin + len(samples)] = samples
        signal = np.empty(-(-len(samples) * len(first) // self._period), np.float32)
        _polyphase(padded, first + margin, weights, self._period, signal)
        return signal

    def _variance(self, signal: np.ndarray, ends: np.ndarray) -> Any:
        """That of the whole signal, or for an online ballast, that up to each frame's end."""
        if not self._pitch.nccf_ballast_online:
            return signal.var(dtype=float)
        ends = ends.clip(1, len(signal))
        mean, square = (np.cumsum(signal.astype(float) ** n)[ends - 1] / ends for n in (1, 2))
        return square - mean**2


tracker_for = lru_cache(maxsize=32)(Tracker)


def _sinc_filters(
    times: np.ndarray, rate: float, cutoff: float, zeros: int
) -> tuple[np.ndarray, np.ndarray]:
    """For each time, the first sample and the weights of a sinc under a Hann window."""
    reach = zeros / (2 * cutoff)
    first = np.floor((times - reach) * rate).astype(np.int64) + 1
    offsets = (first[:, None] + np.arange(math.ceil(2 * reach * rate))) / rate - times[:, None]
    window = (0.5 + 0.5 * np.cos(np.pi * offsets / reach)) * (abs(offsets) < reach)
    return first, (window * np.sinc(2 * cutoff * offsets) * 2 * cutoff / rate).astype(np.float32)


@compiled(fastmath={"reassoc", "contract"})
def _polyphase(padded: Any, first: Any, weights: Any, period: int, out: Any) -> None:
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


@helper
def _best_predecessors(costs: Any, step_cost: float, hull: Any, heights: Any, best: Any) -> None:
    """For each state i, find the j with the least costs[j] + step_cost (i - j)², in linear time.

    It is where a line of slope i touches the lower convex hull of (j, (costs[j]/step_cost + j²)/2).
    """
    states, scale = len(costs), 0.5 / np.float64(step_cost)
    one, top = np.uint64(1), np.uint64(0)  # Unsigned indices spare Numba's check for negative ones.
    hull[0], heights[0] = 0.0, costs[0] * scale
    for j in range(1, states):
        x = np.float64(j)
        y = costs[np.uint64(j)] * scale + 0.5 * x * x
        while top and (heights[top] - heights[top - one]) * (x - hull[top]) >= (
            y - heights[top]
        ) * (hull[top] - hull[top - one]):
            top -= one
        top += one
        hull[top], heights[top] = x, y

    # A corner is the best from the slope of the edge before it, until a later corner takes over.
    best[:] = 0
    for k in range(np.int64(top)):
        left, right = np.uint64(k), np.uint64(k + 1)
        slope = (heights[right] - heights[left]) / (hull[right] - hull[left])
        state = np.int64(min(max(slope + 1.0, 0.0), np.float64(states)))
        best[np.uint64(state)] = np.int32(hull[right])


@compiled
def _best_path(
    signal: Any, starts: Any, length: int, first_lag: int, preemphasis: float, ballast: Any,
    taps: Any, weights: Any, preference: Any, step_cost: float, measured: Any, back: Any,
    scratch: Any,
) -> Any:  # fmt: skip
    """Each frame's candidate. It also writes the NCCF without ballast to `measured`."""
    (count, lags), (states, width) = measured.shape, weights.shape
    span = length + first_lag + lags - 1
    ballasts = vectors_at((np.int64(scratch.ctypes.data) + 63) & -64)
    rows = ballasts + 1
    plain = rows + (span + 3)
    damped = plain + (lags + 3)
    local = damped + (lags + 3)
    costs, following = np.zeros(states, np.float32), np.empty(states, np.float32)
    hull, heights, best = np.empty(states), np.empty(states), np.empty(states + 1, np.int32)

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
            local[i] = splat(_ONE) - nccf * preference[i]

        for lane in range(min(LANES, count - first)):
            for lag in range(lags):
                measured[first + lane, lag] = floats_at(plain)[lag * LANES + lane]
            _best_predecessors(costs, step_cost, hull, heights, best)
            pointers, source, least = back[first + lane], 0, np.float32(np.inf)
            for i in range(states):
                source = max(source, best[i])
                cost = costs[np.uint64(source)] + np.float32((i - source) ** 2) * step_cost
                cost += floats_at(local)[i * LANES + lane]
                pointers[i], following[i], least = source, cost, min(least, cost)
            for i in range(states):
                costs[i] = following[i] - least

    path, state = np.empty(count, np.int64), costs.argmin()
    for frame in range(count - 1, -1, -1):
        path[frame], state = state, back[frame, state]
    return path
