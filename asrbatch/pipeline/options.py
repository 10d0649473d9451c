"""The options of a run that are not part of its recipe."""

import re
from dataclasses import dataclass
from typing import Literal

from asrbatch.errors import UsageError
from asrbatch.options import convert_fields, option
from asrbatch.recipe import PresetName
from asrbatch.tokenizer.options import Algorithm


@dataclass(frozen=True, kw_only=True)
class Choices:
    """What the recipe starts from. Each overrides the one before, and other options beat all."""

    like: str | None = option(
        None,
        "for a dev or test set: use this OUT's front end, transform and tokenizer",
        "TRAIN_OUT",
    )
    preset: PresetName | None = option(None, "a toolkit's front end (default: nnet1)")
    features: Literal["mfcc", "fbank", "spectrogram"] | None = option(
        None, "the kind of features (default: mfcc)"
    )
    config: str | None = option(None, "read feature options from a Kaldi conf file", "FILE")
    tokenizer: Literal[Algorithm, "none"] | None = option(
        None, "what to train on the transcripts (default: bpe)"
    )

    def __post_init__(self) -> None:
        if self.tokenizer and not re.fullmatch(r"\w+", str(self.tokenizer)):
            raise UsageError(
                f"--tokenizer names an algorithm to train, such as bpe, not {self.tokenizer}; "
                "to use another run's tokenizer, give that run's OUT to --like"
            )
        convert_fields(self)


@dataclass(frozen=True, kw_only=True)
class RunOptions:
    max_skipped: str = option("0", "skipped utterances that still give exit status 0", "N|P%")
    overwrite: bool = option(False, "compute everything again, even with other feature options")
    dry_run: bool = option(False, "estimate hours, size and time, and write nothing")
    quiet: bool = option(False, "print no progress and no summary")

    def __post_init__(self) -> None:
        convert_fields(self)
        if not re.fullmatch(r"[0-9]+|([0-9]+\.?[0-9]*|\.[0-9]+) ?%", self.max_skipped):
            raise UsageError(
                f"--max-skipped takes a count such as 10 or a share such as 1%, "
                f"not {self.max_skipped!r}"
            )

    def allows(self, skipped: int, listed: int) -> bool:
        if self.max_skipped.endswith("%"):
            return 100 * skipped <= float(self.max_skipped[:-1]) * listed
        return skipped <= int(self.max_skipped)
