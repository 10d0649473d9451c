"""Atomic, durable files on a local or mounted file system. fsspec's own are neither."""

import errno
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import IO, TypeVar

T = TypeVar("T")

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
        sync(folder)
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
        sync(parent)


def with_descriptor(path: str, action: Callable[..., T], *arguments: int) -> T:
    """`action(descriptor, *arguments)`, without the cost of a file object."""
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)  # else a named pipe would hang
    try:
        return action(descriptor, *arguments)
    finally:
        os.close(descriptor)


def sync(path: str) -> None:
    """Wait until a file, or a folder's list of names, is on the disk."""
    try:
        with_descriptor(path, os.fsync)
    except OSError as error:
        if error.errno not in _UNSUPPORTED:
            raise


def start_writeback(file: IO[bytes]) -> None:
    """Linux starts writing what is new, so a later sync has little left.

    It also frees what is on the disk already. Reusing those pages is quicker than taking fresh.
    """
    file.flush()
    with suppress(AttributeError, OSError):
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def read_ahead(path: str, count: int) -> None:
    """Ask the system to fetch a file's first bytes meanwhile. Not every system takes the hint."""
    with suppress(AttributeError, OSError):
        with_descriptor(path, os.posix_fadvise, 0, count, os.POSIX_FADV_WILLNEED)


def paths_below(folder: str) -> list[str]:
    def refuse(error: OSError) -> None:
        # By default, a folder that cannot be listed would pass for an empty one.
        if not isinstance(error, FileNotFoundError | NotADirectoryError):
            raise error

    tree = os.walk(folder, onerror=refuse)
    return [f"{parent}/{name}" for parent, _, members in tree for name in members]
