"""What a worker does with one partition: base features to deltas, splices and a stored part."""

from collections.abc import Iterable, Iterator
from contextlib import closing
from typing import NamedTuple

import numpy as np

from asrbatch import cmvn
from asrbatch.features.context import splice_joined, splice_view
from asrbatch.pipeline.sources import Outcome, Recording, base_features
from asrbatch.pipeline.spool import Spool
from asrbatch.recipe import Recipe
from asrbatch.store.part import Block, Destination, PartWriter
from asrbatch.store.records import Member, Record

_BLOCK_SPLICED_ROWS = 4096
_JOINED_BYTES = 1 << 20  # of short utterances' rows, which then stay in the CPU's cache


class PartResult(NamedTuple):
    record: Record | None
    causes: dict[str, str]  # for each skipped id


def compute_part(destination: Destination, recordings: list[Recording]) -> PartResult:
    recipe = destination.recipe
    causes: dict[str, str] = {}
    digests: dict[int, int] = {}
    outcomes = base_features(recordings, recipe, digests)
    with PartWriter(destination) as part, closing(outcomes):
        for members, spools in _batches(_usable(outcomes, recipe, causes), recipe):
            joined = len(spools) > 1
            part.add(members, (_joined_block if joined else _own_blocks)(spools, recipe))
            for spool in spools:
                spool.close()
        return PartResult(part.commit(digests), causes)


def _usable(
    outcomes: Iterable[Outcome], recipe: Recipe, causes: dict[str, str]
) -> Iterator[tuple[Member, Spool]]:
    """The part's members. Each other id goes into `causes`."""
    for id, outcome in outcomes:
        if isinstance(outcome, str):
            causes[id] = outcome
            continue
        member, spool = outcome
        if recipe.filters_out(member.seconds):
            spool.close()
            member.frames = 0
            yield outcome
        elif member.frames:
            yield outcome
        elif recipe.imported_dim:
            causes[id] = "too short: its matrix is empty"
        else:
            causes[id] = f"too short: {member.seconds * 1000:g} ms holds no frame"


def _batches(
    utterances: Iterable[tuple[Member, Spool]], recipe: Recipe
) -> Iterator[tuple[list[Member], list[Spool]]]:
    """Short neighbours together, to share the cost of NumPy's calls, and each long one alone."""
    room = min(_JOINED_BYTES // (4 * recipe.spliced_dim), _BLOCK_SPLICED_ROWS)
    members: list[Member] = []
    spools: list[Spool] = []
    held = 0
    for member, spool in utterances:
        if held and held + member.frames > room:
            yield members, spools
            members, spools, held = [], [], 0
        members.append(member)
        if member.frames:
            spools.append(spool)
            held += member.frames
        if 2 * held > room:  # at once, while its frames are in the cache
            yield members, spools
            members, spools, held = [], [], 0
    yield members, spools


def _joined_block(spools: list[Spool], recipe: Recipe) -> Iterator[Block]:
    matrices = [
        _features(spool.rows(0, spool.frames), _mean_stats(spool, recipe), recipe)
        for spool in spools
    ]
    features, spliced = np.concatenate(matrices), None
    if recipe.stores_spliced:
        lengths, (left, right) = list(map(len, matrices)), recipe.splice
        spliced = splice_joined(features, lengths, left, right, recipe.subsample)
    yield features, spliced


def _own_blocks(spools: list[Spool], recipe: Recipe) -> Iterator[Block]:
    """Each stretch of each utterance, as if computed from all of it."""
    step = _BLOCK_SPLICED_ROWS * recipe.subsample
    margin = recipe.delta_order * recipe.delta_window + max(recipe.splice)
    for spool in spools:
        stats = _mean_stats(spool, recipe)
        for start in range(0, spool.frames, step):
            first = max(0, start - margin)
            base = spool.rows(first, min(start + step + margin, spool.frames))
            features, spliced = _features(base, stats, recipe), None
            own = slice(start - first, start - first + step)
            if recipe.stores_spliced:
                spliced = splice_view(features, *recipe.splice)[own][:: recipe.subsample]
            yield features[own], spliced


def _mean_stats(spool: Spool, recipe: Recipe) -> np.ndarray | None:
    """The utterance's statistics, if its mean is to be subtracted."""
    if not recipe.front_end.subtract_mean:
        return None
    stats = cmvn.empty(recipe.imported_dim or recipe.front_end.dim)
    step = _BLOCK_SPLICED_ROWS * recipe.subsample
    for start in range(0, spool.frames, step):
        cmvn.accumulate(stats, spool.rows(start, min(start + step, spool.frames)))
    return stats


def _features(base: np.ndarray, stats: np.ndarray | None, recipe: Recipe) -> np.ndarray:
    features = base if stats is None else cmvn.apply(base, stats)
    if recipe.delta_order:
        from asrbatch.features.deltas import add_deltas

        return add_deltas(features, recipe.delta_order, recipe.delta_window)
    return features
