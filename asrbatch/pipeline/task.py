"""What a worker does with one partition: base features to deltas, splices and a stored part."""

from collections.abc import Iterator
from contextlib import closing
from typing import NamedTuple

import numpy as np

from asrbatch import cmvn
from asrbatch.features.context import splice_view
from asrbatch.pipeline.sources import Recording, base_features
from asrbatch.pipeline.spool import Spool
from asrbatch.recipe import Recipe
from asrbatch.store.part import Destination, PartWriter
from asrbatch.store.records import Record

_BLOCK_SPLICED_ROWS = 4096


class PartResult(NamedTuple):
    record: Record | None
    causes: dict[str, str]  # for each skipped id


def compute_part(destination: Destination, recordings: list[Recording]) -> PartResult:
    recipe, causes = destination.recipe, {}
    with PartWriter(destination) as part, closing(base_features(recordings, recipe)) as outcomes:
        for id, outcome in outcomes:
            if isinstance(outcome, str):
                causes[id] = outcome
                continue
            member, spool = outcome
            if recipe.filters_out(member.seconds):
                part.add(member._replace(frames=0), ())
            elif member.frames:
                part.add(member, _blocks(spool, recipe))
            else:
                causes[id] = f"too short: {member.seconds * 1000:g} ms holds no frame"
            spool.close()
        return PartResult(part.commit(), causes)


def _blocks(spool: Spool, recipe: Recipe) -> Iterator[tuple[np.ndarray, np.ndarray | None]]:
    """(features, spliced) for each stretch of an utterance, as if computed from all of it."""
    step = _BLOCK_SPLICED_ROWS * recipe.subsample
    margin = recipe.delta_order * recipe.delta_window + max(recipe.splice)
    starts = range(0, spool.frames, step)
    if recipe.front_end.subtract_mean:
        stats = cmvn.empty(recipe.imported_dim or recipe.front_end.dim)
        for start in starts:
            cmvn.accumulate(stats, spool.rows(start, min(start + step, spool.frames)))
    for start in starts:
        first = max(0, start - margin)
        features = spool.rows(first, min(start + step + margin, spool.frames))
        if recipe.front_end.subtract_mean:
            features = cmvn.apply(features, stats)
        if recipe.delta_order:
            from asrbatch.features.deltas import add_deltas

            features = add_deltas(features, recipe.delta_order, recipe.delta_window)
        own = slice(start - first, start - first + step)
        spliced = None
        if recipe.stores_spliced:
            spliced = splice_view(features, *recipe.splice)[own][:: recipe.subsample]
        yield features[own], spliced
