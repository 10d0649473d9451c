"""Atomic, durable files on a local or mounted file system. fsspec's own are neither."""

import errno
import fcntl
import os
import re
from collections.abc import Callable, Container, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import IO, TypeVar

T = TypeVar("T")

PARTIAL = re.compile(r"\.(.+)\.[0-9a-f]{8}\.partial")
# How exFAT, SMB and FUSE mounts say that they have no hard links, or cannot sync a folder.
_UNSUPPORTED = {errno.EPERM, errno.EACCES, errno.EINVAL, errno.ENOSYS, errno.EOPNOTSUPP}
_LARGE_BYTES = 1 << 20


def partial_name(location: str) -> str:
    """A fresh hidden name beside `location`, which `remove_partial` clears after a kill."""
    folder, _, name = location.rpartition("/")
    return f"{folder}/.{name}.{os.urandom(4).hex()}.partial"


@contextmanager
def open_atomic(path: str, exclusive: bool = False, tidy: bool = False) -> Iterator[IO[bytes]]:
    """With `tidy`, delete abandoned partial files of `path`, and lock ours to protect it."""
    folder, name = os.path.split(path)
    _make_folders(folder)
    if tidy:
        remove_abandoned(folder, [name])
    with ExitStack() as cleanup:
        while True:
            partial = partial_name(path)
            cleanup.callback(_unlink, partial)
            with open(partial, "wb") as file:
                if tidy and not _lock(file, cleanup):
                    continue
                yield file
                file.flush()
                os.fsync(file.fileno())
                if file.tell() > _LARGE_BYTES:  # its pages would only push the corpus's out
                    start_writeback(file)
            break
        (_link_exclusively if exclusive else os.replace)(partial, path)
        sync(folder)


def _lock(file: IO[bytes], cleanup: ExitStack) -> bool:
    """Lock a new file until `cleanup` closes. False if another writer has just deleted it."""
    descriptor = os.dup(file.fileno())  # the lock must last past the closing, until the rename
    cleanup.callback(os.close, descriptor)
    with suppress(OSError):  # not every mount has locks
        fcntl.flock(descriptor, fcntl.LOCK_EX)
    return os.path.exists(file.name)


def _unlink(path: str) -> None:
    with suppress(FileNotFoundError):
        os.unlink(path)


def remove_abandoned(folder: str, targets: Container[str] | None = None) -> None:
    """Delete the partial files that no writer holds: all, or those of the files `targets`."""

    def remove_unless_locked(descriptor: int) -> None:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return
        except OSError:
            pass  # not every mount has locks
        os.unlink(path)

    with suppress(FileNotFoundError, NotADirectoryError, PermissionError):
        for partial in filter(None, map(PARTIAL.fullmatch, os.listdir(folder))):
            if targets is None or partial[1] in targets:
                with suppress(OSError):  # renamed meanwhile, or another user's
                    with_descriptor(path := os.path.join(folder, partial[0]), remove_unless_locked)


def _link_exclusively(partial: str, path: str) -> None:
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
    """Make Linux start writing the file's new pages, so that a later sync has little left.

    It also frees the pages already written. Reusing those pages is quicker than taking fresh.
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
