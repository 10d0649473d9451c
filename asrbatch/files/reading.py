"""Reads the bytes of a local or remote file: all of them, a range, or as a file object."""

import io
from functools import cached_property
from typing import IO, Any

from asrbatch.files.faults import storage_error
from asrbatch.files.retry import call_on_file, call_remote, retrying
from asrbatch.files.urls import is_object_store, is_s3, is_url, is_web

_REMOTE_BUFFER_BYTES = 1 << 20
_SHORT_BYTES = 1 << 18


def read(location: str, start: int = 0, end: int | None = None) -> bytes:
    """The file, or its bytes from `start` to `end`; fewer only where the file ends."""
    if is_url(location):
        return RangeReader(location).read_range(start, end)

    def read_local() -> bytes:
        with open(location, "rb", buffering=0 if end is None else -1) as file:
            if start:
                file.seek(start)
            return file.read(-1 if end is None else end - start)

    return retrying(location, read_local)


def open_read(location: str) -> IO[bytes]:
    """A file to read once from its start. It may be a pipe, or a web page of unknown length."""
    if is_url(location):
        # A short file takes one request, where opening it would first ask for its size.
        if is_s3(location) and len(head := read(location, 0, _SHORT_BYTES)) < _SHORT_BYTES:
            return io.BufferedReader(io.BytesIO(head))
        file = call_on_file(location, lambda fs, path: fs.open(path, "rb"))
        if is_web(location) or is_object_store(location):
            return io.BufferedReader(_Retried(location, file))
        return file
    return open_seekable(location)


def open_seekable(location: str) -> io.BufferedReader:
    """A file to read in any order. Of a remote one, only the parts that are read are fetched."""
    if not is_url(location):
        return retrying(location, lambda: open(location, "rb"))
    remote = RangeReader(location)
    _ = remote.size  # a missing file raises now, as a local one does
    return io.BufferedReader(remote, _REMOTE_BUFFER_BYTES)


class _Retried(io.RawIOBase):
    """One of fsspec's files, whose reads are retried, and named if they stall."""

    def __init__(self, url: str, file: Any) -> None:
        self._url, self._file = url, file

    def readinto(self, buffer: Any) -> int:
        data = retrying(self._url, lambda: self._file.read(len(buffer)))
        buffer[: len(data)] = data
        return len(data)

    def close(self) -> None:
        self._file.close()
        super().close()

    def readable(self) -> bool:
        return True


class RangeReader(io.RawIOBase):
    """A remote file, read by range requests. Each request is retried."""

    def __init__(self, url: str) -> None:
        self._url, self._position = url, 0
        self._whole: bytes | None = None  # from a web server that ignores ranges

    @cached_property
    def size(self) -> int:
        if self._whole is None:
            if (size := call_on_file(self._url, lambda fs, path: fs.size(path))) is not None:
                return size
            self._whole = self.read_range(0, None)  # the web server states no length
        return len(self._whole)

    def read_range(self, start: int, end: int | None) -> bytes:
        """One request, which needs no `size`. Fewer bytes come only where the file ends."""
        return call_on_file(self._url, lambda fs, path: self._fetch(fs, path, start, end))

    def _fetch(self, fs: Any, path: str, start: int, end: int | None) -> bytes:
        if self._whole is not None:
            return self._whole[start:end]
        if is_s3(self._url):
            from asrbatch.files import s3

            if (data := s3.get(fs, path, start, end)) is not None:
                return data
        if not start and end is None:
            return fs.cat_file(path)
        try:
            data = fs.cat_file(path, start=start, end=end)
        except (FileNotFoundError, PermissionError, TimeoutError):
            raise
        except Exception:
            # Stores refuse a range that starts past the end, as if with a transient fault.
            if fs.size(path) in range(start + 1):
                return b""
            raise
        unexpected = is_web(path) and (end is None or len(data) != end - start)
        if unexpected and (not start or len(data) == fs.size(path)):
            self._whole = data
            return data[start:end]
        return data

    def readinto(self, buffer: Any) -> int:
        start, count = self._position, min(len(buffer), self.size - self._position)
        if count <= 0:
            return 0

        def fetch_all(fs: Any, path: str) -> bytes:
            if len(data := self._fetch(fs, path, start, start + count)) != count:
                raise OSError(f"asked for {count} bytes and got {len(data)}")
            return data

        try:
            buffer[:count] = call_remote(self._url, fetch_all)
        except FileNotFoundError:
            # A restarting store can answer so, and this file was there a moment ago.
            raise storage_error(self._url, OSError("vanished while it was read")) from None
        self._position += count
        return count

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        position = (0, self._position, self.size)[whence] + offset
        if position < 0:
            raise OSError("cannot seek before the start of the file")
        self._position = position
        return position

    def readable(self) -> bool:
        return True

    seekable = readable
