"""The options of a run that are not part of its recipe."""

import re
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, get_args

from asrbatch.errors import UsageError
from asrbatch.features.options import FRONT_ENDS
from asrbatch.options import convert_fields, flag, option
from asrbatch.presets import PresetName
from asrbatch.tokenizer.options import Algorithm

if TYPE_CHECKING:
    FrontEndName = str
else:  # from the table, so that a new front end is listed in one place
    FrontEndName = Literal[tuple(FRONT_ENDS)]
ALGORITHMS = get_args(Algorithm)
_COUNT_OR_SHARE = r"[0-9]+|([0-9]+\.?[0-9]*|\.[0-9]+) ?%"


@dataclass(frozen=True, kw_only=True)
class Choices:
    """What the recipe starts from. Each overrides the one before, and other options beat all."""

    like: str | None = option(
        None,
        "for a dev or test set: use this OUT's front end, transform and tokenizer",
        "TRAIN_OUT",
    )
    preset: PresetName | None = option(None, "a toolkit's or a model's front end (default: nnet1)")
    features: FrontEndName | None = option(None, "the kind of features (default: mfcc)")
    config: str | None = option(None, "read feature options from a Kaldi conf file", "FILE")
    pitch: bool = option(False, "append Kaldi's three pitch columns to the features")
    pitch_config: tuple[str, ...] = option(
        (), "do so with the options in Kaldi's conf files, such as conf/pitch.conf", "FILE,..."
    )
    tokenizer: str | None = option(
        None,
        f"what to train on the transcripts ({', '.join(ALGORITHMS)} or none), or a tokenizer "
        "to keep as it is: a folder, a tokenizer.json, a SentencePiece .model, or a model such as "
        "hf://openai/whisper-tiny#language=en,task=transcribe (default: bpe)",
        "ALGORITHM|TOKENIZER",
    )

    exclude: Any = option(
        None,
        "leave out these ids, one at the start of each line, and their speed copies",
        "IDS.txt",
    )

    def __post_init__(self) -> None:
        convert_fields(self)
        if self.tokenizer and self.tokenizer.lower() in (*ALGORITHMS, "none"):
            object.__setattr__(self, "tokenizer", self.tokenizer.lower())

    @property
    def tokenizer_folder(self) -> str | None:
        return None if self.tokenizer in (*ALGORITHMS, "none") else self.tokenizer


@dataclass(frozen=True, kw_only=True)
class RunOptions:
    max_skipped: str = option("0", "skipped utterances that still give exit status 0", "N|P%")
    max_removed: str | None = option(
        None,
        "utterances or transcripts that an update may remove "
        "(default: 10 or 1%, whichever is more, but never over half)",
        "N|P%",
    )
    retrain_tokenizer: bool = option(False, "train the OUT's tokenizer again; token ids change")
    overwrite: bool = option(False, "compute everything again, even with other feature options")
    dry_run: bool = option(False, "estimate hours, size and time, and write nothing")
    quiet: bool = option(False, "print no progress and no summary")

    def __post_init__(self) -> None:
        convert_fields(self)
        for name in ("max_skipped", "max_removed"):
            limit = getattr(self, name)
            if limit is not None and not re.fullmatch(_COUNT_OR_SHARE, limit):
                raise UsageError(
                    f"{flag(name)} takes a count such as 10 or a share such as 1%, not {limit!r}"
                )

    def allows_skipping(self, skipped: int, listed: int) -> bool:
        return _is_within(self.max_skipped, skipped, listed)

    def allows_removing(self, removed: int, held: int) -> bool:
        if self.max_removed is not None:
            return _is_within(self.max_removed, removed, held)
        return 2 * removed <= held and (removed <= 10 or 100 * removed <= held)


@dataclass(frozen=True, kw_only=True)
class LikeOptions:
    check_like: bool = option(True, "refuse the set if its training OUT has another tokenizer now")

    def __post_init__(self) -> None:
        convert_fields(self)


def _is_within(limit: str, count: int, total: int) -> bool:
    return 100 * count <= float(limit[:-1]) * total if limit.endswith("%") else count <= int(limit)
