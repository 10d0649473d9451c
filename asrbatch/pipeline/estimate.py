"""`--dry-run`: what a run would take, from a sample of the corpus that is really computed."""

import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from asrbatch.audio import probe_seconds
from asrbatch.corpus.preview import first_rows
from asrbatch.errors import BadAudio, redact
from asrbatch.execution import WorkerOptions, start_workers, usable_cores
from asrbatch.phrases import counted, duration, size, table
from asrbatch.pipeline.changes import Changes, find_changes
from asrbatch.pipeline.extraction import Recordings
from asrbatch.pipeline.finish import transcripts
from asrbatch.pipeline.job import Job
from asrbatch.pipeline.listings import ShardListings
from asrbatch.pipeline.partition import describe, guess_seconds
from asrbatch.pipeline.planning import inspect_out, make_plan, read_job_corpus, settle_recipe
from asrbatch.pipeline.run_plan import RunPlan
from asrbatch.pipeline.stable_ids import keep_stored_ids
from asrbatch.pipeline.task import compute_part
from asrbatch.pipeline.tokens.choice import Outgrown, choose_tokenizer, make_tokenizer
from asrbatch.pipeline.utterances import UtteranceTable

_FILES_PROBED = 200
_TRIAL_S = 1200
_START_UP_S = 1.5


@dataclass(frozen=True)
class Estimate:
    listed: int
    to_compute: int
    unusable: int  # known without decoding, as a missing file is
    hours: float  # of audio to compute
    bytes: float
    core_seconds: float
    workers: int
    changes: Changes | None  # to a finished OUT
    first_rows: list[str]  # as they were understood

    @property
    def seconds(self) -> float:
        return _START_UP_S + self.core_seconds / self.workers

    def __str__(self) -> str:
        timing = f"about {_time(self.seconds)} on {counted(self.workers, 'core')} like this one"
        if self.workers > 1 and self.core_seconds > _START_UP_S:
            timing += f" ({_time(_START_UP_S + self.core_seconds)} on one)"
        unusable = f", {self.unusable:,} missing or unusable" if self.unusable else ""
        update = [("update", str(self.changes))] if self.changes else []
        if self.changes and self.changes.refusal:
            update.append(("refused", redact(self.changes.refusal)))
        return table(
            [
                ("utterances", f"{self.listed:,} listed, {self.to_compute:,} to compute{unusable}"),
                *(("" if n else "first rows", row) for n, row in enumerate(self.first_rows)),
                *update,
                ("audio", f"about {duration(self.hours * 3600)}"),
                ("output size", f"about {size(self.bytes)}"),
                ("time", timing),
                ("note", "estimated from a sample; nothing was written. Drop --dry-run to start"),
            ]
        )


def estimate(job: Job, client: Any = None) -> Estimate:
    previous, workers = inspect_out(job), _count_workers(job.placement, client)
    with start_workers(WorkerOptions(), small=True) as threads:
        listings = ShardListings(job.out, lambda *_: threads)
        job, corpus = read_job_corpus(job, listings, previous)
        corpus.table = keep_stored_ids(corpus.table, previous)
        plan = make_plan(
            settle_recipe(job, corpus.table), corpus.table, previous, lambda *_: threads
        )
        changes, tokenizer = (
            find_changes(job, previous, plan, corpus.table),
            choose_tokenizer(job, previous),
        )
        if changes and not changes.refusal and tokenizer.baseline:
            try:
                make_tokenizer(threads, job, tokenizer, transcripts(plan, corpus))
            except Outgrown as refusal:
                changes = replace(changes, refusal=str(refusal))
    if changes and previous and previous.has_tokenizer and not tokenizer.kept:
        changes = replace(changes, loses_tokenizer=True)
    utterances, rows = plan.utterances, plan.remaining()
    preview = list(map(redact, first_rows(corpus)))
    counts = len(utterances.table), len(rows), len(plan.causes)
    if not len(rows):
        return Estimate(*counts, 0, 0, 0, workers, changes, preview)
    seconds = guess_seconds(utterances, rows)
    sample = np.random.default_rng(0).permutation(len(rows))[:_FILES_PROBED]
    trial = sample[: max(1, np.searchsorted(np.cumsum(seconds[sample]), _TRIAL_S))]
    chosen = rows[trial][np.argsort(utterances.recordings[rows[trial]], kind="stable")]
    measurable = utterances.where_source("is_file")[rows].all()
    partition, warm_up = describe(utterances, chosen), describe(utterances, chosen[:1])
    if measurable and seconds[trial[0]] > 4 * _TRIAL_S:  # the start of a long recording will do
        for (recordings,) in (partition, warm_up):
            recordings.spans[0] = recordings.spans[0]._replace(start=0, end=_TRIAL_S)
    _try(plan, warm_up)  # loads the kernels, which is no part of the rate
    elapsed, computed, stored = _try(plan, partition)
    known, guessed = computed, seconds[trial].sum()
    if measurable:
        known, guessed = _probed(utterances, rows[sample]), seconds[sample].sum()
    total = seconds.sum() * known / max(guessed, 1e-9)
    scale = total / computed if computed else 0
    return Estimate(
        *counts, total / 3600, stored * scale, elapsed * scale, workers, changes, preview
    )


def _time(seconds: float) -> str:
    return f"{seconds:.0f} s" if seconds < 1000 else duration(seconds)


def _count_workers(placement: WorkerOptions, client: Any) -> int:
    """Without starting any."""
    if client is None and placement.local:
        return placement.workers or usable_cores()
    if client is None and placement.cluster:
        from asrbatch.execution.cluster_file import read_cluster_file

        spec = read_cluster_file(placement.cluster)
        return spec.jobs * spec.cores
    with start_workers(placement, client) as workers:
        return workers.count


def _probed(utterances: UtteranceTable, rows: np.ndarray) -> float:
    """The seconds in these rows, by their spans and their files' headers."""
    seconds = 0.0
    names = ["audio", "start", "end", "speed"]
    for row in pa.table(utterances.take(rows, *names), names).to_pylist():
        with suppress(BadAudio):
            end = (
                row["end"] if row["end"] >= 0 else probe_seconds(row["audio"], utterances.pcm_rate)
            )
            seconds += max(0, end - row["start"]) / row["speed"]
    return seconds


def _try(plan: RunPlan, partition: list[Recordings]) -> tuple[float, float, int]:
    """Compute into a temporary folder: the time taken, the audio's seconds, the bytes."""
    with tempfile.TemporaryDirectory() as folder:
        started = time.perf_counter()
        record = compute_part(plan.target._replace(out=folder), partition).record
        elapsed = time.perf_counter() - started
    if not record:
        return elapsed, 0, 0
    return elapsed, float(record.members["seconds"].sum()), sum(record.sizes.values())
