"""Lists the files of a corpus folder."""

import os
from collections import deque
from dataclasses import dataclass, field
from functools import cached_property, partial

import pyarrow as pa
import pyarrow.compute as pc

from asrbatch import files
from asrbatch.corpus.arrays import keep, matches
from asrbatch.corpus.batching import Column
from asrbatch.corpus.spill import Spool
from asrbatch.corpus.suffixes import AUDIO_NAME

_STORE = "features.zarr"  # marks an OUT
_SYSTEM_FOLDERS = ("__MACOSX", "lost+found", "@eaDir", "$RECYCLE.BIN", "System Volume Information")
_IGNORED = (*_SYSTEM_FOLDERS, _STORE)
_CHUNK_PATHS = 30_000


@dataclass
class Tree:
    paths: Column  # below the root, each starting with a slash
    misnamed: list[str]  # those that are not UTF-8, with their bad bytes escaped
    links: list[str] = field(default_factory=list)  # those that are symbolic links

    @cached_property
    def is_audio(self) -> Column:
        return matches(self.paths, AUDIO_NAME)

    @cached_property
    def others(self) -> Column:
        return keep(self.paths, pc.invert(self.is_audio))


def list_tree(root: str) -> Tree:
    """Every file below `root`, but for hidden ones, system folders and any OUT."""
    return _list_remote(root) if files.is_url(root) else _list_local(root.rstrip("/"))


def printable(path: str) -> str:
    return os.fsencode(path).decode(errors="backslashreplace")


def _list_remote(root: str) -> Tree:
    paths = pa.array(["/" + path for path in files.walk(root) if path], pa.string())
    stores = paths.filter(pc.match_substring(paths, f"/{_STORE}/")).to_pylist()
    outs = {path.partition(f"/{_STORE}/")[0] for path in stores} - {""}
    ignored = [r"/\.", "/$", *(rf"/\Q{name}\E/" for name in _IGNORED)]
    ignored += [rf"^\Q{out}\E/" for out in outs]
    return Tree(paths.filter(pc.invert(matches(paths, "|".join(ignored)))), [])


def _list_local(root: str) -> Tree:
    chunks, misnamed, paths, file_links = Spool(), list[str](), list[str](), list[str]()
    # Links wait until the end, so that a folder with two names is listed under its real one.
    # That name tells folders apart, since some mounts repeat inode numbers.
    folders, links, seen = list[tuple[str, str]](), deque([""]), set()
    while folders or links:
        folder, real = folders.pop() if folders else (links.popleft(), "")
        location = root + folder or "/"
        if (real := real or os.path.realpath(location)) in seen:
            continue
        names, inner, linked = files.retrying(location, partial(_scan, location))
        if folder and _STORE in inner:
            continue
        seen.add(real)
        kept = (name for name in sorted(inner)[::-1] if name not in _IGNORED)
        folders += [(f"{folder}/{name}", os.path.join(real, name)) for name in kept]
        for name in sorted(linked):
            if not os.path.isdir(f"{location}/{name}"):
                names.append(name)
                file_links.append(printable(f"{folder}/{name}"))
            elif not _loops(location, name, root):
                links.append(f"{folder}/{name}")
        paths += map(f"{folder}/".__add__, sorted(names))
        if len(paths) > _CHUNK_PATHS:
            chunks.add(to_arrow(paths, misnamed))
            paths = []
    chunks.add(to_arrow(paths, misnamed))
    return Tree(pa.chunked_array(chunks.chunks()), misnamed, file_links)


def _scan(folder: str) -> tuple[list[str], list[str], list[str]]:
    """The names of a folder's files, its folders and its links."""
    names, inner, linked = list[str](), list[str](), list[str]()
    with os.scandir(folder) as entries:
        for entry in entries:
            name = entry.name
            if name[0] == ".":
                continue
            if entry.is_file(follow_symlinks=False):
                names.append(name)
            elif entry.is_symlink():
                linked.append(name)
            elif entry.is_dir():
                inner.append(name)
    return names, inner, linked


def _loops(folder: str, link: str, root: str) -> bool:
    """Whether a link leads upwards, where it would draw in the corpus's neighbours."""
    target = os.path.realpath(f"{folder}/{link}").rstrip("/") + "/"
    return any(f"{os.path.realpath(inside)}/".startswith(target) for inside in (folder, root))


def to_arrow(paths: list[str], misnamed: list[str]) -> pa.Array:
    """The paths as a column. Those that are not UTF-8 are escaped, and added to `misnamed`."""
    try:
        return pa.array(paths, pa.string())
    except UnicodeError:
        shown = list(map(printable, paths))
        misnamed += [name for name, path in zip(shown, paths, strict=True) if name != path]
        return pa.array(shown, pa.string())
