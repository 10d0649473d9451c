"""Audio files, on disk or at URLs."""

from collections import deque
from collections.abc import Generator, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from asrbatch import files
from asrbatch.audio.byte_reader import ByteReader, open_file
from asrbatch.audio.sources.base import Address, AudioSource, Opener
from asrbatch.files.local import read_ahead

_FILES_AHEAD = 32
_SHORT_FILE_BYTES = 1 << 20


class Files(AudioSource):
    name = "file"
    is_file = is_shared_storage = is_light = True

    def stamps(self, locations: Iterable[str]) -> Iterator[files.Stamp | None]:
        return files.stamps(locations)

    def open(self, address: Address) -> ByteReader:
        return open_file(address.location)

    def open_all(self, addresses: Sequence[Address]) -> Generator[Opener, None, None]:
        """The next files are fetched meanwhile, by the system or, if remote, in threads."""
        ahead: deque[Opener] = deque()
        threads = ThreadPoolExecutor(_FILES_AHEAD)
        try:
            for location, _, _, size, _ in addresses:
                opener: Opener = partial(open_file, location)
                if not files.is_url(location):
                    read_ahead(location, _SHORT_FILE_BYTES)
                elif size < _SHORT_FILE_BYTES:
                    opener = threads.submit(opener).result
                ahead.append(opener)
                if len(ahead) > _FILES_AHEAD:
                    yield ahead.popleft()
            yield from ahead
        finally:
            threads.shutdown(wait=False, cancel_futures=True)  # Ctrl-C waits for no stalled request
