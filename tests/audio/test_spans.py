import subprocess

import numpy as np
import pytest
import soundfile
import soxr
from hypothesis import given
from hypothesis import strategies as st

from asrbatch.audio import Span
from tests.audio.helpers import (
    RATE,
    assert_cause,
    assert_same,
    cut,
    decode,
    encode,
    read,
    read_spans,
    speech,
    wav,
)
from tests.support import kaldi, need_program


@pytest.mark.parametrize("rate", [8000, 44100])
def test_segments_equal_extract_segments(tmp_path, rate):
    random = np.random.default_rng(rate)
    soundfile.write(
        tmp_path / "r.wav", speech(125, rate)[: 123 * rate // 2 * 2].reshape(-1, 2), rate
    )
    starts = [*random.uniform(0, 61, 30).round(3), *((np.arange(10) + 0.5) / rate + 59.5)]
    times = [(start, start + random.uniform(0.2, 2)) for start in starts]
    times += [(60, -1), (61, 61.505), (61, 62), (61, 62.001), (61.6, 61.9), (2, 1), (-1, 1)]
    spans = [Span(float(a), float(b), n % 2) for n, (a, b) in enumerate(times)] + [Span(0, 1, 2)]
    lines = [f"{n} r {s.start!r} {s.end!r} {s.channel}\n" for n, s in enumerate(spans)]
    (tmp_path / "segments").write_text("".join(lines))
    (tmp_path / "wav.scp").write_text("r r.wav\n")
    (tmp_path / "out.scp").write_text("".join(sorted(f"{n} {n}.wav\n" for n in range(len(spans)))))
    kaldi("extract-segments scp:wav.scp segments scp:out.scp", cwd=tmp_path)
    results = cut(tmp_path / "r.wav", spans, rate)
    for number, result in enumerate(results):
        path = tmp_path / f"{number}.wav"
        if path.exists():
            assert_same(result, soundfile.read(path, dtype="int16")[0])
        else:
            assert isinstance(result, str)
    assert 5 <= sum(isinstance(result, str) for result in results) < 10


def test_overshoot_and_short_segments(save):
    spans = [Span(0.5, 1.005), Span(0.5, -1), Span(0.5, 1.6), Span(0, 0.025), Span(1.2, 1.3)]
    slightly, to_end, far, one_frame, after = cut(save(wav(speech(1))), spans)
    assert_same(slightly, speech(1)[8000:])
    assert_same(to_end, speech(1)[8000:])
    assert far == "segment past the end: ends at 1.6 s of 1.000 s of audio"
    assert len(one_frame) == 400
    assert_cause(after, "segment past the end: starts at 1.2 s")


@pytest.mark.parametrize("span", [Span(np.nan, 1), Span(0, np.nan), Span(np.inf), Span(1, 1)])
def test_times_that_make_no_segment(save, span):
    assert_cause(read(save(wav(speech(1))), span), "bad segment")


@pytest.mark.parametrize("channels", [2, 3, 256])
def test_channels_are_averaged_or_picked(save, channels):
    samples = np.zeros((800, channels), np.int16)
    samples[:, -1] = speech(1)[:800]
    spans = [Span(), Span(channel=channels - 1), Span(channel=channels)]
    mean, picked, absent = cut(save(wav(samples, channels=channels)), spans)
    np.testing.assert_allclose(mean, picked / channels, rtol=1e-6)
    assert_same(picked, samples[:, -1])
    assert_cause(absent, "no such channel")


@pytest.mark.parametrize("rate", [1000, 8000, 11025, 44100, 48000, 768000])
def test_a_tone_survives_resampling(save, rate):
    def tone(rate):
        return 9000 * np.sin(2 * np.pi * 300 * np.arange(rate) / rate)

    samples = read(save(encode(tone(rate) / 32768, "WAV", "FLOAT", rate)))
    assert len(samples) == RATE
    np.testing.assert_allclose(samples[2000:-2000], tone(RATE)[2000:-2000], atol=1)


@pytest.mark.parametrize("rate", [8000, 44100])
def test_a_segment_resamples_as_its_own_file_would(save, rate):
    samples = speech(64, rate)
    expected = soxr.resample(samples[58 * rate : 63 * rate].astype(np.float32), rate, RATE)
    assert_same(read(save(wav(samples, rate=rate)), Span(58, 63)), expected)


@pytest.mark.parametrize("count", [0, 1, 5])
def test_hardly_any_samples_resample(save, count):
    assert len(read(save(wav(speech(1)[:count], rate=8000)))) == 2 * count


@pytest.mark.parametrize("speed", [0.8, 0.9, 1.1, 2])
@pytest.mark.parametrize("count", [16001, 23456, 30002])
def test_speed_equals_sox(save, speed, count):
    path = save(wav(speech(2)[:count]))
    command = [need_program("sox"), path, "-t", "f32", "-", "speed", str(speed)]
    expected = np.frombuffer(subprocess.check_output(command), np.float32) * 32768
    samples = read(path, Span(speed=speed))
    assert len(samples) == len(expected)
    # The two filters differ only in the last few percent of the band.
    assert np.std(samples - expected) < 0.01 * np.std(expected)


def test_segments_of_an_mp3_equal_cuts_of_the_decoded_file(save):
    data = encode(speech(70), "MP3")
    starts = np.random.default_rng(0).integers(0, 69 * RATE, 2000)
    results = cut(save(data), [Span(start / RATE, start / RATE + 0.3) for start in starts])
    decoded = decode(data)
    for start, result in zip(starts, results, strict=True):
        assert np.array_equal(result, decoded[start : start + 4800])


def test_few_spans_are_open_at_once(save):
    spans = [Span(start, start + 1.5) for start in reversed(range(128))]
    unfinished = set()
    for piece in read_spans(str(save(wav(speech(130)))), spans, RATE):
        (unfinished.discard if piece.last else unfinished.add)(piece.span)
        assert len(unfinished) <= 2


edges = st.integers(0, 130_000) | st.sampled_from([0, 59_999, 60_000, 60_001, 120_000, 130_000])


@given(st.lists(st.tuples(edges, edges).filter(lambda pair: pair[0] < pair[1]), max_size=9))
def test_any_spans_are_slices(save, pairs):
    samples = speech(130, 1000)
    spans = [Span(start / 1000, end / 1000) for start, end in pairs]
    results = cut(save(wav(samples, rate=1000)), spans, 1000)
    for (start, end), result in zip(pairs, results, strict=True):
        assert_same(result, samples[start:end])


@pytest.mark.parametrize("command", [False, True])
def test_many_long_overlapping_spans_are_not_all_open_at_once(save, command):
    samples = speech(400, 1000)
    path = save(wav(samples, rate=1000))
    location, spans = f"cat {path}" if command else path, [Span(n, n + 300) for n in range(50)]
    unfinished = set()
    for piece in read_spans(str(location), spans, 1000, command=command):
        (unfinished.discard if piece.last else unfinished.add)(piece.span)
        assert len(unfinished) <= 8
    for n, result in enumerate(cut(location, spans, 1000, command=command)):
        assert_same(result, samples[1000 * n :][:300_000])


def test_a_fault_spares_the_earlier_spans_of_every_pass(save):
    data = wav(speech(400, 1000), rate=1000)
    results = cut(save(data[:-100_000]), [Span(0, 390)] * 10 + [Span(1, 301)] * 10, 1000)
    assert [isinstance(result, str) for result in results] == [True] * 10 + [False] * 10
