import os
import struct
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from asrbatch.audio import Span, probe_seconds
from tests.audio.helpers import (
    ID3V1,
    ID3V2,
    RATE,
    assert_cause,
    assert_same,
    chunk,
    cut,
    decode,
    encode,
    ffmpeg,
    read,
    read_spans,
    speech,
    wav,
)
from tests.support import need_program

PLACEHOLDERS = [0, 0xFFFFFFFF, 0xFFFFFFDB, 0x7FFFF000, 0x7FFFFFFF, 0x80000000, 0x7FFF0000, 10**9]
LIST = chunk(b"LIST", b"INFO" + chunk(b"INAM", b"a title\0"))
APE = b"".join(b"APETAGEX" + struct.pack("<IIII8x", 2000, 32, 0, flag << 29) for flag in (5, 4))
COVER = np.random.default_rng(0).bytes(200_001)
TRAILERS = {
    "none": b"",
    "list": LIST,
    "cover": chunk(b"id3 ", COVER) + LIST,
    "id3v1": LIST + ID3V1,
    "ape": APE + ID3V1,
}


@pytest.mark.parametrize("subtype", ["PCM_16", "PCM_24", "PCM_32", "FLOAT", "DOUBLE"])
@pytest.mark.parametrize(
    ("format", "endian"), [("WAV", "FILE"), ("WAV", "BIG"), ("WAVEX", "FILE"), ("RF64", "FILE")]
)
def test_one_signal_is_the_same_in_every_sample_format(save, subtype, format, endian):
    signal = np.append(speech(1), np.int16([-32768, 32767, -1]))
    stored = signal / 32768 if subtype in ("FLOAT", "DOUBLE") else signal
    assert_same(read(save(encode(stored, format, subtype, endian=endian))), signal)


@pytest.mark.parametrize(
    ("format", "subtype", "endian"),
    [
        *(("WAV", name, "FILE") for name in ("PCM_U8", "ULAW", "ALAW", "IMA_ADPCM", "MS_ADPCM")),
        *(("NIST", name, "FILE") for name in ("PCM_S8", "PCM_16", "PCM_32", "ULAW", "ALAW")),
        *((name, "PCM_24", "BIG") for name in ("WAV", "NIST", "AIFF", "AU", "CAF")),
        *((name, "PCM_24", "FILE") for name in ("WAV", "W64")),
        *(("WAV", name, "FILE") for name in ("GSM610", "G721_32", "NMS_ADPCM_16")),
        ("CAF", "ALAC_16", "FILE"),
    ],
)
def test_other_codings_equal_libsndfile(save, format, subtype, endian):
    data = encode(speech(1) / 40000, format, subtype, endian=endian)
    assert_same(read(save(data)), decode(data))


@pytest.mark.parametrize("trailer", TRAILERS)
@pytest.mark.parametrize("size", [None, *PLACEHOLDERS])
def test_placeholders_and_tags_give_the_audio_that_is_there(save, size, trailer):
    path = save(wav(speech(1), size, after=TRAILERS[trailer]))
    assert_same(read(path), speech(1))


@pytest.mark.parametrize("size", [None, 0, 3200])
@pytest.mark.parametrize("seconds", [60, 59.9, 150])
def test_tags_are_no_audio_at_the_edge_of_a_block(save, seconds, size):
    path = save(wav(speech(seconds), size, after=TRAILERS["cover"]))
    assert_same(read(path), speech(seconds))


def test_a_placeholder_allocates_nothing(save):
    path = save(wav(speech(1), 0x7FFFF000))
    tracemalloc.start()
    read(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1e6
    assert probe_seconds(str(path)) == 1


@pytest.mark.parametrize("size", [0, 0xFFFFFFFF])
def test_placeholder_in_a_compressed_wav(save, size):
    data = encode(speech(1), "WAV", "IMA_ADPCM")
    at = data.index(b"data") + 4
    streamed = data[:at] + struct.pack("<I", size) + data[at + 4 :] + LIST
    assert_same(read(save(streamed)), decode(data))


@pytest.mark.parametrize("size", [0, 0xFFFFFFFF, 2**63 - 1, 2**64 - 1])
def test_placeholder_in_rf64(save, size):
    data = encode(speech(1), "RF64")
    assert_same(read(save(data[:28] + struct.pack("<Q", size) + data[36:])), speech(1))


@pytest.mark.parametrize("options", ["-b 24 -B", "-b 32", "-e float", "-t sph", "-t aiff"])
def test_files_that_sox_streams(save, options):
    command = f"{need_program('sox')} -t s16 -r 16000 - -t wav {options} -"
    done = subprocess.run(command.split(), input=speech(1).tobytes(), capture_output=True)
    assert_same(read(save(done.stdout)), speech(1))


@pytest.mark.parametrize("format", ["wav", "caf", "w64", "au", "aiff"])
def test_files_that_ffmpeg_streams(save, format):
    assert_same(read(save(ffmpeg(wav(speech(1)), "-f", format))), speech(1))


@pytest.mark.parametrize("size", [10**7, 10**7 - 36, 2**24, 2**26 - 44])
def test_a_round_length_is_a_placeholder_but_its_neighbour_is_not(save, size):
    assert_same(read(save(wav(speech(30), size))), speech(30))
    assert_cause(read(save(wav(speech(30), size + 1000))), "truncated")


def test_a_placeholder_for_the_whole_file_covers_its_audio_too(save):
    data = wav(speech(1), 10 * RATE)
    assert_cause(read(save(data)), "truncated")
    assert_same(read(save(data[:4] + b"\xff" * 4 + data[8:])), speech(1))


def test_a_caf_header_that_leads_to_no_audio(save):
    data = encode(speech(1), "CAF")
    assert_cause(read(save(data[: data.index(b"data") + 5])), "truncated")
    assert_cause(read(save(data[:8] + bytes(20_000))), "damaged")


@pytest.mark.parametrize("size", [RATE, RATE + 1])
def test_audio_beyond_a_stale_length_is_kept(save, size):
    assert_same(read(save(wav(speech(3), size))), speech(3))


@pytest.mark.parametrize(
    "padding", [b"\0", bytes(50_000), b"\1" * 300, ID3V2 * 40, b"<note/>" * 999, COVER], ids=len
)
def test_padding_after_the_declared_end_is_no_audio(save, padding):
    assert_same(read(save(wav(speech(1)) + padding)), speech(1))


def test_joined_wav_files_are_not_read_as_the_first(save):
    assert_cause(read(save(wav(speech(1)) * 2)), "damaged: a second file")


@pytest.mark.parametrize(
    ("format", "subtype"),
    [
        *((name, None) for name in ("WAV", "RF64", "NIST", "AIFF", "AU", "W64", "CAF")),
        ("WAV", "IMA_ADPCM"),
    ],
)
def test_a_truncated_file_keeps_only_segments_before_the_cut(save, format, subtype):
    data = encode(speech(4), format, subtype)
    whole, early, late = cut(save(data[: len(data) // 2]), [Span(), Span(0, 1), Span(1.5, 2.2)])
    assert_cause(whole, "truncated: holds")
    assert_cause(late, "truncated: holds")
    assert_same(early, decode(data)[:RATE])


def test_a_length_that_counts_the_header_too_is_no_truncation(save):
    assert_same(read(save(wav(speech(1), 2 * RATE + 44))), speech(1))


@pytest.mark.parametrize("name", ["a.pcm", "A.PCM"])
def test_headerless_pcm(save, name):
    samples = np.append(np.int16([-1025, 0x4490]), speech(1)[:398])  # starts like an MP3
    assert_same(read(save(samples.tobytes() + b"\7", name)), samples)
    assert_same(read(save(speech(130).tobytes(), name)), speech(130))
    assert_same(read(save(wav(samples), name)), samples)


def sphere(samples, **changes):
    fields = {"sample_count": len(samples), "sample_rate": RATE, "sample_byte_format": "01"}
    lines = [f"{name} -i {value}" for name, value in (fields | changes).items()]
    head = "\n".join(["NIST_1A", "   1024", *lines, "end_head\n"])
    return head.encode().ljust(1024) + samples.tobytes()


def test_shorten_is_named_with_its_remedy(save):
    cause = read(save(sphere(speech(1), sample_coding="pcm,embedded-shorten-v2.00")))
    assert_cause(cause, "unsupported format: SPHERE compressed with shorten")
    assert "sph2pipe" in cause


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf, 1e20, 3e38])
@pytest.mark.parametrize("format", ["WAV", "AIFF"])
@pytest.mark.filterwarnings("error")
def test_an_invalid_sample_spoils_only_the_spans_that_hold_it(save, value, format):
    samples = speech(2) / 32768
    samples[RATE + 5] = value
    path = save(encode(samples, format, "FLOAT"))
    assert_cause(read(path), "invalid samples")
    first, second = cut(path, [Span(0, 1), Span(1, 2, speed=0.9)])
    assert_same(first, speech(1))
    assert_cause(second, "invalid samples")


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "empty file"),
        (b"some text\n" * 99, "not audio"),
        (bytes(99_999), "not audio"),
        (np.random.default_rng(0).bytes(99_999), "not audio"),
        (speech(5).tobytes(), "not audio"),
        (b"version https://git-lfs.github.com/spec/v1\n", "not audio: a Git LFS pointer"),
        (wav(speech(1))[:30], "truncated"),
        (wav(speech(1))[:44], "truncated"),
        (wav(speech(1))[:36] + bytes(99_999), "damaged"),
        (wav(speech(1)).replace(b"\1\0\1\0", b"\x61\1\1\0", 1), "unsupported format"),
        *((wav(speech(1), rate=rate), "beyond the limits") for rate in (0, 999, 768_001)),
        *((wav(speech(1), channels=count), "beyond the limits") for count in (0, 257)),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_causes(save, data, cause):
    assert_cause(read(save(data)), cause)


def test_paths_that_are_no_files(tmp_path):
    os.mkfifo(tmp_path / "fifo")
    (tmp_path / "loop").symlink_to("loop")
    assert_cause(read(tmp_path / "absent.wav"), "missing file")
    assert_cause(read(tmp_path / "loop"), "unreadable file")
    assert_cause(read(tmp_path / "fifo"), "not audio")
    assert_cause(read(tmp_path), "not audio")


def test_a_short_file_is_one_piece_even_without_samples(save):
    for seconds in (0, 1, 59):
        (piece,) = read_spans(str(save(wav(speech(seconds), after=LIST))), [Span()], RATE)
        assert len(piece.samples) == seconds * RATE
        assert piece[2:] == (True, RATE, 1, None, False, True, False)


def test_plain_wav_loads_no_decoder(save):
    script = (
        "import sys; from asrbatch.audio import *; from asrbatch.audio.byte_reader import *;"
        "list(decode_spans(open_file(sys.argv[1]), sys.argv[1], [Span()], 16000));"
        "assert not {'soundfile', 'soxr', 'av', 'miniaudio', 'fsspec', 'numba'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script, save(wav(speech(1)))], check=True)


chunks = st.lists(
    st.builds(chunk, st.sampled_from([b"LIST", b"bext", b"cue ", b"_PMX"]), st.binary(min_size=1)),
    max_size=3,
).map(b"".join)


@given(chunks, chunks, st.sampled_from([None, *PLACEHOLDERS]), st.integers(1, 3), st.integers(0))
def test_any_chunks_around_any_samples(save, before, after, size, channels, seed):
    random = np.random.default_rng(seed)
    samples = random.integers(-32768, 32768, (random.integers(3000), channels), np.int16)
    path = save(wav(samples, size, before, after, channels=channels))
    assert_same(read(path, Span(channel=channels - 1)), samples[:, -1])


@given(st.integers(0, 999), st.integers(1, 4), st.sampled_from(["01", "10"]), st.booleans())
def test_any_sphere_header(save, frames, channels, byte_format, counted):
    samples = speech(1)[: frames * channels].reshape(frames, channels)
    stored = samples.astype("<i2" if byte_format == "01" else ">i2")
    fields = {"sample_byte_format": byte_format, "sample_count": frames * counted}
    path = save(sphere(stored, channel_count=channels, **fields))
    assert_same(read(path, Span(channel=0)), samples[:, 0])
