"""Moves a file within one store."""

import os

from asrbatch import files
from asrbatch.files.local import sync


def move(source: str, target: str) -> None:
    """Replace `target` in one step, or raise FileNotFoundError if `source` is gone."""
    folder = target.rpartition("/")[0]

    def rename() -> None:
        os.makedirs(folder, exist_ok=True)
        os.replace(source, target)
        sync(folder)

    def copy_within_store() -> None:
        fs, path = files.filesystem(source)
        if not fs.async_impl:
            fs.makedirs(files.filesystem(folder)[1], exist_ok=True)
        try:
            fs.cp_file(path, files.filesystem(target)[1])
        except NotImplementedError:  # SFTP and its like rename, and cannot copy
            fs.mv(path, files.filesystem(target)[1])

    files.retrying(target, copy_within_store if files.is_url(target) else rename)
    if files.is_url(source):
        files.discard(source)
