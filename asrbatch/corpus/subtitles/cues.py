"""What every subtitle format gives, and how neighbours are joined."""

from collections.abc import Iterable
from typing import NamedTuple


class Cue(NamedTuple):
    start: float  # seconds
    end: float
    text: str  # empty where speech was left without a transcript
    speaker: str | None = None
    channel: int | None = None


class BadSubtitles(Exception):
    """A file cannot be read as its suffix says. The message follows the file's name."""


def in_order(cues: Iterable[Cue]) -> list[Cue]:
    """By channel and time. One speaker's cues of the same span become one, without repeats."""
    texts: dict[Cue, dict[str, None]] = {}
    for cue in cues:
        texts.setdefault(cue._replace(text=""), {})[cue.text] = None
    ordered = sorted(texts, key=lambda cue: (cue.channel or 0, cue.start, cue.end))
    return [cue._replace(text=" ".join(filter(None, texts[cue]))) for cue in ordered]


def join(cues: Iterable[Cue], seconds: float) -> list[Cue]:
    """Join one speaker's neighbouring cues, which are in order, up to a length of `seconds`."""
    runs: list[tuple[Cue, list[str]]] = []
    for cue in cues:
        if runs and _may_join(runs[-1][0], cue, seconds):
            first, texts = runs[-1]
            texts.append(cue.text)
            runs[-1] = first._replace(end=max(first.end, cue.end)), texts
        else:
            runs.append((cue, [cue.text]))
    return [first._replace(text=" ".join(texts)) for first, texts in runs]


def _may_join(run: Cue, cue: Cue, seconds: float) -> bool:
    return (
        (run.speaker, run.channel) == (cue.speaker, cue.channel)
        and all(part.text and 0 <= part.start < part.end for part in (run, cue))
        and round(max(run.end, cue.end) - run.start, 6) <= seconds
    )
