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
from asrbatch.pipeline.utterances import without_secrets, without_speed_prefix
from asrbatch.store import layout
from asrbatch.store.generation import Generation
from asrbatch.store.index import decode_index

_SAME_LENGTH_S = 0.2  # encoders pad by less
_HELD = ["id", "speaker", "raw_text", "part", "audio", "seconds", "speed", "sample_digest"]


@dataclass(frozen=True)
class Changes:
    added: int = 0
    recomputed: int = 0
    removed: int = 0
    from_other_files: int = 0  # among the recomputed
    # Of utterances that stay.
    lost_transcripts: int = 0
    lost_speakers: int = 0
    loses_tokenizer: bool = False  # as a dry run foresees it
    refusal: str | None = None  # why the update may not go on

    def __str__(self) -> str:
        others = f" ({self.from_other_files:,} from other files)" * bool(self.from_other_files)
        text = f"{self.added:,} added, {self.recomputed:,} recomputed{others}"
        text += f", {self.removed:,} removed"
        for count, noun in ((self.lost_transcripts, "transcript"), (self.lost_speakers, "speaker")):
            text += f"; {counted(count, 'utterance')} left with no {noun}" * bool(count)
        return text + "; the tokenizer is not kept, so token ids change" * self.loses_tokenizer


def read_held(previous: Generation | None, columns: list[str]) -> pa.Table | None:
    """These columns of the OUT's index, if it has one."""
    with suppress(DamagedStore):
        return decode_index(previous.recover(layout.INDEX), columns) if previous else None
    return None


def find_changes(
    job: Job, previous: Generation | None, plan: RunPlan, corpus: pa.Table
) -> Changes | None:
    """Rows that are still to compute are taken to succeed."""
    held = read_held(previous, _HELD)
    if held is None:
        return None
    listed, alive = plan.utterances.table, plan.written | plan.open_rows()
    rows = positions(held["id"], listed["id"]).fill_null(-1).to_numpy()

    def now(column: np.ndarray) -> np.ndarray:
        """For each held utterance; 0 if it is no longer listed."""
        return np.append(column, column.dtype.type(0))[rows]

    parts = pc.index_in(held["part"], pa.array([*plan.parts], pa.string())).fill_null(-2).to_numpy()
    recomputed = now(alive) & (now(plan.part_numbers) != parts)
    elsewhere = recomputed.copy()
    elsewhere[recomputed] = _is_elsewhere(held.filter(recomputed), listed.take(rows[recomputed]))
    # An id that now names other audio in another file has lost its utterance.
    digests = held["sample_digest"].fill_null(0).to_numpy()
    other_samples = (digests != 0) & (digests != now(plan.columns["sample_digest"]))
    other_length = abs(held["seconds"].to_numpy() - now(plan.columns["seconds"])) > _SAME_LENGTH_S
    same_rate = (
        previous and previous.recipe.front_end.sample_rate == job.recipe.front_end.sample_rate
    )
    replaced = elsewhere & now(plan.written) & (other_length | (other_samples & bool(same_rate)))
    stays = now(alive) & ~replaced

    asked = job.recipe.filters_out(held["seconds"].to_numpy())
    if (other_speed := ~np.isin(held["speed"].to_numpy(), job.recipe.speed)).any():
        still_listed = flags(pc.is_in(without_speed_prefix(held), corpus["id"].combine_chunks()))
        asked |= other_speed & still_listed
    if job.exclude:
        asked |= job.exclude.matches(held["id"], without_speed_prefix(held))[0]
    had_text = _has_text(held)
    loses_text = had_text & ~(stays & now(_has_text(listed)))
    loses_speaker = flags(held["speaker"].is_valid()) & ~now(flags(listed["speaker"].is_valid()))
    losses = [
        ("utterance", len(held), ~stays & ~asked),
        ("transcript", had_text.sum(), loses_text & ~asked),
    ]
    refusal = None
    for noun, total, lost in losses:
        if not refusal and not job.options.allows_removing(int(lost.sum()), int(total)):
            first = int(lost.argmax())
            cause = (
                "its id now names other audio" if replaced[first] else plan.causes.get(rows[first])
            )
            example = f"{held['id'][first]}" + (f" ({cause})" if cause else "")
            loss = f"{lost.sum():,} of its {counted(total, noun)}"
            allowance = max(int(lost.sum()) for _, _, lost in losses)
            refusal = _refusal(job, loss, example, allowance, bool((rows < 0).all()))
    return Changes(
        added=int(alive.sum() - stays.sum()),
        recomputed=int((recomputed & stays).sum()),
        removed=int((~stays).sum()),
        from_other_files=int((elsewhere & stays).sum()),
        lost_transcripts=int((stays & loses_text).sum()),
        lost_speakers=int((stays & loses_speaker).sum()),
        refusal=refusal,
    )


def _is_elsewhere(held: pa.Table, listed: pa.Table) -> np.ndarray:
    return flags(pc.not_equal(held["audio"], without_secrets(listed["audio"])))


def _has_text(table: pa.Table) -> np.ndarray:
    return pc.binary_length(table["raw_text"]).fill_null(0).to_numpy() > 0


def _refusal(job: Job, loss: str, example: str, allowance: int, other_corpus: bool) -> str:
    if other_corpus:
        return (
            f"{job.out} holds another corpus, with ids such as {example}; to add to it, name both "
            f"corpora. To remove {loss}, add --max-removed {allowance}"
        )
    return (
        f"{job.out} is unchanged, because this run would remove {loss}, such as {example}. Check "
        f"that all of the corpus is there and named; if it is, add --max-removed {allowance}"
    )
