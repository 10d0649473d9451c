"""Finds the listed utterances that stored parts hold already.

As in git's index, an unchanged fingerprint vouches for a file. If the fingerprint has changed and
the size has not, the file's bytes decide. A generation then saves the new fingerprint as an alias
of the recorded one, so that the file is hashed only once.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, partial

import numpy as np

from asrbatch import files
from asrbatch.errors import DamagedStore
from asrbatch.execution import WorkerDied, Workers
from asrbatch.pipeline.extraction import hash_sources
from asrbatch.pipeline.outdated import is_outdated
from asrbatch.pipeline.partition import describe, partition
from asrbatch.pipeline.run_plan import RunPlan
from asrbatch.store import layout
from asrbatch.store.generation import Generation
from asrbatch.store.records import Record, read_record

_RECORDS_AT_ONCE = 16


class Lookup:
    """Finds 64-bit digests among `values`."""

    def __init__(self, values: np.ndarray) -> None:
        self._order = np.argsort(values)
        self._sorted = values[self._order]

    def find(self, digests: np.ndarray | list[int]) -> tuple[np.ndarray, np.ndarray]:
        """The positions in `digests` of those that are there, and their positions in `values`."""
        digests = np.asarray(digests, np.int64)
        positions = np.searchsorted(self._sorted, digests)
        found = np.flatnonzero(positions < len(self._sorted))
        found = found[self._sorted[positions[found]] == digests[found]]
        return found, self._order[positions[found]]


def encode_aliases(plan: RunPlan) -> bytes:
    """Pairs of a file's present fingerprint and its recorded one."""
    return b"".join(pairs.astype("<i8").tobytes() for pairs in plan.aliases)


def reuse_parts(
    plan: RunPlan,
    parts: list[str],
    previous: Generation | None,
    get_workers: Callable[[np.ndarray], Workers],
) -> None:
    """Enter each listed utterance that a part holds. `get_workers` is told which rows they hash."""
    current = set(previous.parts if previous else ())
    parts = sorted(parts, key=lambda part: part not in current)
    utterances, open_rows = plan.utterances, plan.open_rows()
    stored = files.walk(files.join(plan.target.out, layout.PARTS))
    records = partial(_usable_records, plan, stored)

    def enter(record: Record, members: np.ndarray, rows: np.ndarray) -> None:
        chosen = open_rows[rows] & _is_complete(plan, record)[members]
        chosen &= ~is_outdated(record, members, utterances.table, rows)
        if chosen.any():
            plan.enter(record, rows[chosen], members[chosen])
            open_rows[rows[chosen]] = False

    by_fingerprint = Lookup(_resolve_aliases(utterances.fingerprints, previous))
    old = utterances.format_1_fingerprints
    by_old_fingerprint = by_fingerprint if old is None else Lookup(old)
    by_key = cache(partial(Lookup, utterances.keys))
    in_doubt, parts_in_doubt = np.zeros_like(open_rows), []
    for record in records(parts):
        lookup = by_old_fingerprint if record.is_format_1 else by_fingerprint
        members, rows = lookup.find(record.members["fingerprint"])
        enter(record, members, rows)
        if len(members) == len(record.members["id"]):
            continue
        members, rows = by_key().find(record.members["key"])
        sizes, digests = (_column(record, f"source_{name}")[members] for name in ("size", "digest"))
        if len(rows := rows[open_rows[rows] & (sizes == utterances.sizes[rows]) & (digests != 0)]):
            in_doubt[rows] = True
            parts_in_doubt.append(record.part)

    if len(rows := np.flatnonzero(in_doubt & open_rows)):
        digests = _hash(plan, rows, get_workers(rows))
        for record in records(parts_in_doubt):
            members, rows = by_key().find(record.members["key"])
            recorded = _column(record, "source_digest")[members]
            same = (recorded == digests[rows]) & (recorded != 0)
            enter(record, members[same], rows[same])


def _column(record: Record, name: str) -> np.ndarray:
    return np.array(record.members[name])


def _is_complete(plan: RunPlan, record: Record) -> np.ndarray:
    """For each member: it has its frames, or the duration filter still leaves it out."""
    filtered = plan.target.recipe.filters_out(_column(record, "seconds"))
    return filtered | (_column(record, "frames") > 0)


def _resolve_aliases(fingerprints: np.ndarray, previous: Generation | None) -> np.ndarray:
    resolved = fingerprints.copy()
    if previous and layout.ALIASES in previous.checksums:
        with suppress(DamagedStore):  # the files are hashed again
            pairs = np.frombuffer(previous.read(layout.ALIASES), "<i8").reshape(-1, 2)
            rows, aliases = Lookup(pairs[:, 0]).find(fingerprints)
            resolved[rows] = pairs[aliases, 1]
    return resolved


def _usable_records(
    plan: RunPlan, stored: dict[str, files.Stamp], parts: list[str]
) -> Iterator[Record]:
    """Those of the run's lineage whose files are all there."""

    def read(part: str) -> Record | None:
        with suppress(DamagedStore):  # its utterances are computed again
            return read_record(plan.target.out, part)
        return None

    for start in range(0, len(parts), _RECORDS_AT_ONCE):
        for record in filter(None, files.at_once(read, parts[start : start + _RECORDS_AT_ONCE])):
            stamps = [stored.get(f"{record.part}/{key}") for key in record.sizes]
            whole = [stamp and stamp.size for stamp in stamps] == list(record.sizes.values())
            if whole and record.lineage == plan.target.lineage:
                yield record


def _hash(plan: RunPlan, rows: np.ndarray, workers: Workers) -> np.ndarray:
    """The digest of each row's file, or 0 where it was not hashed."""
    utterances = plan.utterances
    digests = np.zeros(len(utterances.table), np.int64)
    partitions = partition(utterances, rows, workers.count, spread=False)
    for some, found in workers.attempt(
        hash_sources, partitions, partial(describe, utterances), name="hash-audio"
    ):
        if not isinstance(found, WorkerDied):
            digests[some] = [found.get(key, 0) for key in utterances.keys[some].tolist()]
    return digests
