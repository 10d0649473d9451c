"""Whisper's .tsv: a header, then each cue's start and end in milliseconds, and its text."""

import re
from statistics import median

from asrbatch.corpus.subtitles.captions import as_spoken
from asrbatch.corpus.subtitles.cues import BadSubtitles, Cue

_LINE = re.compile(r"(\d{1,12})\t(\d{1,12})(?:\t(.*))?")
_LEAST_SECONDS = 0.1  # cues that are mostly shorter were not timed in milliseconds


def read_whisper_tsv(text: str) -> list[Cue]:
    cues = []
    for number, line in enumerate(text.split("\n")[1:], 2):
        if found := _LINE.fullmatch(line):
            cues.append(Cue(int(found[1]) / 1000, int(found[2]) / 1000, (found[3] or "").strip()))
        elif line.strip():
            raise BadSubtitles(f"line {number} is not Whisper's: START END TEXT, in milliseconds")
    if cues and median(cue.end - cue.start for cue in cues) < _LEAST_SECONDS:
        raise BadSubtitles("has times that are not milliseconds, as Whisper's are")
    return as_spoken(cues)
