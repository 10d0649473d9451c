"""Removes what asrbatch wrote into an OUT and no longer needs."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from asrbatch import files
from asrbatch.calls import public_call
from asrbatch.errors import DamagedStore, StorageError
from asrbatch.store import layout
from asrbatch.store.arrays import FEATURES, SPLICED, SUMS
from asrbatch.store.generation import Generation, current_generation, locate_out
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


@public_call
def clean(out: files.PathLike, *, storage_options: Any = None) -> Cleaned:
    """Drop earlier generations and the parts that only they name; merge small or mostly dead parts.

    A reader that opened the OUT before its last update must open it again.
    """
    from asrbatch.store.merge import merge_parts

    out = locate_out(out)
    if not current_generation(out):
        layout.require_out(out)
    # A full disk has no room for a lease. What an ended run left unnamed can go without one.
    folders = _our_folders(out)
    refuse_busy(out)
    steps = [_sweep(out, folders)]
    with Lease(out, chore="cleaning") as lease:
        steps.append(remove_unreferenced(lease))
        generation = current_generation(out)
        # Not while a stopped update waits to be taken up again, since its parts would be dropped.
        if generation and set(recorded_parts(out)) == set(generation.parts):
            with suppress(StorageError):  # merging needs room, and a full disk is why one cleans
                merge_parts(lease, generation)
            steps += [remove_unreferenced(lease), _added_since(generation)]
    return Cleaned(*map(sum, zip(*steps, strict=True)))


def _added_since(before: Generation) -> Cleaned:
    """What a merge wrote, as a negative amount."""
    now = current_generation(before.out)
    if not now or now.name == before.name:
        return Cleaned(0, 0, 0)
    folders = [(layout.PARTS, part) for part in set(now.parts) - set(before.parts)]
    size = _count_bytes(before.out, [*folders, (layout.GENERATIONS, now.name)])
    return Cleaned(-len(folders), 0, -size)


def freeable_bytes(generation: Generation) -> int:
    """About what `clean` would free."""
    out, named = generation.out, _in_use(generation)
    unnamed = [(kind, name) for kind, name in _our_folders(out) if name not in named]
    awaited = set(recorded_parts(out)) - named - set(_superseded_parts(generation))
    dead = 0 if awaited else generation.manifest.get("dead_bytes", 0)
    return dead + _count_bytes(out, [folder for folder in unnamed if folder[1] not in awaited])


def _in_use(generation: Generation) -> set[str]:
    return {generation.name, generation.manifest.get("merged_from", ""), *generation.parts}


def _count_bytes(out: str, folders: list[tuple[str, str]]) -> int:
    found = files.at_once(lambda folder: files.walk(files.join(out, *folder)), folders)
    return sum(stamp.size for stamps in found for stamp in stamps.values())


def _superseded_parts(generation: Generation) -> Iterator[str]:
    """Recorded parts that neither the generation names, nor a stopped run will take up again."""
    for part in set(recorded_parts(generation.out)) - set(generation.parts):
        with suppress(DamagedStore):
            if read_record(generation.out, part, ids=False).after == generation.name:
                continue
        yield part


def remove_unreferenced(lease: Lease) -> Cleaned:
    out = lease.out
    folders = _our_folders(out)
    if generation := current_generation(out):
        for part in _superseded_parts(generation):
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
    inner = layout.ZARR, layout.PARTS, layout.RECORDS, layout.LISTINGS, layout.TOKENIZER
    folders = [files.join(out, folder) for folder in inner]
    listed = zip(folders, files.at_once(files.names, folders), strict=True)
    found = [files.join(folder, name) for folder, names in listed for name in names]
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
        named |= _in_use(generation)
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
