"""Writes, moves and deletes files. A write is atomic and durable."""

import os
import shutil
import tempfile
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from http import HTTPStatus
from typing import IO, Any

from asrbatch.errors import StorageError
from asrbatch.files.clients import filesystem
from asrbatch.files.faults import http_status
from asrbatch.files.listing import names
from asrbatch.files.local import PARTIAL, open_atomic, remove_abandoned, sync
from asrbatch.files.retry import at_once, call_remote, retrying
from asrbatch.files.urls import is_read_only, is_s3, is_url, join
from asrbatch.files.waits import stall_seconds

_SLOWEST_BYTES_PER_S = 100_000


@contextmanager
def open_write(location: str, tidy: bool = False) -> Iterator[IO[bytes]]:
    """A file that appears whole, with its folders, when the block ends, or not at all.

    `tidy` first removes what killed writes of this file left. It lists the folder, so it is for
    single files that the user names, and that no `clean` looks after.
    """
    if is_url(location):
        # Through a local file, so that the upload can be repeated after a transient fault.
        _refuse_read_only(location)
        bounded = {"max_concurrency": 2} if is_s3(location) else {}
        with tempfile.NamedTemporaryFile(prefix="asrbatch-") as copy:
            with open(copy.name, "wb") as file:
                yield file
            size = os.path.getsize(copy.name)
            _store(
                location,
                lambda fs, path: fs.put_file(copy.name, path, **bounded, **_time_limit(fs, size)),
            )
    else:
        with open_atomic(location, tidy=tidy) as file:
            yield file


def write(location: str, *pieces: Any, exclusive: bool = False, tidy: bool = False) -> None:
    """Store `pieces` as one file. With `exclusive`, raise FileExistsError if there is one."""

    def write_local() -> None:
        with open_atomic(location, exclusive, tidy) as file:
            file.writelines(pieces)

    def write_remote(fs: Any, path: str) -> None:
        data, mode = b"".join(pieces), "create" if exclusive else "overwrite"
        if is_s3(location) and not exclusive:
            from asrbatch.files import s3

            if s3.put(fs, path, data):
                return
        try:
            fs.pipe_file(path, data, mode=mode, **_time_limit(fs, len(data)))
        except Exception as error:
            if exclusive and http_status(error) == HTTPStatus.NOT_IMPLEMENTED:
                raise StorageError(
                    f"the store of {location} has no conditional writes (If-None-Match), which "
                    "keep two runs apart; put the OUT on another store, or in a folder"
                ) from None
            # Each store refuses an existing file with an error of its own.
            if exclusive and not isinstance(error, TimeoutError) and fs.exists(path):
                raise FileExistsError(location) from None
            raise

    _store(location, write_remote) if is_url(location) else retrying(location, write_local)


def _time_limit(fs: Any, size: int) -> dict[str, float]:
    """Clients time only what they receive, so an upload that nobody reads would never end."""
    return {"timeout": stall_seconds() + size / _SLOWEST_BYTES_PER_S} if fs.async_impl else {}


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
    call_remote(url, make_folders_and_store)


def move(source: str, target: str) -> None:
    """Replace `target` in one step, or raise FileNotFoundError if `source` is gone."""
    folder = target.rpartition("/")[0]

    def rename() -> None:
        os.makedirs(folder, exist_ok=True)
        os.replace(source, target)
        sync(folder)

    def copy_within_store() -> None:
        fs, path = filesystem(source)
        if not fs.async_impl:
            fs.makedirs(filesystem(folder)[1], exist_ok=True)
        try:
            fs.cp_file(path, filesystem(target)[1])
        except NotImplementedError:  # SFTP and its like rename, and cannot copy
            fs.mv(path, filesystem(target)[1])

    retrying(target, copy_within_store if is_url(target) else rename)
    if is_url(source):
        discard(source)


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
        call_remote(url, remove_each)


def remove_partial(folder: str, targets: Container[str] | None = None) -> None:
    """Delete what killed writes left in `folder`: all, or those of the files named `targets`."""
    if not is_url(folder):
        return retrying(folder, lambda: remove_abandoned(folder, targets))
    found = filter(None, map(PARTIAL.fullmatch, names(folder)))
    remove([join(folder, one[0]) for one in found if targets is None or one[1] in targets])


def discard(location: str) -> None:
    """Try once to delete a file, and ignore any failure."""
    with suppress(Exception):
        if is_url(location):
            fs, path = filesystem(location)
            fs.rm_file(path)
        else:
            os.unlink(location)
