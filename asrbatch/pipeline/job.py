"""Turns what the user asked for, in Python or on the command line, into one checked Job."""

import dataclasses
import os
from dataclasses import dataclass
from typing import Any

from asrbatch import files
from asrbatch.corpus.options import CorpusOptions
from asrbatch.errors import UsageError
from asrbatch.features.config import ALWAYS_ALLOWED, kind_named_by, parse_config
from asrbatch.features.options import FRONT_ENDS, FrontEnd
from asrbatch.files.specifiers import split_specifier
from asrbatch.options import declared, flag, refuse_unknown, take
from asrbatch.pipeline.options import Choices, RunOptions
from asrbatch.pipeline.workers.options import WorkerOptions
from asrbatch.recipe import PRESETS, Recipe
from asrbatch.store.generation import Generation, locate_out, open_generation
from asrbatch.tokenizer.options import TokenizerOptions

FUNCTION = "function"  # stands in the store for a text rule that was one
_MAX_CONFIG_BYTES = 1 << 20
_OPTION_CLASSES = (
    *(Choices, Recipe, *FRONT_ENDS.values(), TokenizerOptions),
    *(CorpusOptions, WorkerOptions, RunOptions),
)


@dataclass(frozen=True)
class Job:
    corpus: Any
    out: str
    recipe: Recipe
    like: Generation | None
    reading: CorpusOptions
    placement: WorkerOptions
    options: RunOptions


def make_job(corpus: Any, out: files.PathLike, given: dict[str, Any]) -> Job:
    if not os.fspath(out).strip():
        raise UsageError("OUT is empty; give a new or empty folder")
    given = _flatten(given)
    choices = Choices(**take(Choices, given))
    like = open_generation(choices.like) if choices.like else None
    if like and like.out == files.resolve(out):
        raise UsageError("--like names the training set's OUT; give this corpus an OUT of its own")

    values = like.recipe.feature_options() if like else {}
    values |= PRESETS[choices.preset or "nnet1"]
    kind = choices.features or values.get("features") or kind_named_by(choices.config or "")
    front_end_class = FRONT_ENDS[kind or "mfcc"]
    symbols = {} if like else take(TokenizerOptions, values)
    values = take(front_end_class, values) | take(Recipe, values) | symbols
    if like and "text_rule" not in given:  # or its tokenizer would meet text that it never saw
        values["text_rule"] = like.manifest["text_rule"]
        if FUNCTION in values["text_rule"]:
            raise UsageError(f"{like.out} had a Python function as its text_rule; give it here too")
    values |= _frame_shift_of_features(corpus)
    if choices.config:
        values |= _read_config(files.resolve(choices.config), front_end_class)
    values |= given

    recipe = Recipe(
        front_end=front_end_class(**take(front_end_class, values)),
        like=like is not None,
        tokenizer=_tokenizer(choices, take(TokenizerOptions, values), like),
        **take(Recipe, values),
    )
    if like and (differences := recipe.differences(like.recipe)):
        causes = [flag(name) for name in ("preset", "config") if getattr(choices, name)]
        raise UsageError(
            f"--like fixes the features, and this run has {', '.join(differences)}; "
            f"drop {' and '.join(causes) or 'those options'}"
        )
    job = Job(
        corpus=corpus,
        out=files.resolve(out),
        recipe=recipe,
        like=like,
        reading=CorpusOptions(**take(CorpusOptions, values)),
        placement=WorkerOptions(**take(WorkerOptions, values)),
        options=RunOptions(**take(RunOptions, values)),
    )
    _refuse_leftovers(values, front_end_class)
    return job


def _flatten(given: dict[str, Any]) -> dict[str, Any]:
    """Python may pass Mfcc(...), a dataset for `like`, and None for no tokenizer or any default."""
    given = {name: value for name, value in given.items() if name not in ALWAYS_ALLOWED}
    if isinstance(front_end := given.get("features"), FrontEnd):
        given = dataclasses.asdict(front_end) | given | {"features": front_end.kind}
    if given.get("like") not in (None, ""):
        given["like"] = locate_out(given["like"])
    if given.get("tokenizer", "") is None:
        given["tokenizer"] = "none"
    return {name: value for name, value in given.items() if value is not None}


def _frame_shift_of_features(corpus: Any) -> dict[str, float]:
    """A Kaldi data directory gives it in a file, when its features are the corpus."""
    source = corpus[0] if isinstance(corpus, list | tuple) and corpus else corpus
    if not isinstance(source, str | os.PathLike):
        return {}
    folder = files.resolve(split_specifier(os.fspath(source))[1])
    if folder.endswith("/feats.scp"):
        folder = folder.removesuffix("/feats.scp")
    elif not os.path.exists(f"{folder}/feats.scp") or os.path.exists(f"{folder}/wav.scp"):
        return {}
    location = files.join(folder, "frame_shift")
    try:
        seconds = float(files.read(location, 0, _MAX_CONFIG_BYTES).decode("utf-8-sig"))
    except FileNotFoundError:
        return {}
    except ValueError:
        raise UsageError(f"{location} must hold one number of seconds, such as 0.01") from None
    return {"frame_shift": round(1000 * seconds, 6)}


def _read_config(location: str, front_end_class: type[FrontEnd]) -> dict[str, str]:
    try:
        data = files.read(location, 0, _MAX_CONFIG_BYTES)
    except (FileNotFoundError, IsADirectoryError, NotADirectoryError):
        raise UsageError(f"--config {location} is not a file; check the path") from None
    if len(data) == _MAX_CONFIG_BYTES:
        raise UsageError(f"--config {location} is over 1 MB; give a Kaldi conf file")
    return parse_config(data.decode(errors="replace"), location, front_end_class)


def _tokenizer(
    choices: Choices, values: dict[str, Any], like: Generation | None
) -> TokenizerOptions | None:
    if choices.tokenizer == "none":
        return None
    if choices.tokenizer:
        values["algorithm"] = choices.tokenizer
    if not like:
        return TokenizerOptions(**values)
    theirs = like.recipe.tokenizer
    if values and (not theirs or dataclasses.replace(theirs, **values) != theirs):
        raise UsageError("--like takes the other run's tokenizer, so drop the tokenizer's options")
    return theirs


def _refuse_leftovers(values: dict[str, Any], front_end_class: type[FrontEnd]) -> None:
    for name in values:
        for kind, other_class in FRONT_ENDS.items():
            if name in declared(other_class):
                raise UsageError(
                    f"{flag(name)} is no option of {front_end_class.kind}; "
                    f"drop it, or add --features {kind}"
                )
    refuse_unknown(values, [name for owner in _OPTION_CLASSES for name in declared(owner)])
