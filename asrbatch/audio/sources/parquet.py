"""Audio files that are embedded in the rows of Parquet shards, as Hugging Face stores them."""

from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from functools import partial
from itertools import groupby

from asrbatch import files
from asrbatch.audio.byte_reader import ByteReader, InMemory
from asrbatch.audio.sources.base import Address, AudioSource, Opener
from asrbatch.errors import BadAudio
from asrbatch.files.parquet import ROW_BITS, DamagedShard, ParquetShard


class ParquetRows(AudioSource):
    """An address's offset packs the column, the row group and the row within that group."""

    name = "parquet"
    is_shared_storage = is_light = True
    offsets_per_block = 1 << ROW_BITS  # a row group is read from its start

    def stamps(self, locations: Iterable[str]) -> Iterator[files.Stamp | None]:
        return files.stamps(locations)

    def open(self, address: Address) -> ByteReader:
        with closing(self.open_all([address])) as openers:
            return next(openers)()

    def open_all(self, addresses: Sequence[Address]) -> Generator[Opener, None, None]:
        for location, same_shard in groupby(addresses, lambda address: address.location):
            for cell in _read_shard(location, [address.offset for address in same_shard]):
                yield partial(_open, location, cell)


def _read_shard(location: str, offsets: list[int]) -> Iterator[memoryview | DamagedShard]:
    """Each row's bytes, or why they are lost. Damage within a row group costs the rest of it."""
    with ExitStack() as stack:
        try:
            shard = stack.enter_context(closing(ParquetShard(location)))
            shard.expect(offsets[0], offsets[-1])
        except DamagedShard as error:
            yield from [error] * len(offsets)
            return
        for _, same_group in groupby(offsets, lambda offset: offset >> ROW_BITS):
            wanted, done = list(same_group), 0
            try:
                for cell in shard.cells(wanted):
                    done += 1
                    yield cell
            except DamagedShard as error:
                yield from [error] * (len(wanted) - done)


def _open(location: str, cell: memoryview | DamagedShard) -> ByteReader:
    if isinstance(cell, DamagedShard):
        raise BadAudio(f"damaged shard: {files.without_secrets(location)} ({cell})")
    return InMemory(cell)
