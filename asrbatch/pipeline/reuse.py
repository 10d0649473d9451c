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
from asrbatch.corpus.batching import slices
from asrbatch.corpus.lookup import Lookup
from asrbatch.errors import DamagedStore
from asrbatch.execution import WorkerDied, Workers
from asrbatch.pipeline.extraction import hash_sources
from asrbatch.pipeline.outdated import is_outdated
from asrbatch.pipeline.partition import describe, partition
from asrbatch.pipeline.run_plan import RunPlan
from asrbatch.store import layout
from asrbatch.store.generation import Generation
from asrbatch.store.records import Record, read_record

_RECORDS_AT_ONCE = 8


def encode_aliases(plan: RunPlan) -> bytes:
    """Pairs of a file's present fingerprint and its recorded one."""
    return b"".join(pairs.astype("<i8").tobytes() for pairs in plan.aliases)


def reuse_parts(
    plan: RunPlan,
    parts: list[str],
    previous: Generation | None,
    get_workers: Callable[[np.ndarray], Workers],
) -> None:
    """Assign each listed utterance that a part holds. `get_workers` is told the rows to hash."""
    current = set(previous.parts if previous else ())
    parts = sorted(parts, key=lambda part: part not in current)
    utterances, open_rows = plan.utterances, plan.open_rows()
    stored = files.walk(files.join(plan.target.out, layout.PARTS))
    records = partial(_usable_records, plan, stored)

    def enter(record: Record, members: np.ndarray, rows: np.ndarray) -> None:
        chosen = open_rows[rows] & _is_complete(plan, record)[members]
        chosen &= ~is_outdated(record, members, utterances, rows)
        if chosen.any():
            plan.assign_to_part(record, rows[chosen], members[chosen])
            open_rows[rows[chosen]] = False

    by_fingerprint = Lookup(_resolve_aliases(utterances.fingerprints, previous))
    old = utterances.format_1_fingerprints
    by_old_fingerprint = by_fingerprint if old is None else Lookup(old)
    by_key = cache(partial(Lookup, utterances.keys))
    in_doubt, parts_in_doubt = np.zeros_like(open_rows), []
    # First by fingerprint. A member whose file has only kept its size is in doubt.
    for record in records(parts):
        recorded = record.members["fingerprint"]
        members, rows = (by_old_fingerprint if record.is_format_1 else by_fingerprint).find(
            recorded
        )
        enter(record, members, rows)
        if len(members) == len(record.members["key"]):
            continue
        members, rows = by_key().find(record.members["key"])
        sizes, digests = (record.members[f"source_{name}"][members] for name in ("size", "digest"))
        if len(rows := rows[open_rows[rows] & (sizes == utterances.sizes[rows]) & (digests != 0)]):
            in_doubt[rows] = True
            parts_in_doubt.append(record.part)

    # Then hash the files in doubt, and keep the members whose bytes are the same.
    del by_fingerprint, by_old_fingerprint
    if len(rows := np.flatnonzero(in_doubt & open_rows).astype(np.int32)):
        digests = _hash(plan, rows, get_workers(rows))
        for record in records(parts_in_doubt):
            members, rows = by_key().find(record.members["key"])
            recorded = record.members["source_digest"][members]
            same = (recorded == digests[rows]) & (recorded != 0)
            enter(record, members[same], rows[same])


def _is_complete(plan: RunPlan, record: Record) -> np.ndarray:
    """For each member: it has its frames, or the duration filter still leaves it out."""
    filtered = plan.target.recipe.filters_out(record.members["seconds"])
    return filtered | (record.members["frames"] > 0)


def _resolve_aliases(fingerprints: np.ndarray, previous: Generation | None) -> np.ndarray:
    if previous and layout.ALIASES in previous.checksums:
        with suppress(DamagedStore):  # the files are hashed again
            if len(pairs := np.frombuffer(previous.read(layout.ALIASES), "<i8").reshape(-1, 2)):
                fingerprints, lookup = fingerprints.copy(), Lookup(pairs[:, 0])
                for some in slices(len(fingerprints)):
                    rows, aliases = lookup.find(fingerprints[some])
                    fingerprints[some][rows] = pairs[aliases, 1]
    return fingerprints


def _usable_records(
    plan: RunPlan, stored: dict[str, files.Stamp], parts: list[str]
) -> Iterator[Record]:
    """Those of the run's lineage whose files are all there."""

    def read(part: str) -> Record | None:
        with suppress(DamagedStore):  # its utterances are computed again
            return read_record(plan.target.out, part, ids=False)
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
    partitions = partition(utterances, rows, workers, spread=False)
    for some, found in workers.attempt(
        hash_sources, partitions, partial(describe, utterances), name="hash-audio"
    ):
        if not isinstance(found, WorkerDied):
            digests[some] = [found.get(key, 0) for key in utterances.keys[some].tolist()]
    return digests
