"""Refuses an update that would change an OUT because an option was left out."""

import shlex
from typing import Any

from asrbatch import files
from asrbatch.corpus.options import CorpusOptions
from asrbatch.errors import UsageError
from asrbatch.options import declared, flag, spell
from asrbatch.pipeline.exclusion import FROM_PYTHON
from asrbatch.pipeline.job import FUNCTION, Job
from asrbatch.recipe import FRAME_OPTIONS, Recipe
from asrbatch.store import layout
from asrbatch.store.generation import Generation
from asrbatch.tokenizer.options import TokenizerOptions

_SIZES = {"vocab_size", "merges"}
_DECIDE_NO_DATA = ("allow_commands",)


def corpus_options(job: Job) -> dict[str, Any]:
    """Those that decide stored data, as a manifest records them."""
    return _reading(job.reading) | {"exclude": job.exclude and job.exclude.origin}


def _reading(options: CorpusOptions) -> dict[str, Any]:
    names = [name for name in declared(CorpusOptions) if name not in _DECIDE_NO_DATA]
    rules = [FUNCTION if callable(rule) else rule for rule in options.text_rule]
    return {name: getattr(options, name) for name in names} | {"text_rule": rules}


def refuse_omitted(job: Job, previous: Generation) -> None:
    """Feature options are not looked at here: they may not change even when given."""
    recorded = previous.manifest.get("corpus", {}) | {"text_rule": previous.manifest["text_rule"]}
    before = _selection(previous.recipe) | recorded
    now = _selection(job.recipe) | corpus_options(job)
    if not job.tokenizer:
        before |= _stored_tokenizer(job, previous)
        now |= _tokenizer(job.recipe.tokenizer)
    given = set(job.given)
    if given & _SIZES:
        given |= _SIZES
    if job.preset.keys() == previous.manifest.get("preset", {}).keys():
        # The preset or --like is the same as before, so it does not speak for what overrode it.
        given -= set(previous.manifest.get("overrides", ())) - set(job.overrides)
    omitted = [
        name
        for name in before
        if name in now and name not in given and spell(before[name]) != spell(now[name])
    ]
    for name, stand_in in (("text_rule", FUNCTION), ("exclude", FROM_PYTHON)):
        if name in omitted and stand_in in spell(before[name]).split(","):
            raise UsageError(
                f"{job.out} was made with a Python {stand_in} as {flag(name)}, which this run "
                "leaves out. To keep the OUT as before, give it again from Python; to change it, "
                f"add {flag(name)} none"
            )
    if omitted:
        as_before, changed = (shlex.join(typed(values, omitted)) for values in (before, now))
        raise UsageError(
            f"{job.out} was made with {', '.join(map(flag, omitted))}, which this run leaves out. "
            f"To keep the OUT as before, add {as_before}; to change it, add {changed}"
        )


def non_default_arguments(job: Job) -> list[str]:
    """What must be typed, beside the corpus and --like, to make the job's OUT again."""
    values = _selection(job.recipe) | corpus_options(job)
    defaults = _selection(Recipe()) | _reading(CorpusOptions()) | {"exclude": None}
    names = [name for name in values if spell(values[name]) != spell(defaults[name])]
    inherited = {"text_rule", *job.recipe.view_options()}
    names = [name for name in names if name not in inherited] + job.overrides
    more = ["--allow-commands"] * job.reading.allow_commands
    return (
        typed(values, [name for name in names if name in values])
        + more
        + ["--tokenizer=none"] * (not job.recipe.tokenizer)
    )


def typed(values: dict[str, Any], names: list[str]) -> list[str]:
    return [word for name in names for word in (flag(name), spell(values[name]))]


def _selection(recipe: Recipe) -> dict[str, Any]:
    return {name: getattr(recipe, name) for name in declared(Recipe) if name not in FRAME_OPTIONS}


def _tokenizer(options: TokenizerOptions | None) -> dict[str, Any]:
    if not options:
        return {"tokenizer": None}
    values = {name: getattr(options, name) for name in declared(TokenizerOptions)}
    return {"tokenizer": values.pop("algorithm"), **values}


def _stored_tokenizer(job: Job, previous: Generation) -> dict[str, Any]:
    """Options that gave no tokenizer, or that --like chose, bind nobody."""
    if previous.recipe.like:
        dropped = not previous.recipe.tokenizer and job.like and job.like.has_tokenizer
        return {"tokenizer": None} if dropped else {}
    if not previous.recipe.tokenizer:
        return {"tokenizer": None}
    if not previous.has_tokenizer:
        return {}
    if previous.manifest.get("tokenizer", {}).get("folder"):
        own = files.join(job.out, layout.TOKENIZER).rstrip("/")
        return {} if job.options.retrain_tokenizer else {"tokenizer": own}
    return _tokenizer(previous.recipe.tokenizer)
