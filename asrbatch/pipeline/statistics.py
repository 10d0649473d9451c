"""The corpus's statistics, reduced from its parts', and each utterance's distance from them."""

from functools import partial
from typing import NamedTuple

import numpy as np

from asrbatch import cmvn, files
from asrbatch.execution import Workers
from asrbatch.execution.reduce import tree_reduce
from asrbatch.recipe import Recipe
from asrbatch.store.arrays import FEATURES, SPLICED, array_specs
from asrbatch.store.reader import ArrayReader, Ranges
from asrbatch.store.records import read_record

_PARTS_PER_TASK = 8


class Totals(NamedTuple):
    features: np.ndarray
    spliced: np.ndarray


def _batches(items: list) -> list[list]:
    return [items[n : n + _PARTS_PER_TASK] for n in range(0, len(items), _PARTS_PER_TASK)]


def _add(totals: list[Totals]) -> Totals:
    return Totals(*(np.sum(stats, axis=0) for stats in zip(*totals, strict=True)))


class Holding(NamedTuple):
    """What a generation takes from a part."""

    part: str
    stored: int  # utterances in the part
    kept: np.ndarray | None  # the numbers of those that the generation lists; None for all


def _part_totals(out: str, recipe: Recipe, holding: Holding) -> Totals:
    record = read_record(out, holding.part, ids=False)
    whole = Totals(record.feature_stats, record.spliced_stats)
    if holding.kept is None:
        return whole
    frames = record.members["frames"]
    frames = frames[frames > 0]
    kept = np.isin(np.arange(len(frames)), holding.kept)
    # Read the smaller share. Subtracting a small one also loses no precision.
    subtract = 2 * frames[kept].sum() > frames.sum()
    specs = array_specs(recipe)
    stats = []
    for name, counts in ((FEATURES, frames), (SPLICED, recipe.count_spliced(frames))):
        reader = ArrayReader(out, specs.get(name, specs[FEATURES]))
        stats.append(_add_up(reader, holding.part, counts, ~kept if subtract else kept))
    return Totals(*map(np.subtract, whole, stats)) if subtract else Totals(*stats)


def _add_up(reader: ArrayReader, part: str, counts: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    stats = cmvn.empty(reader.spec.dim)
    ranges = Ranges([part], np.zeros_like(counts), np.cumsum(counts) - counts, counts)
    _, _, starts, lengths = ranges.take(chosen).joined()
    for start, length in zip(starts.tolist(), lengths.tolist(), strict=True):
        for block in reader.blocks(part, start, length):
            cmvn.accumulate(stats, block)
    return stats


def _read_totals(out: str, recipe: Recipe, holdings: list[Holding]) -> Totals:
    return _add(list(files.at_once(partial(_part_totals, out, recipe), holdings)))


def reduce_statistics(
    workers: Workers, out: str, recipe: Recipe, holdings: list[Holding]
) -> Totals:
    return tree_reduce(
        workers,
        partial(_read_totals, out, recipe),
        _batches(holdings),
        _add,
        names=("cmvn-read", "cmvn-merge"),
    )


def _distances(
    sums: ArrayReader, stats: np.ndarray, parts: list[tuple[str, int]]
) -> dict[str, np.ndarray]:
    def of_part(counted: tuple[str, int]) -> tuple[str, np.ndarray]:
        part, count = counted
        own = sums.read(part, 0, count)[:, : stats.shape[1]]
        offsets = cmvn.apply(own[:, :-1] / own[:, -1:], stats, norm_vars=True)
        return part, np.sqrt(np.mean(offsets**2, axis=1)).astype(np.float32)

    # Only a store is worth the memory of several parts' sums at once.
    return dict((files.at_once if files.is_url(sums.out) else map)(of_part, parts))


def measure_distances(
    workers: Workers, sums: ArrayReader, stats: np.ndarray, counts: dict[str, int]
) -> dict[str, np.ndarray]:
    """For each part with `counts[part]` utterances, how far each one's mean is from `stats`'."""
    results = workers.map(
        partial(_distances, sums, stats), _batches(list(counts.items())), name="distances"
    )
    return {part: distances for _, found in results for part, distances in found.items()}
