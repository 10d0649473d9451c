"""A run from start to end: plan, compute what is missing, reduce, commit."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from asrbatch.corpus import spill
from asrbatch.corpus.table import Corpus
from asrbatch.errors import UsageError
from asrbatch.execution import Workers
from asrbatch.pipeline import finish
from asrbatch.pipeline.changes import Changes, find_changes
from asrbatch.pipeline.compute import compute_partitions
from asrbatch.pipeline.context import RunContext
from asrbatch.pipeline.early_stamps import stamp_early
from asrbatch.pipeline.job import Job
from asrbatch.pipeline.listings import ShardListings
from asrbatch.pipeline.partition import partition
from asrbatch.pipeline.planning import (
    inspect_out,
    make_plan,
    read_job_corpus,
    settle_recipe,
    workers_for,
)
from asrbatch.pipeline.run_plan import NO_PART, RunPlan
from asrbatch.pipeline.stable_ids import keep_stored_ids
from asrbatch.pipeline.stamps import FILES_WORTH_WORKERS, StampFiles, stamp_files
from asrbatch.pipeline.tokens.choice import (
    NotTrained,
    TokenizerChoice,
    choose_tokenizer,
    make_tokenizer,
)
from asrbatch.store import layout
from asrbatch.store.clean import remove_partial_files, remove_unreferenced
from asrbatch.store.commit import commit_generation, refuse_foreign_tokenizer
from asrbatch.store.generation import Generation
from asrbatch.store.lease import refuse_busy

# Below this much audio, starting worker processes takes longer than reducing its statistics.
_SMALL_REDUCTION_S = 100 * 3600


@dataclass(frozen=True)
class Result:
    generation: Generation
    previous: Generation | None
    changes: Changes | None  # to the previous generation
    computed: int  # utterances, by this run
    computed_seconds: float


def run_steps(job: Job, context: RunContext) -> Result:
    # Refuse what can be refused quickly, and leave no OUT behind for a mistyped corpus.
    previous = inspect_out(job)
    refuse_busy(job.out, context.lease.token)
    context.report(stage="planning")
    stamp: StampFiles = stamp_files
    if previous and previous.summary["listed"] > FILES_WORTH_WORKERS and context.is_local:
        stamp = stamp_early(job, previous, context.workers())
    listings = ShardListings(job.out, context.workers)
    job, corpus = read_job_corpus(job, listings, previous)
    job = settle_recipe(job, corpus.table)

    with context.holding_lease():
        previous = inspect_out(job)  # again, now that nobody else can change it
        if not previous:
            layout.write_root(job.out, job.recipe)
        remove_partial_files(context.lease)
        listings.save()
        corpus.table = keep_stored_ids(corpus.table, previous)
        plan = make_plan(job, corpus.table, previous, context.workers, stamp)
        tokenizer = choose_tokenizer(job, previous)

        missing = plan.remaining()
        if len(missing):
            changes = _check_update(job, previous, plan, corpus)
            workers = workers_for(job, context.workers, plan.utterances, missing)
            # Every run tries the skipped utterances again, and they bring no new text.
            retried = previous.summary["skipped"] if previous else 0
            if tokenizer.baseline and changes and changes.added > retried:
                _refuse_outgrown_tokenizer(workers, job, tokenizer, plan, corpus)
            _compute(job, context, workers, plan, missing)

        facts = {"listings": sorted(listings.used)}
        generation, changes = _reduce_and_commit(
            job, context, previous, plan, corpus, tokenizer, facts
        )
        if job.options.overwrite:
            remove_unreferenced(context.lease)
    return Result(generation, previous, changes, *_work_done(plan, missing))


def _refuse_outgrown_tokenizer(
    workers: Workers, job: Job, tokenizer: TokenizerChoice, plan: RunPlan, corpus: Corpus
) -> None:
    """Measuring a kept tokenizer on the new text refuses it now, and not after the work."""
    make_tokenizer(workers, job, tokenizer, finish.transcripts(plan, corpus))


def _check_update(
    job: Job, previous: Generation | None, plan: RunPlan, corpus: Corpus
) -> Changes | None:
    """Refuse a harmful update. This runs before the work, and again when its skips are known."""
    changes = find_changes(job, previous, plan, corpus.table)
    spill.trim()
    if changes and changes.refusal:
        raise UsageError(changes.refusal)
    if job.recipe.tokenizer and (job.like or job.tokenizer or corpus.has_text):
        refuse_foreign_tokenizer(job.out, previous)
    return changes


def _compute(
    job: Job, context: RunContext, workers: Workers, plan: RunPlan, rows: np.ndarray
) -> None:
    total = len(plan.utterances.table)
    done, seconds = total - len(rows), 0.0
    context.report(stage="computing", done=done, total=total, seconds=seconds)
    spread = context.chose_workers or not job.recipe.front_end.is_light
    partitions = partition(plan.utterances, rows, workers, spread)
    spill.trim()
    for finished in compute_partitions(workers, plan, partitions):
        done, seconds = done + len(finished), seconds + _work_done(plan, finished)[1]
        context.report(done=done, seconds=seconds)


def _work_done(plan: RunPlan, rows: np.ndarray) -> tuple[int, float]:
    """How many of these rows were decoded, and their seconds of audio."""
    return int((plan.part_numbers[rows] != NO_PART).sum()), float(
        plan.columns["seconds"][rows].sum()
    )


def _reduce_and_commit(
    job: Job,
    context: RunContext,
    previous: Generation | None,
    plan: RunPlan,
    corpus: Corpus,
    tokenizer: TokenizerChoice,
    facts: dict[str, Any],
) -> tuple[Generation, Changes | None]:
    finish.refuse_empty(plan)
    spill.trim()
    facts |= finish.describe_generation(job, plan, corpus)
    facts["digest"] = finish.digest(job, plan, facts)
    unchanged = previous and previous.manifest["digest"] == facts["digest"]
    # A rerun that would write the same generation writes nothing, unless the OUT needs repair.
    if previous and unchanged and tokenizer.is_stored_in(job, previous) and not previous.problems():
        return previous, Changes()

    changes = _check_update(job, previous, plan, corpus)
    context.report(stage="finishing")
    workers = context.workers(small=facts["summary"]["seconds"] < _SMALL_REDUCTION_S)
    contents = finish.feature_files(workers, job, plan)
    spill.trim()
    try:
        made, noted = make_tokenizer(workers, job, tokenizer, finish.transcripts(plan, corpus))
    except NotTrained:
        # The features are worth having alone. With no digest, the next run tries to train again.
        if not (previous and previous.has_tokenizer):
            commit_generation(
                context.lease, job.recipe, contents, facts | {"digest": None}, previous
            )
        raise
    spill.trim()
    contents |= {layout.TOKENIZER + name: data for name, data in made.items()}
    return commit_generation(context.lease, job.recipe, contents, facts | noted, previous), changes
