"""Audio that a table holds in the caller's memory. Each partition takes its share to a worker."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from asrbatch import files
from asrbatch.audio.sources.base import Address, AudioSource


class HeldAudio(AudioSource):
    name = "in-memory"
    is_light = True

    def __init__(self, cells: dict[int, Any] | None = None) -> None:
        self._cells = cells or {}

    def hold(self, cells: Sequence[Any]) -> range:
        """Keep these buffers, and return the offsets that address them."""
        offsets = range(len(self._cells), len(self._cells) + len(cells))
        self._cells.update(zip(offsets, cells, strict=True))
        return offsets

    def for_partition(self, addresses: Sequence[Address]) -> "HeldAudio":
        return HeldAudio({address.offset: self._cells[address.offset] for address in addresses})

    def stamps(self, locations: Iterable[str]) -> Iterator[files.Stamp | None]:
        """With no version, so that an update compares the bytes."""
        return (files.Stamp(0, "") for _ in locations)

    def read(self, address: Address) -> bytes:
        return self._cells[address.offset]
