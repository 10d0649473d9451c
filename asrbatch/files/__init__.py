"""Bytes at a location: a local path or any fsspec URL.

Writes are atomic and durable, and passing faults are retried. A missing file raises
FileNotFoundError; a fault of the storage itself raises StorageError.
"""

import errno
import os
import shutil
import tempfile
import time
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from itertools import chain, islice
from typing import IO, Any, TypeVar

from asrbatch.errors import AsrbatchError, StorageError
from asrbatch.files.faults import ABOUT_ONE_FILE, Fault, judge_local, judge_remote
from asrbatch.files.faults import storage_error as storage_error
from asrbatch.files.listing import Stamp as Stamp
from asrbatch.files.listing import remote_stamps, stamp_of, walk_keys
from asrbatch.files.local import PARTIAL as PARTIAL
from asrbatch.files.local import open_whole, paths_below, remove_abandoned
from asrbatch.files.local import partial_name as partial_name
from asrbatch.files.retry import at_once as at_once
from asrbatch.files.retry import pause
from asrbatch.files.retry import retrying_until as retrying_until
from asrbatch.files.urls import PathLike as PathLike
from asrbatch.files.urls import filesystem as filesystem
from asrbatch.files.urls import is_read_only, is_s3
from asrbatch.files.urls import is_url as is_url
from asrbatch.files.urls import is_web as is_web
from asrbatch.files.urls import join as join
from asrbatch.files.urls import resolve as resolve
from asrbatch.files.urls import without_secrets as without_secrets

T = TypeVar("T")

RETRY_DELAYS_S = (0.25, 0.5, 1, 2, 4, 8, 8, 8, 15, 15)
_LEAST_ATTEMPTS = 3
# A store that is just coming back may deny a key, a bucket or a file that it does have.
_DOUBTS_S = (0.5, 1, 2)
_STAMPED_TOGETHER = 1 << 18


def retrying(location: str, action: Callable[[], T]) -> T:
    """Run `action`, which touches `location`, and again after each passing fault."""
    remote, faults, doubts = is_url(location), 0, 0
    while True:
        try:
            return action()
        except AsrbatchError:
            raise
        except Exception as error:
            if remote:
                fault = judge_remote(error)
            elif isinstance(error, OSError):
                fault = judge_local(error)
            else:
                raise
            if not faults:
                deadline = time.monotonic() + sum(RETRY_DELAYS_S)
            # A store's own client retries too, so the clock sets the limit as well as the count.
            in_time = faults < _LEAST_ATTEMPTS or time.monotonic() < deadline
            passing = fault is Fault.PASSING and faults < len(RETRY_DELAYS_S) and in_time
            doubtful = fault is not Fault.PASSING and remote and faults and doubts < len(_DOUBTS_S)
            if passing and pause(RETRY_DELAYS_S[faults]):
                faults += 1
            elif doubtful and pause(_DOUBTS_S[doubts]):
                doubts += 1
            elif fault is not Fault.ONE_FILE:
                # Without the cause, whose text may hold the URL's secrets.
                raise storage_error(location, error) from (None if remote else error)
            elif remote:
                kind = type(error) if isinstance(error, ABOUT_ONE_FILE) else FileNotFoundError
                raise kind(without_secrets(location)) from None
            else:
                raise


def _remote(location: str, action: Callable[[Any, str], T]) -> T:
    return retrying(location, lambda: action(*filesystem(location)))


def fetch(fs: Any, path: str, start: int | None, end: int | None) -> bytes:
    """`cat_file`, also from a web server that ignores ranges and sends the whole file."""
    data = fs.cat_file(path, start=start, end=end)
    if is_web(path) and (end is None or len(data) != end - (start or 0)):
        return data[start:end] if not start or len(data) == fs.size(path) else data
    return data


def read(location: str, start: int | None = None, end: int | None = None) -> bytes:
    """The file, or its bytes from `start` to `end`."""
    if is_url(location):
        return _remote(location, lambda fs, path: fetch(fs, path, start, end))

    def read_local() -> bytes:
        with open(location, "rb", buffering=0 if end is None else -1) as file:
            if start:
                file.seek(start)
            return file.read(-1 if end is None else end - (start or 0))

    return retrying(location, read_local)


def open_read(location: str) -> IO[bytes]:
    if is_url(location):
        return _remote(location, lambda fs, path: fs.open(path, "rb"))
    return retrying(location, lambda: open(location, "rb"))


@contextmanager
def open_write(location: str, tidy: bool = False) -> Iterator[IO[bytes]]:
    """A file that appears whole, with its folders, when the block ends, or not at all.

    `tidy` first removes what killed writes of this file left. It lists the folder, so it is for
    single files that the user names, and that no `clean` looks after.
    """
    if is_url(location):
        # Through a local file, so that the upload can be repeated after a passing fault.
        _refuse_read_only(location)
        bounded = {"max_concurrency": 2} if is_s3(location) else {}
        with tempfile.NamedTemporaryFile(prefix="asrbatch-") as spool:
            with open(spool.name, "wb") as file:
                yield file
            _store(location, lambda fs, path: fs.put_file(spool.name, path, **bounded))
    else:
        with open_whole(location, tidy=tidy) as file:
            yield file


def write(location: str, *pieces: Any, exclusive: bool = False, tidy: bool = False) -> None:
    """Store `pieces` as one file. With `exclusive`, raise FileExistsError if there is one."""

    def write_local() -> None:
        with open_whole(location, exclusive, tidy) as file:
            file.writelines(pieces)

    def write_remote(fs: Any, path: str) -> None:
        try:
            fs.pipe_file(path, b"".join(pieces), mode="create" if exclusive else "overwrite")
        except OSError:
            # S3 refuses an existing key with a plain OSError.
            if exclusive and fs.exists(path):
                raise FileExistsError(location) from None
            raise

    _store(location, write_remote) if is_url(location) else retrying(location, write_local)


def write_all(folder: str, contents: Mapping[str, Any]) -> None:
    """Store several files at once, since each mostly waits for the storage."""
    list(at_once(lambda name: write(join(folder, name), contents[name]), list(contents)))


def _refuse_read_only(url: str) -> None:
    if is_read_only(url):
        raise StorageError(f"{url} can only be read; write to a folder or to a store such as S3")


def _store(url: str, action: Callable[[Any, str], Any]) -> None:
    def make_folders_and_store(fs: Any, path: str) -> None:
        # Object stores have no folders, and their `makedirs` would create a mistyped bucket.
        if not fs.async_impl:
            fs.makedirs(path.rpartition("/")[0], exist_ok=True)
        action(fs, path)

    _refuse_read_only(url)
    _remote(url, make_folders_and_store)


def _describe(url: str) -> dict[str, Any] | None:
    """fsspec's own `exists` and `isdir` take an unreachable store for a missing file."""
    with suppress(FileNotFoundError):
        return _remote(url, lambda fs, path: fs.info(path))
    return None


def exists(location: str) -> bool:
    return _describe(location) is not None if is_url(location) else os.path.exists(location)


def is_folder(location: str) -> bool:
    if not is_url(location):
        return os.path.isdir(location)
    info = _describe(location) or {}
    is_index_page = is_web(location) and info.get("mimetype") == "text/html"
    return info.get("type") == "directory" or is_index_page


def names(folder: str) -> list[str]:
    """What stands directly in `folder`, sorted; nothing if there is no such folder."""
    try:
        if not is_url(folder):
            return sorted(retrying(folder, lambda: os.listdir(folder)))
        paths = _remote(folder, lambda fs, path: fs.ls(path, detail=False))
        return sorted(filter(None, (path.rstrip("/").rpartition("/")[2] for path in paths)))
    except FileNotFoundError:
        return []


def walk(folder: str) -> dict[str, Stamp]:
    """Every file below `folder`, by relative path."""
    if is_s3(folder):
        return walk_keys(folder, _remote)
    if is_url(folder):
        with suppress(FileNotFoundError):
            root, found = _remote(folder, lambda fs, path: (path, fs.find(path, detail=True)))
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
    for location in following:
        if not is_url(location):
            yield _local_stamp(location)
            continue
        batch = list(chain([location], islice(following, _STAMPED_TOGETHER)))
        found = remote_stamps(list(filter(is_url, batch)), _remote)
        yield from (found.get(name) if is_url(name) else _local_stamp(name) for name in batch)


def _local_stamp(path: str) -> Stamp | None:
    try:
        status = os.stat(path)
    except (*ABOUT_ONE_FILE, PermissionError, ValueError):
        return None
    except OSError as error:
        if error.errno in (errno.ELOOP, errno.ENAMETOOLONG):
            return None
        status = retrying(path, lambda: os.stat(path))
    return Stamp(status.st_size, str(status.st_mtime_ns), str(status.st_ctime_ns))


def remove(locations: Sequence[str]) -> None:
    """Delete files or whole folders; those already gone are no error."""
    for path in locations:
        if not is_url(path):
            with suppress(FileNotFoundError):
                (shutil.rmtree if os.path.isdir(path) else os.unlink)(path)
    if urls := list(filter(is_url, locations)):
        list(at_once(_remove_remote, urls))


def _remove_remote(url: str) -> None:
    def remove_each(fs: Any, path: str) -> None:
        # fsspec's `rm` would take [ ] * and ? in a name for a pattern, and delete other files.
        for name in fs.find(path):
            fs.rm_file(name)
        if not fs.async_impl:
            for folder in sorted(fs.find(path, withdirs=True), reverse=True):
                fs.rmdir(folder)

    with suppress(FileNotFoundError):
        _remote(url, remove_each)


def remove_partial(folder: str, targets: Container[str] | None = None) -> None:
    """Delete what killed writes left in `folder`: all, or those of the files named `targets`."""
    if not is_url(folder):
        return retrying(folder, lambda: remove_abandoned(folder, targets))
    found = filter(None, map(PARTIAL.fullmatch, names(folder)))
    remove([join(folder, one[0]) for one in found if targets is None or one[1] in targets])


def discard(location: str) -> None:
    """Delete a file that may as well stay, without waiting for a store that is down."""
    with suppress(Exception):
        if is_url(location):
            fs, path = filesystem(location)
            fs.rm_file(path)
        else:
            os.unlink(location)
