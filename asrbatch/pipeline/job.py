"""Turns what the user asked for, in Python or on the command line, into one checked Job."""

import dataclasses
import os
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import TYPE_CHECKING, Any

from asrbatch import files
from asrbatch.corpus.options import CorpusOptions
from asrbatch.errors import UsageError
from asrbatch.execution.options import WorkerOptions
from asrbatch.features.custom import CustomExtractor
from asrbatch.options import declared, flag, take
from asrbatch.pipeline.exclusion import Exclusion, read_exclusion
from asrbatch.pipeline.front_end import choose_front_end
from asrbatch.pipeline.given import flatten, override_preset, preset_values, refuse_leftovers
from asrbatch.pipeline.options import ALGORITHMS, Choices, RunOptions
from asrbatch.pipeline.tokens.sources import take_tokenizer
from asrbatch.recipe import Recipe
from asrbatch.store.generation import Generation, open_generation
from asrbatch.tokenizer.codec import Tokenizer
from asrbatch.tokenizer.options import TokenizerOptions

if TYPE_CHECKING:
    from asrbatch.audio.sources import AudioSource

FUNCTION = "function"  # stands in the store for a text rule that was one


@dataclass(frozen=True)
class Job:
    corpus: Any
    out: str
    recipe: Recipe
    like: Generation | None
    reading: CorpusOptions
    placement: WorkerOptions
    options: RunOptions
    given: frozenset[str]  # the options that were typed, or set by a preset, a file or --like
    overrides: list[str]  # those that were typed although the preset or --like sets them too
    preset: dict[str, dict[str, Any]]  # its values, under its name
    tokenizer: Tokenizer | None  # one to keep as it is
    tokenizer_folder: str | None  # where that came from
    exclude: Exclusion | None
    audio_sources: tuple["AudioSource", ...]  # the user's own

    @property
    def corpora(self) -> Sequence[Any]:
        return self.corpus if isinstance(self.corpus, list | tuple) else [self.corpus]


def make_job(corpus: Any, out: files.PathLike, options: dict[str, Any]) -> Job:
    """Typed options beat a conf file, which beats the preset, which beats --like."""
    if not os.fspath(out).strip():
        raise UsageError("OUT is empty; give a new or empty folder")
    out, given = files.resolve(out), flatten(options)
    own_sources = tuple(given.pop("audio_sources", ()))
    choices, running = Choices(**take(Choices, given)), RunOptions(**take(RunOptions, given))
    like = open_generation(choices.like) if choices.like else None
    if like and like.out == out:
        raise UsageError("--like names the training set's OUT; give this corpus an OUT of its own")

    preset = preset_values(choices.preset, out, running.overwrite, given)
    inherited = dict(preset)
    if like or choices.tokenizer_folder:  # which keep their own symbols
        take(TokenizerOptions, inherited)
    elif not choices.tokenizer and given.keys().isdisjoint(declared(TokenizerOptions)):
        choices = dataclasses.replace(choices, tokenizer=preset.get("tokenizer"))
    given = override_preset(inherited, given)
    if like:
        inherited = like.recipe.view_options() | inherited | _text_rule_like(like, given)
        _require_own_extractor(like, choices, given)
    front_end, values = choose_front_end(corpus, choices, inherited, given)
    named = frozenset(options.keys() | values.keys())

    folder = choices.tokenizer_folder
    existing = _existing_tokenizer(folder, like, running)
    tokenizer = _tokenizer(choices, take(TokenizerOptions, values), like, existing)
    recipe = Recipe(
        front_end=front_end, like=bool(like), tokenizer=tokenizer, **take(Recipe, values)
    )
    if like and (differences := recipe.differences(like.recipe, in_views=True)):
        causes = [flag(name) for name in ("preset", "config") if getattr(choices, name)]
        raise UsageError(
            f"--like fixes the features, and this run has {', '.join(differences)}; "
            f"drop {' and '.join(causes) or 'those options'}"
        )
    reading = CorpusOptions(**take(CorpusOptions, values))
    placement = WorkerOptions(**take(WorkerOptions, values))
    refuse_leftovers(values, front_end.kind)
    _refuse_changed_markers(tokenizer, reading)
    exclude = None if choices.exclude is None else read_exclusion(choices.exclude, reading.encoding)
    return Job(
        corpus=corpus,
        out=out,
        recipe=recipe,
        like=like,
        reading=reading,
        placement=placement,
        options=running,
        given=named,
        overrides=sorted(options.keys() & {*preset, *["text_rule"] * bool(like)}),
        preset={choices.preset: preset} if choices.preset else {},
        tokenizer=existing,
        tokenizer_folder=folder and files.without_secrets(files.resolve(folder)),
        exclude=exclude,
        audio_sources=own_sources,
    )


def _text_rule_like(like: Generation, given: dict[str, Any]) -> dict[str, Any]:
    """Without the training set's rule, its tokenizer would meet text that it never saw."""
    if "text_rule" not in given and FUNCTION in like.manifest["text_rule"]:
        raise UsageError(f"{like.out} had a Python function as its text_rule; give it here too")
    return {"text_rule": like.manifest["text_rule"]}


def _require_own_extractor(like: Generation, choices: Choices, given: dict[str, Any]) -> None:
    front_end = like.recipe.front_end
    if isinstance(front_end, CustomExtractor) and "extractor" not in given and not choices.features:
        raise UsageError(
            f"{like.out} was made by your own {front_end.kind}; give it as features too"
        )


def _existing_tokenizer(
    folder: str | None, like: Generation | None, options: RunOptions
) -> Tokenizer | None:
    if options.retrain_tokenizer and (folder or like):
        cause = "--like" if like else "--tokenizer FOLDER"
        raise UsageError(f"{cause} keeps a tokenizer as it is, so drop --retrain-tokenizer")
    if not folder:
        return None
    if like:
        raise UsageError("--like takes the other run's tokenizer, so drop --tokenizer")
    return take_tokenizer(folder, ALGORITHMS)


def _tokenizer(
    choices: Choices, values: dict[str, Any], like: Generation | None, existing: Tokenizer | None
) -> TokenizerOptions | None:
    if choices.tokenizer == "none":
        return None
    if choices.tokenizer and not existing:
        values["algorithm"] = choices.tokenizer
    theirs: TokenizerOptions | None
    if existing:
        theirs, cause = existing.options, "--tokenizer FOLDER keeps that tokenizer as it is"
    elif like:
        theirs, cause = like.recipe.tokenizer, "--like takes the other run's tokenizer"
    else:
        return TokenizerOptions(**values)
    if values and (not theirs or not theirs.has(**values)):
        raise UsageError(f"{cause}, so drop the tokenizer's options")
    return theirs


def _refuse_changed_markers(tokenizer: TokenizerOptions | None, reading: CorpusOptions) -> None:
    """A marker is looked for after the text rules, so one that they change is never found."""
    markers = tokenizer.markers if tokenizer else ()
    rules = [rule for rule in reading.text_rule if rule in ("lower", "upper")]
    for marker, rule in product(markers, rules):
        if (changed := marker.lower() if rule == "lower" else marker.upper()) != marker:
            raise UsageError(
                f"the text rule {rule} turns {marker} into {changed}; write it so in --markers"
            )
