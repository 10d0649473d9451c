"""Statistics over the spliced rows as --cmvn speaker or utterance gives them.

Parts are stored unnormalised, since one new utterance moves its speaker's mean. So this reads
every part twice: its utterances' sums, and then its rows.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from asrbatch import cmvn
from asrbatch.recipe import Recipe
from asrbatch.store.arrays import FEATURES, SPLICED, SUMS
from asrbatch.store.reader import ArrayReader, Ranges

# Takes a function and a list, and yields each item with its result, in any order.
Each = Callable[[Callable[..., Any], list[Any]], Iterable[tuple[Any, Any]]]


class _Listed(NamedTuple):
    """The utterances that an index lists in one part, in the order of their rows."""

    part: str
    starts: np.ndarray
    counts: np.ndarray
    sums_rows: np.ndarray
    speakers: np.ndarray  # numbers; -1 for an utterance that is normalised by itself


def normalized_statistics(
    index: Any, readers: Mapping[str, ArrayReader], recipe: Recipe, each: Each
) -> np.ndarray:
    """Over all utterances of `index`, which is an `Index`."""
    sums, rows = readers[SUMS], readers.get(SPLICED, readers[FEATURES])
    parts = list(_list_parts(index, rows.spec.name, recipe.cmvn == "speaker"))
    speakers: dict[int, np.ndarray] = {}
    for _, found in each(partial(_add_speakers, sums), [p for p in parts if p.speakers.max() >= 0]):
        for number, stats in found.items():
            speakers[number] = speakers.get(number, 0) + stats
    tasks = [(p, {n: speakers[n] for n in set(p.speakers.tolist()) - {-1}}) for p in parts]
    results = each(partial(_add_normalized, sums, rows, recipe), tasks)
    by_part = {listed.part: stats for (listed, _), stats in results}
    return np.sum([by_part[part] for part in sorted(by_part)], axis=0)


def _list_parts(index: Any, array: str, by_speaker: bool) -> Iterator[_Listed]:
    names, parts, starts, counts = index.places(array)
    speakers = index.speakers[1] if by_speaker else np.full(len(parts), -1)
    columns = starts, counts, index.column("sums_row"), speakers
    by_part = np.split(np.lexsort([starts, parts]), np.cumsum(np.bincount(parts)))
    for name, own in zip(names, by_part, strict=False):
        if len(own):
            yield _Listed(name, *(column[own] for column in columns))


def _read_sums(sums: ArrayReader, listed: _Listed) -> np.ndarray:
    rows = sums.read(listed.part, 0, int(listed.sums_rows.max()) + 1)[listed.sums_rows]
    return rows.reshape(len(rows), 2, -1)


def _add_speakers(sums: ArrayReader, listed: _Listed) -> dict[int, np.ndarray]:
    totals: dict[int, np.ndarray] = {}
    for number, stats in zip(listed.speakers.tolist(), _read_sums(sums, listed), strict=True):
        if number >= 0:
            totals[number] = totals.get(number, 0) + stats
    return totals


def _add_normalized(
    sums: ArrayReader,
    reader: ArrayReader,
    recipe: Recipe,
    task: tuple[_Listed, dict[int, np.ndarray]],
) -> np.ndarray:
    listed, speakers = task
    own, total = _read_sums(sums, listed), cmvn.empty(reader.spec.dim)
    ends, done = np.cumsum(listed.counts), 0
    runs = Ranges([listed.part], np.zeros_like(ends), listed.starts, listed.counts).joined()
    for start, count in zip(runs.starts.tolist(), runs.counts.tolist(), strict=True):
        for block in reader.blocks(listed.part, start, count):
            first, last = ends.searchsorted([done, done + len(block) - 1], "right")
            for n, rows in enumerate(np.split(block, ends[first:last] - done), first):
                stats = speakers.get(listed.speakers[n], own[n])
                cmvn.apply_before_deltas(rows, stats, recipe.front_end.dim, recipe.norm_vars)
            cmvn.accumulate(total, block)
            done += len(block)
    return total
