"""Which files exist, and their sizes and versions."""

import errno
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import groupby, islice
from typing import Any

from asrbatch.files.faults import ABOUT_ONE_FILE
from asrbatch.files.local import paths_below, with_descriptor
from asrbatch.files.remote_listing import Stamp, names_of_keys, remote_stamps, stamp_of, walk_keys
from asrbatch.files.retry import call_on_file, call_remote, retrying
from asrbatch.files.urls import is_s3, is_url, is_web

_STAMP_BATCH = 1 << 18
_FEW_FILES = 8


def _describe(url: str) -> dict[str, Any] | None:
    """fsspec's own `exists` and `isdir` take an unreachable store for a missing file."""
    with suppress(FileNotFoundError):
        return call_on_file(url, lambda fs, path: fs.info(path))
    return None


def exists(location: str) -> bool:
    return _describe(location) is not None if is_url(location) else os.path.exists(location)


def is_file(location: str) -> bool:
    if is_url(location):
        return (info := _describe(location)) is not None and not _is_folder(location, info)
    return os.path.exists(location) and not os.path.isdir(location)  # a named pipe counts


def is_folder(location: str) -> bool:
    if not is_url(location):
        return os.path.isdir(location)
    return _is_folder(location, _describe(location) or {})


def _is_folder(url: str, info: dict[str, Any]) -> bool:
    is_index_page = is_web(url) and info.get("mimetype") == "text/html"
    return info.get("type") == "directory" or is_index_page


def modified(location: str) -> float:
    """When the file was written, in seconds by the clock of its store."""
    if is_url(location):
        return call_remote(location, lambda fs, path: fs.modified(path)).timestamp()
    return retrying(location, lambda: os.path.getmtime(location))


def names(folder: str) -> list[str]:
    """The names directly in `folder`, sorted; nothing if there is no such folder."""
    try:
        if not is_url(folder):
            return sorted(retrying(folder, lambda: os.listdir(folder)))
        if is_s3(folder):
            return sorted(names_of_keys(folder))
        paths = call_remote(folder, lambda fs, path: fs.ls(path, detail=False))
        return sorted(filter(None, (path.rstrip("/").rpartition("/")[2] for path in paths)))
    except FileNotFoundError:
        return []


def walk(folder: str) -> dict[str, Stamp]:
    """Every file below `folder`, by relative path."""
    if is_s3(folder):
        return walk_keys(folder)
    if is_url(folder):
        with suppress(FileNotFoundError):
            root, found = call_remote(folder, lambda fs, path: (path, fs.find(path, detail=True)))
            start = len(root.rstrip("/")) + 1 if root else 0
            # Some stores list a folder too, as an empty object.
            members = (p for p in found if found[p].get("type") != "directory" and p[-1] != "/")
            return {path[start:]: stamp_of(found[path]) for path in members}
        return {}
    paths = retrying(folder, lambda: paths_below(folder))
    pairs = zip(paths, stamps(paths), strict=True)
    return {path[len(folder) + 1 :]: stamp for path, stamp in pairs if stamp}


def stamps(locations: Iterable[str]) -> Iterator[Stamp | None]:
    """Each file's stamp, or None where it is missing."""
    following = iter(locations)
    while batch := list(islice(following, _STAMP_BATCH)):
        found = remote_stamps(urls) if (urls := list(filter(is_url, batch))) else {}
        for folder, run in groupby(batch, lambda location: location.rpartition("/")[0]):
            paths = list(run)
            yield from map(found.get, paths) if is_url(paths[0]) else _local_stamps(folder, paths)


def _local_stamps(folder: str, paths: list[str]) -> list[Stamp | None]:
    """Through their open folder if that pays, since the system then follows its path only once."""
    if folder and len(paths) > _FEW_FILES:
        start = len(folder) + 1
        with suppress(OSError, ValueError):  # each file then gets its own answer
            return with_descriptor(
                folder, lambda fd: [_stamp(os.stat(path[start:], dir_fd=fd)) for path in paths]
            )
    return list(map(_local_stamp, paths))


def _local_stamp(path: str) -> Stamp | None:
    try:
        return _stamp(os.stat(path))
    except (*ABOUT_ONE_FILE, PermissionError, ValueError):
        return None
    except OSError as error:
        if error.errno in (errno.ELOOP, errno.ENAMETOOLONG):
            return None
        return _stamp(retrying(path, lambda: os.stat(path)))


def _stamp(status: os.stat_result) -> Stamp:
    return Stamp(status.st_size, str(status.st_mtime_ns), str(status.st_ctime_ns))
