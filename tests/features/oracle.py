"""Runs Kaldi's feature programs. `python -m tests.features.oracle` rewrites the stored outputs."""

import dataclasses
import tempfile
from pathlib import Path

import kaldiio
import numpy as np
import soundfile

from asrbatch import Fbank, Mfcc, Spectrogram
from asrbatch.options import flag, spell
from tests.support import kaldi

STORED = Path(__file__).with_name("kaldi_outputs.npz")
STORED_CASES = {
    "mfcc": Mfcc(dither=0),
    "hires": Mfcc(dither=0, num_mel_bins=40, num_ceps=40, high_freq=-400, use_energy=False),
    "htk": Mfcc(dither=0, htk_compat=True, use_energy=False, window_type="hamming", vtln_warp=0.9),
    "telephone": Mfcc(dither=0, sample_frequency=8000, frame_length=20, high_freq=3700),
    "unpadded": Mfcc(dither=0, round_to_power_of_two=False, raw_energy=False),
    "fbank": Fbank(dither=0, num_mel_bins=80, snip_edges=False),
    "magnitudes": Fbank(dither=0, use_energy=True, use_power=False, use_log_fbank=False),
    "spectrogram": Spectrogram(dither=0, frame_length=8, frame_shift=20),
    "raw_fft": Spectrogram(dither=0, frame_length=8, frame_shift=20, return_raw_fft=True),
}


def voice(count, seed=0):
    """A gliding buzz that swells and fades, over hiss and an offset."""
    random, time = np.random.default_rng(seed), np.arange(count)
    phase = np.cumsum(0.05 + 0.02 * np.sin(time / 900 + seed))
    buzz = sum(np.sin(k * phase) / k for k in range(1, 20)) * (1.05 + np.sin(time / 500))
    return (3000 * buzz + random.normal(150, 100, count)).astype(np.int16)


def kaldi_features(front_end, clips, folder, pipe=""):
    """What Kaldi's program gives for each clip, with the front end's options."""
    for number, clip in enumerate(clips):
        soundfile.write(folder / f"{number}.wav", clip, front_end.sample_rate)
    (folder / "wav.scp").write_text("".join(f"{n} {n}.wav\n" for n in range(len(clips))))
    values = dataclasses.asdict(front_end)
    del values["seed"], values["sample_scale"]
    flags = " ".join(f"{flag(name)}={spell(value)}" for name, value in values.items())
    kaldi(f"compute-{front_end.kind}-feats {flags} scp:wav.scp ark:- {pipe} > out.ark", cwd=folder)
    return [matrix for _, matrix in kaldiio.load_ark(str(folder / "out.ark"))]


def assert_matches(front_end, ours, theirs, of_peak=1e-4):
    """Float32 rounding, in Kaldi as in us, is relative to each frame's strongest bin."""
    assert ours.dtype == np.float32 and len(ours) == len(theirs)
    if not len(theirs):
        return
    assert ours.shape == theirs.shape
    logs = getattr(front_end, "use_log_fbank", not getattr(front_end, "return_raw_fft", False))
    if logs and front_end.kind != "spectrogram":
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-2)
        return
    if logs or getattr(front_end, "use_energy", False):
        column = -1 if getattr(front_end, "htk_compat", False) else 0
        np.testing.assert_allclose(ours[:, column], theirs[:, column], rtol=0, atol=1e-4)
        ours, theirs = np.delete(ours, column, 1), np.delete(theirs, column, 1)
    if logs:
        assert np.quantile(abs(ours - theirs), 0.99) < 1e-2
        ours, theirs = np.exp(ours.astype(float)), np.exp(theirs.astype(float))
    assert (abs(ours - theirs) <= of_peak * abs(theirs).max(1, keepdims=True) + 1e-6).all()


def write_stored_outputs():
    samples = voice(4000)
    with tempfile.TemporaryDirectory() as name:
        outputs = {
            case: kaldi_features(front_end, [samples], Path(name))[0]
            for case, front_end in STORED_CASES.items()
        }
        pipe = "| add-deltas ark:- ark:-"
        (deltas,) = kaldi_features(STORED_CASES["mfcc"], [samples], Path(name), pipe)
    np.savez_compressed(STORED, samples=samples, deltas=deltas, **outputs)


if __name__ == "__main__":
    write_stored_outputs()
