"""`logmel` against librosa, and its streams against `compute`."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from asrbatch.errors import UsageError
from asrbatch.features.options import LogMel, Whisper
from tests.features.speech import CORPORA, clip_of, real_clips, unit
from tests.features.test_models import assert_near, front_end_of
from tests.support import need_module

USUAL = {"sr": 16000, "n_fft": 400, "hop_length": 160, "n_mels": 80}
# Our options, and librosa's for the same spectrogram.
MIXES = {
    "defaults": ({}, {}),
    "librosa's defaults": (
        {"sample_frequency": 22050, "frame_length": 92.88, "frame_shift": 23.22},
        {"sr": 22050, "n_fft": 2048, "hop_length": 512},
    ),
    "torchaudio": (
        {"frame_shift": 12.5, "mel_scale": "htk", "mel_norm": False, "pad_mode": "reflect"},
        {"hop_length": 200, "htk": True, "norm": None, "pad_mode": "reflect"},
    ),
    "not centred": (
        {"center": False, "fft_length": 512, "window_type": "hamming"},
        {"center": False, "n_fft": 512, "win_length": 400, "window": "hamming"},
    ),
    "odd window": (
        {"frame_length": 25.0625, "fft_length": 1000, "low_freq": 50, "high_freq": -400},
        {"win_length": 401, "n_fft": 1000, "fmin": 50, "fmax": 7600},
    ),
    "magnitudes": ({"use_power": False, "frame_length": 30}, {"power": 1, "n_fft": 480}),
}


def mel_energies(samples, **options):
    return need_module("librosa").feature.melspectrogram(y=samples, **USUAL | options).T


def check(front_end, clip, **options):
    theirs = np.log(np.maximum(mel_energies(unit(clip), **options), 1e-10))
    assert_near(front_end.compute(clip), theirs, 0.02, 1e-3)


@pytest.mark.parametrize("corpus", CORPORA)
@pytest.mark.parametrize(("ours", "theirs"), MIXES.values(), ids=MIXES)
def test_speech_agrees_with_librosa(corpus, ours, theirs):
    for clip in real_clips(corpus)[:3]:
        check(LogMel(**ours), clip, **theirs)


@pytest.mark.filterwarnings("ignore:n_fft=")
@pytest.mark.parametrize("length", [1, 2, 127, 128, 160, 256, 257, 511, 512, 4000, 480_000])
def test_lengths_agree_with_librosa(length):
    # One sample, reflected, is a constant, whose bands hold nothing but rounding.
    if length > 2:
        check(
            front_end_of("espnet"), clip_of(length), n_fft=512, hop_length=128, pad_mode="reflect"
        )
    check(LogMel(), clip_of(length))


def test_the_kinds_of_logarithm():
    librosa, clip = need_module("librosa"), clip_of(20000)
    power, magnitudes = mel_energies(unit(clip)), mel_energies(unit(clip), power=1)
    np.testing.assert_allclose(LogMel(log_type="none").compute(clip), power, rtol=1e-3)
    decibels = librosa.power_to_db(power, top_db=50)
    for options, theirs in (
        ({"log_type": "log10", "log_offset": 1e-3}, np.log10(power + 1e-3)),
        ({"log_floor": 1e-3}, np.log(np.maximum(power, 1e-3))),
        ({"log_type": "db", "top_db": 50}, decibels),
        ({"log_type": "db", "top_db": 50, "subtract_mean": True}, decibels - decibels.mean(0)),
        (
            {"log_type": "db", "top_db": 50, "use_power": False},
            librosa.amplitude_to_db(magnitudes, top_db=50),
        ),
    ):
        assert_near(LogMel(**options).compute(clip), theirs, 1e-3)


def test_preemphasis_comes_before_padding():
    clip = clip_of(1600)
    emphasized = unit(clip) - 0.9 * np.append(0, unit(clip)[:-1])
    for mode in ("constant", "reflect"):
        ours = LogMel(preemphasis_coefficient=0.9, pad_mode=mode, window_type="hamming")
        theirs = mel_energies(emphasized, pad_mode=mode, window="hamming")
        assert_near(ours.compute(clip), np.log(np.maximum(theirs, 1e-10)), 1e-3)


def test_symmetric_triangles():
    librosa, clip = need_module("librosa"), clip_of(8000)
    edges = librosa.mel_frequencies(42, fmax=8000, htk=True)
    distances = abs(np.arange(201)[:, None] * 40.0 - edges[1:-1]) / np.diff(edges)[:-1]
    power = abs(librosa.stft(unit(clip), n_fft=400, hop_length=160)).T ** 2
    ours = LogMel(num_mel_bins=40, mel_scale="speechbrain", mel_norm=False).compute(clip)
    assert_near(ours, np.log(power @ np.maximum(1 - distances, 0)), 1e-3)


front_ends = st.just(Whisper()) | st.builds(
    LogMel,
    frame_length=st.sampled_from([2.5, 5.0625, 25]),
    frame_shift=st.sampled_from([1, 10, 50]),
    fft_length=st.sampled_from([400, 1024]),
    center=st.booleans(),
    drop_last_frame=st.booleans(),
    pad_mode=st.sampled_from(["constant", "reflect"]),
    preemphasis_coefficient=st.sampled_from([0, 0.97]),
    window_type=st.just("hamming"),
)


@given(front_ends, st.lists(st.sampled_from([0, 1, 19, 20, 40, 159, 200, 801]), min_size=1))
def test_pieces_give_the_same_bits(front_end, sizes):
    clip, stream = clip_of(sum(sizes)), front_end.raw_stream("")
    pieces = [stream.feed(piece, last=False) for piece in np.split(clip, np.cumsum(sizes))]
    whole = front_end.raw_stream("").feed(clip.astype(np.float32), last=True)
    assert len(whole) == front_end.count_frames(len(clip))
    assert np.array_equal(np.concatenate([*pieces, stream.feed(clip[:0], last=True)]), whole)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"fft_length": 256}, "no less than the frame's 400 samples"),
        ({"sample_frequency": 22050}, "--fft-length=0 must be an even number"),
        ({"frame_shift": 0.01}, "--frame-shift=0.01 is 0 samples"),
        ({"high_freq": 9000}, "within 0 to 8000 Hz"),
        ({"log_floor": 0}, "--log-floor=0 must be from"),
        ({"log_type": "none", "top_db": 80}, "need a logarithm"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(UsageError, match=message):
        LogMel(**options)
