"""What a worker does with one partition: base features to deltas, splices and a stored part."""

from collections.abc import Iterable, Iterator
from contextlib import closing
from typing import NamedTuple

import numpy as np

from asrbatch.features.extractor import Normalizer
from asrbatch.features.splice import splice_joined, splice_view
from asrbatch.pipeline.extraction import Outcome, Recordings, extract
from asrbatch.pipeline.frame_buffer import FrameBuffer
from asrbatch.recipe import Recipe
from asrbatch.store.part import Block, PartTarget, PartWriter
from asrbatch.store.records import Member, Record

_BLOCK_SPLICED_ROWS = 4096
_BLOCK_SAMPLES = 1 << 17  # where each frame is one 16-bit sample
_JOINED_BYTES = 1 << 20  # of short utterances' rows, which then stay in the CPU's cache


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
        elif member.seconds > (limit := recipe.front_end.max_seconds or np.inf):
            causes[id] = (
                f"too long: {member.seconds:g} s, and {recipe.front_end.kind} takes {limit:g} s "
                "at most; cut it into segments, or filter it out with --max-duration"
            )
        elif not recipe.front_end.has_audio:
            causes[id] = "too short: its matrix is empty"
        else:
            causes[id] = f"too short: {member.seconds * 1000:g} ms holds no frame"


def _batches(
    utterances: Iterable[tuple[Member, FrameBuffer]], recipe: Recipe
) -> Iterator[tuple[list[Member], list[FrameBuffer]]]:
    """Short neighbours together, to share the cost of NumPy's calls, and each long one alone."""
    room = min(_JOINED_BYTES // (4 * recipe.spliced_dim), _block_frames(recipe) // recipe.subsample)
    members: list[Member] = []
    buffers: list[FrameBuffer] = []
    held = 0
    for member, buffer in utterances:
        if held and held + member.frames > room:
            yield members, buffers
            members, buffers, held = [], [], 0
        members.append(member)
        if member.frames:
            buffers.append(buffer)
            held += member.frames
        if 2 * held > room:  # at once, while its frames are in the cache
            yield members, buffers
            members, buffers, held = [], [], 0
    yield members, buffers


def _joined_block(buffers: list[FrameBuffer], recipe: Recipe) -> Iterator[Block]:
    matrices = [
        _features(buffer.rows(0, buffer.frames), _normalizer(buffer, recipe), recipe)
        for buffer in buffers
    ]
    features, spliced = np.concatenate(matrices), None
    if recipe.stores_spliced:
        lengths, (left, right) = list(map(len, matrices)), recipe.splice
        counts = list(map(recipe.count_spliced, lengths))
        spliced = splice_joined(features, lengths, left, right, recipe.subsample, counts)
    yield features, spliced


def _own_blocks(buffers: list[FrameBuffer], recipe: Recipe) -> Iterator[Block]:
    """Each stretch of each utterance, as if computed from all of it."""
    step = _block_frames(recipe)
    margin = recipe.delta_order * recipe.delta_window + max(recipe.splice)
    for buffer in buffers:
        normalizer, rows = _normalizer(buffer, recipe), recipe.count_spliced(buffer.frames)
        for start in range(0, buffer.frames, step):
            first = max(0, start - margin)
            base = buffer.rows(first, min(start + step + margin, buffer.frames))
            features, spliced = _features(base, normalizer, recipe), None
            own = slice(start - first, start - first + step)
            if recipe.stores_spliced:
                spliced = splice_view(features, *recipe.splice)[own][:: recipe.subsample]
                spliced = spliced[: max(0, rows - start // recipe.subsample)]
            yield features[own], spliced


def _block_frames(recipe: Recipe) -> int:
    return _BLOCK_SAMPLES if recipe.front_end.int16_step else _BLOCK_SPLICED_ROWS * recipe.subsample


def _normalizer(buffer: FrameBuffer, recipe: Recipe) -> Normalizer | None:
    step = _block_frames(recipe)
    starts = range(0, buffer.frames, step)
    return recipe.front_end.normalizer(buffer.rows(n, min(n + step, buffer.frames)) for n in starts)


def _features(base: np.ndarray, normalizer: Normalizer | None, recipe: Recipe) -> np.ndarray:
    features = normalizer(base) if normalizer else base
    if recipe.delta_order:
        from asrbatch.features.deltas import add_deltas

        return add_deltas(features, recipe.delta_order, recipe.delta_window)
    return features
