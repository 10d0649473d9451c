"""Praat's TextGrid. As in the Montreal Forced Aligner, each tier is a speaker's."""

import math
import re
from bisect import bisect_right
from itertools import permutations

from asrbatch.corpus.subtitles.cues import BadSubtitles, Cue, in_order, join
from asrbatch.errors import UsageError

Tiers = dict[str, list[Cue]]

_LONG_FORM = re.compile(
    r"(?m)^(?:(?:xmin|xmax|size|class|name|text|number|time|mark|(?:intervals|points): *size) *= *"
    r"|tiers\? *|(?:item|intervals|points) *\[\d*\]:?\n)"
)
_INTERVAL_COUNT = re.compile(r'(?m)^"IntervalTier"\n.*\n.*\n.*\n(\d+)$')
# Each may follow a speaker's name, as in "ann - words".
_TIER_NAME = re.compile(
    r"(?is)(?:(?P<name>.+) - )?(?:(?P<phones>phones?|phonemes?)|(?P<words>words?)"
    r"|(?P<speakers>speakers?)|(?P<notes>notes?|comments?|noises?|events?|translations?|gloss)"
    r"|utterances?|utts?|sentences?|text|transcripts?|transcriptions?|ort|orthography|speech"
    r"|segments?|phrases?|ipus?|silences|default|발화|전사|문장|)"
)
_PAUSES = ("sil", "sp", "<sil>", "<eps>")
_PRAAT_SILENCES = ("silent", "sounding")


def read_textgrid(
    text: str, location: str, chosen: dict[str, str], has_transcript: bool, joins: bool
) -> list[Cue]:
    """`chosen` is what --columns names for each role, and `joins` whether cues will be joined."""
    if has_transcript and not joins and "text" not in chosen:
        return []  # it annotates an utterance, perhaps with vowels or tones
    tiers = _parse(text)
    kinds = {name: _kind(name) for name in tiers}
    if "text" in chosen:
        names = _named(chosen["text"], tiers, location)
    else:
        names = [name for name in tiers if tiers[name] and kinds[name] in ("speaker", "text")]
        names = names or [name for name in tiers if tiers[name] and kinds[name] == "words"]
        if len(names) > 1:
            names = [name for name in names if name != chosen.get("speaker")]
            _need_speakers({name: tiers[name] for name in names}, location)
        # A forced alignment marks the words of an utterance, not utterances.
        if names and kinds[names[0]] == "words" and "phones" in kinds.values():
            words = [cue for name in names for cue in tiers[name]]
            return words if joins else join(in_order(words), math.inf)
    cues = [cue for name in names for cue in tiers[name]]
    turns = [name for name in tiers if kinds[name] == "speakers" and name not in names]
    if chosen.get("speaker") in tiers:
        turns = [chosen["speaker"]]
    if turns and names:
        return _with_speakers(cues, tiers[turns[0]])
    # A lone tier called "speaker" holds what was said.
    return cues or [cue for name in turns for cue in tiers[name]]


def _parse(text: str) -> Tiers:
    """The intervals that have text, by tier."""
    from praatio.utilities.textgrid_io import parseTextgridStr

    # praatio is given the short form, since in the long one it drops signs and fails on 1e-05.
    lines = [line for line in map(str.strip, text.split("\n")) if line]
    if "ooTextFile" not in "".join(lines[:1]):
        raise BadSubtitles("is not a TextGrid in one of Praat's text forms")
    body = _LONG_FORM.sub("", "\n".join([*lines[2:], ""]))
    try:
        grid = (
            parseTextgridStr(f"ooTextFile short\n\n\n{body}", True)
            if '"IntervalTier"' in body
            else {}
        )
        found = [tier for tier in grid.get("tiers", []) if tier["class"] == "IntervalTier"]
        tiers: Tiers = {}
        for tier in found:
            name = tier["name"]
            speaker = match["name"] if (match := _TIER_NAME.fullmatch(name)) else name
            cues = [Cue(float(a), float(b), label, speaker) for a, b, label in tier["entries"]]
            unspoken = ("", *_PAUSES, *_PRAAT_SILENCES * (name == "silences"))
            tiers.setdefault(name, []).extend(cue for cue in cues if cue.text not in unspoken)
    except (ValueError, IndexError):
        raise BadSubtitles("has a tier or a time that cannot be read") from None
    # It stops without a word at an interval that it cannot read.
    counts = zip(found, _INTERVAL_COUNT.findall(body), strict=False)
    for tier, count in counts:
        if (read := len(tier["entries"])) < int(count):
            raise BadSubtitles(
                f"breaks off after {read} of the {count} intervals of {tier['name']!r}"
            )
    return tiers


def _kind(name: str) -> str:
    match = _TIER_NAME.fullmatch(name)
    if not match:
        return "speaker"
    return "text" if match.lastgroup in (None, "name") else str(match.lastgroup)


def _named(choice: str, tiers: Tiers, location: str) -> list[str]:
    """A tier by its name or number, or several joined by +."""
    known = {str(number): name for number, name in enumerate(tiers, 1)}
    known |= {name.casefold(): name for name in tiers}
    wanted = [choice.casefold()] if choice.casefold() in known else choice.casefold().split("+")
    if not (names := [known[name] for name in wanted if name in known]):
        raise UsageError(f"{location} has no tier {choice!r}; {_how_to_choose(tiers)}")
    return names


def _need_speakers(tiers: Tiers, location: str) -> None:
    """Refuse tiers that may be layers, such as a transcript and its translation."""
    unnamed = len(tiers) > 1 and any(cues[0].speaker is None for cues in tiers.values())
    if unnamed or any(_share_boundaries(*pair) for pair in permutations(tiers.values(), 2)):
        raise UsageError(
            f"the tiers of {location} may not each be a speaker's; {_how_to_choose(tiers)}"
        )


def _share_boundaries(tier: list[Cue], other: list[Cue]) -> bool:
    starts, ends = {cue.start for cue in other}, {cue.end for cue in other}
    return 2 * sum(cue.start in starts and cue.end in ends for cue in tier) > len(tier)


def _how_to_choose(tiers: Tiers) -> str:
    return (
        f"name the one with the transcript, of {', '.join(map(repr, tiers)):.300}, with "
        "--columns text=TIER, or several speakers' with text=TIER+TIER; text=none ignores the file"
    )


def _with_speakers(cues: list[Cue], turns: list[Cue]) -> list[Cue]:
    """Each cue's speaker is the label of the turn that holds its middle."""
    starts, named = [turn.start for turn in turns], []
    for cue in cues:
        middle = (cue.start + cue.end) / 2
        at = bisect_right(starts, middle) - 1
        named.append(
            cue._replace(speaker=turns[at].text if at >= 0 and middle < turns[at].end else None)
        )
    return named
