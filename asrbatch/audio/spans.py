"""Cut a recording into spans while it is decoded from its start, as a rule only once."""

import heapq
import math
from collections.abc import Generator, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from asrbatch.audio.byte_reader import ByteReader
from asrbatch.audio.containers import has_clock
from asrbatch.audio.decoded import FULL_SCALE, DecodedAudio
from asrbatch.audio.formats import open_audio
from asrbatch.errors import BadAudio

MAX_OVERSHOOT_S = 0.5
# Floats may pass full scale. By this much, or on average, they are on some other scale.
_MAX_PEAK, _SUSPECT_PEAK = 32.0 * FULL_SCALE, 2.0 * FULL_SCALE
# Unrelated channels keep all their energy when they are added. Below this share, they cancel.
_MIN_ENERGY_KEPT = 0.1
# The caller holds a span's frames until it ends, though only the first minutes in memory.
_MAX_HELD_S, _MAX_SPAN_HELD_S = 2400, 300
_NEVER = 1 << 62


class Span(NamedTuple):
    """Part of a recording. The defaults take all of it."""

    start: float = 0.0  # seconds
    end: float = -1.0  # negative: to the end
    channel: int = -1  # negative: the average
    speed: float = 1.0

    @property
    def is_timed(self) -> bool:
        return self.start != 0 or self.end >= 0


_WHOLE = Span()


class Piece(NamedTuple):
    """The next samples of one span: 1-D, int16 or float32 on the int16 scale."""

    span: int
    samples: np.ndarray
    last: bool
    source_rate: int
    source_channels: int
    error: str | None = None  # why the span, its earlier pieces included, is unusable
    converted: bool = False  # these three are the DecodedAudio's
    plain_wav: bool = False
    cut_short: bool = False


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
    if len(spans) == 1:
        yield from _cut(
            open_audio(reader, name, pcm_rate, spans[0].is_timed), spans, [0], sample_rate
        )
        return
    # Times follow the file's clock, while a whole file is its samples and no more.
    groups = [list(range(len(spans)))]
    if len({span.is_timed for span in spans}) > 1 and has_clock(reader):
        groups = [[n for n in groups[0] if spans[n].is_timed == timed] for timed in (False, True)]
    passes = [chosen for group in groups for chosen in _passes(spans, group)]
    reader, fault = reader.seekable() if len(passes) > 1 else reader, None
    for chosen in passes:
        try:
            audio = open_audio(reader, name, pcm_rate, spans[chosen[0]].is_timed)
            yield from _cut(audio, spans, chosen, sample_rate)
        except BadAudio as error:  # another pass may have spans that end before it
            fault = fault or error
    if fault:
        raise fault


def _passes(spans: Sequence[Span], indices: list[int]) -> Iterator[list[int]]:
    """Divide the spans among passes over the audio, so that none has too much open at once."""
    indices = sorted(indices, key=lambda index: spans[index].start)
    while indices:
        chosen, later, held = [], [], 0.0
        unfinished: list[tuple[float, float]] = []  # a heap of ends, each with the seconds held
        for index in indices:
            start, end, _, speed = spans[index]
            if not start < end:  # it runs to the recording's end, or is refused later
                start, end = 0, math.inf
            while unfinished and unfinished[0][0] <= spans[index].start:
                held -= heapq.heappop(unfinished)[1]
            seconds = min((end - start) / speed, _MAX_SPAN_HELD_S)
            if held + seconds > _MAX_HELD_S:
                later.append(index)
            else:
                chosen.append(index)
                heapq.heappush(unfinished, (end, seconds))
                held += seconds
        yield chosen
        indices = later


def _cut(
    audio: DecodedAudio, spans: Sequence[Span], chosen: list[int], sample_rate: int
) -> Iterator[Piece]:
    rate, channels, _, blocks = audio[:4]
    if len(spans) == 1 and spans[0] == _WHOLE and channels == 1 and rate == sample_rate:
        # The commonest case. For a short clip, setting up a cut costs as much as reading.
        for samples, last in blocks:
            error = _invalid(samples)
            yield Piece(0, samples, last or bool(error), rate, 1, error, *audio[4:])
            if error:
                break
        return
    waiting = [_Cut(index, spans[index], audio, sample_rate) for index in chosen]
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

    def __init__(self, index: int, span: Span, audio: DecodedAudio, sample_rate: int) -> None:
        self.index, self._span, self._sample_rate = index, span, sample_rate
        self._rate, self._channels = audio.rate, audio.channels
        self._format = audio.converted, audio.plain_wav, audio.cut_short
        self._energy_apart = self._energy_added = 0.0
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
        last = is_end or self._stop <= after
        if not error:
            first, stop = max(self.first - position, 0), min(self._stop, after) - position
            samples = self._one_channel(block[first * channels : stop * channels])
            error = _invalid(samples)
        if not error and last and self._energy_added < _MIN_ENERGY_KEPT * self._energy_apart:
            error = "opposite phase: the channels cancel when averaged; pick one with --channel 0"
        if error:
            return Piece(self.index, np.empty(0, np.int16), True, self._rate, channels, error)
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

    def _one_channel(self, interleaved: np.ndarray) -> np.ndarray:
        channels = self._channels
        if channels == 1:
            return interleaved
        if self._span.channel >= 0:
            return interleaved[self._span.channel :: channels].copy()
        # Adding columns is many times faster than a mean along so short an axis.
        values = interleaved.astype(np.float32, copy=False)
        with np.errstate(over="ignore", invalid="ignore"):
            total = values[0::channels] + values[1::channels]
            for channel in range(2, channels):
                total += values[channel::channels]
            # Not `dot`, which may start threads.
            self._energy_apart += float(np.einsum("i,i", values, values))
            self._energy_added += float(np.einsum("i,i", total, total))
            total /= channels
        return total


def _invalid(samples: np.ndarray) -> str | None:
    if samples.itemsize == 2 or not len(samples):
        return None
    peak = max(samples.max(), -samples.min())  # both are NaN if any sample is
    if peak <= _SUSPECT_PEAK or (peak <= _MAX_PEAK and np.abs(samples).mean() <= FULL_SCALE):
        return None
    if not np.isfinite(peak):
        return "invalid samples: NaN or infinite"
    return (
        f"invalid samples: floats reach {peak / FULL_SCALE:.5g}, and full scale is 1; "
        "if they are on the int16 scale, divide them by 32768"
    )
