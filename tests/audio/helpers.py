import io
import struct
import subprocess
from contextlib import closing
from functools import cache

import av
import numpy as np
import pytest
import soundfile
import soxr

from asrbatch.audio import Span, decode_spans
from asrbatch.audio.byte_reader import open_file
from asrbatch.audio.sources.command import CommandOutput
from asrbatch.errors import BadAudio
from tests.support import DEMO_CORPUS, need_program

RATE = 16000
WHOLE = Span()
ID3V1 = b"TAG" + b"a title".ljust(125, b"\0")
ID3V2 = b"ID3\3\0\0\0\0\2\0" + bytes(256)


@cache
def _all_speech():
    paths = sorted(DEMO_CORPUS.rglob("*.flac"))
    return np.concatenate([soundfile.read(path, dtype="int16")[0] for path in paths])


def speech(seconds, rate=RATE):
    return np.resize(_all_speech(), round(seconds * rate))


def encode(samples, format="WAV", subtype=None, rate=RATE, **settings):
    file = io.BytesIO()
    with soundfile.SoundFile(
        file, "w", rate, samples[0:1].size or 1, subtype, format=format, **settings
    ) as sound:
        for start in range(0, len(samples), RATE):  # the Vorbis encoder overflows its stack
            sound.write(samples[start : start + RATE])
    return file.getvalue()


def decode(data, seconds=None):
    """What the library alone makes of a well-formed file or its start, on the int16 scale."""
    subtype = soundfile.info(io.BytesIO(data)).subtype
    if subtype not in ("MPEG_LAYER_III", "OPUS"):
        samples, rate = soundfile.read(io.BytesIO(data), dtype="float32")
    else:
        with av.open(io.BytesIO(data)) as container:
            codec = container.streams.audio[0].codec_context
            if subtype == "OPUS":
                header, codec = codec.extradata, av.CodecContext.create("libopus", "r")
                codec.extradata, codec.options = header, {"request_sample_fmt": "flt"}
                codec.layout = "mono"
            frames = [frame for packet in container.demux() for frame in codec.decode(packet)]
        samples, rate = np.concatenate([frame.to_ndarray()[0] for frame in frames]), frames[0].rate
    samples = samples[: seconds and seconds * rate] * 32768
    return samples if rate == RATE else soxr.resample(samples, rate, RATE)  # Opus is at 48 kHz


def ffmpeg(data, *arguments, output="-"):
    command = [need_program("ffmpeg"), "-v", "error", "-i", "-", *arguments, str(output)]
    return subprocess.run(command, input=data, capture_output=True, check=True).stdout


def chunk(name, body):
    return name + struct.pack("<I", len(body)) + body + bytes(len(body) % 2)


def wav(samples, size=None, before=b"", after=b"", rate=RATE, channels=1):
    """A 16-bit WAV whose header declares `size` bytes of audio."""
    body = samples.astype("<i2").tobytes()
    size = len(body) if size is None else size
    fmt = struct.pack("<HHIIHH", 1, channels, rate, 0, 2 * channels % 65536, 16)
    head = b"WAVE" + before + chunk(b"fmt ", fmt) + b"data" + struct.pack("<I", size)
    total = min(len(head) + size + len(after), 2**32 - 1)
    return b"RIFF" + struct.pack("<I", total) + head + body + after


def read_spans(location, spans, rate, command=False, directory=".", pcm_rate=None):
    """The pieces of a file or, with `command`, of what a shell command prints."""
    with closing(CommandOutput(location, directory) if command else open_file(location)) as reader:
        yield from decode_spans(reader, "" if command else location, spans, rate, pcm_rate)


def cut(location, spans, rate=RATE, **settings):
    """Each span's samples, or its cause, after checking the order of its pieces."""
    pieces, results = [[] for _ in spans], [None] * len(spans)
    try:
        for piece in read_spans(str(location), spans, rate, **settings):
            assert results[piece.span] is None
            assert piece.samples.ndim == 1 and piece.samples.dtype in (np.int16, np.float32)
            pieces[piece.span].append(piece.samples)
            if piece.last:
                results[piece.span] = piece.error or np.concatenate(pieces[piece.span])
    except BadAudio as error:
        return [str(error) if result is None else result for result in results]
    assert all(result is not None for result in results)
    return results


def read(location, span=WHOLE, rate=RATE, **settings):
    return cut(location, [span], rate, **settings)[0]


def assert_same(result, expected):
    __tracebackhide__ = True
    if isinstance(result, str):
        pytest.fail(result)
    np.testing.assert_array_equal(result, expected)


def assert_cause(result, start):
    __tracebackhide__ = True
    assert isinstance(result, str), f"read {len(result)} samples"
    assert result.startswith(start)
