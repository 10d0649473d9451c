"""A folder that an export writes to, perhaps beside other people's files or an earlier export.

An export is a few lists and one folder of features. A hidden record names those that are ours, so
that nothing else is replaced. The main list, such as feats.scp, is deleted first and written last,
so that a partial export is unusable. A lease, like an OUT's, keeps a second export out meanwhile.
"""

import hashlib
import json
import re
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from typing import Any

from asrbatch import files
from asrbatch.errors import AsrbatchError
from asrbatch.store.lease import Lease

_LEASE_FOLDER = ".asrbatch-export"
_FEATURES_FOLDER = re.compile(r"features-[0-9a-f]+")
_FEATURES_FILE = re.compile(r"(\d+/)?\.?(cmvn\.)?\d+\.(ark|npy)(\.\w+\.partial)?")


class Destination:
    """In a `with` block, `add` the lists and then `publish` them. Otherwise they are dropped."""

    def __init__(self, location: str, target: str, names: Iterable[str]) -> None:
        """`names` are all the lists that the target could write or would clash with."""
        self.location, self._target, self._in_use = location, target, ""
        self._names, self._open_files = list(names), ExitStack()
        self._added: dict[str, tuple[ExitStack, str]] = {}  # the open file and its digest
        self._record = files.join(location, f".asrbatch-{target}.json")
        self._lease = Lease(self.path(_LEASE_FOLDER), chore="exporting")

    def __enter__(self) -> "Destination":
        if files.is_file(self.location):
            raise AsrbatchError(f"{self.location} is a file; export to a folder")
        if not files.exists(self._lease.out):  # check first, to leave no lease in a refused folder
            self._check_existing()
        with ExitStack() as held:
            held.enter_context(self._lease)
            self._check_existing()
            # A stalled export that has lost its lease then has nothing left to rename.
            paths = [path.rpartition("/") for path in (self._record, *map(self.path, self._names))]
            for folder in {folder for folder, _, _ in paths if not files.is_url(folder)}:
                files.remove_partial(folder, {name for _, _, name in paths})
            self._held = held.pop_all()
        return self

    def _check_existing(self) -> None:
        self._digests, self._folders = self._read_record()
        self._present = [name for name in self._names if files.exists(self.path(name))]
        for name in self._present:
            if name not in self._digests or self._digest_of(name) not in self._digests[name]:
                why = "was changed since" if name in self._digests else "is not from"
                raise AsrbatchError(
                    f"{self.path(name)} {why} an earlier export to {self._target}, so it is "
                    "not overwritten; export to a new folder, or move that file away"
                )

    def __exit__(self, kind: Any, error: BaseException | None, trace: Any) -> None:
        # A full disk fails again when a dropped list is closed.
        with self._held, suppress(OSError):
            self._open_files.__exit__(kind, error, trace)
        if isinstance(error, OSError) and not isinstance(error, AsrbatchError):
            raise files.storage_error(self.location, error) from error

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

    def add(self, name: str, pieces: Iterable[Any]) -> None:
        """Write a list, under a hidden name for now. The last one makes the folder usable."""
        closing, digest = self._open_files.enter_context(ExitStack()), hashlib.sha256()
        file = closing.enter_context(files.open_write(self.path(name)))
        for piece in pieces:
            file.write(piece)
            digest.update(piece)
        file.flush()
        self._added[name] = closing, digest.hexdigest()

    def publish(self) -> list[str]:
        """Replace the earlier export's lists by the added ones, and return their names."""
        digests = {name: [digest] for name, (_, digest) in self._added.items()}
        for name, digest in digests.items():
            self._digests[name] = self._digests.get(name, []) + digest
        self._write_record()
        last = list(digests)[-1]
        self._lease.confirm()
        files.remove([self.path(name) for name in sorted(self._present, key=lambda n: n != last)])
        for closing, _ in self._added.values():
            self._lease.confirm()
            closing.close()
        if self._in_use and not files.is_url(self.location):
            files.remove_partial(self.path(self._in_use))
        for folder in self._folders:
            if folder != self._in_use:
                self._remove_features(self.path(folder))
        self._digests, self._folders = digests, [self._in_use] if self._in_use else []
        self._write_record()
        return list(digests)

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
        self._lease.confirm()
        record = {"lists": self._digests, "folders": self._folders}
        files.write(self._record, json.dumps(record, indent=1).encode())

    def _remove_features(self, folder: str) -> None:
        names = files.walk(folder)
        ours = [files.join(folder, name) for name in names if _FEATURES_FILE.fullmatch(name)]
        self._lease.confirm()
        files.remove([folder] if len(ours) == len(names) else ours)
