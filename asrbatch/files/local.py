"""Atomic, durable files on a local or mounted file system. fsspec's own are neither."""

import errno
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO

PARTIAL = re.compile(r"\..+\.[0-9a-f]{8}\.partial")
# How exFAT, SMB and FUSE mounts say that they have no hard links, or cannot sync a folder.
_UNSUPPORTED = {errno.EPERM, errno.EACCES, errno.EINVAL, errno.ENOSYS, errno.EOPNOTSUPP}


def partial_name(location: str) -> str:
    """A fresh hidden name beside `location`, which `remove_partial` clears after a kill."""
    folder, _, name = location.rpartition("/")
    return f"{folder}/.{name}.{os.urandom(4).hex()}.partial"


@contextmanager
def open_whole(path: str, exclusive: bool = False) -> Iterator[IO[bytes]]:
    folder = os.path.dirname(path)
    _make_folders(folder)
    partial = partial_name(path)
    try:
        with open(partial, "wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        (_claim if exclusive else os.replace)(partial, path)
        _sync_folder(folder)
    finally:
        with suppress(FileNotFoundError):
            os.unlink(partial)


def _claim(partial: str, path: str) -> None:
    try:
        os.link(partial, path)
    except OSError as error:
        if error.errno not in _UNSUPPORTED:
            raise
        open(path, "xb").close()  # as exclusive, but empty for a moment
        os.replace(partial, path)


def _make_folders(folder: str) -> None:
    if not os.path.isdir(folder):
        parent = os.path.dirname(folder)
        _make_folders(parent)
        os.makedirs(folder, exist_ok=True)
        _sync_folder(parent)


def _sync_folder(folder: str) -> None:
    try:
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
    except OSError as error:
        if error.errno not in _UNSUPPORTED:
            raise


def paths_below(folder: str) -> list[str]:
    def refuse(error: OSError) -> None:
        # By default, a folder that cannot be listed would pass for an empty one.
        if not isinstance(error, FileNotFoundError | NotADirectoryError):
            raise error

    tree = os.walk(folder, onerror=refuse)
    return [f"{parent}/{name}" for parent, _, members in tree for name in members]
