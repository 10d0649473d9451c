"""A run from start to end: plan, compute what is missing, finish."""

import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, nullcontext
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from asrbatch import files
from asrbatch.errors import AsrbatchError, StorageError, UsageError
from asrbatch.execution import Workers, start_workers
from asrbatch.pipeline.job import Job
from asrbatch.store import layout
from asrbatch.store.commit import commit_generation, refuse_foreign_tokenizer
from asrbatch.store.generation import Generation
from asrbatch.store.lease import Lease, refuse_busy

if TYPE_CHECKING:
    import numpy as np

    from asrbatch.corpus.table import Corpus
    from asrbatch.pipeline.changes import Changes
    from asrbatch.pipeline.run_plan import RunPlan
    from asrbatch.pipeline.tokens.choice import TokenizerChoice
    from asrbatch.pipeline.utterances import UtteranceTable

# Told of each step: the `stage` and, while computing, utterances `done` of `total` and `seconds`.
Watcher = Callable[[dict[str, Any]], None]

_PRELOAD = ("asrbatch.pipeline.task", "asrbatch.features.stream")
# Below this much audio, starting worker processes takes longer than the work.
_SMALL_JOB_S = 3600
_INPUTS_CHECKED = 3


@dataclass(frozen=True)
class Result:
    generation: Generation
    computed: int  # utterances, by this run
    computed_seconds: float
    elapsed: float
    previous: Generation | None
    changes: "Changes | None"


class Run:
    """One execution of a job.

    With `eager`, a local worker starts loading while this process reads the corpus. Unless the
    caller holds `lease` already, it is taken late, so that a mistyped corpus leaves no OUT behind.
    """

    def __init__(
        self, job: Job, client: Any, watch: Watcher, eager: bool = False, lease: Lease | None = None
    ) -> None:
        self._job, self._client, self._watch, self._eager = job, client, watch, eager
        self._stack = ExitStack()
        self._lease = lease or Lease(job.out)
        self._holding = nullcontext() if lease else self._lease
        self._workers: Workers | None = None
        self._computed, self._computed_seconds = 0, 0.0
        self._previous: Generation | None = None
        self._changes: Changes | None = None

    def execute(self) -> Result:
        started = time.perf_counter()
        with self._stack:
            generation = self._execute()
        elapsed = time.perf_counter() - started
        work = self._computed, self._computed_seconds, elapsed
        return Result(generation, *work, self._previous, self._changes)

    def _execute(self) -> Generation:
        job = self._job
        fresh = job.options.overwrite or not files.exists(files.join(job.out, layout.POINTER))
        if self._eager and fresh and job.placement.local:
            self._start_workers()
        from asrbatch.corpus.read import read_corpus
        from asrbatch.pipeline.partition import processes_worth
        from asrbatch.pipeline.planning import inspect_out, make_plan, settle_recipe
        from asrbatch.pipeline.stable_ids import keep_stored_ids
        from asrbatch.pipeline.tokens.choice import choose_tokenizer
        from asrbatch.store.clean import remove_partial_files, remove_unnamed

        # Before the corpus is read, to refuse quickly; again once nobody else can change the OUT.
        inspect_out(job)
        refuse_busy(job.out, self._lease.token)
        self._report(stage="planning")
        corpus = read_corpus(job.corpus, job.reading)
        if self._workers:  # the others load while every file is looked at
            self._workers.expect(processes_worth(len(corpus.table)))
        job = self._job = settle_recipe(job, corpus.table)
        with self._holding, ExitStack() as stop_workers_first:
            stop_workers_first.callback(self._stack.close)
            previous = self._previous = inspect_out(job)
            if not previous:
                layout.write_root(job.out, job.recipe)
            remove_partial_files(self._lease)
            corpus.table = keep_stored_ids(corpus.table, previous)
            plan = make_plan(job, corpus.table, previous, self._workers_for)
            tokenizer = choose_tokenizer(job, previous)
            if len(plan.remaining()):
                self._refuse_early(plan, corpus, previous, tokenizer)
                self._compute(plan)
            generation = self._finish(plan, corpus, previous, tokenizer)
            if job.options.overwrite:
                remove_unnamed(self._lease)
            return generation

    def _report(self, **progress: Any) -> None:
        self._lease.check_cancelled()
        self._lease.progress = self._lease.progress | progress
        self._watch(self._lease.progress)

    def _start_workers(self, small: bool = False, inputs: Sequence[str] = ()) -> Workers:
        if not self._workers:
            starting = start_workers(self._job.placement, self._client, small, _PRELOAD)
            self._workers = self._stack.enter_context(starting)
            self._lease.on_cancel = self._workers.stop
            self._workers.check(self._job.out, inputs)
        return self._workers

    def _workers_for(self, utterances: "UtteranceTable", rows: "np.ndarray") -> Workers:
        from asrbatch.pipeline.partition import guess_seconds

        light = (
            self._job.recipe.front_end.is_light and utterances.where_source("is_light")[rows].all()
        )
        small = bool(light) and guess_seconds(utterances, rows).sum() < _SMALL_JOB_S
        shared = rows[utterances.where_source("is_shared_storage")[rows]]
        sample = shared[:: max(1, len(rows) // _INPUTS_CHECKED)]
        inputs = [utterances.table["audio"][row].as_py() for row in sample]
        return self._start_workers(small and not self._eager, inputs)

    def _refuse_early(
        self,
        plan: "RunPlan",
        corpus: "Corpus",
        previous: Generation | None,
        tokenizer: "TokenizerChoice",
    ) -> None:
        """What finishing would refuse, so far as it can be known before the work is done."""
        from asrbatch.pipeline.finish import transcripts
        from asrbatch.pipeline.tokens.choice import make_tokenizer

        self._check(plan, corpus, previous)
        retried = previous.summary["skipped"] if previous else 0
        if tokenizer.baseline and self._changes and self._changes.added > retried:
            workers = self._workers_for(plan.utterances, plan.remaining())
            make_tokenizer(workers, self._job, tokenizer, transcripts(plan, corpus))

    def _check(self, plan: "RunPlan", corpus: "Corpus", previous: Generation | None) -> None:
        from asrbatch.pipeline.changes import find_changes

        job = self._job
        self._changes = find_changes(job, previous, plan, corpus.table)
        if self._changes and self._changes.refusal:
            raise UsageError(self._changes.refusal)
        if job.recipe.tokenizer and (job.like or job.tokenizer or corpus.has_text):
            refuse_foreign_tokenizer(job.out, previous)

    def _compute(self, plan: "RunPlan") -> None:
        from asrbatch.pipeline.compute import compute_partitions
        from asrbatch.pipeline.partition import partition
        from asrbatch.pipeline.run_plan import NO_PART

        utterances, rows, job = plan.utterances, plan.remaining(), self._job
        workers = self._workers_for(utterances, rows)
        total = len(utterances.table)

        def advance(done: "np.ndarray") -> None:
            self._computed += int((plan.part_numbers[done] != NO_PART).sum())
            self._computed_seconds += float(plan.columns["seconds"][done].sum())
            finished = self._lease.progress["done"] + len(done)
            self._report(done=finished, seconds=self._computed_seconds)

        self._report(stage="computing", done=total - len(rows), total=total, seconds=0.0)
        spread = self._client is not None or not job.placement.local or job.placement.workers
        spread = spread or not job.recipe.front_end.is_light
        partitions = partition(utterances, rows, workers.count, bool(spread))
        compute_partitions(workers, plan, partitions, advance)

    def _finish(
        self,
        plan: "RunPlan",
        corpus: "Corpus",
        previous: Generation | None,
        tokenizer: "TokenizerChoice",
    ) -> Generation:
        from asrbatch.pipeline import finish
        from asrbatch.pipeline.changes import Changes
        from asrbatch.pipeline.tokens.choice import Outgrown, make_tokenizer

        job = self._job
        finish.refuse_empty(plan)
        facts = finish.describe_generation(job, plan, corpus)
        digest = finish.digest(job, plan, facts)
        same = previous and previous.manifest["digest"] == digest
        if previous and same and tokenizer.leaves(job, previous) and not previous.problems():
            self._changes = Changes()
            return previous

        self._check(plan, corpus, previous)
        self._report(stage="finishing")
        workers = self._start_workers(small=facts["summary"]["seconds"] < 100 * _SMALL_JOB_S)
        contents, failure = finish.feature_files(workers, job, plan), None
        try:
            made, noted = make_tokenizer(workers, job, tokenizer, finish.transcripts(plan, corpus))
            contents |= {layout.TOKENIZER + name: data for name, data in made.items()}
            facts |= noted
        except (StorageError, Outgrown):
            raise
        except Exception as error:
            failure = AsrbatchError(
                f"no tokenizer was trained: {str(error) or repr(error)}. The features are kept, "
                "and a new run into this OUT decodes no audio again"
            )
            failure.__cause__, failure.exit_status = error, getattr(error, "exit_status", 1)
            if previous and previous.has_tokenizer:  # keep it whole, tokenizer and all
                raise failure from error
        facts["digest"] = None if failure else digest
        generation = commit_generation(self._lease, job.recipe, contents, facts, previous)
        if failure:
            raise failure
        return generation
