"""Writes a folder of small .npy files, durably, without waiting for the disk after each."""

import os
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from typing import IO

import numpy as np

from asrbatch import files
from asrbatch.files.local import start_writeback, sync

_BUFFER_BYTES = 1 << 16  # a short clip takes one write
_SYNCS_AT_ONCE = 32  # a file system serves waiting syncs together
# Large files go to the disk while the next are written. Small ones are quicker all at the end.
_LARGE_BYTES = 1 << 17
_LARGE_FILES_A_SYNC = 8


def write_folder(
    folder: str, shapes: Sequence[tuple[int, int]], matrices: Iterable[Iterable[np.ndarray]]
) -> list[str]:
    """The new files' names. Each float32 matrix comes some rows at a time."""
    names, local = [f"{number}.npy" for number in range(len(shapes))], not files.is_url(folder)
    paths = [f"{folder}/{name}" for name in names]
    if local:
        os.makedirs(folder, exist_ok=True)
    with ThreadPoolExecutor(_SYNCS_AT_ONCE) as threads:
        syncs, small, large = [], [folder, os.path.dirname(folder)], []
        for path, shape, blocks in zip(paths, shapes, matrices, strict=True):
            header = {"descr": "<f4", "fortran_order": False, "shape": shape}
            with (_open_in_place if local else files.open_write)(path) as file:
                np.lib.format.write_array_header_1_0(file, header)
                file.writelines(block.data for block in blocks)
                if local and 4 * shape[0] * shape[1] > _LARGE_BYTES:
                    start_writeback(file)
                    large.append(path)
                else:
                    small.append(path)
            if len(large) == _LARGE_FILES_A_SYNC:
                syncs.append(threads.submit(_sync, large))
                large = []
        if local:
            rest = small + large
            groups = (rest[n::_SYNCS_AT_ONCE] for n in range(_SYNCS_AT_ONCE))
            syncs += [threads.submit(_sync, group) for group in groups]
    for done in syncs:
        done.result()
    return names


def _open_in_place(path: str) -> AbstractContextManager[IO[bytes]]:
    """Open without truncating, since readers of an earlier export may be using the file.

    The folder is named after its contents, so an existing file gets the same bytes again.
    """
    return open(os.open(path, os.O_WRONLY | os.O_CREAT, 0o666), "wb", _BUFFER_BYTES)


def _sync(paths: list[str]) -> None:
    for path in paths:
        sync(path)
