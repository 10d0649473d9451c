"""A view as a Dask array or an xarray DataArray, built from the index alone."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import dask.array as da
import numpy as np
from dask.base import tokenize
from dask.task_spec import DataNode, Task, TaskRef

from asrbatch.errors import UsageError
from asrbatch.reading.blocks import Block, Pieces, require_count
from asrbatch.reading.views import View
from asrbatch.store.arrays import SPLICED

CHUNK_BYTES = 32 << 20


class _Chunks:
    """A view's frames in chunks of one size, which need not end where an utterance does."""

    def __init__(self, view: View, chunk_frames: int | None) -> None:
        if chunk_frames is None:
            chunk_frames = max(1, CHUNK_BYTES // view._reader.row_bytes)
        chunk_frames = require_count("chunk_frames", chunk_frames)
        total = int(view.lengths.sum())
        edges = np.append(np.arange(0, max(total, 1), chunk_frames), total)
        self._view, self._token = view, tokenize(view.__dask_tokenize__(), chunk_frames)
        self._sizes = tuple(np.diff(edges).tolist())
        self._pieces = view._pieces().cut(edges)

    def features(self) -> da.Array:
        view = self._view
        name, scaling = f"{view._name}-{self._token}", f"scaling-{self._token}"
        graph: dict[Any, Any] = {scaling: DataNode(scaling, view._scaling)}
        for number, pieces in enumerate(self._pieces):
            key, block = (name, number, 0), Block(pieces, view._places, view._scaling)
            graph[key] = Task(key, Block.read, block, view._reader, TaskRef(scaling))
        return da.Array(graph, name, (self._sizes, (view.dim,)), meta=view._reader.empty(0))

    def coordinate(self, label: str, dtype: type, task: Callable[[Pieces], Callable]) -> da.Array:
        name = f"{label}-{self._token}"
        graph = {(name, n): Task((name, n), task(pieces)) for n, pieces in enumerate(self._pieces)}
        return da.Array(graph, name, (self._sizes,), meta=np.empty(0, dtype))


def to_dask(view: View, chunk_frames: int | None) -> da.Array:
    return _Chunks(view, chunk_frames).features()


def to_xarray(view: View, chunk_frames: int | None) -> Any:
    try:
        import xarray
    except ImportError:
        raise UsageError("to_xarray needs xarray; pip install 'asrbatch[xarray]'") from None

    snapshot, chunks = view._selection.snapshot, _Chunks(view, chunk_frames)
    index, recipe = snapshot.index, snapshot.generation.recipe
    step = recipe.frame_seconds * (recipe.subsample if view._reader.spec.name == SPLICED else 1)
    names, numbers = index.speakers
    speakers = np.array([*names, None], object)
    coordinates = {
        "id": chunks.coordinate(
            "id", object, lambda p: partial(_repeat, index.ids.take(p.positions), p.counts)
        ),
        "speaker": chunks.coordinate(
            "speaker", object, lambda p: partial(_repeat, speakers[numbers[p.positions]], p.counts)
        ),
        "time": chunks.coordinate("time", float, lambda p: partial(_times, p, step)),
    }
    return xarray.DataArray(
        chunks.features(),
        dims=("frame", "feature"),
        coords={label: ("frame", values) for label, values in coordinates.items()},
        name=view._name,
        attrs={"features": recipe.describe(), "frame_seconds": step},
    )


def _repeat(values: Sequence[str | None], counts: np.ndarray) -> np.ndarray:
    return np.repeat(np.array(values, object), counts)


def _times(pieces: Pieces, step: float) -> np.ndarray:
    return pieces.frames() * step
