"""What a picture of one utterance shows: stored features, and the stages before them."""

import dataclasses
import math
import unicodedata
from bisect import bisect_left
from contextlib import closing
from typing import Any, NamedTuple

import numpy as np
import pyarrow.compute as pc

from asrbatch.audio.replay import read_again
from asrbatch.errors import AsrbatchError, UsageError
from asrbatch.features.extractor import Extractor
from asrbatch.options import convert
from asrbatch.recipe import Recipe
from asrbatch.report.readable import ReadableDataset, ReadableView

DEFAULT_SECONDS = 30.0
MAX_COLUMNS = 3000  # more than a screen has; a longer range shows every Nth frame
_BLOCK_VALUES = 1 << 21
# Another type of CPU rounds differently, by far less than this. Other audio differs by far more.
_SAME_AUDIO = 0.01


class Strip(NamedTuple):
    """Rows of values, evenly spaced in time."""

    values: np.ndarray
    first_s: float  # the middle of the first row
    step_s: float


@dataclasses.dataclass
class Stages:
    row: dict[str, Any]  # of the index
    start: float
    end: float
    stored: Strip
    normalized: Strip
    waveform: Strip | None = None  # the least and the greatest sample of each step
    computed: dict[Extractor, Strip] = dataclasses.field(default_factory=dict)
    notes: list[str] = dataclasses.field(default_factory=list)


def gather(
    data: ReadableDataset, id: str, start: float | None, end: float | None, audio: str | None
) -> Stages:
    recipe, row = data.recipe, _find_row(data, id)
    first_s, last_s = _time_range(row["seconds"], start, end)
    frames = _rows_between(recipe, first_s, last_s, row["frames"], 1)
    kept = _rows_between(recipe, first_s, last_s, row["spliced_frames"], recipe.subsample)
    stages = Stages(
        row,
        first_s,
        last_s,
        _strip(recipe, _read(data, row["id"], frames), frames),
        _strip(recipe, _read(data.normalized, row["id"], kept), kept, recipe.subsample),
    )
    if end is None and last_s < row["seconds"]:
        stages.notes.append(f"Only {DEFAULT_SECONDS:g} s are drawn; give start and end for others.")
    if frames.step > 1:
        stages.notes.append(f"One frame in {frames.step:,} is drawn; a shorter range shows all.")
    if absent := _add_audio(stages, recipe, frames, audio):
        stages.notes.append(f"Only what is stored is drawn: {absent}.")
    return stages


def _find_row(data: ReadableDataset, id: str) -> dict[str, Any]:
    table = data.utterances
    # A name copied from a macOS folder has its Hangul in pieces.
    for spelling in (id, *(unicodedata.normalize(form, id) for form in ("NFC", "NFD"))):
        position = pc.index(table["id"], spelling.encode(errors="replace").decode()).as_py()
        if position >= 0:
            return table.slice(position, 1).to_pylist()[0]
    if id in data.skipped:
        raise UsageError(f"{id!r} was skipped ({data.skipped[id]}), so it has no features to draw")
    ids = table["id"]
    after = bisect_left(ids, id, key=lambda known: known.as_py())
    near = " and ".join(map(repr, ids[max(0, after - 1) : after + 1].to_pylist()))
    raise UsageError(f"there is no utterance {id!r}; ids near it: {near or 'none'}")


def _time_range(seconds: float, start: float | None, end: float | None) -> tuple[float, float]:
    first = 0.0 if start is None else convert("start", float, start)
    last = first + DEFAULT_SECONDS if end is None else convert("end", float, end)
    if not 0 <= first < min(last, seconds):
        raise UsageError(
            f"the utterance lasts {seconds:g} s; give a start within it, and an end after the start"
        )
    return first, min(last, seconds)


def _rows_between(recipe: Recipe, start: float, end: float, count: int, subsample: int) -> range:
    """The rows that cover a time range: at least one, and at most MAX_COLUMNS."""
    first, last = (
        (t - recipe.front_end.first_frame_seconds) / (recipe.frame_seconds * subsample)
        for t in (start, end)
    )
    low = min(max(0, math.floor(first)), count - 1)
    high = min(max(low, math.ceil(last)) + 1, count)
    return range(low, high, math.ceil((high - low) / MAX_COLUMNS))


def _strip(recipe: Recipe, values: np.ndarray, rows: range, subsample: int = 1) -> Strip:
    row_s = recipe.frame_seconds * subsample
    return Strip(
        values, recipe.front_end.first_frame_seconds + rows.start * row_s, rows.step * row_s
    )


def _read(view: ReadableView, id: str, rows: range) -> np.ndarray:
    at_once = max(1, _BLOCK_VALUES // (view.dim * rows.step))
    blocks = (rows[n : n + at_once] for n in range(0, len(rows), at_once))
    return np.concatenate([view.read(id, b[0], b[-1] + 1)[:: b.step].copy() for b in blocks])


def _add_audio(stages: Stages, recipe: Recipe, frames: range, moved_to: str | None) -> str | None:
    """Add the waveform and the other stages' features, or say why there are none."""
    own, row = recipe.front_end, stages.row
    if not own.has_audio:
        return "the features came from a Kaldi archive, without audio"
    envelope = _Envelope(stages.start, stages.end, own.sample_rate)
    computing = {s: _Frames(s, row["id"], frames) for s in own.stages() if s.is_light}
    location = moved_to or row["audio"] or row["container"]
    try:
        # From the start, as the run did: seeking changes MP3's samples, and dither counts frames.
        with closing(read_again(row, own.sample_rate, moved_to, row["source_rate"])) as pieces:
            for piece in pieces:
                if piece.error:
                    return f"{location} has changed since the run ({piece.error})"
                envelope.feed(piece.samples)
                for each in computing.values():
                    each.feed(piece.samples, piece.last)
                if envelope.full and all(each.full for each in computing.values()):
                    break
    except UsageError as error:
        return str(error)
    except AsrbatchError as error:
        cause = str(error).partition("; ")[0]
        return f"{location} cannot be read ({cause}). If it has moved, give its place as audio"
    again = computing.pop(own, None)
    if again and not (again.full and _agree(again.values(), stages.stored.values, own)):
        return f"{location} is not the audio that the run read"
    stages.waveform = envelope.strip()
    stages.computed = {s: _strip(recipe, each.values(), frames) for s, each in computing.items()}
    return None


def _agree(computed: np.ndarray, stored: np.ndarray, front_end: Extractor) -> bool:
    stored = stored[:, : front_end.dim]
    if front_end.removes_mean or front_end.normalizer([computed]):
        # A step over the utterance shifts, scales or floors each column, which keeps its order.
        stored = np.take_along_axis(stored, computed.argsort(axis=0), axis=0)
        computed = np.sort(stored, axis=0)
    return bool(abs(computed - stored).mean() <= _SAME_AUDIO * abs(computed).mean())


class _Frames:
    """Keeps the wanted frames of a front end, while the audio goes by."""

    def __init__(self, front_end: Extractor, id: str, wanted: range) -> None:
        self._stream = front_end.raw_stream(id)
        self._waiting, self._position = np.array(wanted), 0
        self._kept: list[np.ndarray] = []

    @property
    def full(self) -> bool:
        return not len(self._waiting)

    def feed(self, samples: np.ndarray, last: bool) -> None:
        frames = self._stream.feed(samples, last)
        due = np.searchsorted(self._waiting, self._position + len(frames))
        self._kept.append(frames[self._waiting[:due] - self._position])
        self._waiting, self._position = self._waiting[due:], self._position + len(frames)

    def values(self) -> np.ndarray:
        return np.concatenate(self._kept)


class _Envelope:
    """Keeps the extremes of each step of a time range, so that no click is lost."""

    def __init__(self, start: float, end: float, rate: int) -> None:
        self._rate, self._position, self._first = rate, 0, int(start * rate)
        self._stop = max(round(end * rate), self._first + 1)
        self._step = math.ceil((self._stop - self._first) / MAX_COLUMNS)
        self._extremes = np.full((math.ceil((self._stop - self._first) / self._step), 2), np.nan)

    @property
    def full(self) -> bool:
        return self._position >= self._stop

    def feed(self, samples: np.ndarray) -> None:
        skipped = max(0, self._first - self._position)
        wanted = samples[skipped : max(0, self._stop - self._position)]
        column, within = divmod(self._position + skipped - self._first, self._step)
        self._position += len(samples)
        if len(wanted):
            starts = np.arange(-within, len(wanted), self._step).clip(0)
            least, greatest = self._extremes[column : column + len(starts)].T
            np.fmin(least, np.minimum.reduceat(wanted, starts), out=least)
            np.fmax(greatest, np.maximum.reduceat(wanted, starts), out=greatest)

    def strip(self) -> Strip:
        middle = self._first + (self._step - 1) / 2
        return Strip(self._extremes, middle / self._rate, self._step / self._rate)
