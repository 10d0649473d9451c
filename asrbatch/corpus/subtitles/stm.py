"""NIST's STM: lines of `RECORDING CHANNEL SPEAKER START END [<LABELS>] WORDS`."""

import re

from asrbatch.corpus.subtitles.cues import BadSubtitles, Cue

_TIME = r"(-?[\d.]*\d\.?(?:e-?\d+)?)"
_LINE = re.compile(rf"(\S+)\s+(\S+)\s+(\S+)\s+{_TIME}\s+{_TIME}(?:\s+(?!<unk>)<[^<>]*>)?(\s.*)?")
# TED-LIUM's pauses, noises, numbers of pronunciations, and the segment's name at the end.
_MARKUP = re.compile(r"<sil>|\{[A-Z]+\}|(?<=\S)\(\d\)|\(\S+-[\d.]+-[\d.]+-\S+\)$")
_IGNORED = "ignore_time_segment_in_scoring"


def read_stm(text: str) -> dict[str, list[Cue]]:
    """The cues of each recording that the file names."""
    rows: dict[str, list[tuple[str, Cue]]] = {}
    for number, line in enumerate(map(str.strip, text.split("\n")), 1):
        if not line or line.startswith(";;"):
            continue
        try:
            fields = match.groups("") if (match := _LINE.fullmatch(line)) else ()
            recording, channel, speaker, start, end, words = fields
            words = "" if _IGNORED in words.lower() else " ".join(_MARKUP.sub("", words).split())
            cue = Cue(float(start), float(end), words, speaker)
        except ValueError:
            raise BadSubtitles(
                f"line {number} is not RECORDING CHANNEL SPEAKER START END WORDS"
            ) from None
        rows.setdefault(recording, []).append((channel.upper(), cue))
    return {recording: _with_channels(found) for recording, found in rows.items()}


def _with_channels(rows: list[tuple[str, Cue]]) -> list[Cue]:
    """Channels are letters or count from 1. Files that know of no channels put 1 everywhere."""
    names = {name for name, _ in rows}
    numbers = {name: "AB".index(name) for name in names & {"A", "B"}}
    if names not in ({"0"}, {"1"}):
        numbers |= {name: int(name) - ("0" not in names) for name in names if name.isdecimal()}
    return [cue._replace(channel=numbers.get(name)) for name, cue in rows]
