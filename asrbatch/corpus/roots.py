"""Finds the files that a manifest's paths mean."""

import dataclasses
import os
import re
import shlex
import unicodedata
from collections.abc import Sequence
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from asrbatch import files
from asrbatch.corpus.arrays import (
    beyond_ascii,
    change_where,
    concat,
    first_true,
    holds,
    in_python,
    keep,
    matches,
    opens_with,
    raw_bytes,
    replace,
)
from asrbatch.corpus.batching import Column, batches, map_batches, rowwise, whole
from asrbatch.corpus.matching import is_among, positions, repeated
from asrbatch.corpus.options import CorpusOptions
from asrbatch.corpus.paths import forward_slashes, parent, sample_of
from asrbatch.corpus.suffixes import AUDIO_NAME
from asrbatch.corpus.text import nfc
from asrbatch.corpus.tree import list_tree
from asrbatch.errors import AsrbatchError

_ABSOLUTE = r"^(/|[A-Za-z][\w+.-]*(://|::[\w:+.-]+://))"
_PLACEHOLDER = r"(?i:(?:\$?\{|\$)\w*(?:root|folder|dir|path)\w*\}?/+)"  # such as {data_root}/
_RESPELLED = rf"""^(~|\./|file://|".*"$|'.*'$|{_PLACEHOLDER})"""
_MAY_BE_RESPELLED = opens_with(b"~.f\"'{$")
_AUDIO_FOLDERS = ("wavs", "wav", "audio", "clips")
_FOLDERS_TRIED = 50


@dataclasses.dataclass
class Homes:
    """Where a manifest's relative paths may start."""

    manifest: str
    likely: list[str]  # the first is where its format says that they do
    others: list[str]  # never taken unasked, but suggested if the files are there
    below: str | None  # files that are named without a folder are looked for below this one
    options: CorpusOptions
    is_defined: bool = False  # the format allows only the first

    @classmethod
    def of(
        cls,
        manifest: str | None,
        options: CorpusOptions,
        *subfolders: str,
        working_first: bool = False,
    ) -> "Homes":
        working, name = options.working_directory, manifest or "the table"
        if root := options.audio_root:
            if not files.is_url(root) and not files.is_folder(root):
                raise AsrbatchError(f"--audio-root {root} is not a folder; check the path")
            return cls(name, [root], [], root, options)
        if manifest is None:
            return cls(name, [working], [], None, options)
        folder, above = parent(manifest), [parent(manifest)]
        while (following := parent(above[-1])) != above[-1] and not following.endswith(":/"):
            above.append(following)
        inner = (parent(folder) if sub == ".." else files.join(folder, sub) for sub in subfolders)
        likely = [*filter(files.is_folder, inner), folder]
        if options.within:
            likely += [one for one in above if one.startswith(options.within)]
        else:
            likely.insert(0 if working_first and not files.is_url(folder) else len(likely), working)
        others = above + [files.join(folder, sub) for sub in _AUDIO_FOLDERS]
        others = [one for one in others if one not in likely]
        below = options.within or folder
        return cls(name, list(dict.fromkeys(likely)), others, below, options, working_first)

    def with_named_ancestor(self, path: str) -> "Homes":
        """A path such as data/wav/1.wav in /x/data/lists/train.csv says that it starts from /x."""
        top, folder = path.partition("/")[0], parent(self.manifest) + "/"
        named = [one for one in self.others if folder.startswith(f"{one.rstrip('/')}/{top}/")]
        others = [one for one in self.others if one not in named]
        return dataclasses.replace(self, likely=self.likely + named, others=others)


def locate(paths: Column, homes: Homes, by_name: bool = False) -> Column:
    """Absolute paths or URLs. All relative paths start from the same folder.

    With `by_name`, files that are in none of the likely places are looked for by their names.
    """
    unset = re.match(_PLACEHOLDER, (paths[0].as_py() or "") if len(paths) else "")
    paths = _windows_paths(
        change_where(paths, _RESPELLED, _respell, _MAY_BE_RESPELLED), homes.likely
    )
    may_be_urls = any(map(holds(b":"), batches(paths)))
    is_absolute = partial(pc.starts_with, pattern="/")
    relative = pc.invert(matches(paths, _ABSOLUTE) if may_be_urls else rowwise(is_absolute, paths))
    base = ""
    if pc.any(relative).as_py():
        sample = sample_of(paths, relative, homes.likely[0])
        homes = homes.with_named_ancestor(sample[0])
        root = _stored_root(paths, homes) or _likely_root(sample, homes)
        if not root and by_name and (found := _find_by_name(paths, sample, homes)) is not None:
            return pc.if_else(relative, found, paths)
        if not root:
            _refuse_other_root(sample[:: len(sample) // 20 + 1], homes, unset[0] if unset else None)
        base = (root or homes.likely[0]).rstrip("/") + "/"
        joined = map_batches(paths, partial(concat, base))
        paths = joined if pc.all(relative).as_py() else rowwise(pc.if_else, relative, joined, paths)
    return _match_unicode_form(paths, base)


def _windows_paths(paths: Column, folders: Sequence[str]) -> Column:
    """Backslashes become slashes, except in the name of a local file that exists."""
    local = [folder.rstrip("/") + "/" for folder in folders if not files.is_url(folder)]

    def exists(path: str) -> bool:
        return any(_existing(base, path) for base in ([""] if path.startswith("/") else local))

    if not any(map(holds(b"\\"), batches(paths))):
        return paths
    turned = change_where(forward_slashes(_undoubled(paths)), _RESPELLED, _respell)
    if not any(map(exists, sample_of(paths, matches(paths, r"\\"), "/"))):
        return turned
    literal = [path is not None and "\\" in path and exists(path) for path in paths.to_pylist()]
    return pc.if_else(pa.array(literal), paths, turned)


def _undoubled(paths: Column) -> Column:
    """Backslashes may be doubled as in source code, and C:// would then pass for a URL."""
    doubled = r"([^\\:]|^.:)\\{2,}"
    undouble = partial(pc.replace_substring_regex, pattern=doubled, replacement=r"\1/")
    return change_where(paths, doubled, undouble, lambda some: rb"\\" in bytes(raw_bytes(some)))


def _respell(paths: pa.Array) -> Column:
    paths = replace(paths, r"""^(?:"(.*)"|'(.*)')$""", r"\1\2")
    paths = replace(paths, rf"^(file://|(\./+)+|{_PLACEHOLDER})", "")
    return change_where(paths, "^~", in_python(os.path.expanduser))


def _existing(base: str, path: str) -> str | None:
    """The file, whichever way its name is composed: macOS stores Hangul decomposed."""
    forms = (path, unicodedata.normalize("NFD", path), unicodedata.normalize("NFC", path))
    return next((base + form for form in dict.fromkeys(forms) if files.is_file(base + form)), None)


def _found_in(folder: str, sample: list[str]) -> dict[str, str]:
    found = {path: _existing(folder.rstrip("/") + "/", path) for path in sample}
    return {path: file for path, file in found.items() if file}


def _stored_root(paths: Column, homes: Homes) -> str | None:
    """The folder that makes these paths those of the OUT that is updated."""
    if homes.options.audio_root or not (stored := homes.options.stored_audio()):
        return None
    stored = tuple(unicodedata.normalize("NFC", one) for one in stored)
    tails = {}
    for folder in homes.likely + homes.others:
        base = unicodedata.normalize("NFC", folder).rstrip("/") + "/"
        tails[folder] = {one.removeprefix(base) for one in stored if one.startswith(base)}
    every = pa.array(set().union(*tails.values()), pa.string())
    listed = set(pc.unique(keep(paths, is_among(nfc(paths), every))).to_pylist())
    listed = {unicodedata.normalize("NFC", one) for one in listed}
    return next(
        (folder for folder in tails if _found_in(folder, [*tails[folder] & listed][:3])), None
    )


def _likely_root(sample: list[str], homes: Homes) -> str | None:
    """The one likely folder that holds the files."""
    best, held = None, dict[str, str]()
    for folder in homes.likely + homes.others:
        if folder not in homes.likely and (best in (None, homes.likely[0]) or files.is_url(folder)):
            break
        found = _found_in(folder, sample)
        if best is None and found:
            best, held = folder, found
            if files.is_url(folder) or (homes.is_defined and folder == homes.likely[0]):
                break
        elif best and not (best == homes.likely[0] and found.keys() < held.keys()):
            for path, file in found.items():
                if path not in held or not os.path.samefile(held[path], file):
                    raise AsrbatchError(
                        f"{homes.manifest}: paths such as {path} could start from {best} or from "
                        f"{folder}; say which, such as with --audio-root {shlex.quote(best)}"
                    )
    return best


def _refuse_other_root(sample: list[str], homes: Homes, placeholder: str | None) -> None:
    """If the files are nowhere, each is reported as missing."""
    near = homes.others[:1] if files.is_url(homes.manifest) else homes.others
    if near and not files.is_url(homes.manifest) and not homes.options.within:
        own = parent(homes.manifest)
        inner = sorted(name for name in files.names(own) if "." not in name)[:_FOLDERS_TRIED]
        near = near + [files.join(own, name) for name in inner]
    for folder in near:
        if found := _found_in(folder, sample):
            raise AsrbatchError(
                f"{homes.manifest} names files such as {next(iter(found))}, which are not in "
                f"{homes.likely[0]}; if those in {folder} are meant, add --audio-root "
                + shlex.quote(folder)
            )
    if placeholder and not homes.options.audio_root:
        raise AsrbatchError(
            f"{homes.manifest} has paths that start with {placeholder}; say which folder that is "
            "with --audio-root DIR"
        )


def _find_by_name(names: Column, sample: list[str], homes: Homes) -> Column | None:
    """For bare names, or paths without a suffix, the one audio file whose path ends so."""
    root, depth = homes.below, sample[0].count("/")
    has_suffix = bool(re.search(AUDIO_NAME, sample[0]))
    if root is None or files.is_web(root) or (has_suffix and depth):
        return None
    if files.is_folder(own := files.join(root, "wavs")):  # LJ Speech's
        root = own
    tree = list_tree(root).paths
    audio = whole(tree.filter(matches(tree, AUDIO_NAME)))
    tail = "/".join(["[^/]*"] * (depth + 1))
    ends = replace(audio, rf"^.*/({tail})$", r"\1")
    ends = whole(nfc(ends if has_suffix else replace(ends, AUDIO_NAME, "")))
    found = whole(positions(nfc(names), ends))
    if found.null_count == len(found):
        return None
    if (row := first_true(pa.array(repeated(ends)).take(found))) is not None:
        first, second = audio.filter(pc.equal(ends, ends[found[row].as_py()]))[:2]
        raise AsrbatchError(
            f"{homes.manifest}: {names[row]} could be {root}{first} or {root}{second}; "
            "give the folder of the files that are meant with --audio-root DIR"
        )
    return concat(root.rstrip("/"), pc.coalesce(audio.take(found), concat("/", names)))


def _match_unicode_form(paths: Column, base: str) -> Column:
    def on_disk(path: str) -> str:
        prefix = base if path.startswith(base) else ""
        return _existing(prefix, path[len(prefix) :]) or path

    if not any(map(beyond_ascii, batches(paths))):
        return paths
    foreign = r"^/.*[^ -~]"
    sample = sample_of(paths, matches(paths, foreign), "/")
    if all(on_disk(path) == path for path in sample):
        return paths
    return change_where(paths, foreign, in_python(on_disk))
