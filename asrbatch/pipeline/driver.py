"""A run from start to end: plan, compute what is missing, finish."""

import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, nullcontext
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from asrbatch import files
from asrbatch.errors import AsrbatchError, StorageError
from asrbatch.pipeline.job import FUNCTION, Job
from asrbatch.pipeline.workers import Workers, start_workers
from asrbatch.store import layout
from asrbatch.store.generation import Generation, commit_generation
from asrbatch.store.lease import Lease, refuse_busy

if TYPE_CHECKING:
    import numpy as np

    from asrbatch.corpus.table import Corpus
    from asrbatch.pipeline.ledger import Ledger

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

    def execute(self) -> Result:
        started = time.perf_counter()
        with self._stack:
            generation = self._execute()
        elapsed = time.perf_counter() - started
        return Result(generation, self._computed, self._computed_seconds, elapsed)

    def _execute(self) -> Generation:
        job = self._job
        fresh = job.options.overwrite or not files.exists(files.join(job.out, layout.POINTER))
        if self._eager and fresh and job.placement.local:
            self._start_workers()
        from asrbatch.corpus.read import read_corpus
        from asrbatch.pipeline.partition import processes_worth
        from asrbatch.pipeline.plan import inspect_out, plan, settle_recipe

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
            previous = inspect_out(job)
            if not previous:
                layout.write_root(job.out, job.recipe)
            ledger = plan(job, corpus.table, previous)
            self._compute(ledger)
            generation = self._finish(ledger, corpus, previous)
            if job.options.overwrite:
                from asrbatch.store.clean import remove_unnamed

                remove_unnamed(job.out)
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

    def _compute(self, ledger: "Ledger") -> None:
        from asrbatch.pipeline.compute import compute_partitions
        from asrbatch.pipeline.ledger import NO_PART
        from asrbatch.pipeline.partition import guess_seconds, partition

        wanted, rows, job = ledger.wanted, ledger.remaining(), self._job
        if not len(rows):
            return
        commands = wanted.table["command"].to_numpy()[rows]
        small = not commands.any() and guess_seconds(wanted, rows).sum() < _SMALL_JOB_S
        sample = rows[~commands][:: max(1, len(rows) // _INPUTS_CHECKED)]
        inputs = [wanted.table["audio"][row].as_py() for row in sample]
        workers = self._start_workers(small and not self._eager, inputs)
        total = len(wanted.table)

        def advance(done: "np.ndarray") -> None:
            self._computed += int((ledger.part_numbers[done] != NO_PART).sum())
            self._computed_seconds += float(ledger.columns["seconds"][done].sum())
            finished = self._lease.progress["done"] + len(done)
            self._report(done=finished, seconds=self._computed_seconds)

        self._report(stage="computing", done=total - len(rows), total=total, seconds=0.0)
        spread = self._client is not None or not job.placement.local or job.placement.workers
        partitions = partition(wanted, rows, workers.count, bool(spread))
        compute_partitions(workers, ledger, partitions, advance)

    def _finish(
        self, ledger: "Ledger", corpus: "Corpus", previous: Generation | None
    ) -> Generation:
        from asrbatch.pipeline import finish

        job = self._job
        finish.refuse_empty(ledger)
        summary = finish.summarize(ledger, corpus)
        digest = finish.digest(job, ledger, summary)
        if previous and previous.manifest["digest"] == digest and not previous.problems():
            return previous

        self._report(stage="finishing")
        workers = self._start_workers(small=summary["seconds"] < 100 * _SMALL_JOB_S)
        contents, failure = finish.feature_files(workers, job, ledger), None
        try:
            contents |= finish.tokenizer_files(workers, job, ledger, corpus)
        except StorageError:
            raise
        except Exception as error:
            failure = AsrbatchError(
                f"no tokenizer was trained: {str(error) or repr(error)}. The features are kept, "
                "and a new run into this OUT decodes no audio again"
            )
            failure.__cause__, failure.exit_status = error, getattr(error, "exit_status", 1)
            if previous and previous.tokenizer_files():  # keep it whole, tokenizer and all
                raise failure from error
        facts = {
            "lineage": ledger.destination.lineage,
            "digest": None if failure else digest,
            "parts": sorted(ledger.parts),
            "text_rule": [FUNCTION if callable(r) else r for r in job.reading.text_rule],
            "summary": summary,
        }
        generation = commit_generation(
            job.out, job.recipe, contents, facts, previous, self._lease.confirm
        )
        if failure:
            raise failure
        return generation
