"""A folder that an export writes to, perhaps beside other people's files or an earlier export.

An export is a few lists and one folder of features. A hidden record names those that are ours, so
that nothing else is replaced. The list that makes the rest usable goes first and comes back last.
"""

import hashlib
import json
import os
import re
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager, suppress
from typing import IO, Any

from asrbatch import files
from asrbatch.errors import AsrbatchError

_FEATURES_FOLDER = re.compile(r"features-[0-9a-f]+")
_FEATURES_FILE = re.compile(r"(\d+/)?\.?(cmvn\.)?\d+\.(ark|npy)(\.\w+\.partial)?")


def open_features(location: str) -> AbstractContextManager[IO[bytes]]:
    """A file in the features folder. Like Kaldi and Lhotse, this does not wait for the disk.

    A new local file need not appear atomically either, since no list names it yet.
    """
    if not files.is_url(location):
        with suppress(FileExistsError):
            try:
                return open(location, "xb")
            except FileNotFoundError:
                os.makedirs(os.path.dirname(location), exist_ok=True)
                return open(location, "xb")
    return files.open_write(location)


class Destination:
    def __init__(self, location: str, target: str, names: Iterable[str]) -> None:
        """`names` are all the lists that the target could write or would clash with."""
        self.location, self._target, self._in_use = location, target, ""
        self._record = files.join(location, f".asrbatch-{target}.json")
        if files.exists(location) and not files.is_folder(location):
            raise AsrbatchError(f"{location} is a file; export to a folder")
        self._digests, self._folders = self._read_record()
        self._present = [name for name in names if files.exists(self.path(name))]
        for name in self._present:
            if name not in self._digests or self._digest_of(name) not in self._digests[name]:
                why = "was changed since" if name in self._digests else "is not from"
                raise AsrbatchError(
                    f"{self.path(name)} {why} an earlier export to {target}, so it is not "
                    "overwritten; export to a new folder, or move that file away"
                )

    def path(self, *names: str) -> str:
        return files.join(self.location, *names)

    def features_folder(self, contents: str) -> str:
        """Claim the folder for these `contents`, leaving an earlier export's features alone."""
        self._in_use = (
            "features-" + hashlib.sha256(f"{self._target} {contents}".encode()).hexdigest()[:10]
        )
        self._folders = sorted({*self._folders, self._in_use})
        self._write_record()
        return self.path(self._in_use)

    def publish(self, lists: Mapping[str, Any]) -> None:
        """Replace the earlier export's lists by `lists`, whose last makes the folder usable."""
        digests = {name: [hashlib.sha256(data).hexdigest()] for name, data in lists.items()}
        for name, digest in digests.items():
            self._digests[name] = self._digests.get(name, []) + digest
        self._write_record()
        last = list(lists)[-1]
        files.remove([self.path(name) for name in sorted(self._present, key=lambda n: n != last)])
        for name, data in lists.items():
            files.write(self.path(name), data)
        for folder in self._folders:
            if folder != self._in_use:
                self._remove_features(self.path(folder))
        self._digests, self._folders = digests, [self._in_use] if self._in_use else []
        self._write_record()

    def _digest_of(self, name: str) -> str:
        if files.is_folder(self.path(name)):
            return ""
        with files.open_read(self.path(name)) as file:
            return hashlib.file_digest(file, "sha256").hexdigest()  # type: ignore[call-overload]

    def _read_record(self) -> tuple[dict[str, list[str]], list[str]]:
        try:
            record = json.loads(files.read(self._record))
            return dict(record["lists"]), list(
                filter(_FEATURES_FOLDER.fullmatch, record["folders"])
            )
        except (FileNotFoundError, ValueError, KeyError, TypeError):
            return {}, []

    def _write_record(self) -> None:
        record = {"lists": self._digests, "folders": self._folders}
        files.write(self._record, json.dumps(record, indent=1).encode())

    @staticmethod
    def _remove_features(folder: str) -> None:
        names = files.walk(folder)
        ours = [files.join(folder, name) for name in names if _FEATURES_FILE.fullmatch(name)]
        files.remove([folder] if len(ours) == len(names) else ours)
