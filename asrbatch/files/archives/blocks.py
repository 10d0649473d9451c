"""An archive's bytes, fetched in large blocks while they are read in order."""

import os
import re
import sys
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple, Protocol

from asrbatch import files
from asrbatch.errors import BadAudio

FIRST_PART = ".part0"  # AI-Hub cuts a download into X.part0, X.part1073741824 and so on


class Stream(Protocol):
    def read(self, start: int, count: int) -> bytes | memoryview:
        """`count` bytes from `start`; fewer only at the end."""


class Pace(NamedTuple):
    """Sizes in bytes."""

    smallest: int  # block, which follows a jump
    largest: int
    gap: int  # that is cheaper to read than to jump over


LOCAL = Pace(6 << 10, 1 << 20, 0)
REMOTE = Pace(64 << 10, 8 << 20, 1 << 20)


def parts_of(location: str) -> list[str]:
    """The files that make up an archive, in order."""
    if not location.endswith(FIRST_PART):
        return [location]
    folder, _, name = location[:-1].rpartition("/")
    found = (re.fullmatch(re.escape(name) + r"(\d+)", other) for other in files.names(folder))
    numbers = sorted((match[1] for match in found if match), key=int)
    return [location[:-1] + number for number in numbers or ["0"]]


class Blocks:
    """Blocks grow while reads follow each other, and the next remote one is fetched meanwhile."""

    def __init__(self, location: str) -> None:
        self._parts, self.size = list[_Part](), 0
        for number, part in enumerate(parts_of(location)):
            if number and int(part.rpartition(".part")[2]) not in (number, self.size):
                raise BadAudio(f"truncated: the part from byte {self.size:,} is missing")
            self._parts.append(_Part(part))
            self.size += self._parts[-1].size
        self._pace = REMOTE if files.is_url(location) else LOCAL
        self._thread = ThreadPoolExecutor(1) if files.is_url(location) else None
        self._block, self._start, self._step = memoryview(b""), 0, 0
        self._next: tuple[int, Future[bytes]] | None = None
        self._expected = range(0)

    def expect(self, start: int, end: int = sys.maxsize) -> None:
        """These bytes are about to be read, and few beyond them."""
        self._expected = range(start, end)

    def read(self, start: int, count: int) -> bytes | memoryview:
        offset = start - self._start
        if offset >= 0 and offset + count <= len(self._block):
            return self._block[offset : offset + count]
        pieces, end = [], min(start + count, self.size)
        while start < end:
            if not 0 <= start - self._start < len(self._block):
                self._load(start, end)
            pieces.append(self._block[start - self._start : end - self._start])
            start += len(pieces[-1])
        return pieces[0] if len(pieces) == 1 else b"".join(pieces)

    def _load(self, start: int, needed: int) -> None:
        pace, limit = self._pace, self.size
        if start in self._expected:
            self._step, limit = pace.largest, min(limit, self._expected.stop)
        elif not self._expected and 0 <= start - self._start <= len(self._block) + pace.gap:
            self._step = min(max(4 * self._step, pace.smallest), pace.largest)
        else:
            self._step = pace.smallest
        (ahead, future), self._next = self._next or (0, None), None
        if future and 0 <= start - ahead < len(future.result()):
            self._block, self._start = memoryview(future.result()), ahead
        else:
            end = max(min(start + self._step, limit), min(needed, start + pace.largest))
            self._block, self._start = memoryview(self._fetch(start, end)), start
        ahead = self._start + len(self._block)
        if self._thread and self._step == pace.largest and ahead < limit:
            end = min(ahead + self._step, limit)
            self._next = ahead, self._thread.submit(self._fetch, ahead, end)

    def _fetch(self, start: int, end: int) -> bytes:
        """Up to `end`, or to the end of the part where `start` lies."""
        for part in self._parts:
            if start < part.size:
                if data := part.read(start, min(end, part.size)):
                    return data
                break
            start, end = start - part.size, end - part.size
        raise BadAudio("truncated: the archive shrank while it was read")

    def close(self) -> None:
        if self._thread:
            self._thread.shutdown(wait=False)  # Ctrl-C waits for no stalled request
        for part in self._parts:
            part.close()


class _Part:
    def __init__(self, location: str) -> None:
        self._location = location
        try:
            if files.is_url(location):
                self._remote, self._local = files.RangeReader(location), None
                self.size = self._remote.size
            else:
                self._local = files.open_seekable(location)
                self.size = os.fstat(self._local.fileno()).st_size
        except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
            raise BadAudio("missing file") from None

    def read(self, start: int, end: int) -> bytes:
        if self._local:
            descriptor = self._local.fileno()
            return files.retrying(self._location, lambda: os.pread(descriptor, end - start, start))
        try:
            return self._remote.read_range(start, end)
        except FileNotFoundError:
            fault = OSError("vanished while it was read")
            raise files.storage_error(self._location, fault) from None

    def close(self) -> None:
        if self._local:
            self._local.close()
