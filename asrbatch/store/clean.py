"""Removes what asrbatch wrote into an OUT and no longer needs."""

from contextlib import suppress
from typing import NamedTuple

from asrbatch import files
from asrbatch.errors import DamagedStore
from asrbatch.store import layout
from asrbatch.store.generation import current_generation
from asrbatch.store.lease import Lease
from asrbatch.store.records import read_record, record_location, recorded_parts


class Cleaned(NamedTuple):
    parts: int
    generations: int
    bytes: int


def clean(out: files.PathLike) -> Cleaned:
    """Drop earlier generations, and the parts that only they, or nothing, name.

    A reader that opened an earlier generation must open the OUT again.
    """
    out = files.resolve(out)
    layout.require_out(out)
    with Lease(out) as lease:
        lease.progress = {"stage": "cleaning"}
        return remove_unnamed(out)


def remove_unnamed(out: str) -> Cleaned:
    """The caller holds the lease. Parts that a stopped run will take up again are kept."""
    generation = current_generation(out)
    current = generation.name if generation else None
    keep = set(generation.parts if generation else ())
    for part in set(recorded_parts(out)) - keep:
        with suppress(DamagedStore):
            if read_record(out, part, members=False).after == current:
                keep.add(part)
                continue
        files.remove([record_location(out, part)])  # first, so that no record outlives its part
    parts = _unnamed(files.join(out, layout.PARTS), keep)
    generations = _unnamed(files.join(out, layout.GENERATIONS), {current})
    freed = sum(stamp.size for old in parts + generations for stamp in files.walk(old).values())
    files.remove(parts + generations)
    for folder in ("", layout.ZARR, layout.PARTS, layout.RECORDS, layout.TOKENIZER):
        files.remove_partial(files.join(out, folder))
    return Cleaned(len(parts), len(generations), freed)


def _unnamed(folder: str, keep: set) -> list[str]:
    ours = filter(layout.OUR_NAME.fullmatch, files.names(folder))
    return [files.join(folder, name) for name in ours if name not in keep]
