"""On a worker: lists an archive's members, and keeps its text files, but no audio."""

import posixpath
import re
from collections.abc import Iterable, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import pyarrow as pa

from asrbatch.corpus.huggingface import LFS_CAUSE, LFS_POINTER
from asrbatch.corpus.suffixes import AUDIO_SUFFIXES
from asrbatch.errors import BadAudio
from asrbatch.files.archives import inflate
from asrbatch.files.archives.blocks import FIRST_PART, Blocks, Stream
from asrbatch.files.archives.tar import TarWalk
from asrbatch.files.archives.zip import ZIP_MAGICS, unzip, zip_members

ARCHIVE = r"(?i)\.(tar|tgz|tar\.gz|zip)(\.part0)?$"

_AUDIO = frozenset(suffix[1:].encode() for suffix in AUDIO_SUFFIXES)
_TEXT = frozenset(b"txt json jsonl csv tsv lab textgrid srt vtt parquet".split())
_SNIFFED_BYTES = 512  # any other file is kept if it starts like text
_UNUSUAL_PATH = re.compile(r"/(\.|/|__MACOSX/)")
_HIDDEN = re.compile(r"(^|/)(\.|__MACOSX/)")
_SPACING_BYTES = 128 << 10, 64 << 20  # between seek points


@dataclass(frozen=True)
class Settings:
    """A stored listing is used again only if their `repr` is the same."""

    encoding: str
    stamps_of_parts: tuple
    seek_points: int = field(repr=False)


class _Members:
    def __init__(self) -> None:
        self.rows: list[tuple[bytes | str, int, int, bytes | None]] = []
        self.facts = {"source": "range"}

    def add(self, name: bytes | str, offset: int, size: int, stream: Stream, start: int) -> None:
        """The member's bytes lie at `start` in `stream`, which is read forwards only."""
        suffix = (name.encode() if isinstance(name, str) else name).rpartition(b".")[2].lower()
        self.rows.append((name, offset, size, None))
        if suffix not in _AUDIO:
            content = bytes(stream.read(start, min(size, _SNIFFED_BYTES)))
            if suffix in _TEXT or _is_text(name, content):
                if size > len(content):
                    content += stream.read(start + len(content), size - len(content))
                self.rows[-1] = name, offset, size, content


def _is_text(name: bytes | str, head: bytes) -> bool:
    if head[:2] == inflate.GZIP_MAGIC:
        return not re.search(ARCHIVE, name if isinstance(name, str) else name.decode("latin-1"))
    return b"\0" not in head


def list_members(settings: Settings, location: str) -> pa.Table:
    members, points = _Members(), list[inflate.SeekPoint]()
    try:
        with closing(Blocks(location)) as file:
            start = bytes(file.read(0, len(LFS_POINTER)))
            if start == LFS_POINTER:
                raise BadAudio(LFS_CAUSE)
            if start[:4] in ZIP_MAGICS or location.lower().removesuffix(FIRST_PART).endswith(
                ".zip"
            ):
                _list_zip(file, members)
            elif start[:2] == inflate.GZIP_MAGIC:
                points = _list_gzip(file, members, settings.seek_points)
            else:
                _list_tar(file, members, file.size)
    except BadAudio as fault:
        members.rows, members.facts["fault"] = [], str(fault)
    is_zip = members.facts["source"] == "zip"
    names = _decode([row[0] for row in members.rows], settings.encoding, is_zip)
    rows = [row for row, name in zip(members.rows, names, strict=True) if name is not None]
    offsets, sizes = (np.array([row[n] for row in rows], np.int64) for n in (1, 2))
    columns = {
        "member": _bytes_column([name.encode() for name in names if name is not None]),
        "member_offset": _number_column(offsets),
        "member_size": _number_column(sizes),
        "seek_point": _seek_points(points, offsets, sizes),
        "content": _bytes_column([row[3] for row in rows]),
    }
    return pa.Table.from_arrays(list(columns.values()), list(columns), metadata=members.facts)


def _list_zip(file: Blocks, members: _Members) -> None:
    members.facts |= {"source": "zip", "folders": ""}
    for name, offset, size in zip_members(file):
        try:
            members.add(name, offset, size, inflate.Expanded(partial(unzip, file, offset, size)), 0)
        except BadAudio as fault:
            raise BadAudio(f"{fault}, so {_shown(name)} is lost") from None


def _list_gzip(file: Blocks, members: _Members, count: int) -> list[inflate.SeekPoint]:
    members.facts["source"] = "gzip"
    file.expect(0)
    first_pass = inflate.FirstPass(file, int(np.clip(file.size // count, *_SPACING_BYTES)))
    limit = inflate.most_expanded(file.size)
    _list_tar(inflate.Expanded(first_pass.pieces), members, limit)
    return [*first_pass.points, inflate.SeekPoint(file.size, limit)]


def _list_tar(stream: Stream, members: _Members, limit: int) -> None:
    """No member can end beyond `limit`."""
    walk = TarWalk(stream)
    try:
        for name, offset, size in walk:
            if offset + size > limit:
                members.rows.append((name, offset, size, None))
                is_plain = isinstance(stream, Blocks)
                raise BadAudio("truncated: it ends within a file" if is_plain else inflate.EXPANDS)
            members.add(name, offset, size, stream, offset)
    except BadAudio as fault:
        where = "its start"
        if members.rows:
            where = f"its file number {len(members.rows):,}, {_shown(members.rows[-1][0])}"
        raise BadAudio(f"{fault}; everything is lost from {where}") from None
    if walk.has_folders:
        members.facts["folders"] = ""
    if walk.links:
        targets = {posixpath.normpath(row[0]): row[1:] for row in members.rows}
        for name, target in walk.links.items():
            if found := targets.get(posixpath.normpath(target)):
                members.rows.append((name, *found))
            else:
                members.rows.append((name, 0, 0, None))  # if it is audio, it is skipped as empty


def _shown(name: bytes | str) -> str:
    return repr(name if isinstance(name, str) else name.decode(errors="replace"))[:200]


def _decode(names: Iterable[bytes | str], encoding: str, is_zip: bool) -> list[str | None]:
    """Paths below the archive's top, or None for hidden files. Korean Windows writes CP949."""
    for candidate in ("utf-8", encoding.replace("utf-16", "utf-8"), "cp949", "cp437"):
        with suppress(UnicodeError):
            paths = [name if isinstance(name, str) else name.decode(candidate) for name in names]
            break
    if is_zip:
        paths = [path.replace("\\", "/") for path in paths]
    if not _UNUSUAL_PATH.search("/".join(["top", *paths])):
        return list(paths)
    return [_tidy(path) for path in paths]


def _tidy(path: str) -> str | None:
    path = posixpath.normpath("/" + path).lstrip("/")
    return None if _HIDDEN.search(path) else path


def _seek_points(
    points: list[inflate.SeekPoint], offsets: np.ndarray, sizes: np.ndarray
) -> pa.Array:
    """For each member, the last point before it. The last of `points` is the file's end."""
    if not points:
        return pa.nulls(len(offsets), pa.dictionary(pa.int32(), pa.large_binary()))
    positions = np.array([point.expanded for point in points])
    used, numbers = np.unique(np.searchsorted(positions, offsets, "right") - 1, return_inverse=True)
    ends = np.zeros(len(used), int)
    np.maximum.at(ends, numbers, np.searchsorted(positions, offsets + sizes))
    values = [
        points[first]._replace(packed_end=points[last].packed).to_bytes()
        for first, last in zip(used, ends, strict=True)
    ]
    indices = _number_column(numbers.astype(np.int32))
    return pa.DictionaryArray.from_arrays(indices, _bytes_column(values))


# `pa.array` imports pandas, which takes a worker longer than listing a gigabyte does.


def _number_column(values: np.ndarray) -> pa.Array:
    kind = pa.from_numpy_dtype(values.dtype)
    return pa.Array.from_buffers(kind, len(values), [None, pa.py_buffer(values)])


def _bytes_column(values: Sequence[bytes | None]) -> pa.Array:
    valid = np.packbits(np.array([value is not None for value in values], bool), bitorder="little")
    ends = np.cumsum([0, *(len(value) if value else 0 for value in values)])
    buffers = valid, ends, b"".join(filter(None, values))
    return pa.Array.from_buffers(pa.large_binary(), len(values), list(map(pa.py_buffer, buffers)))
