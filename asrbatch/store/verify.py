"""Checks an OUT against itself: every checksum, the index, and the statistics."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import NamedTuple

import numpy as np

from asrbatch import cmvn, files
from asrbatch.errors import DamagedStore
from asrbatch.recipe import Recipe
from asrbatch.store import layout
from asrbatch.store.arrays import FEATURES, SPLICED, SUMS, ArraySpec
from asrbatch.store.generation import Generation
from asrbatch.store.reader import ArrayReader
from asrbatch.store.records import place_rows, read_record

_BLOCK_BYTES = 2 << 20


class PartCheck(NamedTuple):
    problem: str | None
    # What the part's arrays, read back, add up to; and its utterances, by its record.
    stats: dict[str, np.ndarray]
    members: dict[str, int]


def check_part(out: str, arrays: dict[str, ArraySpec], recipe: Recipe, part: str) -> PartCheck:
    try:
        record = read_record(out, part)
        pairs = zip(record.members["id"], record.members["frames"], strict=True)
        members = {id: frames for id, frames in pairs if frames}
        rows = {
            FEATURES: sum(members.values()),
            SPLICED: sum(map(recipe.count_spliced, members.values())),
            SUMS: len(members),
        }
        folder, stats = files.join(out, layout.PARTS, part), {}
        if members:
            layout.check_metadata(folder, layout.group_metadata())
        for name, spec in arrays.items() if members else ():
            layout.check_metadata(files.join(folder, name), spec.metadata(rows[name]))
            stats[name] = _add_up(ArrayReader(out, spec), part, rows[name])
        expected = {FEATURES: record.feature_stats, SPLICED: record.spliced_stats}
        for name, found in stats.items():
            if not _agree(found, expected.get(name, record.feature_stats)):
                raise DamagedStore(f"the {name} of part {part} do not add up to its record")
        return PartCheck(None, stats, members)
    except DamagedStore as damage:
        return PartCheck(str(damage).partition("; ")[0], {}, {})


def _add_up(reader: ArrayReader, part: str, rows: int) -> np.ndarray:
    spec = reader.spec
    stats = np.zeros((2, spec.dim // 2)) if spec.name == SUMS else cmvn.empty(spec.dim)
    step = spec.chunk_rows * max(1, _BLOCK_BYTES // spec.chunk_bytes)
    for start in range(0, rows, step):
        block = reader.read(part, start, min(step, rows - start))
        if spec.name == SUMS:
            stats += block.sum(axis=0).reshape(2, -1)
        else:
            cmvn.accumulate(stats, block)
    return stats


def _agree(found: np.ndarray, expected: np.ndarray) -> bool:
    """To rounding. A sum may cancel to nothing, so it is judged by the size of its terms."""
    terms = np.stack([np.sqrt(expected[1] * expected[0, -1]), expected[1]])
    return found.shape == expected.shape and bool((abs(found - expected) <= 1e-9 * terms).all())


class _IndexCheck:
    def __init__(self, generation: Generation) -> None:
        from asrbatch.store.index import decode_index  # here, since workers need no Arrow

        columns = ["id", "part", "frames", "offset", "spliced_offset", "sums_row"]
        table = decode_index(generation.read(layout.INDEX), columns)
        self._table = table.sort_by([("part", "ascending"), ("offset", "ascending")])
        self._recipe, self._rows, start = generation.recipe, {}, 0
        for run in self._table["part"].value_counts().to_pylist():
            self._rows[run["values"]] = slice(start, start := start + run["counts"])

    def lists(self, part: str, members: dict[str, int]) -> bool:
        """Whether the index puts exactly these utterances in the part, end to end."""
        listed = self._table[self._rows.get(part, slice(0))]
        frames = np.array(list(members.values()), np.int64)
        expected = place_rows(frames, self._recipe) | {"frames": frames}
        return listed["id"].to_pylist() == list(members) and all(
            np.array_equal(listed[name].to_numpy(), expected[name])
            for name in listed.schema.names[2:]
        )


def find_problems(
    generation: Generation, each: Callable[[Callable, list[str]], Iterable[tuple[str, PartCheck]]]
) -> tuple[list[str], list[str]]:
    """The problems, and the damaged parts. `each(function, parts)` yields (part, its result)."""
    problems = [problem.partition("; ")[0] for problem in generation.problems()]
    damaged: list[str] = []
    try:
        index = _IndexCheck(generation)
        stored = {
            FEATURES: cmvn.from_bytes(generation.read(layout.FEATURE_STATS)),
            SPLICED: cmvn.from_bytes(generation.read(layout.STATS)),
        }
    except DamagedStore:
        return problems, damaged
    totals = {name: np.zeros_like(stats) for name, stats in stored.items()}
    check = partial(check_part, generation.out, generation.arrays, generation.recipe)
    for part, result in each(check, generation.parts):
        if result.problem:
            problems.append(result.problem)
            damaged.append(part)
        elif not index.lists(part, result.members):
            problems.append(f"the index and the record of part {part} disagree")
        for name in totals if result.stats else ():
            totals[name] += result.stats.get(name, result.stats[FEATURES])
    if not damaged and not all(_agree(totals[name], stored[name]) for name in totals):
        problems.append("the parts do not add up to the corpus's statistics")
    return problems, damaged
