"""Whether a run trains a tokenizer or keeps one. Training renumbers tokens, so updates keep."""

import json
import shlex
from contextlib import suppress
from typing import Any, NamedTuple

import pyarrow as pa
from google_crc32c import value as crc32c

from asrbatch import files
from asrbatch.errors import AsrbatchError, DamagedStore, StorageError, UsageError
from asrbatch.execution import Workers
from asrbatch.pipeline.job import Job
from asrbatch.pipeline.omitted import corpus_options
from asrbatch.pipeline.tokens.folder import read_folder
from asrbatch.pipeline.tokens.training import measure_texts, train_on_texts
from asrbatch.store import layout
from asrbatch.store.generation import Generation
from asrbatch.tokenizer.codec import INFO, Files
from asrbatch.tokenizer.options import TokenizerOptions

_RATES = ("words", "tokens", "tokens_per_word", "unknown_rate", "commonest", "notes")
_MOST_GROWTH = 2
_MOST_MORE_UNKNOWN = 0.01


class TokenizerChoice(NamedTuple):
    kept: Files  # empty if one is to be trained
    folder: str | None = None  # where it came from, if this OUT did not train it
    # The words and unknown rate of the text that it was trained on, or last chosen for. None when
    # the user has chosen it for this run's text.
    baseline: dict[str, float] | None = None

    def is_stored_in(self, job: Job, previous: Generation) -> bool:
        """Whether, on unchanged transcripts, the OUT's tokenizer would stay as it is."""
        if job.options.retrain_tokenizer:
            return False
        if job.like or not job.recipe.tokenizer:
            return True
        checksums = {layout.TOKENIZER + name: crc32c(data) for name, data in self.kept.items()}
        if not checksums.items() <= previous.checksums.items():
            return False
        return previous.has_tokenizer == bool(self.kept)


class Outgrown(UsageError):
    """The transcripts no longer fit the kept tokenizer."""


class NotTrained(AsrbatchError):
    """Training failed, although the features are complete."""


def choose_tokenizer(job: Job, previous: Generation | None) -> TokenizerChoice:
    if not job.recipe.tokenizer:
        return TokenizerChoice({})
    if job.like:
        return TokenizerChoice(job.like.tokenizer_files())
    facts = previous.manifest.get("tokenizer", {}) if previous else {}
    if job.tokenizer:
        same = previous and _vocabulary(_stored(job, previous)) == _vocabulary(job.tokenizer.files)
        folder = facts.get("folder") if same else job.tokenizer_folder
        return TokenizerChoice(job.tokenizer.files, folder)
    if job.options.overwrite or job.options.retrain_tokenizer or facts.get("folder"):
        return TokenizerChoice({})
    if previous and (
        previous.recipe.tokenizer != job.recipe.tokenizer
        or previous.manifest["text_rule"] != corpus_options(job)["text_rule"]
    ):
        return TokenizerChoice({})
    kept = _stored(job, previous)
    return TokenizerChoice(kept, None, facts.get("baseline") or _baseline(kept) if kept else None)


def _vocabulary(contents: Files) -> Files:
    return {name: data for name, data in contents.items() if name != INFO}


def _stored(job: Job, previous: Generation | None) -> Files:
    if previous:
        try:
            return previous.tokenizer_files(recover=True)
        except DamagedStore:
            if job.tokenizer:
                return {}
            raise DamagedStore(
                f"the tokenizer of {job.out} is damaged, and so is its copy; give --tokenizer "
                "with a folder that holds it, or --retrain-tokenizer, which changes token ids"
            ) from None
    with suppress(AsrbatchError):  # an OUT whose pointer or manifest is damaged still has its copy
        copy = read_folder(files.join(job.out, layout.TOKENIZER))
        if copy and not copy.is_external and copy.options == job.recipe.tokenizer:
            return copy.files
    return {}


def _baseline(contents: Files) -> dict[str, float]:
    info = json.loads(contents[INFO])
    return {name: info[name] for name in ("words", "unknown_rate")}


def make_tokenizer(
    workers: Workers, job: Job, choice: TokenizerChoice, texts: pa.ChunkedArray
) -> tuple[Files, dict[str, Any]]:
    """The tokenizer's files, and what the manifest says of it."""
    if not job.recipe.tokenizer or (not choice.kept and (job.like or not len(texts))):
        return {}, {}
    if not choice.kept:
        trained = _train(workers, texts, job.recipe.tokenizer)
        return trained, {"tokenizer": {"folder": None, "baseline": _baseline(trained)}}
    measured = measure_texts(workers, texts, choice.kept) if len(texts) else choice.kept
    if job.like:
        return measured, {}
    info = json.loads(measured[INFO])
    if choice.baseline:
        _refuse_outgrown(job, choice.baseline, info)
    return choice.kept, {
        "tokenizer": {"folder": choice.folder, "baseline": choice.baseline or _baseline(measured)},
        "token_rates": {name: info[name] for name in _RATES},
    }


def _train(workers: Workers, texts: pa.ChunkedArray, options: TokenizerOptions) -> Files:
    try:
        return train_on_texts(workers, texts, options)
    except StorageError:
        raise
    except Exception as error:
        failure = NotTrained(
            f"no tokenizer was trained: {str(error) or repr(error)}. The features are kept, "
            "and a new run into this OUT decodes no audio again"
        )
        failure.exit_status = getattr(error, "exit_status", 1)
        raise failure from error


def _refuse_outgrown(job: Job, baseline: dict[str, float], info: dict[str, Any]) -> None:
    if info["words"] > _MOST_GROWTH * baseline["words"]:
        cause = f"the transcripts have grown from {baseline['words']:,} words to {info['words']:,}"
    elif info["unknown_rate"] > baseline["unknown_rate"] + _MOST_MORE_UNKNOWN:
        rates = f"{baseline['unknown_rate']:.2%} to {info['unknown_rate']:.2%}"
        cause = f"the share of unknown tokens has risen from {rates}"
    else:
        return
    own = shlex.quote(files.join(job.out, layout.TOKENIZER).rstrip("/"))
    raise Outgrown(
        f"{cause} since the tokenizer of {job.out} was made, so the OUT is unchanged. Add "
        f"--retrain-tokenizer, which changes token ids, or --tokenizer {own} to keep it"
    )
