"""Writes one part: its arrays first, then the record that makes it count."""

import os
import socket
from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import accumulate
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from asrbatch import cmvn, files
from asrbatch.recipe import ARITHMETIC, Recipe
from asrbatch.store import layout
from asrbatch.store.arrays import FEATURES, SPLICED, SUMS, array_specs
from asrbatch.store.records import MEMBER_FIELDS, Member, Record, write_record
from asrbatch.store.rounding import from_steps, to_steps
from asrbatch.store.shards import ArrayWriter

_WRITES_IN_FLIGHT = 8

# Some rows of features and, if the recipe stores them, their spliced rows, in any number of runs.
Block = tuple[np.ndarray, Sequence[np.ndarray]]


class PartTarget(NamedTuple):
    """Where a run's parts go, and what marks them as that run's."""

    out: str
    recipe: Recipe
    lineage: str
    after: str | None
    arithmetic: int = ARITHMETIC


class PartWriter:
    """Use it in a `with` block. Files are stored in the background, while the next are computed."""

    def __init__(self, target: PartTarget) -> None:
        self._target = target
        self._name = layout.fresh_name()
        self._threads = ThreadPoolExecutor(_WRITES_IN_FLIGHT)
        self._writes: deque[Future] = deque()
        self._sizes: dict[str, int] = {}
        self._members: list[Member] = []
        recipe = target.recipe
        self._step = recipe.step
        self._feature_stats = cmvn.empty(recipe.dim)
        self._spliced_stats = cmvn.empty(recipe.spliced_dim)
        observers = {
            SPLICED: lambda rows: cmvn.accumulate(self._spliced_stats, self._as_read(rows))
        }
        self._arrays = {
            name: ArrayWriter(self._name, spec, self._save, observers.get(name))
            for name, spec in array_specs(recipe).items()
        }

    def __enter__(self) -> "PartWriter":
        return self

    def __exit__(self, *_: object) -> None:
        self._threads.shutdown(cancel_futures=True)

    def add(self, members: list[Member], blocks: Iterable[Block]) -> None:
        """Append utterances, whose rows stand end to end in `blocks`. Filtered ones have none."""
        self._members += members
        ends = np.array(list(accumulate(m.frames for m in members if m.frames)), np.int64)
        stats = np.zeros((len(ends), *self._feature_stats.shape))

        def owner(row: int) -> str:
            return [m.id for m in members if m.frames][ends.searchsorted(row, "right")]

        for features, spliced in blocks:
            if step := self._step:
                features = to_steps(features, step, owner)
                # Only a lone utterance's spliced rows reach past `features`, and so may not fit.
                spliced = [to_steps(rows, step, lambda _: owner(0)) for rows in spliced]
            cmvn.accumulate_runs(stats, self._as_read(features), ends)
            ends = np.maximum(ends - len(features), 0)
            self._arrays[FEATURES].append(features)
            for rows in spliced:
                self._arrays[SPLICED].append(rows)
        self._arrays[SUMS].append(stats.reshape(-1, self._feature_stats.size))
        self._feature_stats += np.add.reduce(stats)

    def commit(self, source_digests: Mapping[int, int]) -> Record | None:
        """Make the part count. A part without members leaves nothing."""
        if not self._members:
            return None
        for member in self._members:
            member.source_digest = source_digests.get(member.key, 0)
        if self._arrays[FEATURES].rows:
            for array in self._arrays.values():
                array.close()
            self._save("zarr.json", layout.group_metadata())
        for write in self._writes:
            write.result()
        record = Record(
            part=self._name,
            lineage=self._target.lineage,
            after=self._target.after,
            worker=f"{socket.gethostname()}:{os.getpid()}",
            sizes=self._sizes,
            feature_stats=self._feature_stats,
            spliced_stats=self._spliced_stats if SPLICED in self._arrays else self._feature_stats,
            members={name: list(map(attrgetter(name), self._members)) for name in MEMBER_FIELDS},
            arithmetic=self._target.arithmetic,
        )
        write_record(self._target.out, record)
        return record

    def _as_read(self, stored: np.ndarray) -> np.ndarray:
        return from_steps(stored, self._step) if self._step else stored

    def _save(self, key: str, data: bytes) -> None:
        while self._writes and (self._writes[0].done() or len(self._writes) >= _WRITES_IN_FLIGHT):
            self._writes.popleft().result()
        self._sizes[key] = len(data)
        location = files.join(self._target.out, layout.PARTS, self._name, key)
        self._writes.append(self._threads.submit(files.write, location, data))
