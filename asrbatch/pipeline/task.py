"""What a worker does with one partition: base features to deltas, splices and a stored part."""

from collections.abc import Iterable, Iterator
from contextlib import closing
from typing import NamedTuple

import numpy as np

from asrbatch.features import chain
from asrbatch.features.splice import splice_joined
from asrbatch.pipeline.extraction import Outcome, Recordings, extract
from asrbatch.pipeline.frame_buffer import FrameBuffer
from asrbatch.recipe import Recipe
from asrbatch.store.part import Block, PartTarget, PartWriter
from asrbatch.store.records import Member, Record

_JOINED_BYTES = 1 << 19  # of short utterances' features, which then stay in the CPU's cache


class PartResult(NamedTuple):
    record: Record | None
    causes: dict[str, str]  # for each skipped id


def compute_part(target: PartTarget, partition: list[Recordings]) -> PartResult:
    recipe = target.recipe
    causes: dict[str, str] = {}
    digests: dict[int, int] = {}
    outcomes = extract(partition, recipe.front_end, digests)
    with PartWriter(target) as part, closing(outcomes):
        for members, buffers in _batches(_usable(outcomes, recipe, causes), recipe):
            joined = len(buffers) > 1
            part.add(members, (_joined_block if joined else _own_blocks)(buffers, recipe))
            for buffer in buffers:
                buffer.close()
        return PartResult(part.commit(digests), causes)


def _usable(
    outcomes: Iterable[Outcome], recipe: Recipe, causes: dict[str, str]
) -> Iterator[tuple[Member, FrameBuffer]]:
    """The part's members. Each other id goes into `causes`."""
    for id, outcome in outcomes:
        if isinstance(outcome, str):
            causes[id] = outcome
            continue
        member, buffer = outcome
        if recipe.filters_out(member.seconds):
            buffer.close()
            member.frames = 0
            yield outcome
        elif recipe.count_spliced(member.frames):
            yield outcome
        else:
            causes[id] = chain.why_no_rows(recipe.front_end, member.seconds)
            if causes[id].startswith("too long"):
                causes[id] += ", or filter it out with --max-duration"


def _batches(
    utterances: Iterable[tuple[Member, FrameBuffer]], recipe: Recipe
) -> Iterator[tuple[list[Member], list[FrameBuffer]]]:
    """Short neighbours together, to share the cost of NumPy's calls, and each long one alone."""
    longest = chain.block_frames(recipe) // recipe.subsample
    room = _JOINED_BYTES // (4 * recipe.dim)
    members: list[Member] = []
    buffers: list[FrameBuffer] = []
    held = 0
    for member, buffer in utterances:
        if held and member.frames > longest:
            yield members, buffers
            members, buffers, held = [], [], 0
        members.append(member)
        if member.frames:
            buffers.append(buffer)
            held += member.frames
        if held > room or member.frames > longest:  # at once, while its frames are in the cache
            yield members, buffers
            members, buffers, held = [], [], 0
    yield members, buffers


def _joined_block(buffers: list[FrameBuffer], recipe: Recipe) -> Iterator[Block]:
    matrices = [chain.whole_features(buffer.rows, buffer.frames, recipe) for buffer in buffers]
    features, spliced = np.concatenate(matrices), []
    if recipe.stores_spliced:
        lengths, (left, right) = list(map(len, matrices)), recipe.splice
        for rows in splice_joined(features, lengths, left, right):
            spliced.append(rows[:: recipe.subsample][: recipe.count_spliced(len(rows))])
    yield features, spliced


def _own_blocks(buffers: list[FrameBuffer], recipe: Recipe) -> Iterator[Block]:
    for buffer in buffers:
        for features, spliced in chain.blocks(buffer.rows, buffer.frames, recipe):
            yield features, [] if spliced is None else [spliced]
