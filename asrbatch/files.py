"""Bytes at a location: a local path or any fsspec URL.

Writes are atomic and durable, and passing faults are retried. A missing file raises
FileNotFoundError; a fault of the storage itself raises StorageError. Local paths bypass fsspec,
whose local files are neither atomic nor synced.
"""

import errno
import os
import re
import shutil
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import IO, Any, NamedTuple, TypeVar

from asrbatch.errors import AsrbatchError, StorageError, UsageError

T = TypeVar("T")
PathLike = str | os.PathLike[str]

RETRY_DELAYS_S = (0.25, 0.5, 1, 2, 4, 8, 16, 30)
_PASSING_ERRNOS = {errno.EIO, errno.ESTALE, errno.EAGAIN, errno.ETIMEDOUT, errno.EBUSY}
_ABOUT_ONE_FILE = (FileNotFoundError, FileExistsError, IsADirectoryError, NotADirectoryError)
_PARTIAL = re.compile(r"\..+\.[0-9a-f]{8}\.partial")
_URL = re.compile(r"[A-Za-z][\w+.-]*(://|::[\w:+.-]+://)")


class Stamp(NamedTuple):
    """What changes when a file does."""

    size: int
    version: str  # modification time or ETag


def is_url(location: str) -> bool:
    return not location.startswith("/") and _URL.match(location) is not None


def resolve(location: PathLike) -> str:
    """A URL, or an absolute path that means the same on every worker."""
    location = os.fspath(location).removeprefix("file://")
    if is_url(location):
        return location.rstrip("/")
    return os.path.abspath(os.path.expanduser(location))


def join(folder: str, *names: str) -> str:
    return "/".join([folder.rstrip("/"), *names])


def filesystem(url: str) -> tuple[Any, str]:
    """The fsspec file system for `url`, and the path within it."""
    import fsspec

    try:
        # A cached listing would hide what other processes wrote.
        return fsspec.core.url_to_fs(url, use_listings_cache=False)
    except (ImportError, ValueError) as error:
        raise UsageError(f"cannot use {url}: {error}") from None


def retrying(location: str, action: Callable[[], T]) -> T:
    """Run `action`, which touches `location`, and again after each passing fault."""
    remote = is_url(location)
    delays = iter(RETRY_DELAYS_S)
    while True:
        try:
            return action()
        except (*_ABOUT_ONE_FILE, AsrbatchError):
            raise
        except Exception as error:
            if remote:
                passing = not isinstance(error, PermissionError)
            elif isinstance(error, OSError):
                passing = error.errno in _PASSING_ERRNOS
            else:
                raise
            delay = next(delays, None) if passing else None
            if delay is None:
                raise storage_error(location, error) from error
            time.sleep(delay)


def storage_error(location: str, error: BaseException) -> StorageError:
    cause = getattr(error, "strerror", None) or error
    return StorageError(f"{location}: {cause}; mend that, then run the same command again")


def _remote(location: str, action: Callable[[Any, str], T]) -> T:
    return retrying(location, lambda: action(*filesystem(location)))


def read(location: str, start: int | None = None, end: int | None = None) -> bytes:
    """The file, or its bytes from `start` to `end`."""
    if is_url(location):
        return _remote(location, lambda fs, path: fs.cat_file(path, start=start, end=end))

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
def open_write(location: str, exclusive: bool = False) -> Iterator[IO[bytes]]:
    """A file that appears whole, with its folders, when the block ends, or not at all."""
    if is_url(location):
        fs, path = filesystem(location)
        fs.makedirs(path.rpartition("/")[0], exist_ok=True) if _has_folders(fs) else None
        with fs.open(path, "wb", autocommit=False) as file:
            yield file
        file.commit()
        return
    folder = os.path.dirname(location)
    _make_folders(folder)
    partial = partial_name(location)
    try:
        with open(partial, "wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        (os.link if exclusive else os.replace)(partial, location)
        _sync_folder(folder)
    finally:
        with suppress(FileNotFoundError):
            os.unlink(partial)


def write(location: str, *pieces: Any, exclusive: bool = False) -> None:
    """Store `pieces` as one file. With `exclusive`, raise FileExistsError if there is one."""

    def write_local() -> None:
        with open_write(location, exclusive) as file:
            file.writelines(pieces)

    def write_remote(fs: Any, path: str) -> None:
        if _has_folders(fs):
            fs.makedirs(path.rpartition("/")[0], exist_ok=True)
        try:
            fs.pipe_file(path, b"".join(pieces), mode="create" if exclusive else "overwrite")
        except OSError:
            # S3 refuses an existing key with a plain OSError.
            if exclusive and fs.exists(path):
                raise FileExistsError(location) from None
            raise

    _remote(location, write_remote) if is_url(location) else retrying(location, write_local)


def write_all(folder: str, contents: Mapping[str, Any]) -> None:
    """Store several files at once, since each mostly waits for the storage."""
    with ThreadPoolExecutor(8) as threads:
        list(threads.map(lambda name: write(join(folder, name), contents[name]), contents))


def _has_folders(fs: Any) -> bool:
    """Object stores have none, and their `makedirs` would create a mistyped bucket."""
    return not fs.async_impl


def _make_folders(folder: str) -> None:
    if not os.path.isdir(folder):
        parent = os.path.dirname(folder)
        _make_folders(parent)
        os.makedirs(folder, exist_ok=True)
        _sync_folder(parent)


def _sync_folder(folder: str) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def exists(location: str) -> bool:
    if is_url(location):
        return _remote(location, lambda fs, path: fs.exists(path))
    return os.path.exists(location)


def is_folder(location: str) -> bool:
    if is_url(location):
        return _remote(location, lambda fs, path: fs.isdir(path))
    return os.path.isdir(location)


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
    if is_url(folder):
        root = filesystem(folder)[1].rstrip("/")
        found = _remote(folder, lambda fs, path: fs.find(path, detail=True))
        return {path[len(root) + 1 :]: _remote_stamp(info) for path, info in found.items()}
    paths = [f"{parent}/{name}" for parent, _, members in os.walk(folder) for name in members]
    pairs = zip(paths, stamps(paths), strict=True)
    return {path[len(folder) + 1 :]: stamp for path, stamp in pairs if stamp}


def stamps(locations: Iterable[str]) -> Iterator[Stamp | None]:
    """Each file's stamp, or None where it is missing. A remote folder is listed once."""
    listings: dict[str, dict[str, Stamp]] = {}
    for location in locations:
        if is_url(location):
            yield _listed_stamp(location, listings)
            continue
        try:
            status = os.stat(location)
        except (*_ABOUT_ONE_FILE, PermissionError, ValueError):
            yield None
            continue
        except OSError as error:
            if error.errno in (errno.ELOOP, errno.ENAMETOOLONG):
                yield None
                continue
            status = retrying(location, lambda: os.stat(location))  # noqa: B023
        yield Stamp(status.st_size, str(status.st_mtime_ns))


def _listed_stamp(url: str, listings: dict[str, dict[str, Stamp]]) -> Stamp | None:
    folder, _, name = url.rpartition("/")
    try:
        if url.startswith(("http://", "https://")):
            return _remote_stamp(_remote(url, lambda fs, path: fs.info(path)))
        if folder not in listings:
            listings[folder] = {}
            for info in _remote(folder, lambda fs, path: fs.ls(path, detail=True)):
                listings[folder][info["name"].rpartition("/")[2]] = _remote_stamp(info)
    except FileNotFoundError:
        return None
    return listings[folder].get(name)


def _remote_stamp(info: dict[str, Any]) -> Stamp:
    keys = ("ETag", "etag", "mtime", "LastModified", "last_modified", "created", "CRC")
    return Stamp(info.get("size") or 0, str(next((info[key] for key in keys if key in info), "")))


def remove(locations: Sequence[str]) -> None:
    """Delete files or whole folders; those already gone are no error."""
    for location in locations:
        with suppress(FileNotFoundError):
            if is_url(location):
                _remote(location, lambda fs, path: fs.rm(path, recursive=True))
            else:
                (shutil.rmtree if os.path.isdir(location) else os.unlink)(location)


def remove_partial(folder: str) -> None:
    """Delete what writes into `folder` left behind when they were killed."""
    remove([join(folder, name) for name in names(folder) if _PARTIAL.fullmatch(name)])


def partial_name(location: str) -> str:
    folder, _, name = location.rpartition("/")
    return f"{folder}/.{name}.{os.urandom(4).hex()}.partial"


@contextmanager
def without_retries() -> Iterator[None]:
    yield
