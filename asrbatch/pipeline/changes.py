"""What an update adds to a finished OUT, computes again and removes."""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from asrbatch.corpus.arrays import flags, positions
from asrbatch.errors import DamagedStore
from asrbatch.phrases import counted
from asrbatch.pipeline.job import Job
from asrbatch.pipeline.run_plan import RunPlan
from asrbatch.pipeline.utterances import without_speed_prefix
from asrbatch.store import layout
from asrbatch.store.generation import Generation
from asrbatch.store.index import decode_index


@dataclass(frozen=True)
class Changes:
    added: int
    recomputed: int
    removed: int
    lost_transcripts: int  # of utterances that stay
    refusal: str | None  # why the update may not go on

    def __str__(self) -> str:
        text = f"{self.added:,} added, {self.recomputed:,} recomputed, {self.removed:,} removed"
        if self.lost_transcripts:
            text += f"; {counted(self.lost_transcripts, 'transcript')} removed"
        return text


def read_held(previous: Generation | None, columns: list[str]) -> pa.Table | None:
    """These columns of the OUT's index, if it has one."""
    with suppress(DamagedStore):
        return decode_index(previous.recover(layout.INDEX), columns) if previous else None
    return None


def find_changes(
    job: Job, previous: Generation | None, plan: RunPlan, corpus: pa.Table
) -> Changes | None:
    """Rows that are still to compute are taken to succeed."""
    held = read_held(previous, ["id", "raw_text", "part", "seconds", "speed"])
    if held is None:
        return None
    utterances, alive = plan.utterances.table, plan.written | plan.open_rows()
    # A held utterance that is no longer listed gets row -1, and so the value appended here.
    rows = positions(held["id"], utterances["id"]).fill_null(-1).to_numpy()
    stays = np.append(alive, False)[rows]
    keeps_text = stays & np.append(_has_text(utterances), False)[rows]
    parts = pc.index_in(held["part"], pa.array([*plan.parts], pa.string())).fill_null(-2).to_numpy()
    recomputed = stays & (np.append(plan.part_numbers, -1)[rows] != parts)

    asked = job.recipe.filters_out(held["seconds"].to_numpy())
    if (other_speed := ~np.isin(held["speed"].to_numpy(), job.recipe.speed)).any():
        still_listed = flags(pc.is_in(without_speed_prefix(held), corpus["id"].combine_chunks()))
        asked |= other_speed & still_listed
    had_text = _has_text(held)
    refusal = None
    for noun, total, lost in (
        ("transcript", int(had_text.sum()), had_text & ~keeps_text & ~asked),
        ("utterance", len(held), ~stays & ~asked),
    ):
        if not job.options.allows_removing(count := int(lost.sum()), total):
            first = int(lost.argmax())
            cause = plan.causes.get(rows[first])
            example = f"{held['id'][first]}" + (f" ({cause})" if cause else "")
            refusal = _refusal(job, count, counted(total, noun), example, (rows < 0).all())
    added = int(alive.sum() - stays.sum())
    lost_transcripts = int((stays & had_text & ~keeps_text).sum())
    return Changes(added, int(recomputed.sum()), int((~stays).sum()), lost_transcripts, refusal)


def _has_text(table: pa.Table) -> np.ndarray:
    return pc.binary_length(table["raw_text"]).fill_null(0).to_numpy() > 0


def _refusal(job: Job, count: int, total: str, example: str, other_corpus: np.bool_) -> str:
    loss = f"this run would remove {count:,} of its {total}, such as {example}"
    if other_corpus:
        return (
            f"{job.out} holds another corpus, with ids such as {example}; to add to it, name both "
            f"corpora. To remove its {total}, add --max-removed {count}"
        )
    return (
        f"{job.out} is unchanged, because {loss}. Check that all of the corpus is there and "
        f"named; if the removal is meant, add --max-removed {count}"
    )
