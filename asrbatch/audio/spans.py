"""Cut a recording into spans while it is decoded, once, from its start."""

import io
import subprocess
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from asrbatch import files
from asrbatch.errors import BadAudio


class Span(NamedTuple):
    start: float = 0.0
    end: float = -1.0
    channel: int = -1
    speed: float = 1.0


class Piece(NamedTuple):
    span: int
    samples: np.ndarray
    last: bool
    source_rate: int
    source_channels: int
    error: str | None = None


def _decode(location: str, command: bool) -> tuple[np.ndarray, int]:
    import soundfile

    try:
        data = subprocess.check_output(location, shell=True) if command else files.read(location)
        if location.endswith(".pcm"):
            return np.frombuffer(data, "<i2", len(data) // 2)[:, None], 16000
        samples, rate = soundfile.read(io.BytesIO(data), dtype="float32", always_2d=True)
    except (OSError, RuntimeError, subprocess.CalledProcessError) as error:
        raise BadAudio(f"not audio: {error}") from None
    return samples * 32768, rate


def read_spans(
    location: str, spans: Sequence[Span], sample_rate: int, *, command: bool = False
) -> Iterator[Piece]:
    import soxr

    samples, rate = _decode(location, command)
    channels = samples.shape[1]
    for index, (start, end, channel, speed) in enumerate(spans):
        if end > len(samples) / rate + 0.5 or channel >= channels:
            yield Piece(index, samples[:0, 0], True, rate, channels, "segment past the end")
            continue
        cut = samples[int(start * rate + 0.5) : None if end < 0 else int(end * rate + 0.5)]
        cut = cut.mean(1, dtype="f4") if channel < 0 else cut[:, channel].astype("f4")
        if rate * speed != sample_rate:
            cut = soxr.resample(cut, rate * speed, sample_rate)
        yield Piece(index, cut, True, rate, channels)


def probe_seconds(location: str) -> float:
    samples, rate = _decode(location, False)
    return len(samples) / rate
