"""The bytes of a recording, local or remote, seen through a window of bounded size."""

import errno
import os
import stat

import numpy as np
from xxhash import xxh3_64

from asrbatch import files
from asrbatch.errors import BadAudio

SHORT_FILE_BYTES = 4 << 20  # up to this size a file is read in one go
_NOTHING = memoryview(b"")
_FAULTS_OF_ONE_FILE = {errno.EACCES, errno.EPERM, errno.ELOOP, errno.ENAMETOOLONG, errno.ENXIO}


def new_buffer(size: int) -> memoryview:
    return np.empty(size, np.uint8).data


class ByteReader:
    """Bytes by position. A window is never reused, so what `read` returns stays valid."""

    read_ahead = 256 << 10
    lengths_are_guesses = False  # whether the writer had no way to correct its header
    size: int  # a stream has an absurdly large one until it ends
    _window = _NOTHING
    _window_start = 0
    _hash: xxh3_64 | None = None
    _hashed = 0  # bytes from the start

    def read(self, start: int, count: int) -> memoryview:
        """`count` bytes from `start`; fewer only at the end."""
        offset = start - self._window_start
        if offset < 0 or min(start + count, self.size) > self._window_start + len(self._window):
            if start >= self.size:
                return _NOTHING
            kept = self._window[offset:] if offset >= 0 else _NOTHING
            window = new_buffer(min(max(count, self.read_ahead), self.size - start))
            if kept:
                window[: len(kept)] = kept
            filled = len(kept) + self._fill(window[len(kept) :], start + len(kept))
            self._window, self._window_start, offset = window[:filled], start, 0
            self._hash_window()
        return self._window[offset : offset + count]

    def _hash_window(self) -> None:
        if self._hash is None:
            self._hash = xxh3_64()
        if self._window_start <= self._hashed:
            fresh = self._window[self._hashed - self._window_start :]
            self._hash.update(fresh)
            self._hashed += len(fresh)

    def digest(self) -> int:
        """Of all the bytes. Those that were read in order are not read again."""
        self._hash_window()
        while self._hashed < self.size:
            self.read(self._hashed, self.read_ahead)
            self._hash_window()
        assert self._hash
        return int.from_bytes(self._hash.digest(), signed=True)

    def _fill(self, buffer: memoryview, start: int) -> int:
        raise NotImplementedError

    def seekable(self) -> "ByteReader":
        """The same bytes, with a true size, to be read in any order."""
        return self

    def finish(self) -> None:
        """The audio has ended: raise if whatever made it has failed."""

    def close(self) -> None:
        pass


class InMemory(ByteReader):
    def __init__(self, data: memoryview) -> None:
        self._window, self.size = data, len(data)
        self._hash_window()

    def read(self, start: int, count: int) -> memoryview:
        return self._window[start : start + count]


class LocalFile(ByteReader):
    """Takes over an open file descriptor."""

    def __init__(self, descriptor: int, size: int, path: str) -> None:
        self._descriptor, self.size, self._path = descriptor, size, path

    def _fill(self, buffer: memoryview, start: int) -> int:
        return files.retrying(self._path, lambda: _read_fully(self._descriptor, buffer, start))

    def close(self) -> None:
        os.close(self._descriptor)


def _read_fully(descriptor: int, buffer: memoryview, start: int) -> int:
    filled = os.preadv(descriptor, [buffer], start)
    while filled < len(buffer):
        if not (count := os.preadv(descriptor, [buffer[filled:]], start + filled)):
            raise BadAudio("truncated: the file shrank while it was read")
        filled += count
    return filled


class RemoteFile(ByteReader):
    """Costs one request if it is short, and is otherwise fetched in ranges."""

    read_ahead = 2 * SHORT_FILE_BYTES

    def __init__(self, url: str) -> None:
        self._file = files.RangeReader(url)
        try:
            head = self._file.read_range(0, self.read_ahead)
        except (FileNotFoundError, IsADirectoryError):
            raise BadAudio("missing file") from None
        self._window, self.size = memoryview(bytearray(head)), len(head)
        self._hash_window()
        if len(head) == self.read_ahead:
            try:
                self.size = self._file.size
            except FileNotFoundError:
                raise files.storage_error(url, OSError("vanished while it was read")) from None

    def _fill(self, buffer: memoryview, start: int) -> int:
        self._file.seek(start)
        return self._file.readinto(buffer)


def open_file(location: str) -> ByteReader:
    if files.is_url(location):
        return RemoteFile(location)
    return files.retrying(location, lambda: _open_local(location))


def _open_local(path: str) -> ByteReader:
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)  # else a named pipe would hang
    except (FileNotFoundError, NotADirectoryError, ValueError):
        raise BadAudio("missing file") from None
    except OSError as error:
        if error.errno in _FAULTS_OF_ONE_FILE:
            raise BadAudio(f"unreadable file: {error.strerror}") from None
        raise
    try:
        status = os.fstat(descriptor)
        if not stat.S_ISREG(status.st_mode):
            raise BadAudio("not audio: a folder or a special file")
        if status.st_size > SHORT_FILE_BYTES:
            return LocalFile(os.dup(descriptor), status.st_size, path)
        data = new_buffer(status.st_size)
        _read_fully(descriptor, data, 0)
        return InMemory(data)
    finally:
        os.close(descriptor)
