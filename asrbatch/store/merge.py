"""Merges small and mostly dead parts into new ones, by copying their living rows."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from asrbatch.store import layout
from asrbatch.store.arrays import FEATURES, SPLICED, SUMS
from asrbatch.store.commit import commit_generation
from asrbatch.store.generation import Generation
from asrbatch.store.index import PLACES, Index, encode_index
from asrbatch.store.lease import Lease
from asrbatch.store.part import Block, PartTarget, PartWriter
from asrbatch.store.reader import ArrayReader
from asrbatch.store.records import (
    MEMBER_FIELDS,
    Member,
    Record,
    is_mostly_dead,
    place_rows,
    read_record,
)

SMALL_PART_S = 300
_LARGEST_PART_S = 4 * 3600


def merge_parts(lease: Lease, generation: Generation) -> int:
    """Commit a generation of the same data in fewer bytes, and say how many parts it replaces."""
    index = Index(generation.read(layout.INDEX))
    names, numbers = index.parts
    order = np.lexsort([index.column("offset"), numbers])
    rows_of = dict.fromkeys(generation.parts, order[:0])
    rows_of |= zip(names, np.split(order, np.cumsum(np.bincount(numbers))), strict=False)
    groups = _choose(generation, index, rows_of)
    if not groups:
        return 0

    columns = {first: index.column(first).copy() for first, _ in PLACES.values()}
    names, numbers, moves = list(names), numbers.copy(), {}
    parts = set(generation.parts)
    for group in groups:
        record = _copy(generation, index, {part: rows_of[part] for part in group})
        parts = parts - set(group) | ({record.part} if record else set())
        if not record:
            continue
        rows = np.concatenate([rows_of[part] for part in group])
        frames = np.array(record.members["frames"])
        for name, places in place_rows(frames[frames > 0], generation.recipe).items():
            if name in columns:
                columns[name][rows] = places
        numbers[rows] = len(names)
        names.append(record.part)
        for part in group:
            moves[part] = {"part": record.part} | _describe_move(index, columns, rows_of[part])

    table = index.table
    for name, column in (columns | {"part": pa.array(names).take(numbers)}).items():
        table = table.set_column(table.schema.get_field_index(name), name, pa.array(column))
    contents: dict[str, Any] = {name: generation.read(name) for name in generation.checksums}
    contents |= {layout.INDEX: encode_index([table]), layout.MOVES: layout.to_json(moves)}
    facts = generation.manifest | {"parts": sorted(parts), "digest": None, "dead_bytes": 0}
    facts["merged_from"] = generation.name  # which stays, for its readers
    facts["format_1_members"] = generation.has_format_1_members
    commit_generation(lease, generation.recipe, contents, facts, generation)
    return len(moves)


def _choose(
    generation: Generation, index: Index, rows_of: dict[str, np.ndarray]
) -> list[list[str]]:
    """Groups of parts that are worth merging, and that can share a record."""
    groups: dict[tuple[int, bool], list[list[str]]] = defaultdict(lambda: [[]])
    seconds = {part: index.column("seconds")[rows].sum() for part, rows in rows_of.items()}
    dead = set()
    for part, rows in sorted(rows_of.items()):
        record = read_record(generation.out, part, ids=False)
        if is_mostly_dead(index.column("frames")[rows].sum(), record.feature_stats[0, -1]):
            dead.add(part)
        if part in dead or seconds[part] < SMALL_PART_S:
            alike = groups[record.arithmetic, read_record(generation.out, part).is_format_1]
            if sum(map(seconds.__getitem__, [*alike[-1], part])) > _LARGEST_PART_S:
                alike.append([])
            alike[-1].append(part)
    found = [group for alike in groups.values() for group in alike]
    return [group for group in found if len(group) > 1 or dead.intersection(group)]


def _copy(generation: Generation, index: Index, rows_of: dict[str, np.ndarray]) -> Record | None:
    out, recipe = generation.out, generation.recipe
    readers = {name: ArrayReader(out, spec) for name, spec in generation.arrays.items()}
    records = [read_record(out, part) for part in rows_of]
    # With no `after`, a merge that is killed leaves nothing that a run would take up again.
    target = PartTarget(out, recipe, generation.manifest["lineage"], None, records[0].arithmetic)
    digests: dict[int, int] = {}
    with PartWriter(target) as writer:
        for record, rows in zip(records, rows_of.values(), strict=True):
            members = list(map(Member, *(record.members[name] for name in MEMBER_FIELDS)))
            digests |= {member.key: member.source_digest for member in members}
            with_frames = [member for member in members if member.frames]
            living = [with_frames[n] for n in index.column("sums_row")[rows].tolist()]
            writer.add(living, _blocks(readers, index, record.part, rows))
            # Their durations spare the next run from decoding them.
            filtered = [member for member in members if recipe.filters_out(member.seconds)]
            for member in filtered:
                member.frames = 0
            writer.add(filtered, [])
        return writer.commit(digests)


def _blocks(
    readers: dict[str, ArrayReader], index: Index, part: str, rows: np.ndarray
) -> Iterator[Block]:
    """The writer takes each array's rows in order, so the two need not keep in step."""
    no_features = readers[FEATURES].empty(0)
    for name in readers.keys() & {FEATURES, SPLICED} if len(rows) else ():
        _, _, starts, counts = index.places(name).take(rows).joined()
        for start, count in zip(starts.tolist(), counts.tolist(), strict=True):
            for block in readers[name].blocks(part, start, count):
                yield (block, []) if name == FEATURES else (no_features, [block])


def _describe_move(
    index: Index, columns: dict[str, np.ndarray], rows: np.ndarray
) -> dict[str, list[list[int]]]:
    """For each array, the old first row of each run of living rows, and how far the run moved."""
    move = {}
    for array in (FEATURES, SPLICED, SUMS):
        old = index.column(PLACES[array][0])[rows]
        shifts = columns[PLACES[array][0]][rows] - old
        firsts = np.flatnonzero(np.diff(shifts, prepend=shifts[:1] - 1))
        move[array] = [old[firsts].tolist(), shifts[firsts].tolist()]
    return move
