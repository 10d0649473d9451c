"""Cut a recording into spans while it is decoded, once, from its start."""

import math
from collections.abc import Generator, Sequence
from typing import Any, NamedTuple

import numpy as np

from asrbatch.audio.byte_reader import ByteReader
from asrbatch.audio.decoded import FULL_SCALE, DecodedAudio
from asrbatch.audio.formats import open_audio

MAX_OVERSHOOT_S = 0.5
# Float files on the int16 scale exist. Far above that, a frame's power overflows float32.
MAX_AMPLITUDE = 65536.0 * FULL_SCALE
_NEVER = 1 << 62


class Span(NamedTuple):
    """Part of a recording. The defaults take all of it."""

    start: float = 0.0  # seconds
    end: float = -1.0  # negative: to the end
    channel: int = -1  # negative: the average
    speed: float = 1.0


_WHOLE = Span()


class Piece(NamedTuple):
    """The next samples of one span: 1-D, int16 or float32 on the int16 scale."""

    span: int
    samples: np.ndarray
    last: bool
    source_rate: int
    source_channels: int
    error: str | None = None  # why the span, its earlier pieces included, is unusable
    converted: bool = False  # these two are the DecodedAudio's
    plain_wav: bool = False


def decode_spans(
    reader: ByteReader,
    name: str,
    spans: Sequence[Span],
    sample_rate: int,
    pcm_rate: int | None = None,
) -> Generator[Piece, None, None]:
    """Each span's samples at `sample_rate`, in pieces of about a minute at most.

    The pieces of spans that overlap may interleave, and may share memory. Decoding stops after
    the last span. A recording that cannot be read raises BadAudio, and spans that have ended by
    then are good. `pcm_rate` is the rate of headerless audio.
    """
    recording = open_audio(reader, name, pcm_rate)
    rate, channels, _, blocks, converted, plain_wav = recording
    if len(spans) == 1 and spans[0] == _WHOLE and channels == 1 and rate == sample_rate:
        # The commonest case. For a short clip, setting up a cut costs as much as reading.
        for samples, last in blocks:
            error = _invalid(samples)
            yield Piece(0, samples, last or bool(error), rate, 1, error, converted, plain_wav)
            if error:
                break
        return
    waiting = [_Cut(index, span, recording, sample_rate) for index, span in enumerate(spans)]
    if len(waiting) > 1:
        waiting.sort(key=lambda cut: (cut.first, cut.index), reverse=True)
    begun: list[_Cut] = []
    position = 0
    for samples, is_end in blocks:
        after = position + len(samples) // channels
        while waiting and (is_end or waiting[-1].first < after):
            begun.append(waiting.pop())
        due, begun = begun, []
        for cut in due:
            piece = cut.take(samples, position, after, is_end)
            if not piece.last:
                begun.append(cut)
            yield piece
        if not (is_end or begun or waiting):
            return
        position = after


class _Cut:
    """One span on its way through the blocks of a recording."""

    def __init__(self, index: int, span: Span, recording: DecodedAudio, sample_rate: int) -> None:
        self.index, self._span, self._sample_rate = index, span, sample_rate
        self._rate, self._channels = recording.rate, recording.channels
        self._format = recording.converted, recording.plain_wav
        self._resampler: Any = None
        self._error = None
        self.first, self._stop = 0, _NEVER
        start, end, channel, _ = span
        if not (0 <= start < math.inf and (end < 0 or end > start)):
            self._error = f"bad segment: from {start:g} s to {end:g} s"
        elif channel >= self._channels:
            self._error = f"no such channel: {channel}; the audio has {self._channels}, from 0"
        else:
            # Half a sample rounds up, as in extract-segments.
            self.first = int(min(start * self._rate + 0.5, _NEVER))
            if end >= 0:
                self._stop = int(min(end * self._rate + 0.5, _NEVER))

    def take(self, block: np.ndarray, position: int, after: int, is_end: bool) -> Piece:
        """This span's share of `block`, which holds the frames from `position` to `after`."""
        channels = self._channels
        error = self._error or (self._overshoot(after / self._rate) if is_end else None)
        if not error:
            first, stop = max(self.first - position, 0), min(self._stop, after) - position
            samples = _one_channel(block[first * channels : stop * channels], channels, self._span)
            error = _invalid(samples)
        if error:
            return Piece(self.index, np.empty(0, np.int16), True, self._rate, channels, error)
        last = is_end or self._stop <= after
        if self._rate * self._span.speed != self._sample_rate:
            samples = self._resample(samples, last)
        return Piece(self.index, samples, last, self._rate, channels, None, *self._format)

    def _overshoot(self, seconds: float) -> str | None:
        start, end, _, _ = self._span
        if start > seconds:
            return f"segment past the end: starts at {start:.10g} s of {seconds:.3f} s of audio"
        if end - seconds > MAX_OVERSHOOT_S + 1e-9:
            return f"segment past the end: ends at {end:.10g} s of {seconds:.3f} s of audio"
        return None

    def _resample(self, samples: np.ndarray, last: bool) -> np.ndarray:
        import soxr

        # Rounded, since 16000 * 1.1 is not quite 17600.
        rate = round(self._rate * self._span.speed, 6)
        samples = samples.astype(np.float32, copy=False)
        if last and not self._resampler:
            return soxr.resample(samples, rate, self._sample_rate)  # the same bits, a little sooner
        resampler = self._resampler or soxr.ResampleStream(rate, self._sample_rate, 1)
        self._resampler = None if last else resampler
        return resampler.resample_chunk(samples, last)


def _one_channel(interleaved: np.ndarray, channels: int, span: Span) -> np.ndarray:
    if channels == 1:
        return interleaved
    if span.channel >= 0:
        return interleaved[span.channel :: channels].copy()
    # Adding columns is many times faster than a mean along so short an axis.
    values = interleaved.astype(np.float32, copy=False)
    with np.errstate(over="ignore", invalid="ignore"):
        total = values[0::channels] + values[1::channels]
        for channel in range(2, channels):
            total += values[channel::channels]
        total /= channels
    return total


def _invalid(samples: np.ndarray) -> str | None:
    if samples.itemsize == 2 or not len(samples):
        return None
    peak = max(samples.max(), -samples.min())  # both are NaN if any sample is
    if peak <= MAX_AMPLITUDE:
        return None
    return f"invalid samples: {'far above full scale' if np.isfinite(peak) else 'NaN or infinite'}"
