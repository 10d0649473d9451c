"""Compares a corpus with what its OUT holds already. It writes nothing."""

import dataclasses
from collections import Counter
from contextlib import suppress
from functools import cache, partial
from hashlib import blake2b

import numpy as np
import pyarrow as pa

from asrbatch.audio.sources import Address
from asrbatch.audio.sources.held import HeldAudio
from asrbatch.audio.sources.matrices import KaldiMatrices, read_matrices
from asrbatch.corpus import spill
from asrbatch.corpus.arrays import flags, with_column
from asrbatch.corpus.lines import keeping_transcripts
from asrbatch.corpus.matching import with_rows
from asrbatch.corpus.read import read_corpus
from asrbatch.corpus.table import Corpus
from asrbatch.errors import AsrbatchError, UsageError
from asrbatch.execution import Workers
from asrbatch.features.imported import ImportedFeatures
from asrbatch.features.options import Mfcc
from asrbatch.pipeline.changes import read_previous_index
from asrbatch.pipeline.job import Job
from asrbatch.pipeline.listings import ShardListings
from asrbatch.pipeline.omitted import refuse_omitted
from asrbatch.pipeline.partition import guess_seconds
from asrbatch.pipeline.reuse import reuse_parts
from asrbatch.pipeline.run_plan import RunPlan
from asrbatch.pipeline.stamps import GetWorkers, StampFiles, stamp_files
from asrbatch.pipeline.utterances import UtteranceTable, list_utterances, without_speed_prefix
from asrbatch.recipe import Recipe
from asrbatch.store import layout
from asrbatch.store.arrays import array_specs
from asrbatch.store.generation import Generation, last_known_generation
from asrbatch.store.part import PartTarget
from asrbatch.store.records import recorded_parts

# Below this much audio, starting worker processes takes longer than the work.
_SMALL_JOB_S, _SMALL_JOB_ROWS = 3600, 30_000
_INPUTS_CHECKED = 3
_PATHS_SAMPLED = 200
_MATRICES_SAMPLED = 25
_APPLIED_TO_FEATURES = ("frame_shift", "subtract_mean")
_NEW_OPTIONS = ("pitch", "compress")


def inspect_out(job: Job) -> Generation | None:
    """The OUT's current generation, once it is clear that the job may go there."""
    previous = last_known_generation(job.out)
    stored = previous.recipe if previous else layout.read_root(job.out)
    if stored is None:
        layout.refuse_foreign(job.out)
    elif not job.options.overwrite and (previous or recorded_parts(job.out)):
        differences = job.recipe.differences(stored)
        if previous and stored.like != job.recipe.like:
            differences.insert(0, "--like" if job.recipe.like else "no --like")
        if differences:
            raise UsageError(
                f"{job.out} was made with other options: this run has {', '.join(differences)}; "
                "to keep it as before, give the same options; "
                "to change them, give another OUT or --overwrite"
            )
        if previous:
            refuse_omitted(job, previous)
    return previous


def read_job_corpus(
    job: Job, listings: ShardListings, previous: Generation | None
) -> tuple[Job, Corpus]:
    """Read the corpus as the OUT has read it before. The job gains a source for audio in memory."""
    held, previous = HeldAudio(), None if job.options.overwrite else previous
    reading = dataclasses.replace(
        job.reading,
        list_shards=listings,
        hold_audio=held.hold,
        stored_audio=cache(partial(_sample_of_audio, previous)),
        held_whole=partial(_uncut_recordings, previous),
    )
    with keeping_transcripts(listings.keep):
        corpus = read_corpus(job.corpus, reading)
    return dataclasses.replace(job, audio_sources=(*job.audio_sources, held)), corpus


def _sample_of_audio(previous: Generation | None) -> tuple[str, ...]:
    if (held := read_previous_index(previous, ["audio"])) is None:
        return ()
    rows = np.arange(0, len(held), len(held) // _PATHS_SAMPLED + 1)
    return tuple(filter(None, with_rows(held, rows)["audio"].to_pylist()))


def _uncut_recordings(previous: Generation | None) -> pa.Table | None:
    if (held := read_previous_index(previous, ["id", "audio", "start", "end", "speed"])) is None:
        return None
    is_whole = (held["start"].to_numpy() == 0) & (held["end"].to_numpy() < 0)
    return with_rows(with_column(held, "id", without_speed_prefix(held)), np.flatnonzero(is_whole))


def settle_recipe(job: Job, corpus: pa.Table) -> Job:
    """The job with its final recipe, which only the corpus can tell.

    If the corpus is Kaldi's features and not audio, they take the front end's place, with the width
    that they have.
    """
    usable = np.flatnonzero(flags(corpus["problem"].is_null()))
    if len(usable) and corpus["source"][usable[0]].as_py() == KaldiMatrices.name:
        sample = usable[:: max(1, len(usable) // _MATRICES_SAMPLED)]
        width = _commonest_width(with_rows(corpus.select(["audio", "member"]), sample))
        imported = _imported_features(job, width)
        job = dataclasses.replace(job, recipe=dataclasses.replace(job.recipe, front_end=imported))
    if job.like and len(usable) and not _is_same_kind(job.like.recipe, job.recipe):
        raise UsageError(
            f"{job.like.out} holds {job.like.recipe.describe()}, and this corpus gives "
            f"{job.recipe.describe()}; --like needs the same kind, so give the corpus "
            "as the training set was given (audio or feats.scp), or drop --like"
        )
    return job


def _is_same_kind(one: Recipe, other: Recipe) -> bool:
    return (one.front_end.kind, one.dim) == (other.front_end.kind, other.dim)


def _imported_features(job: Job, dim: int) -> ImportedFeatures:
    """Nothing is computed from audio, so the OUT must not claim a front end."""
    if job.recipe.speed != (1,):
        raise UsageError("--speed needs audio, and this corpus is features; drop it")
    options = job.recipe.front_end.identity()
    applied = {name: options[name] for name in _APPLIED_TO_FEATURES if name in options}
    unused = job.recipe.differences(dataclasses.replace(job.recipe, front_end=Mfcc(**applied)))
    if unused and not job.like:
        names = ", ".join(difference.partition(" ")[0] for difference in unused)
        raise UsageError(
            f"this corpus is features already, so {names} would change nothing; "
            "give its audio, or drop the front end's options, --preset and --config"
        )
    return ImportedFeatures(dim=dim, **applied)


def _commonest_width(entries: pa.Table) -> int:
    widths: Counter[int] = Counter()
    cause = "they have no rows"
    for matrix in read_matrices(map(Address, *entries.to_pydict().values())):
        if isinstance(matrix, str):
            cause = matrix
        else:
            widths[matrix.shape[1]] += len(matrix) > 0
    with suppress(IndexError):
        return (+widths).most_common(1)[0][0]
    raise AsrbatchError(f"the corpus's matrices cannot be read ({cause}); check its archives")


def _lineage(recipe: Recipe, previous: Generation | None, overwrite: bool) -> str:
    """Parts are reused only within a lineage. Overwriting a generation starts a new one."""
    if previous and not overwrite:
        if not _is_same_kind(previous.recipe, recipe):
            raise UsageError(
                f"{previous.out} holds {previous.recipe.describe()}, and this corpus gives "
                f"{recipe.describe()}; give another OUT, or --overwrite"
            )
        return previous.manifest["lineage"]
    # Hash exactly what store format 1 hashed, so that its unfinished OUTs resume. It knew neither
    # the newer options nor an array's last field, the step, so those count only when they are set;
    # and the None was the width of imported features, which the options now hold.
    options = {n: v for n, v in recipe.feature_options().items() if v or n not in _NEW_OPTIONS}
    specs = {name: spec if spec.step else spec[:-1] for name, spec in array_specs(recipe).items()}
    numbers = [options, None, specs]
    return blake2b(layout.to_json([*numbers, previous and previous.name])).hexdigest()[:32]


def make_plan(
    job: Job,
    corpus: pa.Table,
    previous: Generation | None,
    get_workers: GetWorkers,
    stamp: StampFiles = stamp_files,
) -> RunPlan:
    """A plan in which every utterance that can be kept is assigned to its part."""
    lineage = _lineage(job.recipe, previous, job.options.overwrite)
    target = PartTarget(job.out, job.recipe, lineage, previous.name if previous else None)
    parts = recorded_parts(job.out)
    format_1 = any(map(layout.is_format_1, parts)) or bool(
        previous and previous.has_format_1_members
    )
    spill.trim()
    utterances = list_utterances(job, corpus, format_1, get_workers, stamp)
    spill.trim()
    plan = RunPlan(utterances, target)
    if parts:
        reuse_parts(plan, parts, previous, partial(workers_for, job, get_workers, utterances))
    return plan


def workers_for(
    job: Job, get_workers: GetWorkers, utterances: UtteranceTable, rows: np.ndarray
) -> Workers:
    """Workers that can read these rows' audio."""
    light = job.recipe.front_end.is_light and utterances.where_source("is_light")[rows].all()
    few = len(rows) < _SMALL_JOB_ROWS
    small = bool(light and few and guess_seconds(utterances, rows).sum() < _SMALL_JOB_S)
    shared = rows[utterances.where_source("is_shared_storage")[rows]]
    sample = shared[:: max(1, len(shared) // _INPUTS_CHECKED)]
    return get_workers(small, utterances.take(sample, "audio")[0].to_pylist())
