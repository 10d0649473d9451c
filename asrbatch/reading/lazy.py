"""A view as a Dask array or an xarray DataArray, built from the index alone."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import dask.array as da
import numpy as np
from dask.base import tokenize
from dask.task_spec import DataNode, Task, TaskRef

from asrbatch.errors import UsageError
from asrbatch.reading.arguments import require_count
from asrbatch.reading.blocks import FrameRanges
from asrbatch.reading.rows import Rows
from asrbatch.store.arrays import SPLICED

CHUNK_BYTES = 32 << 20


class _Chunks:
    """A view's frames in chunks of one size, which need not end where an utterance does."""

    def __init__(self, rows: Rows, chunk_frames: int | None) -> None:
        if chunk_frames is None:
            chunk_frames = max(1, CHUNK_BYTES // rows.reader.row_bytes)
        chunk_frames = require_count("chunk_frames", chunk_frames)
        total = int(rows.lengths.sum())
        edges = np.append(np.arange(0, max(total, 1), chunk_frames), total)
        self._rows, self._token = rows, tokenize(rows.key, chunk_frames)
        self._sizes = tuple(np.diff(edges).tolist())
        self._pieces = rows.frame_ranges().cut(edges)

    def features(self) -> da.Array:
        rows = self._rows
        name, scaling = f"{rows.name}-{self._token}", f"scaling-{self._token}"
        graph: dict[Any, Any] = {scaling: DataNode(scaling, rows.scaling)}
        for number, pieces in enumerate(self._pieces):
            key, block = (name, number, 0), rows.block(pieces)
            graph[key] = Task(key, type(block).read, block, rows.reader, TaskRef(scaling))
        meta = rows.reader.empty(0)
        return da.Array(graph, name, (self._sizes, meta.shape[1:]), meta=meta)

    def coordinate(
        self, label: str, dtype: type, task: Callable[[FrameRanges], Callable]
    ) -> da.Array:
        name = f"{label}-{self._token}"
        graph = {(name, n): Task((name, n), task(pieces)) for n, pieces in enumerate(self._pieces)}
        return da.Array(graph, name, (self._sizes,), meta=np.empty(0, dtype))


def to_dask(rows: Rows, chunk_frames: int | None) -> da.Array:
    return _Chunks(rows, chunk_frames).features()


def to_xarray(rows: Rows, chunk_frames: int | None) -> Any:
    try:
        import xarray
    except ImportError:
        raise UsageError("to_xarray needs xarray; pip install 'asrbatch[xarray]'") from None

    snapshot, chunks = rows.selection.snapshot, _Chunks(rows, chunk_frames)
    index, recipe = snapshot.index, snapshot.recipe
    step = recipe.frame_seconds * (recipe.subsample if rows.array == SPLICED else 1)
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
        name=rows.name,
        attrs={"features": recipe.describe(), "frame_seconds": step},
    )


def _repeat(values: Sequence[str | None], counts: np.ndarray) -> np.ndarray:
    return np.repeat(np.array(values, object), counts)


def _times(pieces: FrameRanges, step: float) -> np.ndarray:
    return pieces.frames() * step
