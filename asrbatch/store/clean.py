"""Removes what asrbatch wrote into an OUT and no longer needs."""

import re
from contextlib import suppress
from typing import NamedTuple

from asrbatch import files
from asrbatch.errors import DamagedStore
from asrbatch.store import layout
from asrbatch.store.arrays import FEATURES, SPLICED, SUMS
from asrbatch.store.generation import current_generation, locate_out
from asrbatch.store.lease import Lease, refuse_busy
from asrbatch.store.records import read_record, record_location, recorded_parts
from asrbatch.tokenizer.codec import FILE_NAMES

_OUR_FILE = re.compile(
    "|".join(
        [
            rf"(({FEATURES}|{SPLICED}|{SUMS})/)?(zarr\.json|c/\d+/0)",
            rf"(.*/)?{files.PARTIAL.pattern}",
            *map(re.escape, layout.GENERATION_FILES),
            *(re.escape(layout.TOKENIZER + name) for name in FILE_NAMES),
        ]
    )
)
_LISTING = re.compile(r"[0-9a-f]{32}\.listing")


class Cleaned(NamedTuple):
    parts: int
    generations: int
    bytes: int


def clean(out: files.PathLike) -> Cleaned:
    """Drop earlier generations, and the parts that only they, or nothing, name.

    A reader that opened an earlier generation must open the OUT again.
    """
    out = locate_out(out)
    if not current_generation(out):
        layout.require_out(out)
    # A full disk has no room for a lease. What an ended run left unnamed can go without one.
    folders = _our_folders(out)
    refuse_busy(out)
    first = _sweep(out, folders)
    with Lease(out, chore="cleaning") as lease:
        return Cleaned(*map(sum, zip(first, remove_unnamed(lease), strict=True)))


def remove_unnamed(lease: Lease) -> Cleaned:
    """Parts that a stopped run will take up again are kept."""
    out = lease.out
    folders = _our_folders(out)
    if generation := current_generation(out):
        for part in set(recorded_parts(out)) - set(generation.parts):
            with suppress(DamagedStore):
                if read_record(out, part, members=False).after == generation.name:
                    continue
            lease.confirm()
            files.remove([record_location(out, part)])  # first: no record outlives its part
        listings = set(filter(_LISTING.fullmatch, files.names(files.join(out, layout.LISTINGS))))
        unused = listings - set(generation.manifest.get("listings", ()))
        files.remove([files.join(out, layout.LISTINGS, name) for name in unused])
    remove_partial_files(lease)
    return _sweep(out, folders)


def remove_partial_files(lease: Lease) -> None:
    """Delete the files that killed runs were writing. Only a part without a record has any."""
    out = lease.out
    recorded = set(recorded_parts(out))
    found = [
        files.join(out, folder, name)
        for folder in (layout.ZARR, layout.PARTS, layout.RECORDS, layout.LISTINGS, layout.TOKENIZER)
        for name in files.names(files.join(out, folder))
    ]
    files.remove_partial(out, ("check", layout.POINTER, *layout.GENERATION_FILES))
    for kind, name in [] if files.is_url(out) else _our_folders(out):  # uploads leave none
        if name not in recorded:
            folder = files.join(out, kind, name)
            found += [files.join(folder, file) for file in files.walk(folder)]
    lease.confirm()
    files.remove([file for file in found if files.PARTIAL.fullmatch(file.rpartition("/")[2])])


def _our_folders(out: str) -> list[tuple[str, str]]:
    return [
        (kind, name)
        for kind in (layout.PARTS, layout.GENERATIONS)
        for name in files.names(files.join(out, kind))
        if layout.OUR_NAME.fullmatch(name)
    ]


def _sweep(out: str, folders: list[tuple[str, str]]) -> Cleaned:
    """Remove those that neither a record nor the pointer names, except for the user's own files."""
    named = set(recorded_parts(out))
    if generation := current_generation(out):
        named |= {generation.name, *generation.parts}
    else:  # the pointer may be lost, and these show which files at the top are ours
        named |= {name for kind, name in folders if kind == layout.GENERATIONS}
    kinds, freed = [], 0
    for kind, name in folders:
        if name in named:
            continue
        found = files.walk(folder := files.join(out, kind, name))
        ours = list(filter(_OUR_FILE.fullmatch, found))
        only_ours = len(ours) == len(found)
        files.remove([folder] if only_ours else [files.join(folder, file) for file in ours])
        if ours or only_ours:
            kinds.append(kind)
            freed += sum(found[file].size for file in ours)
    return Cleaned(kinds.count(layout.PARTS), kinds.count(layout.GENERATIONS), freed)
