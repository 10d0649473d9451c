"""Archives as the folder that they would be unpacked to, read by the readers of folders."""

import io
import os
from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from asrbatch import files
from asrbatch.corpus.archives.contents import Archive, join_members, locating_columns
from asrbatch.corpus.arrays import concat
from asrbatch.corpus.batching import whole
from asrbatch.corpus.matching import positions
from asrbatch.corpus.options import CorpusOptions
from asrbatch.corpus.paths import parent
from asrbatch.corpus.read import read_locations
from asrbatch.corpus.table import Listing
from asrbatch.errors import AsrbatchError
from asrbatch.files.mounts import mount


def read_as_folder(
    archives: Sequence[Archive], beside: Sequence[str], options: CorpusOptions
) -> list[Listing]:
    """Each archive stands for a folder of its own name, among the loose files `beside` them."""
    places = [files.without_secrets(archive.location) for archive in archives]
    top = parent(os.path.commonprefix([f"{place}/" for place in [*places, *beside]]))
    start = len(top.rstrip("/"))
    members = join_members(archive.members for archive in archives)
    paths = pa.chunked_array(
        whole(concat(place[start:], "/", archive.members["member"]))
        for place, archive in zip(places, archives, strict=True)
    )
    tree = _Tree(paths.to_pylist(), members, {place[start:]: place for place in beside})
    with mount(tree) as root:

        def unmounted(text: str) -> str:
            return text.replace(root, top.rstrip("/"))

        # Relative paths in its manifests may start from where it would be unpacked.
        inner = replace(options, working_directory=root + places[0][start:])
        if options.audio_root and f"{options.audio_root}/".startswith(f"{places[0]}/"):
            inner = replace(inner, audio_root=root + options.audio_root[start:])
        try:
            listings = read_locations([root + tree.innermost_top()], inner)
        except AsrbatchError as error:
            raise type(error)(unmounted(error.args[0])) from None
    urls = concat(root, pa.array(tree.rows, pa.string()))
    rows = pa.array(tree.rows.values(), pa.int64())
    for listing in listings:
        listing.corpus = top if archives[1:] else places[0]
        _locate(listing, members, rows.take(positions(listing.columns["audio"], urls)), root)
        _unmount(listing, unmounted, root, top.rstrip("/"))
    if replaced := len(members) - len(tree.rows):
        listings[0].notes.append(
            f"Files in {top} that a later one of the same name replaces: {replaced:,}."
        )
    return listings


def _locate(listing: Listing, members: pa.Table, rows: pa.Array, root: str) -> None:
    """A manifest in an archive may also name files outside it. Those rows stay as they are."""
    columns, inside = listing.columns, rows.is_valid()
    listing.skip(pc.and_not(pc.starts_with(columns["audio"], root), inside), "missing file")
    if "member" in columns and pc.any(pc.and_(inside, columns["member"].is_valid())).as_py():
        name = members["audio"][0]
        raise AsrbatchError(f"{name} holds Parquet shards or Kaldi's arks; unpack it")
    found = locating_columns(members.drop_columns("content").take(rows))
    own_source = columns["source"].cast(pa.string()) if "source" in columns else "file"
    found["source"] = pc.coalesce(found["source"].cast(pa.string()), own_source)
    for name in ("audio", "member", "member_offset", "member_size"):
        if name in columns:
            found[name] = pc.coalesce(found[name], columns[name])
    columns |= found


def _unmount(listing: Listing, unmounted: Callable[[str], str], root: str, top: str) -> None:
    """Messages name a member by its archive's path."""
    place = listing.place
    listing.place = lambda row: unmounted(place(row))
    listing.notes = list(map(unmounted, listing.notes))
    listing.first_command = listing.first_command and unmounted(listing.first_command)
    for name in listing.columns.keys() & {"audio", "problem"}:
        listing.columns[name] = pc.replace_substring(listing.columns[name], root, top)


class _Tree:
    """As much of a file system as `files` asks of one."""

    def __init__(self, paths: list[str], members: pa.Table, loose: dict[str, str]) -> None:
        self.rows = dict(zip(paths, range(len(paths)), strict=True))
        self._loose, self._contents = loose, whole(members["content"])
        self._sizes: np.ndarray = members["member_size"].to_numpy()
        self._paths = sorted([*self.rows, *loose])

    def innermost_top(self) -> str:
        """Past the folders that hold nothing but one folder."""
        return os.path.commonprefix(self._paths[:1] + self._paths[-1:]).rpartition("/")[0]

    def _below(self, folder: str) -> range:
        folder = folder.rstrip("/")
        return range(bisect_left(self._paths, folder + "/"), bisect_left(self._paths, folder + "0"))

    def info(self, path: str) -> dict[str, Any]:
        if (path := os.path.normpath(path)) in self.rows:
            return {"name": path, "type": "file", "size": int(self._sizes[self.rows[path]])}
        if path in self._loose:
            return {"name": path, "type": "file"}
        if self._below(path):
            return {"name": path, "type": "directory"}
        raise FileNotFoundError(path)

    def find(self, path: str, detail: bool = True) -> dict[str, dict[str, Any]]:
        below = self._below(path)
        return dict.fromkeys(self._paths[below.start : below.stop], {})

    def ls(self, path: str, detail: bool = False) -> list[Any]:
        folder = path.rstrip("/") + "/"
        names = {folder + inner[len(folder) :].partition("/")[0] for inner in self.find(path)}
        return list(map(self.info, names)) if detail else list(names)

    def size(self, path: str) -> int:
        return len(self.cat_file(path))

    def cat_file(self, path: str, start: int | None = None, end: int | None = None) -> bytes:
        if path not in self.rows:
            path = os.path.normpath(path)
        if path in self._loose:
            return files.read(self._loose[path], start or 0, end)
        if path not in self.rows:
            raise FileNotFoundError(path)
        if (content := self._contents[self.rows[path]].as_py()) is None:
            raise AsrbatchError(f"{path[1:]} is not text; to read it, unpack its archive")
        return content[start:end]

    def open(self, path: str, mode: str = "rb", **_: Any) -> io.BytesIO:
        return io.BytesIO(self.cat_file(path))
