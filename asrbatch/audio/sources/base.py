"""The interface between a run and wherever an utterance's bytes lie."""

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from functools import partial
from typing import NamedTuple

from asrbatch import files
from asrbatch.audio.byte_reader import ByteReader, InMemory
from asrbatch.errors import BadAudio

# Opens one recording, or raises BadAudio.
Opener = Callable[[], ByteReader]


class Address(NamedTuple):
    """Where one recording lies."""

    location: str  # a path, a URL, a command or a container
    member: str | None = None  # its name within a container
    offset: int = 0  # its position there, in the source's own unit; members are read in this order
    size: int = 0  # in bytes, where known
    seek_point: bytes | None = None  # from where a compressed container can be read up to it

    @property
    def name(self) -> str:
        """Its suffix may tell the format."""
        return self.member or self.location


class AudioSource:
    """Where recordings lie. Give instances of your subclasses to `run` as `audio_sources`.

    A subclass sets `name`, and implements `stamp` and `read`. It is then asked for each row whose
    audio starts with `NAME://`.

    Utterances with one location and member are one recording, which is decoded once and stays in
    one partition. A partition takes recordings in the order of their locations and offsets.
    """

    name: str
    is_file = False  # other programs can open its locations, so the index lists them as `audio`
    is_secret = False  # its locations may hold credentials, so the index lists none
    is_shared_storage = False  # its locations are paths or URLs that every worker must see
    is_light = False  # it is quick, and safe in threads, so that a small job needs no workers
    bytes_per_second: int | None = None  # to guess durations; None goes by the name's suffix
    # Members with equal offset // offsets_per_block can be read only from the first of them,
    # so partitions are cut between such blocks. 0: each member can be reached by itself.
    offsets_per_block = 0

    def stamp(self, location: str) -> tuple[int, str] | None:
        """The size in bytes, and a text that changes when the bytes do. None if it is missing."""
        raise NotImplementedError

    def read(self, address: Address) -> bytes:
        """The recording as a file's bytes, in any format that asrbatch reads."""
        raise NotImplementedError

    # A source that can do better than one recording at a time, whole, overrides these.

    def stamps(self, locations: Iterable[str]) -> Iterator[files.Stamp | None]:
        found = map(self.stamp, locations)
        return (stamp and files.Stamp(int(stamp[0]), str(stamp[1])) for stamp in found)

    def open(self, address: Address) -> ByteReader:
        return InMemory(memoryview(bytearray(self.read(address))))

    def open_all(self, addresses: Sequence[Address]) -> Generator[Opener, None, None]:
        """An opener for each recording of a partition, in order. Each is used before the next."""
        for address in addresses:
            yield partial(self.open, address)

    def for_partition(self, addresses: Sequence[Address]) -> "AudioSource":
        """What is sent to the worker that reads these recordings."""
        return self

    def digest(self, reader: ByteReader) -> int:
        """Of the recording's bytes; or 0, if a new stamp always means new audio."""
        return reader.digest()

    def digests(self, addresses: Sequence[Address]) -> Iterator[int]:
        """Each recording's digest without decoding it, or 0 where it cannot be read."""
        for opener in self.open_all(addresses):
            try:
                with closing(opener()) as reader:
                    yield self.digest(reader)
            except BadAudio:
                yield 0
