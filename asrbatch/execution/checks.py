"""Whether a worker has the same asrbatch, and sees the same files, as the job's own process."""

import os
import pickle
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import lru_cache
from typing import Any, NamedTuple

from asrbatch import files
from asrbatch.errors import AsrbatchError, StorageError
from asrbatch.files.faults import AccessDenied
from asrbatch.files.storage_options import ByPrefix, applying, shareable

# A network file system may show a new file to other hosts a moment later.
_PAUSES_S = (0, 0.5, 1.5)


class SharedFiles(NamedTuple):
    """What every worker should find."""

    out: str | None
    token_file: str  # a file in `out`
    content: bytes
    inputs: tuple[tuple[str, int], ...]  # with their sizes
    token: bytes  # so that a worker looks anew for each job
    storage: ByPrefix


@contextmanager
def shared_files(
    out: str | None, inputs: Sequence[str], marker: str | None
) -> Iterator[SharedFiles]:
    """A fresh token lies in `out` until the block ends, for workers that join late."""
    token = os.urandom(16).hex().encode()
    # An input that this process cannot read either is a skip, and no fault of a worker.
    sizes = tuple((name, size) for name in inputs if (size := _size(name)) is not None)
    if out is None:
        yield SharedFiles(None, "", b"", sizes, token, shareable())
        return
    token_file = files.partial_name(files.join(out, "check"))
    try:
        files.write(token_file, token)
    except StorageError:
        if not marker:
            raise
        yield SharedFiles(out, marker, files.read(marker), sizes, token, shareable())
        return
    try:
        yield SharedFiles(out, token_file, token, sizes, token, shareable())
    finally:
        files.discard(token_file)


def _size(location: str) -> int | None:
    """None for what cannot be read, and 0 for a folder or a remote file."""
    if files.is_url(location):
        return 0 if files.exists(location) else None
    with suppress(OSError, ValueError):
        if os.access(location, os.R_OK):
            return os.path.getsize(location) if os.path.isfile(location) else 0
    return None


def _finds_token_file(shared: SharedFiles) -> bool:
    for pause in _PAUSES_S:
        time.sleep(pause)
        with suppress(OSError):
            return files.read(shared.token_file) == shared.content
    return False


@lru_cache(maxsize=64)
def difference(pickled: bytes) -> str | None:
    """On a worker: the end of a sentence that starts with its name, or None if all is well."""
    shared: SharedFiles = pickle.loads(pickled)
    with applying(shared.storage):
        return _difference(shared)


def _difference(shared: SharedFiles) -> str | None:
    try:
        for location, size in shared.inputs:
            if (found := _size(location)) != size:
                fault = "cannot read" if found is None else "has another file at"
                return f"{fault} {location}; put the input on storage that every worker shares"
        if shared.out and not _finds_token_file(shared):
            return f"does not see the same {shared.out}; put it on storage that every worker shares"
    except AccessDenied as error:
        return f"needs credentials of its own, since none are sent to it: it cannot use {error}"
    except AsrbatchError as error:
        return f"cannot use {error}"
    return None


def worker_check(version: str, shared: bytes) -> Callable[[Any], str | None]:
    """A function that says why a Dask worker cannot serve the job.

    It is a closure, so it travels by value, and runs even on a worker without asrbatch.
    """

    def check(worker: Any) -> str | None:
        from importlib import import_module
        from socket import gethostname

        try:
            found = f"asrbatch {import_module('asrbatch').__version__}"
        except (ImportError, AttributeError):
            found = "no asrbatch"
        fault: Any = f"has {found}; install asrbatch {version} there, as here"
        if found == f"asrbatch {version}":
            fault = shared and import_module("asrbatch.execution.checks").difference(shared)
        name = "" if worker.name == worker.address else f"{worker.name} at "
        return f"worker {name}{worker.address} on {gethostname()} {fault}" if fault else None

    return check
