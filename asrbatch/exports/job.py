"""What each target's writer is given, and what an export reports."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cached_property
from hashlib import sha256
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from asrbatch import __version__, files
from asrbatch.execution import WorkerDied, Workers
from asrbatch.exports.destination import Destination
from asrbatch.pipeline.display import showing_progress
from asrbatch.reading.dataset import Dataset
from asrbatch.store import layout
from asrbatch.store.reader import ArrayReader

ROWS_AT_ONCE = 1 << 15
# Up to here threads keep the disk busy, and are done before processes would have started.
_SMALL_VALUES = 1 << 30

Task = Callable[[], Any]


class ExportJob:
    """Writers load the index a few columns at a time, since a million whole rows take gigabytes."""

    def __init__(
        self,
        data: Dataset,
        destination: Destination,
        start_workers: Callable[..., AbstractContextManager[Workers]],
        compress: bool = False,
    ) -> None:
        self.data, self.destination, self._start_workers = data, destination, start_workers
        self.compress = compress
        self.notes: list[str] = []

    @cached_property
    def _index(self) -> pq.ParquetFile:
        return pq.ParquetFile(pa.BufferReader(self.data.generation.read(layout.INDEX)))

    @cached_property
    def _chosen(self) -> pa.Array | None:
        """For a subset, whether each row of the index is in it."""
        if len(self.data) == self._index.metadata.num_rows:
            return None
        return pc.is_in(self._index.read(["id"])["id"], pa.array(list(self.data))).combine_chunks()

    def rows(self, *names: str) -> Iterator[pa.RecordBatch]:
        """These columns of the index, a piece at a time."""
        done = 0
        for batch in self._index.iter_batches(ROWS_AT_ONCE, columns=names, use_threads=False):
            first, done = done, done + len(batch)
            yield batch if self._chosen is None else batch.filter(self._chosen[first:done])

    def column(self, name: str) -> pa.Array:
        column = pa.concat_arrays([batch[name] for batch in self.rows(name)])
        pa.default_memory_pool().release_unused()
        return column

    def columns(self, *names: str) -> pa.Table:
        return pa.table({name: self.column(name) for name in names})

    def reader(self, array: str) -> ArrayReader:
        generation = self.data.generation
        return ArrayReader(generation.out, generation.arrays[array])

    def features_folder(self) -> str:
        """A folder named after its contents, so that an earlier list never finds other features."""
        if files.is_url(self.destination.location):
            self.notes.append(
                "the features are listed by URL, which Kaldi and Lhotse cannot read; "
                "to train, export to a folder that the trainer sees"
            )
        if frames := self.data.recipe.front_end.padded_frames:
            self.notes.append(
                f"the features are not padded to the {frames:,} frames that the model takes, and "
                "its padding is not zeros; asrbatch.open(OUT).padded has them whole"
            )
        rows = b"" if self._chosen is None else self._chosen.to_numpy(zero_copy_only=False)
        contents = [__version__, self.data.generation.name, sha256(rows).hexdigest()]
        return self.destination.features_folder(" ".join(contents + ["CM"] * self.compress))

    def run(self, makers: Sequence[Callable[[], Task]], few_utterances: int) -> list[Any]:
        """Each task's result, in order. A task is made only when a worker is ready for it.

        Over `few_utterances`, use processes, since the Python work per utterance holds the GIL.
        """
        values = int(self.data.lengths.sum()) * self.data.dim
        small = len(self.data) <= few_utterances and values <= _SMALL_VALUES
        pointer = files.join(self.data.generation.out, layout.POINTER)
        results: dict[int, Any] = {}
        with self._start_workers(small=small) as workers, showing_progress(small) as watch:
            workers.check(self.destination.location, [pointer])
            for maker, result in workers.attempt(_call, makers, prepare=_call):
                died = isinstance(result, WorkerDied)
                results[id(maker)] = workers.call(maker()) if died else result
                watch({"stage": "exporting", "done": len(results), "total": len(makers)})
        return [results[id(maker)] for maker in makers]


def _call(function: Callable[[], Any]) -> Any:
    return function()


@dataclass(frozen=True)
class Exported:
    dest: str
    files: list[str]  # the names of the lists in `dest`
    notes: list[str]  # whatever had to be changed or left out for the target
