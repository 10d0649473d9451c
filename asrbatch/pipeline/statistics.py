"""The corpus's statistics, reduced from its parts', and each utterance's distance from them."""

from functools import partial
from typing import NamedTuple

import numpy as np

from asrbatch import cmvn
from asrbatch.pipeline.reduce import tree_reduce
from asrbatch.pipeline.workers import Workers
from asrbatch.store.reader import ArrayReader
from asrbatch.store.records import read_record

_PARTS_PER_TASK = 8


class Totals(NamedTuple):
    features: np.ndarray
    spliced: np.ndarray


def _batches(items: list) -> list[list]:
    return [items[n : n + _PARTS_PER_TASK] for n in range(0, len(items), _PARTS_PER_TASK)]


def _add(totals: list[Totals]) -> Totals:
    return Totals(*(np.sum(stats, axis=0) for stats in zip(*totals, strict=True)))


def _read_totals(out: str, parts: list[str]) -> Totals:
    records = [read_record(out, part, members=False) for part in parts]
    return _add([Totals(record.feature_stats, record.spliced_stats) for record in records])


def reduce_statistics(workers: Workers, out: str, parts: list[str]) -> Totals:
    return tree_reduce(workers, partial(_read_totals, out), _batches(parts), _add)


def _distances(
    sums: ArrayReader, stats: np.ndarray, parts: list[tuple[str, int]]
) -> dict[str, np.ndarray]:
    found = {}
    for part, count in parts:
        own = sums.read(part, 0, count)[:, : stats.shape[1]]
        offsets = cmvn.apply(own[:, :-1] / own[:, -1:], stats, norm_vars=True)
        found[part] = np.sqrt(np.mean(offsets**2, axis=1)).astype(np.float32)
    return found


def measure_distances(
    workers: Workers, sums: ArrayReader, stats: np.ndarray, counts: dict[str, int]
) -> dict[str, np.ndarray]:
    """For each part with `counts[part]` utterances, how far each one's mean is from `stats`'."""
    results = workers.map(partial(_distances, sums, stats), _batches(list(counts.items())))
    return {part: distances for _, found in results for part, distances in found.items()}
