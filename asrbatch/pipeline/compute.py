"""Sends partitions to the workers, and narrows a crash down to the file that causes it."""

from collections import Counter
from collections.abc import Iterator
from functools import partial

import numpy as np

from asrbatch.execution import WorkerDied, Workers
from asrbatch.pipeline.partition import describe, divide
from asrbatch.pipeline.reuse import Lookup
from asrbatch.pipeline.run_plan import RunPlan
from asrbatch.pipeline.task import PartResult, compute_part

_SPLIT_INTO = 4
# A worker can die of other things, so one death is no reason to blame a file.
_DEATHS_ALONE = 3


def compute_partitions(
    workers: Workers,
    plan: RunPlan,
    partitions: list[np.ndarray],
) -> Iterator[np.ndarray]:
    """Enter every row of `partitions` in the plan, and yield each batch of rows that is done."""
    task, prepare = partial(compute_part, plan.target), partial(describe, plan.utterances)
    deaths: Counter[int] = Counter()
    while partitions:
        attempts, partitions = workers.attempt(task, partitions, prepare, name="features"), []
        for rows, result in attempts:
            if not isinstance(result, WorkerDied):
                _enter(plan, rows, result)
                yield rows
                continue
            pieces = divide(plan.utterances, rows, np.ones(len(rows)), _SPLIT_INTO)
            deaths[rows[0]] += len(pieces) == 1
            if deaths[rows[0]] < _DEATHS_ALONE:
                partitions += pieces
            else:
                cause = f"crashed its worker: each of {_DEATHS_ALONE} times, {result}"
                plan.causes |= dict.fromkeys(rows.tolist(), cause)
                yield rows


def _enter(plan: RunPlan, rows: np.ndarray, result: PartResult) -> None:
    if result.record:
        _, positions = Lookup(plan.utterances.keys[rows]).find(result.record.members["key"])
        plan.enter(result.record, rows[positions])
    if result.causes:
        ids = plan.utterances.table["id"].take(rows).to_pylist()
        for row, id in zip(rows.tolist(), ids, strict=True):
            if id in result.causes:
                plan.causes[row] = result.causes[id]
