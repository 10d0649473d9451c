"""Sends partitions to the workers, and narrows a crash down to the file that causes it."""

from collections import Counter
from collections.abc import Iterator
from functools import partial

import numpy as np

from asrbatch.corpus.lookup import Lookup
from asrbatch.execution import WorkerDied, Workers
from asrbatch.pipeline.partition import describe, divide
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
    """Note in the plan what becomes of every row, and yield each batch of rows that is done."""
    task, prepare = partial(compute_part, plan.target), partial(describe, plan.utterances)
    deaths: Counter[int] = Counter()
    while partitions:
        attempts, partitions = workers.attempt(task, partitions, prepare, name="features"), []
        for rows, result in attempts:
            if not isinstance(result, WorkerDied):
                note_result(plan, rows, result)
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


def note_result(plan: RunPlan, rows: np.ndarray, result: PartResult) -> None:
    if result.record:
        asked, given = plan.utterances.keys[rows], result.record.members["key"]
        members = rows if np.array_equal(asked, given) else rows[Lookup(asked).positions(given)]
        plan.assign_to_part(result.record, members)
    if result.causes:
        ids = plan.utterances.take(rows, "id")[0].to_pylist()
        for row, id in zip(rows.tolist(), ids, strict=True):
            if id in result.causes:
                plan.causes[row] = result.causes[id]
