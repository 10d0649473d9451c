"""Whether a worker sees the same files as the job's own process."""

import os
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import lru_cache
from typing import NamedTuple

from asrbatch import files
from asrbatch.errors import AsrbatchError, StorageError

# A network file system may show a new file to other hosts a moment later.
_PAUSES_S = (0, 0.5, 1.5)


class SharedFiles(NamedTuple):
    """What every worker should find."""

    out: str | None
    witness: str  # a file in `out`
    content: bytes
    inputs: tuple[tuple[str, int], ...]  # with their sizes
    token: bytes  # so that a worker looks anew for each job


@contextmanager
def publish_view(out: str | None, inputs: Sequence[str]) -> Iterator[SharedFiles]:
    """A fresh token lies in `out` until the block ends, for workers that join late."""
    token = os.urandom(16).hex().encode()
    # An input that this process cannot read either is a skip, and no fault of a worker.
    sizes = tuple((name, size) for name in inputs if (size := _size(name)) is not None)
    if out is None:
        yield SharedFiles(None, "", b"", sizes, token)
        return
    witness = files.partial_name(files.join(out, "check"))
    try:
        files.write(witness, token)
    except StorageError:
        from asrbatch.store.layout import POINTER

        # A read-only OUT is known by its pointer, which names a generation that no other has.
        if not files.exists(pointer := files.join(out, POINTER)):
            raise
        yield SharedFiles(out, pointer, files.read(pointer), sizes, token)
        return
    try:
        yield SharedFiles(out, witness, token, sizes, token)
    finally:
        files.discard(witness)


def _size(location: str) -> int | None:
    """None for what cannot be read, and 0 for a folder or a remote file."""
    if files.is_url(location):
        return 0 if files.exists(location) else None
    with suppress(OSError, ValueError):
        if os.access(location, os.R_OK):
            return os.path.getsize(location) if os.path.isfile(location) else 0
    return None


def _finds_witness(view: SharedFiles) -> bool:
    for pause in _PAUSES_S:
        time.sleep(pause)
        with suppress(OSError):
            return files.read(view.witness) == view.content
    return False


@lru_cache(maxsize=64)
def difference(view: SharedFiles) -> str | None:
    """On a worker: the end of a sentence that starts with its name, or None if all is well."""
    try:
        for location, size in view.inputs:
            if (found := _size(location)) != size:
                fault = "cannot read" if found is None else "has another file at"
                return f"{fault} {location}; put the input on storage that every worker shares"
        if view.out and not _finds_witness(view):
            return f"does not see the same {view.out}; put it on storage that every worker shares"
    except AsrbatchError as error:
        return f"cannot use {error}"
    return None
