"""Recordings within a larger file: as plain ranges of its bytes, in a gzipped tar, or in a zip."""

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from functools import partial
from itertools import groupby, pairwise

from asrbatch import files
from asrbatch.audio.byte_reader import SHORT_FILE_BYTES, ByteReader, InMemory
from asrbatch.audio.sources.base import Address, AudioSource, Opener
from asrbatch.errors import BadAudio
from asrbatch.files.archives.blocks import FIRST_PART, REMOTE, Blocks, Stream, parts_of
from asrbatch.files.archives.inflate import Expanded, SeekPoint, find_seek_point, gunzip

# Up to this size a compressed member is held whole, since to go back in it means to start again.
_HELD_BYTES = 64 << 20
_MOST_ZIP_HEADER_BYTES = 1 << 10
_UNKNOWN_BYTES = 2 << 20  # read at once from a seek point that states no end


class ByteRanges(AudioSource):
    """A member's offset is that of its first byte."""

    name = "range"
    is_shared_storage = is_light = True

    def stamps(self, locations: Iterable[str]) -> Iterator[files.Stamp | None]:
        locations = list(locations)
        for location, stamp in zip(locations, files.stamps(locations), strict=True):
            if stamp and location.endswith(FIRST_PART):
                stamp = stamp._replace(changed=repr(list(files.stamps(parts_of(location)))))
            yield stamp

    def open(self, address: Address) -> ByteReader:
        file = Blocks(address.location)
        try:
            reader = next(self._openers(file, [address]))()
        except BaseException:
            file.close()
            raise
        if isinstance(reader, _Member):
            reader.on_close = file.close
        else:
            file.close()
        return reader

    def open_all(self, addresses: Sequence[Address]) -> Generator[Opener, None, None]:
        for location, members in groupby(addresses, lambda address: address.location):
            try:
                file = Blocks(location)
            except BadAudio:
                yield from (partial(self.open, address) for address in members)
                continue
            with closing(file):
                yield from self._openers(file, list(members))

    def _openers(self, file: Blocks, addresses: list[Address]) -> Iterator[Opener]:
        for run in _neighbours(addresses):
            file.expect(run[0].offset, run[-1].offset + run[-1].size)
            for address in run:
                yield partial(_open, file, address.offset, address.size, SHORT_FILE_BYTES)


class GzipRanges(ByteRanges):
    """Offsets count expanded bytes."""

    name = "gzip"

    def open(self, address: Address) -> ByteReader:
        if address.seek_point is None:  # an OUT's index has none
            point = find_seek_point(address.location, address.offset)
            address = address._replace(seek_point=point.to_bytes())
        return super().open(address)

    def _openers(self, file: Blocks, addresses: list[Address]) -> Iterator[Opener]:
        points = {
            seek_point: SeekPoint.from_bytes(seek_point) if seek_point else SeekPoint()
            for seek_point in {address.seek_point for address in addresses}
        }
        ends = _ends_of_runs(sorted(points.values()))
        stream = Expanded(partial(gunzip, file, SeekPoint()))
        for address in addresses:
            point = points[address.seek_point]
            file.expect(point.packed, ends[point.packed] or point.packed + _UNKNOWN_BYTES)
            stream.offer(partial(gunzip, file, point), point.expanded)
            yield partial(_open, stream, address.offset, address.size, _HELD_BYTES)


class ZipMembers(ByteRanges):
    """A member's offset is that of its header, and its size is the expanded one."""

    name = "zip"

    def _openers(self, file: Blocks, addresses: list[Address]) -> Iterator[Opener]:
        from asrbatch.files.archives.zip import unzip

        for run in _neighbours(addresses):
            file.expect(run[0].offset, run[-1].offset + run[-1].size + _MOST_ZIP_HEADER_BYTES)
            for address in run:
                stream = Expanded(partial(unzip, file, address.offset, address.size))
                yield partial(_open, stream, 0, address.size, _HELD_BYTES)


def _neighbours(addresses: list[Address]) -> Iterator[list[Address]]:
    """Runs of members that are worth reading together with what lies between them."""
    first = 0
    for number, address in enumerate(addresses, 1):
        end = address.offset + address.size
        if number == len(addresses) or addresses[number].offset > end + REMOTE.gap:
            yield addresses[first:number]
            first = number


def _ends_of_runs(points: list[SeekPoint]) -> dict[int, int]:
    """For each point, how far the file is needed without a gap."""
    ends = {point.packed: point.packed_end for point in points}
    for following, point in pairwise(reversed(points)):
        if following.packed <= point.packed_end:
            ends[point.packed] = ends[following.packed]
    return ends


def _open(stream: Stream, offset: int, size: int, most_held: int) -> ByteReader:
    if size > most_held:
        return _Member(stream, offset, size)
    return InMemory(memoryview(bytearray(_read(stream, offset, size))))


def _read(stream: Stream, start: int, count: int) -> bytes | memoryview:
    if len(data := stream.read(start, count)) < count:
        raise BadAudio("truncated: the file ends before this member does")
    return data


class _Member(ByteReader):
    def __init__(self, stream: Stream, offset: int, size: int) -> None:
        self._stream, self._offset, self.size = stream, offset, size
        self.on_close: Callable[[], None] = lambda: None

    def _fill(self, buffer: memoryview, start: int) -> int:
        buffer[:] = _read(self._stream, self._offset + start, len(buffer))
        return len(buffer)

    def close(self) -> None:
        self.on_close()
