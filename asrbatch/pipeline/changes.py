"""What an update adds to a finished OUT, computes again and removes."""

from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from asrbatch.corpus import spill
from asrbatch.corpus.arrays import flags
from asrbatch.corpus.batching import Column, rowwise, slices
from asrbatch.corpus.matching import is_among, positions
from asrbatch.errors import DamagedStore
from asrbatch.phrases import counted
from asrbatch.pipeline.job import Job
from asrbatch.pipeline.run_plan import RunPlan
from asrbatch.pipeline.utterances import without_secrets, without_speed_prefix
from asrbatch.store import layout
from asrbatch.store.generation import Generation
from asrbatch.store.index import decode_row_groups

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


def read_previous_index(previous: Generation | None, columns: list[str]) -> pa.Table | None:
    """These columns of the OUT's index, if it has one. They may be spilled."""
    if previous:
        with suppress(DamagedStore):
            groups = decode_row_groups(previous.recover(layout.INDEX), columns)
            return pa.concat_tables(spill.collect_tables(groups))
    return None


class _Fates(NamedTuple):
    """What becomes of the utterances that the OUT holds, as a flag for each."""

    stays: np.ndarray
    recomputed: np.ndarray
    elsewhere: np.ndarray  # it is recomputed from another file
    replaced: np.ndarray  # its id now names other audio
    filtered: np.ndarray
    other_speed: np.ndarray
    had_text: np.ndarray
    loses_text: np.ndarray
    loses_speaker: np.ndarray


def find_changes(
    job: Job, previous: Generation | None, plan: RunPlan, corpus: pa.Table
) -> Changes | None:
    """Rows that are still to compute are taken to succeed."""
    held = read_previous_index(previous, _HELD)
    if held is None or previous is None:
        return None
    alive = plan.written | plan.open_rows()
    rows = positions(held["id"], plan.utterances.table["id"]).fill_null(-1).to_numpy()
    same_rate = previous.recipe.front_end.sample_rate == job.recipe.front_end.sample_rate
    fates = _Fates(*np.empty((len(_Fates._fields), len(held)), bool))
    for some in slices(len(held)):
        found = _fates(plan, alive, held[some], rows[some], same_rate)
        for every, own in zip(fates, found, strict=True):
            every[some] = own
    stays, recomputed, elsewhere, replaced, asked, _, had_text, loses_text, loses_speaker = fates

    if fates.other_speed.any():
        asked |= fates.other_speed & is_among(without_speed_prefix(held), corpus["id"])
    if job.exclude:
        asked |= job.exclude.matches(held["id"], without_speed_prefix(held))[0]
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


def _fates(
    plan: RunPlan, alive: np.ndarray, held: pa.Table, rows: np.ndarray, same_rate: bool
) -> _Fates:
    """Of some held utterances, which are these `rows` of the plan, or -1 if no longer listed."""
    is_listed, recipe = rows >= 0, plan.target.recipe
    rows = np.where(is_listed, rows, max(rows.max(), 0))  # any row, whose values are not used
    audio, speaker, text = plan.utterances.take(rows, "audio", "speaker", "raw_text")
    alive, seconds = alive[rows] & is_listed, held["seconds"].to_numpy()
    parts = pc.index_in(held["part"], pa.array([*plan.parts], pa.string())).fill_null(-2).to_numpy()
    recomputed = alive & (plan.part_numbers[rows] != parts)
    elsewhere = recomputed & flags(pc.not_equal(held["audio"], without_secrets(audio)))
    # An id that now names other audio in another file has lost its utterance.
    digests = held["sample_digest"].fill_null(0).to_numpy()
    other_samples = (digests != 0) & (digests != plan.columns["sample_digest"][rows]) & same_rate
    other_length = abs(seconds - plan.columns["seconds"][rows]) > _SAME_LENGTH_S
    replaced = elsewhere & (plan.columns["frames"][rows] > 0) & (other_length | other_samples)
    stays, had_text = alive & ~replaced, has_text(held["raw_text"])
    return _Fates(
        stays,
        recomputed,
        elsewhere,
        replaced,
        recipe.filters_out(seconds),
        ~np.isin(held["speed"].to_numpy(), recipe.speed),
        had_text,
        had_text & ~(stays & has_text(text)),
        flags(held["speaker"].is_valid()) & flags(speaker.is_null()),
    )


def has_text(texts: Column) -> np.ndarray:
    return flags(rowwise(lambda some: pc.greater(pc.binary_length(some), 0), texts))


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
