"""The pitch tracker of Ghahremani et al. (2014), as in compute-kaldi-pitch-feats.

The audio is filtered and downsampled. Each frame's normalised cross-correlation (NCCF) is measured
at whole lags, and interpolated at the candidates' lags. A Viterbi search picks one for each frame.
"""

import math
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np

from asrbatch.errors import UsageError
from asrbatch.features.pitch_kernel import best_path, polyphase, scratch_for

if TYPE_CHECKING:
    from asrbatch.features.pitch import Pitch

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
        count, states, lags = len(starts), len(self._lags), self._last_lag + 1 - self._first_lag
        measured, path = np.empty((count, lags), np.float32), np.empty(count, np.int64)
        best_path(
            signal, starts, length, self._first_lag,
            np.float32(pitch.pitch_preemphasis_coefficient), ballast, self._taps, self._weights,
            self._preference, self._step_cost, scratch_for(span, lags, states),
            np.empty((count, states), np.int16), measured, path,
        )  # fmt: skip
        nearby = measured.take(self._taps.take(path, axis=0) + np.arange(count)[:, None] * lags)
        return np.einsum("ij,ij->i", nearby, self._weights.take(path, axis=0)), 1 / self._lags[path]

    def _downsample(self, samples: np.ndarray) -> np.ndarray:
        first, weights = self._lowpass
        margin = weights.shape[1]
        padded = np.zeros(len(samples) + 2 * margin, np.float32)
        padded[margin : margin + len(samples)] = samples
        signal = np.empty(-(-len(samples) * len(first) // self._period), np.float32)
        polyphase(padded, first + margin, weights, self._period, signal)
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
