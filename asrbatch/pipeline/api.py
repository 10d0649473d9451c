"""`asrbatch.run`, and what the command line shares with it."""

import sys
import time
import warnings
from typing import TYPE_CHECKING, Any

from asrbatch import files
from asrbatch.calls import public_call
from asrbatch.errors import SkippedWarning, redact
from asrbatch.phrases import counted, table
from asrbatch.pipeline.context import RunContext
from asrbatch.pipeline.display import showing_progress
from asrbatch.pipeline.job import Job, make_job
from asrbatch.pipeline.options import RunOptions
from asrbatch.store import layout
from asrbatch.store.generation import Generation
from asrbatch.store.summary import summary_rows

if TYPE_CHECKING:
    from asrbatch.pipeline.run import Result
    from asrbatch.reading.dataset import Dataset


@public_call
def run(
    corpus: Any,
    out: files.PathLike,
    *,
    client: Any = None,
    storage_options: Any = None,
    **options: Any,
) -> "Dataset":
    """Turn `corpus` into features, statistics, a transform and a tokenizer in `out`, and open it.

    `corpus` is a folder, a manifest, a DataFrame, a list of audio files, or a list of these.
    `client` is a Dask client to run on. The same call resumes or updates `out`. With
    `dry_run=True` it returns an `Estimate` instead. `storage_options` are fsspec's, for every URL
    or under the URL that they are for.

    The options are the command's, with underscores. `features` also takes an extractor, such
    as `Fbank(num_mel_bins=80)`, and `like` also takes a dataset.
    """
    job = make_job(corpus, out, options)
    if job.options.dry_run:
        from asrbatch.pipeline.estimate import estimate

        return estimate(job, client)  # type: ignore[return-value]
    generation = run_job(job, client)
    if excess := excess_skips(job.options, generation):
        warnings.warn(excess, SkippedWarning, stacklevel=2)
    from asrbatch.reading.dataset import Dataset

    return Dataset(generation)


def run_job(job: Job, client: Any = None, eager: bool = False) -> Generation:
    """Run with progress and a closing summary on stderr."""
    started = time.perf_counter()
    with (
        showing_progress(job.options.quiet) as watch,
        RunContext(job, client, watch, eager) as context,
    ):
        from asrbatch.pipeline.run import run_steps  # while an eager worker loads

        result = run_steps(job, context)
    if not job.options.quiet:
        print(closing_summary(result, time.perf_counter() - started), file=sys.stderr)
    return result.generation


def excess_skips(options: RunOptions, generation: Generation) -> str | None:
    """What to tell the user if more was skipped than the job allows."""
    skipped, listed = generation.summary["skipped"], generation.summary["listed"]
    if options.allows_skipping(skipped, listed):
        return None
    return redact(
        f"{skipped:,} of {listed:,} utterances were skipped; fix the causes in "
        f"{files.join(generation.out, layout.SKIPPED)} and run again, or raise --max-skipped"
    )


def closing_summary(result: "Result", elapsed: float) -> str:
    generation = result.generation
    kept = generation.summary["listed"] - generation.summary["skipped"] - result.computed
    work = f"{counted(result.computed, 'utterance')} computed in {elapsed:,.1f} s"
    if result.computed_seconds:
        work += f", {result.computed_seconds / elapsed:,.0f} times real time"
    if kept > 0:
        work += f"; {kept:,} kept from earlier runs"
    names = [layout.ZARR, layout.INDEX, layout.STATS, layout.TRANSFORM]
    names += [layout.TOKENIZER] * generation.has_tokenizer
    results = f"{generation.out}: {', '.join(names)}"
    rows = [*summary_rows(generation), *_update_rows(result), ("speed", work), ("results", results)]
    return redact(table(rows))


def _update_rows(result: "Result") -> list[tuple[str, str]]:
    if not result.previous:
        return []
    before, now = result.previous.checksums, result.generation.checksums
    facts = [str(result.changes)] if result.changes else []
    if before[layout.TRANSFORM] != now[layout.TRANSFORM]:
        facts.append("the transform changed with the data")
    older = (
        result.previous.manifest.get("arithmetic", 1) != result.generation.manifest["arithmetic"]
    )
    if older and result.changes and result.changes.recomputed:
        facts.append("this asrbatch computes some audio differently from the one that made the OUT")
    if result.previous.has_tokenizer:
        if not result.generation.has_tokenizer:
            facts.append("the tokenizer was removed")
        elif result.previous.tokens_checksum == result.generation.tokens_checksum:
            facts.append("the tokenizer was kept")
        else:
            facts.append("the tokenizer is new, so token ids changed")
    return [("update", "; ".join(facts))]
