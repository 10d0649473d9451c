"""Turns a completed plan into a generation: index, statistics, transform, tokenizer and summary."""

import os
import re
from collections import Counter
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from xxhash import xxh3_128

from asrbatch import cmvn, files, nnet
from asrbatch.corpus import spill
from asrbatch.corpus.arrays import flags, keep
from asrbatch.corpus.batching import Column, map_batches, slices
from asrbatch.corpus.matching import numbered
from asrbatch.corpus.table import Corpus
from asrbatch.errors import AsrbatchError, redact
from asrbatch.execution import Workers
from asrbatch.phrases import spreadsheet
from asrbatch.pipeline.changes import has_text
from asrbatch.pipeline.index import index_rows, other_columns
from asrbatch.pipeline.job import Job
from asrbatch.pipeline.omitted import corpus_options, non_default_arguments
from asrbatch.pipeline.reuse import encode_aliases
from asrbatch.pipeline.run_plan import NO_PART, RunPlan
from asrbatch.pipeline.statistics import Holding, measure_distances, reduce_statistics
from asrbatch.recipe import ARITHMETIC
from asrbatch.store import index, layout, overlap
from asrbatch.store.arrays import SUMS, array_specs
from asrbatch.store.like import describe_link
from asrbatch.store.normalized import normalized_statistics
from asrbatch.store.reader import ArrayReader
from asrbatch.store.records import is_mostly_dead

_CORPORA_NAMED = 20


def skipped_causes(plan: RunPlan) -> dict[str, str]:
    rows, causes = sorted(plan.causes), {}
    skipped = plan.utterances.take(np.array(rows, np.int64), "id", "audio")
    for row, id, audio in zip(rows, *(column.to_pylist() for column in skipped), strict=True):
        cause = plan.causes[row]
        if audio and files.is_url(audio):
            cause = cause.replace(audio, files.without_secrets(audio))
        causes[id] = " ".join(redact(cause).split())
    return causes


def refuse_empty(plan: RunPlan) -> None:
    """Nothing written is a failure, and leaves a finished OUT as it was."""
    if plan.written.any() or plan.open_rows().any():
        return
    listed, causes = len(plan.utterances.table), skipped_causes(plan)
    if not causes:
        raise AsrbatchError(
            f"all {listed:,} utterances are outside --min-duration and --max-duration; widen them"
        )
    id, cause = next(iter(causes.items()))
    raise AsrbatchError(f"none of the {listed:,} utterances is usable; fix them ({id}: {cause})")


def summarize(plan: RunPlan, corpus: Corpus) -> dict[str, Any]:
    table, written = plan.utterances.table, plan.written
    facts = plan.columns
    rates, counts = np.unique(facts["source_rate"][written], return_counts=True)
    averaged = written & (facts["source_channels"] > 1) & (table["channel"].to_numpy() < 0)
    return {
        "listed": len(table),
        "written": int(written.sum()),
        "skipped": len(plan.causes),
        "filtered": len(table) - int(written.sum()) - len(plan.causes),
        "excluded": plan.utterances.excluded.rows,
        "seconds": round(float(facts["seconds"][written].sum()), 6),
        "frames": int(facts["frames"].sum()),
        "speakers": _count_distinct(keep(table["speaker"], written)),
        "source_rates": {str(r): int(n) for r, n in zip(rates, counts, strict=True) if r},
        "averaged": int(averaged.sum()),
        "converted": int(facts["converted"][written].sum()),
        "cut_short": int(facts["cut_short"][written].sum()),
        "shorter_than_declared": plan.shorter_than_declared,
        "without_transcript": int(flags(table["text"].is_null())[written].sum()),
        "transcripts_without_audio": corpus.transcripts_without_audio,
        "skipped_by_cause": dict(
            Counter(sorted(c.partition(":")[0] for c in plan.causes.values())).most_common()
        ),
        "notes": list(map(redact, [*corpus.notes, *plan.utterances.excluded.notes])),
    }


def _count_distinct(column: Column) -> int:
    fewer = map_batches(column, lambda some: pc.unique(some).drop_null())
    return int(numbered(fewer).max(initial=-1)) + 1


def digest(job: Job, plan: RunPlan, facts: dict[str, Any]) -> str:
    """Equal for two runs only if they would write the same generation.

    It does not cover the tokenizer, which `TokenizerChoice.is_stored_in` compares.
    """
    described = [job.recipe.to_json(), job.like and job.like.name, skipped_causes(plan), facts]
    hashed = xxh3_128(layout.to_json(described))
    # Parts are numbered as they finish or are found, so hash their ranks by name instead.
    ranks = np.append(np.argsort(np.argsort(list(plan.parts))), NO_PART)
    table = plan.utterances.table
    words = table.select(["speaker", "text", "raw_text", *other_columns(table)])
    hashed.update(words.schema.serialize())
    for rows in slices(len(table)):
        numbers = plan.part_numbers[rows]
        hashed.update(ranks[numbers].data)
        # Where the files are now, and their stamps. A skipped one leaves no trace of either.
        hashed.update(plan.utterances.fingerprints[rows][numbers != NO_PART].data)
        for batch in words[rows].to_batches():
            hashed.update(batch.serialize())
    return hashed.hexdigest()


def describe_generation(job: Job, plan: RunPlan, corpus: Corpus) -> dict[str, Any]:
    """The manifest's facts, but for the tokenizer's."""
    options = corpus_options(job)
    facts = {
        "lineage": plan.target.lineage,
        "arithmetic": ARITHMETIC,
        "parts": sorted(plan.parts),
        "format_1_members": any(part.is_format_1 for part in plan.parts.values()),
        "dead_bytes": _dead_bytes(plan),
        "preset": job.preset,
        "overrides": job.overrides,
        "text_rule": options.pop("text_rule"),
        "corpus": options,
        "summary": summarize(plan, corpus),
    }
    if job.like:
        arguments = [*_corpus_arguments(job), *non_default_arguments(job)]
        facts["like"] = describe_link(job.out, job.like, arguments)
    return facts


def _dead_bytes(plan: RunPlan) -> int:
    """Of members that are no longer listed, in the parts that `clean` would write anew."""
    living = np.bincount(plan.part_numbers + 1, plan.columns["frames"], len(plan.parts) + 1)[1:]
    return sum(
        round(part.bytes * (1 - frames / part.frames))
        for part, frames in zip(plan.parts.values(), living.tolist(), strict=True)
        if is_mostly_dead(frames, part.frames)
    )


def _corpus_arguments(job: Job) -> list[str]:
    sources = job.corpora
    if len(sources) > _CORPORA_NAMED or not all(isinstance(s, str | os.PathLike) for s in sources):
        return ["CORPUS"]
    names = [files.without_secrets(os.fspath(source)) for source in sources]
    directory = job.reading.working_directory
    return [name if re.search("^~|:", name) else os.path.join(directory, name) for name in names]


def feature_files(workers: Workers, job: Job, plan: RunPlan) -> dict[str, Any]:
    """Each file of the generation, by name, except the tokenizer's."""
    recipe = job.recipe
    holdings = _holdings(plan)
    totals = reduce_statistics(workers, job.out, recipe, holdings)
    readers = {name: ArrayReader(job.out, spec) for name, spec in array_specs(recipe).items()}
    counts = {holding.part: holding.stored for holding in holdings}
    distances = measure_distances(workers, readers[SUMS], totals.features, counts)
    spill.trim()
    encoded = index.encode_index(index_rows(plan, distances))
    if recipe.cmvn != "global":
        each = partial(workers.map, name="cmvn")
        spliced = normalized_statistics(index.Index(encoded), readers, recipe, each)
        totals = totals._replace(spliced=spliced)
    causes = skipped_causes(plan)
    contents = {
        layout.INDEX: encoded,
        layout.STATS: cmvn.to_bytes(totals.spliced),
        layout.FEATURE_STATS: cmvn.to_bytes(totals.features),
        layout.TRAINING_FEATURE_STATS: cmvn.to_bytes(totals.features),
        layout.TRANSFORM: nnet.feature_transform(
            recipe.dim, recipe.offsets, totals.spliced
        ).to_bytes(),
        layout.SKIPPED: spreadsheet([("id", "cause"), *causes.items()]),
        layout.SKIPPED_CAUSES: layout.to_json(causes),
        layout.ALIASES: encode_aliases(plan),
    }
    if job.like:
        for name in (layout.TRANSFORM, layout.TRAINING_FEATURE_STATS):
            contents[name] = job.like.read(name)
        ours = index.decode_index(contents[layout.INDEX], overlap.COLUMNS)
        contents[layout.OVERLAP] = layout.to_json(overlap.find_overlap(ours, job.like))
    return contents


def _holdings(plan: RunPlan) -> list[Holding]:
    """In the order of the parts' names, which fixes the order of the sums."""
    written = plan.written
    numbers = plan.part_numbers[written]
    rows = plan.columns["sums_row"][written][np.argsort(numbers, kind="stable")]
    by_part = np.split(rows, np.cumsum(np.bincount(numbers, minlength=len(plan.parts))))
    holdings = []
    for part, (number, stored, *_) in sorted(plan.parts.items()):
        kept = by_part[number]
        if len(kept):
            holdings.append(Holding(part, stored, kept if len(kept) < stored else None))
    return holdings


def transcripts(plan: RunPlan, corpus: Corpus) -> pa.ChunkedArray:
    """Of the utterances that are written or still to compute, each once whatever its speeds."""
    used = np.zeros(len(corpus.table), bool)
    used[plan.utterances.table["corpus_row"].to_numpy()[plan.written | plan.open_rows()]] = True
    texts = corpus.table["text"]
    return keep(texts, used & has_text(texts))
