"""Pitch against the programs that steps/make_mfcc_pitch.sh runs."""

import kaldiio
import numpy as np
import pytest

from asrbatch import Fbank, Mfcc
from asrbatch.errors import UsageError
from asrbatch.features.pitch import Pitch
from asrbatch.features.plp import Plp
from asrbatch.options import flag, spell
from tests.features.oracle import kaldi_features, voice
from tests.features.test_plp import real_speech
from tests.support import kaldi

PLAIN = Mfcc(dither=0)


def kaldi_pitch(pitch, clips, folder):
    """Kaldi's pasted features, given the conf files that `pitch` says are its own."""
    kaldi_features(pitch.front_end, clips, folder)
    for stem, options in pitch.kaldi_confs().items():
        lines = [f"{flag(name)}={spell(value)}\n" for name, value in options.items()]
        (folder / f"{stem}.conf").write_text("".join(lines))
    kaldi(
        "compute-kaldi-pitch-feats --config=pitch.conf scp:wav.scp ark:-"
        " | process-kaldi-pitch-feats --config=pitch_process.conf ark:- ark:-"
        " | paste-feats --length-tolerance=2 ark:out.ark ark:- ark:pasted.ark",
        cwd=folder,
    )
    return [matrix for _, matrix in kaldiio.load_ark(str(folder / "pasted.ark"))]


def assert_as_in_kaldi(pitch, clips, folder):
    ours, theirs = [pitch.compute(clip) for clip in clips], kaldi_pitch(pitch, clips, folder)
    assert [one.shape for one in ours] == [one.shape for one in theirs]
    errors = abs(np.concatenate(ours) - np.concatenate(theirs))
    assert errors[:, : pitch.front_end.dim].max() < 0.1
    errors = errors[:, pitch.front_end.dim :].max(axis=1)
    # Rounding can tip the search to another path where two are nearly as good.
    assert (errors < 0.05).mean() >= 0.98 and np.median(errors) < 1e-3


@pytest.mark.parametrize("corpus", ["LibriSpeech", "zeroth_korean"])
def test_speech_is_as_in_kaldi(corpus, tmp_path):
    clips = real_speech(corpus)
    assert_as_in_kaldi(Pitch(PLAIN), [*clips, np.concatenate(clips)[: 30 * 16000]], tmp_path)


@pytest.mark.parametrize("snip_edges", [True, False])
def test_short_lengths_are_as_in_kaldi(snip_edges, tmp_path):
    speech = real_speech("LibriSpeech", 1)[0][16000:]
    clips = [speech[n : 2 * n] for n in (400, 401, 557, 559, 560, 800, 1000, 1680, 3001, 8000)]
    if not snip_edges:  # Kaldi can crash below 800 samples.
        clips = clips[5:]
    assert_as_in_kaldi(Pitch(Mfcc(dither=0, snip_edges=snip_edges)), clips, tmp_path)


@pytest.mark.parametrize(
    "pitch",
    [
        Pitch(Fbank(dither=0, snip_edges=False), pitch_snip_edges=True, add_raw_log_pitch=True),
        Pitch(Plp(dither=0, subtract_mean=True), min_f0=60, max_f0=300, soft_min_f0=30),
        Pitch(Mfcc(dither=0, sample_frequency=8000), resample_frequency=2600, delta_pitch=0.03),
        Pitch(Mfcc(dither=0, sample_frequency=22050), lowpass_cutoff=800, lowpass_filter_width=3),
        Pitch(Mfcc(dither=0, frame_length=32, frame_shift=8), upsample_filter_width=4),
        Pitch(PLAIN, nccf_ballast=100, nccf_ballast_online=True, penalty_factor=0.5),
        Pitch(PLAIN, pitch_preemphasis_coefficient=0.5, pitch_delay=2, pitch_delta_window=4),
        Pitch(PLAIN, pov_scale=1, pov_offset=2, pitch_scale=3, delta_pitch_scale=4),
        Pitch(PLAIN, normalization_left_context=20, normalization_right_context=0),
        Pitch(PLAIN, add_pov_feature=False, add_delta_pitch=False, delta_pitch=0.5),
    ],
)
def test_options_are_as_in_kaldi(pitch, tmp_path):
    assert_as_in_kaldi(pitch, [clip[:64000] for clip in real_speech("LibriSpeech", 4)], tmp_path)


def test_digital_silence_is_as_in_kaldi(tmp_path):
    silence = np.zeros(8000, np.int16)
    clips = [silence, np.concatenate([silence, voice(8000), silence])]
    assert_as_in_kaldi(Pitch(PLAIN), clips, tmp_path)


def test_pitch_keeps_in_step_where_the_frame_shifts_are_rounded_apart():
    pitch = Pitch(Mfcc(dither=0, sample_frequency=11025), add_raw_log_pitch=True)
    seconds = np.arange(40 * 11025) / 11025
    tone = 9000 * np.sin(2 * np.pi * np.where(seconds < 39, 200, 250) * seconds)
    hertz = np.exp(pitch.compute(tone)[:, -1])
    assert len(hertz) == pitch.front_end.count_frames(len(tone))
    change = pitch.first_frame_seconds + np.argmax(hertz > 225) * pitch.frame_seconds
    assert change == pytest.approx(39, abs=0.02)


def test_noise_comes_with_dither_and_follows_the_id():
    samples = voice(80000)
    quiet = Pitch(PLAIN).compute(samples)[:, 13:]
    a, again, b = (Pitch().compute(samples, key)[:, 13:] - quiet for key in "aab")
    assert (a == again).all() and (a != b).any() and not a[:, :2].any()
    assert a[:, 2].std() == pytest.approx(0.05, rel=0.15)


@pytest.mark.parametrize("front_end", [Mfcc(), Plp(subtract_mean=True)])
def test_pieces_give_the_same_bits(front_end):
    pitch, samples = Pitch(front_end), voice(9000)
    stream, pieces = pitch.raw_stream("a"), np.split(samples, [0, 1, 399, 2500, 9000])
    fed = [stream.feed(piece, last=piece is pieces[-1]) for piece in pieces]
    np.testing.assert_array_equal(np.concatenate(fed), pitch.compute(samples, "a"))


def test_too_little_too_much_and_broken_audio():
    assert [Pitch().compute(voice(n)).shape for n in (0, 1, 396, 399)] == [(0, 16)] * 4
    with pytest.raises(UsageError, match="finite"):
        Pitch().compute(np.append(voice(400), np.nan))  # in no frame of the MFCC
    fine = Pitch(Mfcc(frame_shift=1), delta_pitch=0.0003)
    with pytest.raises(UsageError, match="20 s of audio at most"):
        fine.compute(np.zeros(21 * 16000, np.int16))


@pytest.mark.parametrize(
    "name, value",
    [
        ("min_f0", 400),
        ("max_f0", 2000),
        ("soft_min_f0", 51),
        ("lowpass_cutoff", 2001),
        ("delta_pitch", 0.0001),
        ("penalty_factor", 0),
        ("pitch_delay", -1),
    ],
)
def test_impossible_options_are_refused(name, value):
    with pytest.raises(UsageError, match=name.replace("_", ".")):
        Pitch(**{name: value})
