"""The noise itself, recovered from the raw FFT of silence."""

import math

import numpy as np
import pytest

from asrbatch import Mfcc, Spectrogram

FRAMES, LENGTH = 8000, 256


def noise(key="", **options):
    front_end = Spectrogram(
        frame_length=16,
        window_type="rectangular",
        preemphasis_coefficient=0,
        remove_dc_offset=False,
        return_raw_fft=True,
        **options,
    )
    packed = front_end.compute(np.zeros(LENGTH + 160 * (FRAMES - 1), np.int16), key).astype(float)
    middle = packed[:, 2::2] + 1j * packed[:, 3::2]
    return np.fft.irfft(np.hstack([packed[:, :1], middle, packed[:, 1:2]]))


def test_it_is_gaussian():
    values = np.sort(noise(dither=2.5).ravel() / 2.5)
    assert abs(values.mean()) < 0.003 and abs(values.var() - 1) < 0.004
    assert abs((values**3).mean()) < 0.01 and abs((values**4).mean() - 3) < 0.03
    for x in np.linspace(-4, 4, 81):
        share = np.searchsorted(values, x) / len(values)
        assert abs(share - (1 + math.erf(x / math.sqrt(2))) / 2) < 0.003
    assert values[0] < -4.5 and values[-1] > 4.5


@pytest.mark.parametrize("power", [1, 2])
def test_no_lag_across_frames_or_samples_is_correlated(power):
    values = noise() ** power
    values = (values - values.mean()) / values.std()
    correlations = np.fft.irfft2(abs(np.fft.rfft2(values)) ** 2).ravel()[1:] / values.size
    # The largest of a million standard errors is about 5.
    assert abs(correlations).max() < 6 / math.sqrt(values.size)


def test_every_position_has_the_same_variance():
    assert abs(noise().var(0) - 1).max() < 5 * math.sqrt(2 / FRAMES)


def test_it_follows_the_seed_and_the_key():
    first = noise("a")
    np.testing.assert_array_equal(first, noise("a"))
    for other in (noise("b"), noise("a", seed=1), noise("가\udc80", seed=-(2**70))):
        assert abs((first * other).mean()) < 5 / math.sqrt(first.size)


def test_it_is_added_after_sample_scale_to_every_sample_of_an_odd_frame():
    front_end = Mfcc(sample_frequency=11025, sample_scale=2**-15, dither=2)
    energy = np.exp(front_end.compute(np.zeros(2_000_000, np.int16))[:, 0].astype(float))
    assert front_end.window_samples == 275
    assert energy.mean() / 4 == pytest.approx(274, abs=0.6)  # Removing the mean costs one sample.
