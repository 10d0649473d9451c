"""Which options each public function takes, for `help`, editors and the command line."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, get_args, get_origin

from asrbatch.corpus.options import CorpusOptions
from asrbatch.execution.options import WorkerOptions
from asrbatch.exports.options import ExportOptions
from asrbatch.features.options import FRONT_ENDS
from asrbatch.features.pitch import Pitch
from asrbatch.options import declared, describe_default
from asrbatch.pipeline.options import Choices, RunOptions
from asrbatch.recipe import Recipe
from asrbatch.tokenizer.options import TokenizerOptions

RUN: dict[str, Sequence[type]] = {
    "what to make": [Choices, Recipe],
    "reading the corpus": [CorpusOptions],
    "running": [RunOptions, WorkerOptions],
    "tokenizer": [TokenizerOptions],
    "features, with Kaldi's names and defaults": [*FRONT_ENDS.values()],
    "pitch, with --pitch": [Pitch],
}
# For each public function that takes **options, their classes under headings.
GROUPS: dict[str, dict[str, Sequence[type]]] = {
    "run": RUN,
    "submit": RUN,
    "export": {"exporting": [ExportOptions], "workers": [WorkerOptions]},
    "verify": {"workers": [WorkerOptions]},
    "train_tokenizer": {"tokenizer": [TokenizerOptions], "workers": [WorkerOptions]},
}


class Option(NamedTuple):
    name: str
    kind: Any
    default: Any
    metavar: str
    help: str
    group: str

    @property
    def choices(self) -> tuple[str, ...]:
        kinds = (self.kind, *get_args(self.kind))
        return tuple(c for kind in kinds if get_origin(kind) is Literal for c in get_args(kind))


def options_of(function_name: str) -> dict[str, Option]:
    """An option that several classes declare is listed once."""
    found: dict[str, Option] = {}
    for group, classes in GROUPS[function_name].items():
        for options_class in classes:
            for name, (kind, field) in declared(options_class).items():
                text = field.metadata["help"] + describe_default(name, field.default, classes, repr)
                metavar = field.metadata["metavar"] or ""
                found.setdefault(name, Option(name, kind, field.default, metavar, text, group))
    return found
