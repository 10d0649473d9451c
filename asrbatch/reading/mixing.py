"""Several datasets as one, whose sampler draws from each by its weight."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar, overload

import numpy as np

from asrbatch import files
from asrbatch.calls import public_call
from asrbatch.errors import UsageError
from asrbatch.reading import dataset
from asrbatch.reading.arguments import require_count, require_number
from asrbatch.reading.draws import Shares
from asrbatch.reading.rows import Rows
from asrbatch.reading.scaling import Speaker
from asrbatch.reading.selection import Selection
from asrbatch.reading.snapshot import Snapshot
from asrbatch.reading.union import unite
from asrbatch.reading.views import View, make_view

V = TypeVar("V", bound=View)


@overload
def mix(
    sources: Sequence[V | tuple[V, float]], *, temperature: float = 1.0, size: int | None = None
) -> V: ...
@overload
def mix(
    sources: Sequence[files.PathLike | tuple[files.PathLike, float]],
    *,
    temperature: float = 1.0,
    size: int | None = None,
    storage_options: Any = None,
) -> dataset.Dataset: ...
@public_call
def mix(
    sources: Sequence[Any],
    *,
    temperature: float = 1.0,
    size: int | None = None,
    storage_options: Any = None,
) -> Any:
    """One dataset of all the sources, whose `examples().sampler()` draws from them by weight.

    A source is a dataset, a subset, a view or an OUT, alone or paired with its weight. Without
    weights, each weighs its number of utterances. Its share of an epoch's utterances follows
    `weight ** temperature`, so 0 gives equal shares. An epoch draws `size` utterances, by default
    as many as the sources hold.
    """
    views, weights = _views_and_weights(sources)
    weights = np.where(weights > 0, weights / weights.max(), 0)
    weights[weights > 0] **= require_number("temperature", temperature)
    size = None if size is None else require_count("size", size)

    members = [view._rows for view in views]
    outs = {out.key: out for rows in members for out in rows.selection.snapshot.members}
    snapshot = unite(list(outs.values()))
    numbers = _source_numbers(snapshot, members)
    chosen = np.flatnonzero(numbers >= 0)
    shares = Shares(numbers[chosen], tuple(weights.tolist()), size)
    selection = Selection(snapshot, None if len(chosen) == len(snapshot) else chosen, shares)

    first = members[0]
    if names := [rows.name for rows in members if rows.name != first.name]:
        raise UsageError(f"mix takes one kind of view, not both {first.name} and {names[0]}")
    scaling = _OwnScaling(selection, members) if first.scaling else None
    return make_view(type(views[0]), replace(first, selection=selection, scaling=scaling))


def _views_and_weights(sources: Sequence[Any]) -> tuple[list[View], np.ndarray]:
    usage = "mix takes a list of datasets, or a list of (dataset, weight) pairs"
    if isinstance(sources, str | View) or not hasattr(sources, "__iter__"):
        raise UsageError(usage)
    entries = [tuple(one) if isinstance(one, tuple | list) else (one,) for one in sources]
    if isinstance(sources, dict) or set(map(len, entries)) not in ({1}, {2}):
        raise UsageError(usage)
    views, weights = [], []
    for number, (source, *weight) in enumerate(entries, 1):
        if not isinstance(source, View | str | os.PathLike):
            raise UsageError(f"{usage}; source {number} is of type {type(source).__name__}")
        view = source if isinstance(source, View) else dataset.open(source)
        if not len(view):
            raise UsageError(f"source {number} of the mix has no utterances")
        if view._selection.shares:
            raise UsageError(f"source {number} is a mix itself; list its sources in this one")
        views.append(view)
        weights.append(require_number("a weight", weight[0]) if weight else len(view))
    if not any(weights):
        raise UsageError("every weight is 0; give a source a weight above 0")
    return views, np.array(weights, float)


def _source_numbers(snapshot: Snapshot, members: list[Rows]) -> np.ndarray:
    """For each position in the snapshot, the source that holds it, or -1."""
    numbers = np.full(len(snapshot), -1, np.int32)
    for number, rows in enumerate(members):
        own = snapshot.positions_of(rows.selection.snapshot)[rows.selection.positions]
        if len(taken := own[numbers[own] >= 0]):
            raise UsageError(
                f"{snapshot.index.ids[taken[0]]!r} is in both source {numbers[taken[0]] + 1} and "
                f"source {number + 1} of the mix; give each utterance to one source"
            )
        numbers[own] = number
    return numbers


@dataclass(frozen=True)
class _OwnScaling:
    """In a mix of views, each utterance is normalised as its own view would do it."""

    selection: Selection
    members: list[Rows]

    @property
    def key(self) -> str:
        return repr([rows.key for rows in self.members])

    def __call__(self, arrays: Sequence[np.ndarray], positions: Sequence[int]) -> None:
        assert self.selection.shares
        sources = self.selection.shares.sources[self.selection.positions.searchsorted(positions)]
        ids = self.selection.snapshot.index.ids.take(np.asarray(positions))
        for rows, source, id in zip(arrays, sources, ids, strict=True):
            own = self.members[source]
            if own.scaling:
                own.scaling([rows], [own.selection.find(id)])

    def apply_to_new(self, rows: np.ndarray, own: np.ndarray, speaker: Speaker) -> None:
        if len({member.scaling and member.scaling.key for member in self.members}) > 1:
            raise UsageError(
                "the views in this mix normalise differently; extract through one of them"
            )
        self.members[0].of_new(rows, own, speaker)
