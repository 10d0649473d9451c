"""SRT and WebVTT: text that was written to be shown, brought back to what was said."""

import html
import re
from collections.abc import Iterable
from itertools import pairwise
from typing import NamedTuple

from asrbatch.corpus.subtitles.cues import BadSubtitles, Cue

_TIMES = re.compile(r"(?m)^.*\d[:：]\d.*(?:->|→|[–—]>).*$")
_MARKUP = re.compile(
    r"<rt\b[^<>]*>[^<]*"  # a reading aid above the text
    r"|</?[A-Za-z][^<>]*>|<[\d:.]+>|\{\\[^{}]*\}|\{/?[biu]\}"
)
_UNSPOKEN = re.compile(r"\[[^\[\]]*\]|［[^［］]*］|【[^【】]*】")  # a sound amid the words
_SIGNS = re.compile(r"[♪♫\u200e\u200f\u202a-\u202e]")
_NAME = re.compile(r"([^\W\d][\w.'’()-]*(?:(?: |, (?![a-z]))[\w.'’()/-]+){0,4}): +(?=\S)")
_NUMBERED = re.compile(r"(?i:speaker)(?:[ _]?\d+|[ _][A-Z])")  # as a diarizer names them
_LINE_BREAK = re.compile(r"\n|\\N|<br\s*/?>")
_VOICE = re.compile(r"<v(?:\.[^\s>]*)?\s+([^<>]+)>")
_CHANGE_OF_SPEAKER = re.compile(
    rf"(?:\[([^\[\]]+)\]:|[\[(]({_NUMBERED.pattern})[\])]:?|>>+|[—―]+|[-–](?!\d))\s*"
)
_SOUND = re.compile(rf"(?:\s*(?:{_UNSPOKEN.pattern}|\([^()]*\)|（[^（）]*）))+")  # such as [Music]
_INSTANT_S = 0.05


class _Caption(NamedTuple):
    start: float
    end: float
    lines: list[str]
    speaker: str | None
    has_turn: bool  # whether a name or a dash marks a change of speaker in it
    ahead: int | None  # how many characters follow its underlined word, if it has one


def read_srt(text: str) -> list[Cue]:
    import srt

    text = "\n".join(map(str.strip, text.split("\n"))).strip() + "\n"
    if frames := re.search(r"(?m)^\d+(:\d\d){3} *-->.*", text):  # of a rate that is not given
        raise _unreadable(frames[0])
    # The parser would take the 5 in 00:00:01,5 for 5 ms.
    text = _TIMES.sub(lambda line: re.sub(r"(?<=:\d\d[,.])\d+", _milliseconds, line[0]), text)
    try:
        parsed = list(srt.parse(text)) if text.strip() else []
    except srt.SRTParseError as error:
        raise _unreadable(error.unmatched_content) from None
    except (ValueError, OverflowError):
        raise BadSubtitles("holds a time that cannot be read") from None
    for cue in parsed:  # it takes a cue with broken times for more text
        if broken := _TIMES.search(cue.content) or re.search(r"(?m)^\d+:\d\d:\d\d,.*", cue.content):
            raise _unreadable(broken[0])
    return as_spoken(
        Cue(cue.start.total_seconds(), cue.end.total_seconds(), cue.content) for cue in parsed
    )


def _milliseconds(digits: re.Match) -> str:
    return digits[0].ljust(3, "0")[:3]


def read_vtt(text: str) -> list[Cue]:
    import webvtt

    # YouTube starts a cue with a line of one space, which the parser takes for the cue's end.
    text = re.sub(r"(-->.*\n)[ \t]+\n(?!.*-->|.*\n.*-->)", r"\1", text.strip())
    try:
        parsed = webvtt.from_string(text).captions if text else []
    except (webvtt.errors.MalformedFileError, webvtt.errors.MalformedCaptionError) as error:
        raise BadSubtitles(f"is not WebVTT ({error})") from None
    # It passes over whatever it cannot read.
    header, *blocks = re.split(r"\n\s*\n", text)
    blocks = [block for block in blocks if not block.startswith(("NOTE", "STYLE", "REGION"))]
    if len(blocks) != len(parsed) or any(block.count("-->") > 1 for block in blocks):
        odd = (b for b in blocks if len(re.findall(r"\.\d+\s*-->\s*[\d:]+\.\d", b)) != 1)
        raise _unreadable(next(odd, header))
    return as_spoken(Cue(_seconds(cue.start), _seconds(cue.end), cue.raw_text) for cue in parsed)


def _seconds(time: str) -> float:
    hours, minutes, seconds = map(float, time.split(":"))
    return round(3600 * hours + 60 * minutes + seconds, 3)


def _unreadable(text: str) -> BadSubtitles:
    return BadSubtitles(f"has a cue that cannot be read, at {' '.join(text.split())[:80]!r}")


def _caption(start: float, end: float, text: str) -> _Caption:
    voices = {html.unescape(name).strip() for name in _VOICE.findall(text)}
    lines = list(filter(None, map(_plain, _LINE_BREAK.split(text))))
    marks = list(map(_CHANGE_OF_SPEAKER.match, lines))
    names = [(mark[1] or mark[2] or "").strip() if mark else "" for mark in marks]
    if any(names):  # lines above the first name are someone else's
        voices |= {names[0], *filter(None, names)}
    lines = [line[mark.end() :] if mark else line for line, mark in zip(lines, marks, strict=True)]
    speaker = voices.pop() if len(voices) == 1 else None
    ahead = len(_plain(text.rpartition("</u>")[2])) if "</u>" in text else None
    return _Caption(start, end, list(filter(None, lines)), speaker, any(marks), ahead)


def _plain(text: str) -> str:
    text = html.unescape(_MARKUP.sub("", text)).replace("\\h", " ")
    return " ".join(_SIGNS.sub("", text).split())


def as_spoken(shown: Iterable[Cue]) -> list[Cue]:
    """A file's cues, without what is there only to be seen."""
    captions = _without_highlights(_caption(cue.start, cue.end, cue.text) for cue in shown)
    captions = _with_turns(_without_names(captions))
    carried = [0, *(_carried_lines(*pair) for pair in pairwise(captions))][: len(captions)]
    # In a file whose captions do not roll, a repeated line was said twice.
    could_roll = [n for n, c in zip(carried, captions, strict=True) if n or len(c.lines) > 1]
    rolls = 2 * sum(map(bool, could_roll)) >= len(could_roll)
    cues = []
    for (start, end, lines, speaker, *_), repeated in zip(captions, carried, strict=True):
        said = " ".join(line for line in lines[repeated * rolls :] if not _SOUND.fullmatch(line))
        said = " ".join(_UNSPOKEN.sub("", said).split())
        if said and not _SOUND.fullmatch(said):
            cues.append(Cue(start, end, said, speaker))
    return _without_lingering(cues)


def _without_highlights(captions: Iterable[_Caption]) -> list[_Caption]:
    """Whisper's --highlight_words shows a caption anew for each word, and plain in the pauses."""
    merged: list[_Caption] = []
    for caption in captions:
        last = merged[-1] if merged else None
        if (
            last
            and last.ahead
            and (caption.ahead or 0) < last.ahead  # if the line moves back, it was said again
            and (last.lines, last.speaker) == (caption.lines, caption.speaker)
            and abs(caption.start - last.end) <= _INSTANT_S
        ):
            ahead = last.ahead if caption.ahead is None else caption.ahead
            merged[-1] = last._replace(end=caption.end, ahead=ahead)
        else:
            merged.append(caption)
    return merged


def _with_turns(captions: list[_Caption]) -> list[_Caption]:
    """A diarizer's label that is written only where the speaker changes holds until the next.

    Other names do not: subtitles for the deaf name only those who cannot be seen.
    """
    labels = [caption.speaker for caption in captions if caption.speaker]
    if not all(map(_NUMBERED.fullmatch, labels)) or any(a == b for a, b in pairwise(labels)):
        return captions
    named = captions[:1]
    for caption in captions[1:]:
        goes_on = named[-1].speaker and not (caption.speaker or caption.has_turn)
        named.append(caption._replace(speaker=named[-1].speaker) if goes_on else caption)
    return named


def _without_names(captions: list[_Caption]) -> list[_Caption]:
    """`Name: words` gives the speaker if nearly all captions start so, as Zoom's do, or if several
    names alone are in capitals, as in subtitles for the deaf. `Speaker 1:` always does."""
    firsts = [_NAME.match(c.lines[0]) for c in captions if c.lines and not c.speaker]
    is_usual = sum(map(bool, firsts)) >= max(2, 0.8 * len(captions))

    def name_in(line: str, number: int) -> re.Match | None:
        name = _NAME.match(line)
        in_capitals = name and name[1].isupper() and not line.isupper()
        return name if in_capitals or is_numbered(name) or (is_usual and not number) else None

    def is_numbered(name: re.Match | None) -> bool:
        return bool(name and _NUMBERED.fullmatch(name[1]))

    def without(caption: _Caption, names: list[re.Match | None]) -> _Caption:
        pairs = zip(caption.lines, names, strict=True)
        lines = [line[name.end() :] if name else line for line, name in pairs]
        speaker = names[0][1] if names[0] and not any(names[1:]) else None
        return caption._replace(lines=lines, speaker=caption.speaker or speaker, has_turn=True)

    found = [[name_in(line, number) for number, line in enumerate(c.lines)] for c in captions]
    every = [name for names in found for name in names if name]
    if len(every) < 2 and not any(map(is_numbered, every)):
        return captions
    return [
        without(c, names) if any(names) else c for c, names in zip(captions, found, strict=True)
    ]


def _carried_lines(before: _Caption, caption: _Caption) -> int:
    """How many of a caption's first lines are the last ones of the caption before it."""
    if caption.start - before.end > _INSTANT_S:
        return 0
    # Only a caption that is shown for an instant adds nothing of its own.
    most = len(caption.lines) - (caption.end - caption.start > _INSTANT_S)
    counts = range(min(most, len(before.lines)), 0, -1)
    return next((count for count in counts if before.lines[-count:] == caption.lines[:count]), 0)


def _without_lingering(cues: list[Cue]) -> list[Cue]:
    """YouTube's other form keeps each line on screen while the next is spoken."""
    lingers = [a.speaker == b.speaker and a.start < b.start < a.end for a, b in pairwise(cues)]
    if sum(lingers) < max(2, len(lingers) / 2):
        return cues
    pairs = zip(pairwise(cues), lingers, strict=True)
    return [a._replace(end=b.start) if cut else a for (a, b), cut in pairs] + cues[-1:]
