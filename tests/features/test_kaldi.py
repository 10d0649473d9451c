"""The kernel against Kaldi's own programs, live and stored."""

import kaldiio
import numpy as np
import pytest
import soundfile

from asrbatch import Fbank, Mfcc, Spectrogram
from asrbatch.features.deltas import add_deltas
from tests.features import reference
from tests.features.mixes import mix
from tests.features.oracle import STORED, STORED_CASES, assert_matches, kaldi_features, voice
from tests.support import kaldi, real_data


@pytest.mark.parametrize("case", STORED_CASES)
def test_stored_outputs(case):
    stored, front_end = np.load(STORED), STORED_CASES[case]
    assert_matches(front_end, front_end.compute(stored["samples"]), stored[case])
    exact = reference.compute(front_end, stored["samples"])
    assert_matches(front_end, exact.astype(np.float32), stored[case])


def test_stored_deltas():
    stored = np.load(STORED)
    np.testing.assert_allclose(add_deltas(stored["mfcc"], 2, 2), stored["deltas"], atol=2e-5)


@pytest.mark.parametrize("corpus", ["LibriSpeech", "zeroth_korean"])
@pytest.mark.parametrize(
    "front_end", [Mfcc(dither=0), Fbank(dither=0, num_mel_bins=80, snip_edges=False)], ids=type
)
def test_real_speech(corpus, front_end, tmp_path):
    paths = sorted(real_data(f"speech/{corpus}").rglob("*.flac"))
    clips = [soundfile.read(path, dtype="int16")[0] for path in paths]
    pairs = zip(clips, kaldi_features(front_end, clips, tmp_path), strict=True)
    errors = np.concatenate([abs(front_end.compute(clip) - theirs) for clip, theirs in pairs])
    assert np.quantile(errors, 0.999) < 5e-3
    assert errors.max() < 0.1


@pytest.mark.parametrize("seed", range(250))
def test_option_mix(seed, tmp_path):
    front_end = mix(seed)
    length, shift = front_end.window_samples, front_end.shift_samples
    clips = [voice(count, seed) for count in (length + 20 * shift + seed, length, length - 1)]
    for clip, theirs in zip(clips, kaldi_features(front_end, clips, tmp_path), strict=True):
        assert len(theirs) == front_end.count_frames(len(clip))
        # At sizes with a large prime factor, Kaldi's own FFT is up to 5e-4 from the exact result.
        of_peak = 1e-4 if front_end.round_to_power_of_two else 1e-3
        assert_matches(front_end, front_end.compute(clip), theirs, of_peak)


def test_clips_that_mirror_many_times(tmp_path):
    front_end = Fbank(dither=0, snip_edges=False)
    clips = [voice(count) for count in (1, 79, 80, 81, 150, 239, 240)]
    for clip, theirs in zip(clips, kaldi_features(front_end, clips, tmp_path), strict=True):
        assert_matches(front_end, front_end.compute(clip), theirs)


@pytest.mark.parametrize("front_end", [Mfcc(dither=0), Fbank(dither=0), Spectrogram(dither=0)])
def test_silence_and_constants(front_end, tmp_path):
    clips = [np.full(1000, level, np.int16) for level in (0, 30001, -32768)]
    for clip, theirs in zip(clips, kaldi_features(front_end, clips, tmp_path), strict=True):
        np.testing.assert_allclose(front_end.compute(clip), theirs, rtol=0, atol=1e-4)


@pytest.mark.parametrize(
    "front_end", [Mfcc(), Fbank(num_mel_bins=80, use_energy=True, dither=0.1), Spectrogram()]
)
def test_dither_has_kaldis_means_and_variances(front_end, tmp_path):
    silence = np.zeros(160 * 10_000, np.int16)
    ours, (theirs,) = front_end.compute(silence), kaldi_features(front_end, [silence], tmp_path)
    ours, theirs = ours.astype(float), theirs.astype(float)
    # Five standard errors of a difference. Logs of single bins have a kurtosis of 5.4.
    error = np.sqrt(2 / len(ours))
    assert (abs(ours.mean(0) - theirs.mean(0)) < 5 * error * theirs.std(0)).all()
    np.testing.assert_allclose(ours.var(0), theirs.var(0), rtol=5 * error * np.sqrt(4.4))


@pytest.mark.parametrize(("order", "window"), [(0, 2), (1, 1), (2, 2), (3, 2), (2, 5)])
def test_deltas(order, window, tmp_path):
    random = np.random.default_rng(order)
    shapes = [(1, 13), (2, 1), (3, 80), (9, 17), (100, 13), (40, 3)]
    inputs = {str(n): random.normal(0, 20, shape).astype("f4") for n, shape in enumerate(shapes)}
    kaldiio.save_ark(str(tmp_path / "in"), inputs)
    kaldi(f"add-deltas --delta-order={order} --delta-window={window} ark:in ark:out", cwd=tmp_path)
    theirs = dict(kaldiio.load_ark(str(tmp_path / "out")))
    for key, features in inputs.items():
        ours = add_deltas(features, order, window)
        np.testing.assert_allclose(ours, theirs[key], rtol=0, atol=2e-5, strict=True)
