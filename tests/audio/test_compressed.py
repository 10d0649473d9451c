import subprocess
from functools import cache

import av
import numpy as np
import pytest
import soundfile
from hypothesis import given, settings
from hypothesis import strategies as st

import asrbatch.audio
from asrbatch.audio import Span, mp3, probe_seconds
from asrbatch.audio.ffmpeg import Decoder
from tests.audio.helpers import (
    ID3V1,
    ID3V2,
    RATE,
    assert_cause,
    assert_same,
    cut,
    decode,
    encode,
    ffmpeg,
    read,
    read_spans,
    speech,
    wav,
)
from tests.support import need_program, real_data

FORMATS = {
    "flac": ("FLAC", "PCM_16"),
    "mp3": ("MP3", None),
    "vorbis": ("OGG", "VORBIS"),
    "opus": ("OGG", "OPUS"),
}


@cache
def sample(name, seconds=8):
    return encode(speech(seconds), *FORMATS[name])


def test_every_real_file_equals_its_library_reading(capfd):
    suffixes = {".wav", ".flac", ".mp3", ".ogg", ".opus", ".sph"}
    paths = [p for p in real_data("formats/audio").rglob("*") if p.suffix.lower() in suffixes]
    assert len(paths) > 40
    for path in paths:
        expected, rate = soundfile.read(path, dtype="float32", always_2d=True)
        if path.suffix == ".opus":  # libsndfile may decode at a lower rate
            command = [need_program("ffmpeg"), "-c:a", "libopus", "-request_sample_fmt", "flt"]
            printed = subprocess.check_output([*command, "-i", path, "-f", "f32le", "-"])
            expected, rate = np.frombuffer(printed, "f4").reshape(-1, expected.shape[1]), 48000
        # Two decoders of a lossy format round differently, by under half an int16 step.
        rounding = 0.5 if path.suffix in (".mp3", ".opus") else 0
        capfd.readouterr()
        channels = [Span(channel=channel) for channel in range(expected.shape[1])]
        samples = np.transpose(cut(path, channels, rate))
        np.testing.assert_allclose(samples, expected * 32768, rtol=0, atol=rounding)
        assert len(read(path)) == pytest.approx(len(expected) * RATE / rate, abs=0.5)
        assert probe_seconds(str(path)) == pytest.approx(len(expected) / rate, abs=0.2)
        assert not capfd.readouterr().err


def test_every_real_m4a_equals_ffmpeg():
    paths = list(real_data("formats/audio").rglob("*.m4a"))
    assert paths
    for path in paths:
        with av.open(path) as container:
            frames = list(container.decode(audio=0))
        left = np.concatenate([frame.to_ndarray()[0] for frame in frames])
        expected = left * 32768 if left.dtype.kind == "f" else left
        assert_same(read(path, Span(channel=0), frames[0].rate), expected)


@pytest.mark.parametrize("name", ["flac", "mp3", "vorbis"])
def test_blocks_join_without_a_seam(save, name):
    assert_same(read(save(sample(name, 125))), decode(sample(name, 125)))


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize("length", [100, 700, 7777, 20001])
def test_the_encoders_padding_is_dropped(save, name, length):
    assert len(read(save(encode(speech(2)[:length], *FORMATS[name])))) == length


@pytest.mark.parametrize("name", FORMATS)
def test_tags_change_nothing(save, name):
    assert_same(read(save(ID3V2 + sample(name) + ID3V1)), decode(sample(name)))


@pytest.mark.parametrize("subtype", ["PCM_S8", "PCM_16", "PCM_24"])
@pytest.mark.parametrize("channels", [1, 2])
def test_sound_flac_never_needs_the_slower_decoder(save, monkeypatch, subtype, channels):
    monkeypatch.delattr(Decoder, "frames")
    data = encode(speech(65 * channels).reshape(-1, channels) / 40000, "FLAC", subtype)
    assert_same(read(save(data), Span(channel=0)), decode(data).reshape(-1, channels)[:, 0])


@pytest.mark.parametrize("declared", [0, 4096, 70 * RATE, 125 * RATE + 100])
@pytest.mark.parametrize("tag", [b"", ID3V1])
def test_flac_with_an_unknown_or_stale_length(save, declared, tag):
    data = sample("flac", 125)
    assert_same(read(save(data[:22] + declared.to_bytes(4) + data[26:] + tag)), speech(125))


def test_flac_as_ffmpeg_streams_it(save):
    path = save(ffmpeg(wav(speech(2)), "-f", "flac"))
    assert_same(read(path), speech(2))
    assert probe_seconds(str(path)) == 2


@pytest.mark.parametrize("quiet_start", [True, False])
def test_variable_rate_mp3_without_a_header_is_read_to_its_end(save, quiet_start):
    noise, silence = np.random.default_rng(0).integers(-9999, 9999, 2 * RATE), np.zeros(4 * RATE)
    signal = np.concatenate([silence, noise] if quiet_start else [noise, silence, noise[:999]])
    data = ffmpeg(wav(signal), "-q:a", "2", "-write_xing", "0", "-f", "mp3")
    assert abs(soundfile.info(save(data)).frames - len(signal)) > RATE
    expected = np.frombuffer(ffmpeg(data, "-f", "f32le"), np.float32) * 32768
    np.testing.assert_allclose(read(save(data)), expected, atol=0.1)
    assert probe_seconds(str(save(data))) == len(expected) / RATE


@pytest.mark.parametrize("name", ["mp3", "vorbis", "opus"])
@pytest.mark.parametrize("between", [b"", ID3V1 + ID3V2])
def test_joined_files_are_read_in_full(save, name, between):
    first, second = sample(name, 1), sample(name)
    rate = 48000 if name == "opus" else RATE  # resampling would blur the joint
    expected = [read(save(data), rate=rate) for data in (first, second)]
    assert list(map(len, expected)) == [rate, 8 * rate]
    assert_same(read(save(first + between + second), rate=rate), np.concatenate(expected))


@pytest.mark.parametrize("shift", ["0.5", "-0.01", "-0.3"])
def test_opus_with_inexact_time_stamps(save, shift):
    clock = f"asetpts='if(gt(T,0.5),PTS+({shift})/TB,PTS)'"
    exact = decode(ffmpeg(wav(speech(3)), "-f", "opus"))
    assert_same(read(save(ffmpeg(wav(speech(3)), "-af", clock, "-f", "opus"))), exact)


@pytest.mark.parametrize("settings", ["-frame_duration 2.5", "-frame_duration 120", "-b:a 6k"])
def test_opus_with_any_packets(save, settings):
    data = ffmpeg(wav(speech(3)), *settings.split(), "-f", "opus")
    assert_same(read(save(data)), decode(data))


@pytest.mark.parametrize(
    "options",
    ["-ar 8000", "-ar 22050 -q:a 5", "-ar 44100 -ac 2", "-ar 48000 -write_xing 0", "-b:a 8k -ac 2"],
)
@pytest.mark.parametrize("length", [300, 7 * RATE + 1])
def test_mp3_has_the_same_bits_without_the_demuxer(tmp_path, monkeypatch, options, length):
    ffmpeg(wav(speech(8)[:length]), *options.split(), output=tmp_path / "a.mp3")
    with av.open(tmp_path / "a.mp3") as container:
        frames = list(container.decode(audio=0))
    expected = np.concatenate([frame.to_ndarray()[-1] for frame in frames]) * 32768
    monkeypatch.delattr(Decoder, "frames")
    span = Span(channel=frames[0].layout.nb_channels - 1)
    assert_same(read(tmp_path / "a.mp3", span, frames[0].rate), expected)


def test_a_faulty_mp3_frame_after_the_first_block_shifts_nothing(save):
    data = bytearray(sample("mp3", 125))
    at = data.index(data[:2], len(data) * 3 // 4)
    data[at + 5 : at + 13] = b"\xff" * 8
    samples, expected = read(save(data)), decode(sample("mp3", 125))
    assert len(samples) == len(expected)
    assert 0 < np.count_nonzero(np.abs(samples - expected) > 1) < RATE // 2


def test_joined_files_that_cannot_be_read_as_one(save):
    other_rate = encode(speech(1), "MP3", rate=8000)
    assert_cause(read(save(sample("mp3") + other_rate)), "unsupported format: the rate")
    assert_cause(read(save(sample("flac") * 2)), "damaged")


def test_mp3_that_outruns_its_header(save):
    data = sample("mp3")
    at = data.index(b"Xing") + 8
    assert len(read(save(data[:at] + (20).to_bytes(4) + data[at + 4 :]))) >= 8 * RATE


@pytest.mark.parametrize("name", FORMATS)
def test_a_truncated_file_keeps_only_segments_before_the_cut(save, capfd, name):
    data = sample(name)
    whole, early = cut(save(data[: len(data) * 3 // 4]), [Span(), Span(0, 2)])
    assert_cause(whole, "truncated")
    assert_same(early, decode(data, 2))
    assert not capfd.readouterr().err


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize("filler", [b"", bytes(700)])
def test_a_hole_never_shifts_later_segments(save, capfd, name, filler):
    data = sample(name)
    at = len(data) * 2 // 3
    path = save(data[:at] + filler + data[at + 700 :])
    whole, early, late = cut(path, [Span(), Span(0, 2), Span(7, 7.5)])
    assert_cause(whole, "damaged")
    assert_cause(late, "damaged")
    assert_same(early, decode(data, 2))
    assert not capfd.readouterr().err


def test_the_mp3_decoder_does_not_print(save, capfd):
    data = bytearray(encode(speech(2), "MP3", bitrate_mode="CONSTANT", compression_level=0.5))
    at = data.index(data[:2], len(data) // 2)
    data[at + 5 : at + 13] = b"\xff" * 8
    soundfile.read(save(data))
    assert capfd.readouterr().err
    assert len(read(save(data))) == 2 * RATE
    assert not capfd.readouterr().err
    soundfile.read(save(data))
    assert capfd.readouterr().err


def test_a_tag_in_cp949_changes_nothing(save, tmp_path):
    path, title = tmp_path / "a.m4a", "제목제목".encode("cp949")
    ffmpeg(wav(speech(1)), "-c:a", "alac", "-metadata", "title=12345678", output=path)
    assert b"12345678" in path.read_bytes()
    assert_same(read(save(path.read_bytes().replace(b"12345678", title))), speech(1))


def test_m4a(save, tmp_path):
    path, stereo = tmp_path / "a.m4a", speech(130).reshape(-1, 2)
    ffmpeg(wav(stereo, channels=2), "-c:a", "alac", "-movflags", "faststart", output=path)
    assert_same(read(path, Span(channel=1)), stereo[:, 1])
    assert probe_seconds(str(path)) == 65
    assert_cause(read(save(path.read_bytes()[:500_000])), "truncated")


@pytest.mark.parametrize("format", ["adts", "webm", "oga", "asf", "ac3"])
def test_other_formats_of_ffmpeg(save, format):
    samples = read(save(ffmpeg(wav(speech(2)), "-f", format)))
    assert len(samples) == pytest.approx(2 * RATE, abs=2048)
    assert samples.std() == pytest.approx(speech(2).std(), rel=0.1)


@pytest.mark.parametrize(
    ("name", "codec"), [("a.wv", "wavpack"), ("a.avi", "pcm_s16le"), ("a.caf", "alac")]
)
def test_lossless_formats_of_ffmpeg(tmp_path, name, codec):
    ffmpeg(wav(speech(2)), "-c:a", codec, output=tmp_path / name)
    assert_same(read(tmp_path / name), speech(2))


@pytest.mark.parametrize("codec", ["pcm_u8", "pcm_s24le", "pcm_f64le", "wavpack"])
@pytest.mark.parametrize("channels", [1, 8])
def test_every_sample_type_of_ffmpeg(save, codec, channels):
    samples = (speech(1) & -256).reshape(-1, channels)
    path = save(ffmpeg(wav(samples, channels=channels), "-c:a", codec, "-f", "matroska"))
    assert_same(read(path, Span(channel=channels - 1)), samples[:, -1])


def test_opus_in_surround_equals_libsndfile(save):
    data = ffmpeg(wav(speech(6), channels=6), "-ar", "48000", "-f", "opus")
    samples = cut(save(data), [Span(channel=channel) for channel in range(6)], 48000)
    assert_same(np.transpose(samples), soundfile.read(save(data), dtype="float32")[0] * 32768)


def test_amr(save):
    frame = b"\x3c" + bytes(31)  # 20 ms at 12.2 kbit/s
    assert len(read(save(b"#!AMR\n" + 50 * frame), rate=8000)) == 8000


@pytest.mark.parametrize("name", ["a.webm", "a.wv", "a.flv"])
def test_truncated_formats_of_ffmpeg(save, tmp_path, name):
    ffmpeg(wav(speech(4)), "-ar", "48000" if name == "a.webm" else "22050", output=tmp_path / name)
    data = (tmp_path / name).read_bytes()
    assert len(read(save(data))) == pytest.approx(4 * RATE, abs=2048)
    assert_cause(read(save(data[: len(data) // 2])), "truncated")


@pytest.mark.parametrize("suffix", ["mkv", "webm", "flv"])
def test_a_cut_video_is_truncated_and_one_whose_sound_ends_early_is_not(save, tmp_path, suffix):
    picture = ["-f", "lavfi", "-i", "testsrc=duration=5:size=32x32:rate=5"]
    rate = "22050" if suffix == "flv" else "48000"
    ffmpeg(wav(speech(4)), *picture, "-ar", rate, output=tmp_path / f"a.{suffix}")
    data = (tmp_path / f"a.{suffix}").read_bytes()
    streamed = ffmpeg(data, "-c", "copy", "-f", "flv" if suffix == "flv" else "matroska")
    for whole in (data, streamed):
        assert len(read(save(whole))) == pytest.approx(4 * RATE, abs=2048)
    assert_cause(read(save(data[: len(data) * 2 // 3])), "truncated")


def test_a_cut_that_ffmpeg_takes_for_a_new_track(save, tmp_path):
    ffmpeg(wav(speech(10)), "-ar", "22050", output=tmp_path / "a.flv")
    data = (tmp_path / "a.flv").read_bytes()
    header_end = data.index(b"\xff\xf3", len(data) * 3 // 4)  # an MP3 frame starts here
    assert_cause(read(save(data[: header_end - 1])), "truncated")


def test_decoding_stops_after_the_last_span(save, monkeypatch):
    counts, frames = [], mp3._decode

    def counting(*arguments):
        for frame in frames(*arguments):
            counts.append(frame.samples)
            yield frame

    monkeypatch.setattr(mp3, "_decode", counting)
    spans = [Span(number / 40, number / 40 + 1) for number in range(2000)]
    assert len(list(read_spans(str(save(sample("mp3", 125))), spans, RATE))) == 2000
    assert sum(counts[:-1]) < 60 * RATE <= sum(counts)


@cache
def specimens():
    others = [("WAV", "PCM_24"), ("RF64", None), ("WAV", "MS_ADPCM"), ("NIST", None)]
    return [encode(speech(1), *kind) for kind in [*FORMATS.values(), *others]]


@settings(max_examples=400)
@given(
    st.integers(0, 7),
    st.integers(0, 130) | st.integers(0, 3000),
    st.integers(0, 8) | st.just(10**6),
    st.binary(max_size=8),
)
def test_any_edit_gives_samples_or_a_listed_cause(save, which, at, removed, inserted):
    data = specimens()[which]
    result = read(save(data[:at] + inserted + data[at + removed :]))
    if isinstance(result, str):
        assert result.partition(":")[0] in " ".join(asrbatch.audio.__doc__.split())
        assert len(result) < 150 and result.isprintable()
    else:
        assert np.isfinite(result).all()


@settings(max_examples=150)
@given(st.sampled_from(["flac", "vorbis", "opus"]), st.floats(0.05, 0.999), st.integers(0, 7))
def test_a_flipped_bit_is_never_read_as_other_audio(save, name, place, bit):
    data = bytearray(sample(name, 1))
    data[int(place * len(data))] ^= 1 << bit
    result = read(save(data))
    if not isinstance(result, str):
        assert_same(result, decode(sample(name, 1)))
