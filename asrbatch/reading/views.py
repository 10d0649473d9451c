"""Features by utterance id, read lazily."""

from collections.abc import ItemsView, Iterable, Iterator, Mapping, ValuesView
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pyarrow as pa

from asrbatch.features.extractor import Extractor
from asrbatch.reading.arguments import as_list
from asrbatch.reading.frames import FrameBatches
from asrbatch.reading.rows import Rows
from asrbatch.reading.scaling import Speaker
from asrbatch.reading.selection import ByUtterance, Names
from asrbatch.reading.training import Examples
from asrbatch.reading.transforms import Functions

if TYPE_CHECKING:
    import dask.array
    import xarray


class View(ByUtterance[np.ndarray]):
    """One array of an OUT. Every read gives a new, writable (frames, dim) float32 array."""

    def __init__(self, rows: Rows) -> None:
        super().__init__(rows.selection, rows.name)
        self._rows = rows

    def __reduce__(self) -> tuple[Any, ...]:
        return make_view, (type(self), self._rows)

    def __dask_tokenize__(self) -> tuple[str, ...]:
        return self._rows.key

    @property
    def utterances(self) -> pa.Table:
        """The index: a row for each utterance, in the order of the ids."""
        return self._selection.table

    @property
    def dim(self) -> int:
        return self._rows.reader.spec.dim

    @property
    def lengths(self) -> np.ndarray:
        """Each utterance's number of frames in this view."""
        return self._rows.lengths

    def __getitem__(self, id: str) -> np.ndarray:
        return self._rows.read(self._selection.require(id))

    def read(self, id: str, start: int | None = None, stop: int | None = None) -> np.ndarray:
        """What `self[id][start:stop]` gives, without reading the other frames."""
        return self._rows.read(self._selection.require(id), slice(start, stop))

    def at(self, position: int, start: int | None = None, stop: int | None = None) -> np.ndarray:
        """As `read`, for the utterance in this row of `utterances`."""
        return self._rows.read(self._selection.position(position), slice(start, stop))

    def read_many(self, ids: Iterable[str]) -> list[np.ndarray]:
        """An array for each id, in the order given. Remote reads run concurrently."""
        return self._rows.read_many([self._selection.require(id) for id in as_list(ids)])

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
        return make_view(
            type(self), replace(self._rows, selection=self._selection.subset(*conditions))
        )

    def extract(
        self,
        audio: Any,
        sample_rate: int | None = None,
        *,
        id: str = "",
        speaker: Speaker = ...,
        start: float = 0.0,
        end: float | None = None,
        channel: int | None = None,
        speed: float = 1.0,
        features: Extractor | None = None,
    ) -> np.ndarray:
        """What this view would hold for new audio: a path, a file's bytes, or samples and a rate.

        `id` seeds the dither. `speaker` picks stored statistics, and None takes the recording's
        own. `start` and `end` are seconds. `features` is your own extractor, if the run had one.
        """
        from asrbatch.reading import serving

        span = serving.make_span(self._selection.snapshot, start, end, channel, speed)
        return serving.extract(self._rows, audio, sample_rate, span, id, speaker, features)

    def to_dask(self, chunk_frames: int | None = None) -> "dask.array.Array":
        """All frames as one lazy (frames, dim) array, in the order of `utterances`."""
        from asrbatch.reading.lazy import to_dask

        return to_dask(self._rows, chunk_frames)

    def to_xarray(self, chunk_frames: int | None = None) -> "xarray.DataArray":
        """`to_dask()` as a DataArray, with each frame's id, speaker and time."""
        from asrbatch.reading.lazy import to_xarray

        return to_xarray(self._rows, chunk_frames)

    def examples(
        self, tokens: bool | None = None, *, transform: Functions | None = None, seed: int = 0
    ) -> Examples:
        """A map-style dataset for a DataLoader, with token ids if the OUT has a tokenizer.

        `transform` is a function from an `Example` to an `Example`, or a list of them. One with a
        parameter `random` gets a NumPy generator, seeded by `seed`, the epoch and the id.
        """
        return Examples(self, self._rows, tokens, transform, seed)

    def frame_batches(
        self,
        size: int = 256,
        targets: Mapping[str, Any] | None = None,
        *,
        buffer_frames: int | None = None,
        shuffle: bool = True,
        seed: int = 0,
        rank: int | None = None,
        world_size: int | None = None,
    ) -> FrameBatches:
        """Batches of shuffled frames. `targets` maps each id to a label for each of its frames."""
        return FrameBatches(
            self._rows,
            size,
            targets,
            buffer_frames=buffer_frames,
            shuffle=shuffle,
            seed=seed,
            rank=rank,
            world_size=world_size,
        )


def make_view(kind: Any, rows: Rows) -> Any:
    """Make a `View` or a subclass from rows, bypassing the subclass's constructor."""
    view = kind.__new__(kind)
    View.__init__(view, rows)
    return view


class _Values(ValuesView):
    _mapping: View

    def __iter__(self) -> Iterator[np.ndarray]:
        return self._mapping._rows.scan()


class _Items(ItemsView):
    _mapping: View

    def __iter__(self) -> Iterator[tuple[str, np.ndarray]]:
        return zip(self._mapping, self._mapping._rows.scan(), strict=True)
