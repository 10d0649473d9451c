"""Checks an OUT against itself: every checksum, the index, and the statistics."""

from functools import partial
from typing import NamedTuple

import numpy as np

from asrbatch import cmvn, files
from asrbatch.errors import DamagedStore
from asrbatch.recipe import Recipe
from asrbatch.store import layout
from asrbatch.store.arrays import FEATURES, SPLICED, SUMS, ArraySpec
from asrbatch.store.generation import Generation
from asrbatch.store.normalized import Each, normalized_statistics
from asrbatch.store.reader import ArrayReader
from asrbatch.store.records import place_rows, read_record

_BLOCK_BYTES = 2 << 20
_ROUND_ROWS = 256  # so that blocks end where chunks do
_PLACES = ("frames", "offset", "spliced_offset", "spliced_frames", "sums_row")


class Listed(NamedTuple):
    """What the index says of one part's utterances, in the order of their rows."""

    part: str
    ids: list[str]
    places: dict[str, np.ndarray]


class PartCheck(NamedTuple):
    problem: str | None
    damaged: bool = False
    stats: tuple[np.ndarray, ...] = ()  # of the listed utterances' features and spliced rows


def check_part(out: str, arrays: dict[str, ArraySpec], recipe: Recipe, listed: Listed) -> PartCheck:
    part = listed.part
    try:
        record = read_record(out, part)
        frames = np.array(record.members["frames"], np.int64)
        ids, frames = np.array(record.members["id"], object)[frames > 0], frames[frames > 0]
        chosen = listed.places["sums_row"]
        places = place_rows(frames, recipe) | {"frames": frames}
        if not (
            (chosen < len(ids)).all()
            and listed.ids == ids[chosen].tolist()
            and all(np.array_equal(places[name][chosen], listed.places[name]) for name in _PLACES)
        ):
            return PartCheck(f"the index and the record of part {part} disagree")
        if not len(frames):
            return PartCheck(None)
        rows = {FEATURES: frames.sum(), SPLICED: places["spliced_frames"].sum(), SUMS: len(frames)}
        folder = files.join(out, layout.PARTS, part)
        layout.check_metadata(folder, layout.group_metadata())
        for name, spec in arrays.items():
            layout.check_metadata(files.join(folder, name), spec.metadata(int(rows[name])))
        readers = {name: ArrayReader(out, spec) for name, spec in arrays.items()}
        features, spliced = _add_up(readers, part, frames, np.isin(range(len(ids)), chosen), recipe)
        sums = readers[SUMS].read(part, 0, len(frames)).reshape(features.shape)
        for name, found, expected in (
            (FEATURES, features, sums),
            (SUMS, sums.sum(axis=0), record.feature_stats),
            (SPLICED, spliced.sum(axis=0), record.spliced_stats),
        ):
            if not _agree(found, expected):
                raise DamagedStore(f"the {name} of part {part} do not add up to what was recorded")
        return PartCheck(None, False, (features[chosen].sum(axis=0), spliced[1]))
    except DamagedStore as damage:
        return PartCheck(str(damage).partition("; ")[0], True)


def _add_up(
    readers: dict[str, ArrayReader],
    part: str,
    frames: np.ndarray,
    listed: np.ndarray,
    recipe: Recipe,
) -> tuple[np.ndarray, np.ndarray]:
    """Each utterance's statistics, and those of the unlisted and the listed spliced rows.

    Format 1 has no tags, so only this shows that its rows are in their places.
    """
    ends = np.cumsum(frames)
    features = np.zeros((len(frames), 2, recipe.dim + 1))
    spliced = np.zeros((2, 2, recipe.spliced_dim + 1))
    centre = slice(recipe.splice[0] * recipe.dim, (recipe.splice[0] + 1) * recipe.dim)
    start = spliced_start = 0
    step = max(1, _BLOCK_BYTES // (4 * recipe.spliced_dim * _ROUND_ROWS)) * _ROUND_ROWS
    while start < ends[-1]:
        block = readers[FEATURES].read(part, start, min(step, int(ends[-1]) - start))
        numbers = np.arange(start, start + len(block))
        owners = ends.searchsorted(numbers, "right")
        some = slice(owners[0], owners[-1] + 1)
        cmvn.accumulate_runs(features[some], block, ends[some] - start)
        start += len(block)
        if SPLICED in readers:
            row, between = np.divmod(numbers - (ends - frames)[owners], recipe.subsample)
            kept = (between == 0) & (row < recipe.count_spliced(frames[owners]))
            centres, owners = block[kept], owners[kept]
            block = readers[SPLICED].read(part, spliced_start, len(centres))
            spliced_start += len(block)
            if not np.array_equal(block[:, centre], centres):
                raise DamagedStore(f"the {SPLICED} rows of part {part} are not its {FEATURES}")
        if (is_listed := listed[owners]).all():
            cmvn.accumulate(spliced[1], block)
        else:
            cmvn.accumulate(spliced[0], block[~is_listed])
            cmvn.accumulate(spliced[1], block[is_listed])
    return features, spliced


def _agree(found: np.ndarray, expected: np.ndarray) -> bool:
    """To rounding. A sum may cancel to nothing, so it is judged by the size of its terms."""
    squares, counts = expected[..., 1, :], expected[..., 0, -1:]
    terms = np.stack([np.sqrt(squares * counts), squares], axis=-2)
    return found.shape == expected.shape and bool((abs(found - expected) <= 1e-9 * terms).all())


def _list_parts(generation: Generation) -> list[Listed]:
    from asrbatch.store.index import decode_index  # here, since workers need no Arrow

    table = decode_index(generation.read(layout.INDEX), ["id", "part", *_PLACES])
    table = table.sort_by([("part", "ascending"), ("offset", "ascending")])
    rows, start = dict.fromkeys(generation.parts, table[:0]), 0
    for run in table["part"].value_counts().to_pylist():
        rows[run["values"]] = table[start : (start := start + run["counts"])]
    return [
        Listed(part, own["id"].to_pylist(), {name: own[name].to_numpy() for name in _PLACES})
        for part, own in rows.items()
    ]


def _normalized(generation: Generation, each: Each) -> np.ndarray:
    from asrbatch.store.index import Index

    readers = {name: ArrayReader(generation.out, spec) for name, spec in generation.arrays.items()}
    index = Index(generation.read(layout.INDEX))
    return normalized_statistics(index, readers, generation.recipe, each)


def find_problems(generation: Generation, each: Each) -> tuple[list[str], list[str]]:
    """The problems, and the damaged parts. `each(function, items)` yields (item, its result)."""
    problems = [problem.partition("; ")[0] for problem in generation.problems()]
    damaged: list[str] = []
    try:
        parts = _list_parts(generation)
        stored = [cmvn.from_bytes(generation.read(n)) for n in (layout.FEATURE_STATS, layout.STATS)]
    except DamagedStore:
        return problems, damaged
    totals = list(map(np.zeros_like, stored))
    check = partial(check_part, generation.out, generation.arrays, generation.recipe)
    for listed, result in each(check, parts):
        if result.problem:
            problems.append(result.problem)
        if result.damaged:
            damaged.append(listed.part)
        for total, stats in zip(totals, result.stats, strict=False):
            total += stats
    if not damaged and generation.recipe.cmvn != "global":
        totals[1] = _normalized(generation, each)
    if not damaged and not all(map(_agree, totals, stored)):
        problems.append("the parts do not add up to the corpus's statistics")
    return problems, damaged
