"""Features by utterance id, read lazily."""

from collections.abc import ItemsView, Iterable, Iterator, Mapping, ValuesView
from functools import cached_property
from itertools import pairwise
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pyarrow as pa

from asrbatch.reading.blocks import Pieces
from asrbatch.reading.scaling import Scaling
from asrbatch.reading.selection import ByUtterance, Names, Selection, as_list
from asrbatch.store.reader import Ranges

if TYPE_CHECKING:
    from asrbatch.reading.frames import FrameBatches
    from asrbatch.reading.training import Examples

_READ_AHEAD_BYTES = 8 << 20


class View(ByUtterance[np.ndarray]):
    """One array of an OUT. Every read gives a new, writable (frames, dim) float32 array."""

    def __init__(
        self, selection: Selection, name: str, array: str, scaling: Scaling | None = None
    ) -> None:
        super().__init__(selection, name)
        self._reader, self._scaling = selection.snapshot.readers[array], scaling

    def __reduce__(self) -> tuple[Any, ...]:
        return _make, (type(self), self._selection, *self._settings)

    @property
    def _settings(self) -> tuple[str, str, Scaling | None]:
        return self._name, self._reader.spec.name, self._scaling

    @cached_property
    def _places(self) -> Ranges:
        return self._selection.snapshot.index.places(self._reader.spec.name)

    def _pieces(self) -> Pieces:
        return Pieces(self._selection.positions, np.zeros(len(self), np.int64), self.lengths)

    @property
    def utterances(self) -> pa.Table:
        """The index: a row for each utterance, in the order of the ids."""
        return self._selection.table

    @property
    def dim(self) -> int:
        return self._reader.spec.dim

    @cached_property
    def lengths(self) -> np.ndarray:
        """Each utterance's number of frames in this view."""
        lengths = self._places.counts[self._selection.positions]
        lengths.setflags(write=False)
        return lengths

    def __getitem__(self, id: str) -> np.ndarray:
        return self._read(self._selection.require(id))

    def read(self, id: str, start: int | None = None, stop: int | None = None) -> np.ndarray:
        """What `self[id][start:stop]` gives, without reading the other frames."""
        return self._read(self._selection.require(id), slice(start, stop))

    def at(self, position: int, start: int | None = None, stop: int | None = None) -> np.ndarray:
        """As `read`, for the utterance in this row of `utterances`."""
        return self._read(self._selection.position(position), slice(start, stop))

    def read_many(self, ids: Iterable[str]) -> list[np.ndarray]:
        """An array for each id, in the order given. Remote reads run concurrently."""
        return self._read_many([self._selection.require(id) for id in as_list(ids)])

    def _read(self, position: int, frames: slice | None = None) -> np.ndarray:
        names, parts, starts, counts = self._places
        start, count = starts.item(position), counts.item(position)
        if frames is not None:
            try:
                wanted = range(start, start + count)[frames]
            except TypeError:
                raise TypeError("start and stop are whole numbers of frames, not seconds") from None
            start, count = wanted.start, len(wanted)
        rows = self._reader.read(names[parts.item(position)], start, count)
        if self._scaling:
            self._scaling([rows], [position])
        return rows

    def _read_many(self, positions: list[int]) -> list[np.ndarray]:
        names, parts, starts, counts = self._places.take(np.array(positions, np.int64))
        arrays = list(map(self._reader.empty, counts.tolist()))
        part_names = [names[part] for part in parts.tolist()]
        self._reader.read_all(zip(arrays, part_names, starts.tolist(), strict=True))
        if self._scaling:
            self._scaling(arrays, positions)
        return arrays

    def _scan(self) -> Iterator[np.ndarray]:
        shares = np.cumsum(self.lengths) * self._reader.row_bytes // _READ_AHEAD_BYTES
        edges = [*np.flatnonzero(np.diff(shares, prepend=-1)).tolist(), len(self)]
        for first, end in pairwise(edges):
            yield from self._read_many(self._selection.positions[first:end].tolist())

    def values(self) -> ValuesView[np.ndarray]:
        return _Values(self)

    def items(self) -> ItemsView[str, np.ndarray]:
        return _Items(self)

    def subset(
        self,
        ids: Names | None = None,
        *,
        speakers: Names | None = None,
        min_duration: float | None = None,
        max_duration: float | None = None,
        transcribed: bool | None = None,
        where: Any = None,
    ) -> Self:
        """The same view of the utterances that meet every condition, in the order of their ids.

        Durations are in seconds, and inclusive. `where` has a bool for each row of `utterances`.
        """
        conditions = ids, speakers, min_duration, max_duration, transcribed, where
        return _make(type(self), self._selection.subset(*conditions), *self._settings)

    def to_dask(self, chunk_frames: int | None = None) -> Any:
        """All frames as one lazy (frames, dim) array, in the order of `utterances`."""
        from asrbatch.reading.lazy import to_dask

        return to_dask(self, chunk_frames)

    def to_xarray(self, chunk_frames: int | None = None) -> Any:
        """`to_dask()` as a DataArray, with each frame's id, speaker and time."""
        from asrbatch.reading.lazy import to_xarray

        return to_xarray(self, chunk_frames)

    def examples(self, tokens: bool | None = None) -> "Examples":
        """A map-style dataset for a DataLoader, with token ids if the OUT has a tokenizer."""
        from asrbatch.reading.training import Examples

        return Examples(self, tokens)

    def frame_batches(
        self, size: int = 256, targets: Mapping[str, Any] | None = None, **options: Any
    ) -> "FrameBatches":
        """Batches of shuffled frames. `targets` maps each id to a label for each of its frames."""
        from asrbatch.reading.frames import FrameBatches

        return FrameBatches(self, size, targets, **options)


def _make(kind: Any, *arguments: Any) -> Any:
    """A view of any class, from View's own arguments."""
    view = kind.__new__(kind)
    View.__init__(view, *arguments)
    return view


class _Values(ValuesView):
    _mapping: View

    def __iter__(self) -> Iterator[np.ndarray]:
        return self._mapping._scan()


class _Items(ItemsView):
    _mapping: View

    def __iter__(self) -> Iterator[tuple[str, np.ndarray]]:
        return zip(self._mapping, self._mapping._scan(), strict=True)
