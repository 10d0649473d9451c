"""Files that a plain decoder misreads. Each gives the right samples, or a skip."""

import struct
import subprocess

import numpy as np
import pytest

import asrbatch
from asrbatch.audio import Span
from tests.audio.helpers import (
    ID3V1,
    RATE,
    assert_cause,
    assert_same,
    chunk,
    cut,
    encode,
    ffmpeg,
    read,
    read_spans,
    speech,
    wav,
)
from tests.support import need_program

PICTURE = ["-f", "lavfi", "-i", "color=s=32x32:r=2:d=7"]


def pcm_wav(body, bits, width, valid_bits=None):
    fmt = struct.pack("<HHIIHH", 0xFFFE if valid_bits else 1, 1, RATE, width * RATE, width, bits)
    if valid_bits:
        fmt += struct.pack("<HHI", 22, valid_bits, 4)
        fmt += bytes.fromhex("0100000000001000800000aa00389b71")
    return chunk(b"RIFF", b"WAVE" + chunk(b"fmt ", fmt) + chunk(b"data", body))


@pytest.mark.parametrize("format", ["WAV", "AIFF"])
@pytest.mark.parametrize("peak", [20, 10_000, 2**23])
def test_floats_on_an_integer_scale_are_skipped(save, format, peak):
    samples = speech(2) / np.abs(speech(2)).max() * peak
    for result in cut(save(encode(samples, format, "FLOAT")), [Span(), Span(0.5, 1.5)]):
        assert_cause(result, "invalid samples: floats reach")
        assert "32768" in result


def test_floats_that_pass_full_scale_are_kept(save):
    gain = 2 ** int(np.log2(8 * 32768 / np.abs(speech(2)).max()))
    assert_same(
        read(save(encode(speech(2) / 32768 * gain, "WAV", "FLOAT"))), speech(2) * 1.0 * gain
    )


@pytest.mark.parametrize("gain", [-1, -0.9])
@pytest.mark.parametrize("format", ["WAV", "MP3"])
def test_channels_that_cancel_are_skipped_unless_one_is_picked(save, gain, format):
    stereo = np.stack([speech(2), speech(2) * gain], axis=1) / 32768
    spans = [Span(), Span(0.5, 1.5), Span(channel=0)]
    whole, segment, left = cut(save(encode(stereo, format)), spans)
    assert_cause(whole, "opposite phase")
    assert "--channel" in segment
    assert left.std() == pytest.approx(speech(2).std(), rel=0.1)


@pytest.mark.parametrize("channels", [2, 64])
def test_unrelated_or_silent_channels_do_not_cancel(save, channels):
    noise = np.random.default_rng(0).integers(-999, 999, (4000, channels))
    for samples in (noise, 0 * noise):
        assert_same(read(save(wav(samples, channels=channels))), samples.mean(axis=1))


@pytest.mark.parametrize("seconds", [(2, 2), (2, 0.01), (0.01, 2), (0.5, 9), (61, 1)])
@pytest.mark.parametrize("rate", [RATE, 8000])
def test_joined_flac_files_are_never_read_in_part(save, seconds, rate):
    first, second = (
        encode(speech(seconds[0]), "FLAC"),
        encode(speech(seconds[1]), "FLAC", rate=rate),
    )
    for between in (b"", ID3V1):
        whole, early = cut(save(first + between + second), [Span(), Span(0, seconds[0])])
        assert_cause(whole, "damaged: a second file")
        assert_same(early, speech(seconds[0]))


@pytest.mark.parametrize("rates", [(16000, 8000), (11025, 12000), (16000, 8000, 16000)])
def test_flac_that_changes_rate(save, rates):
    """Frames are taken in turn from files that differ only in their rate."""
    noise = np.random.default_rng(0).integers(-999, 999, 4096 * 6).astype(np.int16)
    share, data = len(noise) // len(rates), b""
    for number, rate in enumerate(rates):
        start, end = (
            len(encode(noise[: n * share], "FLAC", rate=rate)) for n in (number, number + 1)
        )
        data += encode(noise, "FLAC", rate=rate)[start if number else 0 : end]
    assert isinstance(read(save(data)), str)


@pytest.mark.parametrize("bits", [12, 20, 32])
def test_flac_of_any_depth(save, bits):
    samples, width = speech(1) & -16, (bits + 7) // 8
    body = (samples.astype("<i4") << 16).view("u1").reshape(-1, 4)[:, 4 - width :].tobytes()
    path = save(pcm_wav(body, 8 * width, width, bits))
    data = subprocess.check_output([need_program("flac"), "-s", "--lax", "-c", path])
    assert (int.from_bytes(data[20:22]) >> 4 & 31) + 1 == bits
    assert_same(read(save(data)), samples)


@pytest.mark.parametrize(("shift", "mask"), [(8, -1), (8, 0xFFFFFF), (16, -1)])
def test_24_bits_at_either_end_of_four_bytes(save, shift, mask):
    body = (speech(1).astype("<i4") << shift & mask).tobytes()
    assert_same(read(save(pcm_wav(body, 24, 4))), speech(1))


def test_24_bits_whose_alignment_shows_too_late(save):
    body = bytes(4 * 61 * RATE) + (speech(1).astype("<i4") << 16).tobytes()
    assert_cause(read(save(pcm_wav(body, 24, 4))), "unsupported format")


@pytest.mark.parametrize(
    ("name", "codec"),
    [("a.wma", "wmav2"), ("a.wmv", "wmav2"), ("a.avi", "mp3"), ("b.avi", "pcm_s16le")],
)
def test_wma_and_avi_that_are_cut_short(save, tmp_path, name, codec):
    picture = [] if name == "a.wma" else PICTURE
    ffmpeg(wav(speech(5)), *picture, "-c:a", codec, output=tmp_path / name)
    data = (tmp_path / name).read_bytes()
    for result in cut(save(data), [Span(), Span(0, 5)]):
        assert len(result) == pytest.approx(5 * RATE, abs=2048)
    whole, early = cut(save(data[: len(data) * 2 // 3]), [Span(), Span(0, 1)])
    assert_cause(whole, "truncated")
    assert len(early) == RATE


@pytest.mark.parametrize(("missing", "is_short"), [(0, False), (100, True), (6000, True)])
def test_a_wav_a_little_shorter_than_its_header_is_read_and_marked(save, missing, is_short):
    data = wav(speech(1))
    for span in (Span(), Span(channel=0)):
        (piece,) = read_spans(str(save(data[: len(data) - missing])), [span], RATE)
        assert (len(piece.samples), piece.cut_short) == (RATE - missing // 2, is_short)


@pytest.mark.parametrize(
    ("name", "codec"),
    [("a.mkv", "aac"), ("a.mp4", "aac"), ("a.mkv", "libopus"), ("a.mkv", "pcm_u8")],
)
@pytest.mark.parametrize("delay", ["2", "gte(T,1)*2"])
def test_times_follow_the_clock_of_a_video(tmp_path, name, codec, delay):
    """A tone from 2 to 3 s of the samples sounds from 4 to 5 s of the video."""
    samples = np.zeros(5 * RATE)
    samples[2 * RATE : 3 * RATE] = 9000 * np.sin(np.arange(RATE) / 5)
    clock = f"asetpts='PTS+{delay}/TB'"
    ffmpeg(wav(samples), *PICTURE, "-af", clock, "-c:a", codec, output=tmp_path / name)
    spans = [Span(), Span(0, 3.9), Span(4.1, 4.9), Span(5.1, 6.9)]
    whole, before, tone, after = cut(tmp_path / name, spans)
    assert len(whole) == pytest.approx(len(samples), abs=2048)
    assert np.abs(before).max() < 300 and np.abs(after).max() < 300
    assert np.abs(tone).reshape(-1, 160).max(axis=1).min() > 7000
    assert_same(read(tmp_path / name, spans[2]), tone)


@pytest.mark.parametrize(
    "options",
    [
        "a.m4a",
        "a.m4a -ar 8000",
        "a.webm -ar 48000",
        "a.mka -c:a aac",
        "a.mka -c:a libvorbis",
        "a.wma",
        "a.wma -ar 44100",
        "a.flv -ar 22050",
        "a.avi -c:a mp3",
        "a.avi -c:a ac3 -ar 32000",
    ],
)
def test_a_steady_clock_moves_nothing(tmp_path, options):
    name, *settings = options.split()
    rate = int(settings[-1]) if "-ar" in settings else RATE
    ffmpeg(wav(speech(9)), *settings, output=tmp_path / name)
    whole, segment = cut(tmp_path / name, [Span(), Span(1, 8)], rate)
    assert_same(segment, whole[rate : 8 * rate])


def test_a_clock_that_leaps_is_damage(tmp_path):
    clock = "asetpts='PTS+gte(T,1)*9999/TB'"
    ffmpeg(wav(speech(2)), "-af", clock, "-c:a", "flac", output=tmp_path / "a.mka")
    whole, early, late = cut(tmp_path / "a.mka", [Span(), Span(0, 0.5), Span(5, 6)])
    assert_same(whole, speech(2))
    assert_same(early, speech(0.5))
    assert_cause(late, "damaged: the clock jumps")


def test_headerless_audio_takes_the_rate_it_is_given(save):
    for name in ("a.pcm", "a.RAW"):
        path = save(speech(1).tobytes(), name)
        assert_same(read(path, rate=8000, pcm_rate=8000), speech(1))
    assert_cause(read(path), "not audio")


def test_a_run_takes_the_rate_of_headerless_audio_and_counts_short_files(tmp_path, capfd):
    corpus, out = tmp_path / "corpus", tmp_path / "out"
    corpus.mkdir()
    (corpus / "a.pcm").write_bytes(speech(1).tobytes())
    (corpus / "b.wav").write_bytes(wav(speech(1))[:-100])
    assert len(asrbatch.run(corpus, out)["a"]) == 98
    assert "1 utterance from files that hold up to 0.2 s less" in capfd.readouterr().err
    assert len(asrbatch.run(corpus, out, pcm_rate=8000)["a"]) == 198


@pytest.mark.parametrize("name", ["a.wma", "a.m4a"])
def test_wma_and_m4a_files_that_were_joined(save, tmp_path, name):
    ffmpeg(wav(speech(1)), output=tmp_path / name)
    (result,) = cut(save(2 * (tmp_path / name).read_bytes()), [Span()])
    assert_cause(result, "damaged: a second file")
