"""Finds the files that a manifest's paths mean."""

import os
import unicodedata
from collections.abc import Sequence
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from asrbatch import files
from asrbatch.corpus.arrays import (
    Column,
    batches,
    beyond_ascii,
    change_where,
    concat,
    cut,
    flags,
    holds,
    in_python,
    map_batches,
    matches,
    positions,
    repeated,
    replace,
    unambiguous,
    unpaired,
    whole,
)
from asrbatch.corpus.suffixes import AUDIO_SUFFIX
from asrbatch.corpus.text import nfc
from asrbatch.errors import AsrbatchError

_ABSOLUTE = r"^(/|[A-Za-z][\w+.-]*(://|::[\w:+.-]+://))"
_RESPELLED = r"""^(~|\./|file://|".*"$|'.*'$)"""
_LOCAL_SAMPLE, _REMOTE_SAMPLE = 200, 6
_AUDIO_FOLDERS = ("wavs", "wav", "audio", "clips")  # where a manifest's bare names often lie


def parent(location: str) -> str:
    return location.rpartition("/")[0] or "/"


def file_name(location: str) -> str:
    """The last part of a location, without a URL's query."""
    return (_without_query(location) if "://" in location else location).rpartition("/")[2]


def bases(
    manifest: str | None, working: str, *subfolders: str, working_first: bool = False
) -> list[str]:
    """Where relative paths may start. The first is where the format says that they do."""
    if manifest is None:
        return [working]
    folder = parent(manifest)
    found = [*filter(files.is_folder, (files.join(folder, name) for name in subfolders)), folder]
    while (above := parent(found[-1])) != found[-1] and not above.endswith(":/"):
        found.append(above)
    found.insert(0 if working_first and not files.is_url(manifest) else len(found), working)
    if not files.is_url(manifest):
        found += filter(files.is_folder, (files.join(folder, name) for name in _AUDIO_FOLDERS))
    return list(dict.fromkeys(found))


def locate(paths: Column, folders: Sequence[str], source: str, notes: list[str]) -> Column:
    """Absolute paths or URLs. All relative paths start from the same one of `folders`."""
    paths = _windows_paths(change_where(paths, _RESPELLED, _respell), folders)
    relative = pc.invert(matches(paths, _ABSOLUTE))
    base = ""
    if pc.any(relative).as_py():
        sample = _sample(paths, relative, folders[0])
        base = _choose_base(sample, folders, source, notes).rstrip("/") + "/"
        joined = concat(base, paths)
        paths = joined if pc.all(relative).as_py() else pc.if_else(relative, joined, paths)
    return _match_unicode_form(paths, base)


def forward_slashes(paths: Column) -> Column:
    turn = partial(pc.replace_substring, pattern="\\", replacement="/")
    return change_where(paths, r"\\", turn, holds(b"\\"))


def _windows_paths(paths: Column, folders: Sequence[str]) -> Column:
    """Backslashes become slashes, except in the name of a local file that exists."""
    local = [folder.rstrip("/") + "/" for folder in folders if not files.is_url(folder)]

    def exists(path: str) -> bool:
        return any(_existing(base, path) for base in ([""] if path.startswith("/") else local))

    if not any(map(holds(b"\\"), batches(paths))):
        return paths
    turned = change_where(forward_slashes(paths), _RESPELLED, _respell)
    if not any(map(exists, _sample(paths, matches(paths, r"\\"), "/"))):
        return turned
    literal = [path is not None and "\\" in path and exists(path) for path in paths.to_pylist()]
    return pc.if_else(pa.array(literal), paths, turned)


def _respell(paths: pa.Array) -> Column:
    paths = replace(replace(paths, r"""^(?:"(.*)"|'(.*)')$""", r"\1\2"), r"^(file://|(\./+)+)", "")
    return change_where(paths, "^~", in_python(os.path.expanduser))


def _sample(column: Column, mask: Column, near: str) -> list[str]:
    rows = np.flatnonzero(flags(mask))
    size = min(len(rows), _REMOTE_SAMPLE if files.is_url(near) else _LOCAL_SAMPLE)
    chosen = rows[np.linspace(0, len(rows) - 1, size).astype(int)]
    return list(dict.fromkeys(column[row].as_py() for row in chosen))


def _existing(base: str, path: str) -> str | None:
    """The file, whichever way its name is composed: macOS stores Hangul decomposed."""
    forms = (path, unicodedata.normalize("NFD", path), unicodedata.normalize("NFC", path))
    return next((base + form for form in dict.fromkeys(forms) if files.exists(base + form)), None)


def _choose_base(sample: list[str], folders: Sequence[str], source: str, notes: list[str]) -> str:
    found: dict[str, dict[str, str]] = {}
    for folder in folders:
        hits = {path: _existing(folder.rstrip("/") + "/", path) for path in sample}
        found[folder] = {path: hit for path, hit in hits.items() if hit}
        if files.is_url(folder) and found[folder]:
            return folder  # folders above it may be closed to this user
    usual = folders[0]
    most = max(folders, key=lambda folder: len(found[folder]))
    best = usual if 2 * len(found[usual]) >= len(found[most]) else most
    for other in folders:
        for path in sorted(found[best].keys() & found[other].keys()):
            if os.path.samefile(found[best][path], found[other][path]):
                continue
            if best == usual:
                notes.append(f"Paths in {source} were read from {best}, not from {other}.")
                return best
            raise AsrbatchError(
                f"{source}: {path} could be {found[best][path]} or {found[other][path]}; "
                "make the paths absolute"
            )
    return best


def _match_unicode_form(paths: Column, base: str) -> Column:
    def on_disk(path: str) -> str:
        prefix = base if path.startswith(base) else ""
        return _existing(prefix, path[len(prefix) :]) or path

    if not any(map(beyond_ascii, batches(paths))):
        return paths
    foreign = r"^/.*[^ -~]"
    sample = _sample(paths, matches(paths, foreign), "/")
    if all(on_disk(path) == path for path in sample):
        return paths
    return change_where(paths, foreign, in_python(on_disk))


def stems(paths: Column) -> Column:
    """File names without folder or suffix, in NFC."""

    def cut_names(batch: pa.Array) -> pa.Array:
        batch = change_where(batch, r"://.*\?", in_python(_without_query), holds(b"?"))
        before, name = cut(batch, "/", last=True)
        name = pc.coalesce(name, before) if name.null_count else name
        return whole(nfc(cut(name, ".", last=True)[0]))

    return map_batches(paths, cut_names)


def _without_query(url: str) -> str:
    return url.partition("?")[0]


def ids_from_paths(paths: Column) -> Column:
    """Each file's stem, or where different files share one, the path below their common folder."""
    ids = stems(paths)
    if not repeated(ids).any():
        return ids
    distinct = pc.dictionary_encode(whole(paths))
    paths, ids = distinct.dictionary, stems(distinct.dictionary)
    paths = whole(change_where(paths, r"://.*@", in_python(files.without_secrets), holds(b"@")))
    ends = pc.min_max(paths).as_py()
    root = os.path.commonprefix(list(ends.values())).rpartition("/")[0]
    below = pc.utf8_slice_codeunits(paths, len(files.without_secrets(root).rstrip("/")) + 1)
    below = pc.replace_substring_regex(below, r"\?[^/]*=.*", "")  # a signed URL's secret
    return pc.if_else(pa.array(repeated(ids)), below, ids).take(distinct.indices)


def match_names(names: Column, among: Column) -> pa.Array:
    """Each name's row in `among`, or null.

    Names that are left over on both sides also match in another case, with or without an audio
    suffix, and without the number that VCTK gives to its microphones.
    """

    def loose(column: Column) -> Column:
        return replace(pc.utf8_lower(column), rf"(_mic\d)?{AUDIO_SUFFIX}$|_mic\d$", "")

    found = whole(positions(names, among))
    if not found.null_count or not (spare := unpaired(found, len(among))).true_count:
        return found
    lone = pc.is_null(found)
    hits = positions(loose(names.filter(lone)), unambiguous(loose(among.filter(spare))))
    return pc.replace_with_mask(found, lone, pc.indices_nonzero(spare).take(hits).cast(found.type))
