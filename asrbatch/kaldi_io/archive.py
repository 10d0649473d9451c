"""Features that Kaldi stored: listing a feats.scp or an ark, and reading their matrices.

A matrix's `position` is what follows the ark's name in an scp: a byte offset and perhaps a range,
as in "20" or "20[0:99,0:12]".
"""

import io
import os
import posixpath
import re
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from asrbatch import files, kaldi_io
from asrbatch.errors import AsrbatchError
from asrbatch.kaldi_io import FormatError
from asrbatch.kaldi_io.compression import Quantized, expanding

_ROW_OVERSHOOT = 3  # Kaldi allows a range this far past the end, for rounding in segment times
ARK_START = re.compile(rb"\s*\S+[ \t]\s*(\0B|\[[\s\d.\]-])")
_RANGE = r"\s*(?:(\d{1,18})\s*:\s*(\d{1,18})|:?)\s*"
_POSITION = re.compile(rf"(\d{{1,18}})(?:\[{_RANGE}(?:,{_RANGE})?\])?")


class Entry(NamedTuple):
    id: str
    ark: str
    position: str
    problem: str | None = None  # why the matrix cannot be read, if that is known already


def list_archive(location: str, encoding: str = "utf-8", working: str = ".") -> Iterator[Entry]:
    """The entries of an scp or an ark, told apart by content, in the file's order."""
    location = files.resolve(location)
    try:
        with files.open_seekable(location) as stream:
            if is_ark(stream):
                yield from _list_ark(location, stream)
            else:
                yield from list_scp(io.TextIOWrapper(stream, encoding), location, working)
    except FileNotFoundError:
        raise AsrbatchError(f"{location} does not exist; check the path") from None
    except UnicodeDecodeError:
        raise AsrbatchError(
            f"{location} is neither a Kaldi archive nor an scp in {encoding}; "
            "unpack it if it is compressed, or name its encoding with --encoding"
        ) from None


def is_ark(stream: io.BufferedReader) -> bool:
    return ARK_START.match(stream.peek()) is not None


def _list_ark(location: str, stream: io.BufferedReader) -> Iterator[Entry]:
    key = ""
    try:
        while (following := kaldi_io.read_key(stream)) is not None:
            key, offset = following, stream.tell()
            kaldi_io.skip_matrix(stream)
            yield Entry(key, location, str(offset))
        end = stream.tell()
        if end > stream.seek(0, io.SEEK_END):
            raise FormatError("the file ends inside a matrix")
    except FormatError as error:
        # What followed is lost and cannot be counted, so this is more than one skipped utterance.
        raise AsrbatchError(
            f"{location} cannot be read from {key!r} on: {error}; "
            "copy it again, or give its feats.scp to use the intact matrices"
        ) from None


def list_scp(lines: Iterable[str], location: str, working: str = ".") -> Iterator[Entry]:
    """The entries in the lines of the scp at `location`. Nothing in them is ever executed."""
    find = cache(partial(_find_ark, folder=location.rpartition("/")[0], working=working))
    for line in lines:
        fields = line.lstrip("\ufeff").split(None, 1)
        if not fields or fields[0] == "#":
            continue
        if "\0" in line:
            raise AsrbatchError(f"{location} is neither an archive of matrices nor an scp of them")
        target = fields[1].rstrip() if len(fields) == 2 else ""
        ark, _, position = target.rpartition(":")
        if ark and position.isdigit():
            yield Entry(fields[0], find(ark), position)
        elif not target:
            yield Entry(fields[0], "", "0", f"its line names no archive: {location}")
        elif target.endswith("|"):
            cause = "its features come from a command; store them with copy-feats first"
            yield Entry(fields[0], "", "0", cause)
        else:
            match = re.fullmatch(r"(.+?)(?::(\d+))?(\[[^\[\]]*\])?", target)
            assert match
            yield Entry(fields[0], find(match[1]), (match[2] or "0") + (match[3] or ""))


def _find_ark(name: str, folder: str, working: str) -> str:
    """Kaldi starts from the working directory, which was the scp's folder or one above it."""
    if files.is_url(name) or name.startswith(("/", "~")):
        return files.resolve(name)
    from_working = files.resolve(files.join(working, name))
    candidates = [] if files.is_url(folder) else [from_working]
    while not folder.endswith("/"):
        candidates.append(files.join(folder, posixpath.normpath(name)))
        folder = folder.rpartition("/")[0] or "/"
    existing = filter(files.exists, candidates)
    found = next(existing, candidates[0] if candidates else name)
    nearest = next(existing, None) if found == from_working else None
    if nearest and not os.path.samefile(found, nearest):
        raise AsrbatchError(
            f"{name} in the scp could be {found} or {nearest}; "
            "make the scp's paths absolute, or run from the folder of the recipe that wrote it"
        )
    return found


def read_entries(entries: Iterable[Entry]) -> Generator[tuple[str, np.ndarray | str], None, None]:
    """Each id with its float32 features, perhaps read-only, or the cause of its having none."""
    with closing(_MatrixReader()) as reader:
        yield from expanding(map(reader.read, entries))


def read_ark(stream: io.BufferedReader) -> Iterator[tuple[str, np.ndarray | str]]:
    """The same for an ark, which may be a pipe. Nothing can be found after a broken matrix."""

    def stored() -> Iterator[tuple[str, np.ndarray | Quantized | str]]:
        key = ""
        try:
            while (following := kaldi_io.read_key(stream)) is not None:
                key = following
                matrix = kaldi_io.read_stored(stream)
                try:
                    yield key, _as_features(matrix)
                except FormatError as error:
                    yield key, str(error)
        except FormatError as error:
            if not key:
                raise
            yield f"the archive from {key!r} on", str(error)

    return expanding(stored())


class _MatrixReader:
    """Keeps the latest ark open."""

    def __init__(self) -> None:
        self._ark = ""
        self._stream: io.BufferedReader | None = None

    def close(self) -> None:
        if self._stream:
            self._stream.close()
        self._stream = None

    def read(self, entry: Entry) -> tuple[str, np.ndarray | Quantized | str]:
        id, ark, position, problem = entry
        try:
            return id, problem or _as_features(
                files.retrying(ark, lambda: self._read(ark, position))
            )
        except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
            return id, f"missing file: {ark}"
        except FormatError as error:
            return id, f"bad matrix: {ark}:{position}: {error}"

    def _read(self, ark: str, position: str) -> np.ndarray | Quantized:
        if not (match := _POSITION.fullmatch(position)):
            raise FormatError("a range is [first:last] or [first:last,first:last], from 0")
        if self._stream is None or ark != self._ark:
            self.close()
            self._stream, self._ark = files.open_seekable(ark), ark
        self._stream.seek(int(match[1]))
        if match.lastindex == 1:
            return kaldi_io.read_stored(self._stream)
        rows = slice(int(match[2]), int(match[3]) + 1) if match[2] else None
        columns = slice(int(match[4]), int(match[5]) + 1) if match[4] else None
        matrix = kaldi_io.read_matrix(self._stream, rows)
        if rows and not max(rows.stop - rows.start - _ROW_OVERSHOOT, 1) <= len(matrix):
            raise FormatError("the range of rows lies outside the matrix")
        if columns and not columns.start < columns.stop <= matrix.shape[1]:
            raise FormatError("the range of columns lies outside the matrix")
        return matrix[:, columns] if columns else matrix


def _as_features(matrix: np.ndarray | Quantized) -> np.ndarray | Quantized:
    """`matrix` as contiguous float32. One NaN would spoil a whole corpus's statistics."""
    if isinstance(matrix, Quantized):  # whose header has shown that it is finite
        return matrix
    if matrix.dtype != np.float32 or not matrix.flags.c_contiguous:
        with np.errstate(over="ignore"):
            matrix = np.ascontiguousarray(matrix, np.float32)
    if not np.isfinite(matrix).all():
        raise FormatError("the matrix holds NaN or infinite values")
    return matrix
