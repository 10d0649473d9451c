"""How a corpus is read."""

import codecs
import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

from asrbatch import files
from asrbatch.corpus.choices import Choice, parse_columns
from asrbatch.errors import UsageError
from asrbatch.options import convert_fields, option

TextRule = str | Callable[[str], str]

MARKUP_RULES = ("spelling", "pronunciation", "verbatim")
TEXT_RULES = ("lower", "upper", "no-punctuation", *MARKUP_RULES)
MAX_CHANNEL = 1023


def _numbered(cells: list[Any]) -> range:
    return range(len(cells))


def _nothing() -> None:
    return None


@dataclass(frozen=True, kw_only=True)
class CorpusOptions:
    columns: Any = option(
        None,
        "which columns hold audio, id, text, speaker, start, end, duration and channel: by name, "
        "dotted path or number from 1, with times in s, ms or samples, such as "
        "audio=1,text=3,speaker=meta.speaker,start=onset:ms",
        "ROLE=COLUMN,...",
    )
    audio_root: Any = option(None, "where a manifest's relative paths and {data_root} start", "DIR")
    split: str | None = option(None, "the split to read, of a corpus that has several", "NAME")
    join_cues: float | None = option(
        None, "join neighbouring subtitles into utterances of up to this length", "SECONDS"
    )
    pcm_rate: int | None = option(
        None, "sample rate of headerless audio: .raw, and .pcm, which is otherwise 16000", "HZ"
    )
    separate_speakers: bool = option(False, "put its corpus's name before each speaker's")
    encoding: str = option("utf-8", "encoding of manifests and transcripts", "NAME")
    allow_commands: bool = option(False, "run the shell commands that a manifest holds")
    channel: int | None = option(None, "take this channel, counted from 0, not the average of all")
    text_rule: Any = option(
        (),
        "changes to transcripts, in order: lower, upper, no-punctuation; for KsponSpeech's "
        "markup, spelling (its default), pronunciation or verbatim",
        "RULE,...",
    )
    # Fixed here, since the corpus may be read later, or in another process.
    working_directory: str = field(default_factory=os.getcwd)
    # Gives function(location), an Arrow table, for each shard. A run does that on its workers.
    list_shards: Callable[[Callable, list[str]], Iterable[Any]] = field(default=map, repr=False)
    # Keeps audio that a table holds in memory, and gives its offsets.
    hold_audio: Callable[[list[Any]], range] = field(default=_numbered, repr=False)
    # These give, of the OUT that is updated, a sample of its audio's locations, so that it keeps
    # its path root; and the ids and audio of the recordings that it holds uncut.
    stored_audio: Callable[[], tuple[str, ...]] = field(default=tuple, repr=False)
    held_whole: Callable[[], Any] = field(default=_nothing, repr=False)
    # While the manifests within a folder are read: that folder.
    within: str | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        convert_fields(self)
        object.__setattr__(self, "encoding", standard_encoding(self.encoding))
        if self.channel is not None and not -1 <= self.channel <= MAX_CHANNEL:
            raise UsageError(f"--channel takes 0 to {MAX_CHANNEL}, not {self.channel}")
        object.__setattr__(self, "text_rule", _parse_rules(self.text_rule))
        chosen = parse_columns(self.columns)
        spelled = ",".join(f"{role}={choice}" for role, choice in chosen.items())
        object.__setattr__(self, "columns", spelled or None)
        object.__setattr__(self, "audio_root", self._resolved_root())
        if self.split is not None and self.split.lower() in ("", "none"):
            object.__setattr__(self, "split", None)
        if self.join_cues is not None and self.join_cues <= 0:
            raise UsageError(f"--join-cues takes seconds above 0, not {self.join_cues:g}")
        if self.pcm_rate is not None and not 1000 <= self.pcm_rate <= 768000:
            raise UsageError(f"--pcm-rate takes 1000 to 768000 Hz, not {self.pcm_rate}")

    @property
    def chosen(self) -> dict[str, Choice]:
        """What --columns says, by role."""
        return parse_columns(self.columns)

    def _resolved_root(self) -> str | None:
        if self.audio_root is None or (root := os.fsdecode(self.audio_root)) == "none":
            return None
        absolute = root.startswith(("/", "~")) or files.is_url(root)
        return files.resolve(root if absolute else f"{self.working_directory}/{root}")


def standard_encoding(name: str) -> str:
    """The codec to read with, for whatever the user gave as --encoding."""
    try:
        b"\0\0\0\0".decode(name)  # refuses codecs that do not give text
        encoding = codecs.lookup(name).name.removesuffix("-sig")
    except (LookupError, ValueError):
        raise UsageError(
            f"--encoding takes a name such as utf-8, cp949 or utf-16, not {name!r}"
        ) from None
    # Files called EUC-KR hold syllables that only its superset has.
    return "cp949" if encoding == "euc_kr" else encoding


def _parse_rules(given: Any) -> tuple[TextRule, ...]:
    rules: list[TextRule] = []
    for item in given if isinstance(given, list | tuple) else [given]:
        if callable(item):
            rules.append(item)
        elif item is not None:
            rules += str(item).lower().replace("_", "-").replace(",", " ").split()
    for rule in rules:
        if not callable(rule) and rule not in TEXT_RULES:
            raise UsageError(f"--text-rule takes {', '.join(TEXT_RULES)}, not {rule!r}")
    for rivals in (MARKUP_RULES, ("lower", "upper")):
        if len(chosen := [rule for rule in rivals if rule in rules]) > 1:
            raise UsageError(f"--text-rule takes only one of {' and '.join(chosen)}")
    return tuple(rules)
