"""Turns the pitch track into features, as process-kaldi-pitch-feats does, and appends them."""

from hashlib import blake2b
from typing import TYPE_CHECKING, Any

import numpy as np

from asrbatch.errors import UsageError
from asrbatch.features.deltas import add_deltas
from asrbatch.features.pitch_tracker import tracker_for

if TYPE_CHECKING:
    from asrbatch.features.pitch import Pitch

_LENGTH_TOLERANCE = 2  # frames, as steps/make_mfcc_pitch.sh tells paste-feats


class PitchStream:
    """Gives all frames with the last piece, since the track depends on the whole utterance."""

    def __init__(self, pitch: "Pitch", key: str) -> None:
        self._pitch, self._key = pitch, key
        self._pieces: list[np.ndarray] = []

    def feed(self, samples: np.ndarray, last: bool) -> np.ndarray:
        self._pieces.append(np.array(samples))
        if not last:
            return np.empty((0, self._pitch.dim), np.float32)
        front_end, samples, self._pieces = self._pitch.front_end, np.concatenate(self._pieces), []
        frames = front_end.raw_stream(self._key).feed(samples, last)
        if len(frames) and (normalize := front_end.normalizer([frames])):
            frames = normalize(frames)
        return append_pitch(self._pitch, frames, samples, self._key)


def append_pitch(pitch: "Pitch", frames: np.ndarray, samples: Any, key: str) -> np.ndarray:
    """The front end's `frames` of these samples, with the pitch columns after them."""
    if len(samples) > pitch.max_seconds * pitch.sample_rate:
        raise UsageError(f"pitch takes {pitch.max_seconds:g} s of audio at most; cut it shorter")
    nccf, hertz = tracker_for(pitch).track(np.asarray(samples))
    if not len(hertz):
        return np.empty((0, pitch.dim), np.float32)
    if abs(len(frames) - len(hertz)) <= _LENGTH_TOLERANCE:
        rows = np.arange(min(len(frames), len(hertz) + pitch.pitch_delay))
    else:
        # At 22050 Hz, say, the two frame shifts are rounded apart. Kaldi drops such an utterance.
        ratio = pitch.frame_seconds * pitch.resample_frequency / pitch.shift_samples
        rows = np.rint(np.arange(len(frames)) * ratio).astype(int)
    columns = _process(pitch, nccf, hertz, key).take(rows - pitch.pitch_delay, axis=0, mode="clip")
    return np.concatenate([frames[: len(rows)], columns], axis=1, dtype=np.float32)


def _process(pitch: "Pitch", nccf: np.ndarray, hertz: np.ndarray, key: str) -> np.ndarray:
    nccf, log_pitch = nccf.clip(-1, 1), np.log(hertz)
    weights, frame = _voicing_probability(abs(nccf)), np.arange(len(nccf))
    sums = np.zeros((len(nccf) + 1, 2))
    np.cumsum(np.stack([weights * log_pitch, weights], axis=1), axis=0, dtype=float, out=sums[1:])
    moving = sums.take(frame + pitch.normalization_right_context + 1, axis=0, mode="clip")
    moving -= sums.take(frame - pitch.normalization_left_context, axis=0, mode="clip")

    change = add_deltas(log_pitch[:, None], 1, pitch.pitch_delta_window)[:, 1]
    if pitch.noise_stddev:
        name = f"{pitch.front_end.seed} {key}".encode(errors="surrogatepass")
        # Unlike NumPy's Generator, RandomState promises the same numbers in every release.
        seed = int.from_bytes(blake2b(name, digest_size=8).digest())
        random = np.random.RandomState(np.random.PCG64(seed))
        change = change + random.normal(0, pitch.noise_stddev, len(change))
    columns = [
        pitch.pov_scale * ((1 - nccf + 1e-4) ** 0.15 - 1) + pitch.pov_offset,
        pitch.pitch_scale * (log_pitch - moving[:, 0] / moving[:, 1]),
        pitch.delta_pitch_scale * change,
        log_pitch,
    ]
    return np.stack(columns, axis=1)[:, pitch.columns]


def _voicing_probability(nccf: np.ndarray) -> np.ndarray:
    """The fit of Ghahremani et al. (2014), for an NCCF from 0 to 1."""
    log_odds = 4.8 * nccf - 5.2 - 2 * np.exp(-10 * nccf)
    log_odds += 5.4 * np.exp(7.5 * (nccf - 1)) + 4.2 * np.exp(20 * (nccf - 1))
    return 1 / (1 + np.exp(-log_odds))
