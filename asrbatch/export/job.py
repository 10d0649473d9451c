"""What each target's writer is given, and what an export reports."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from hashlib import sha256
from typing import Any

from asrbatch import __version__, files
from asrbatch.export.destination import Destination
from asrbatch.pipeline.display import showing_progress
from asrbatch.pipeline.workers import Workers
from asrbatch.store import layout
from asrbatch.store.dataset import Dataset
from asrbatch.store.reader import ArrayReader


@dataclass
class Job:
    data: Dataset
    destination: Destination
    start_workers: Callable[[], AbstractContextManager[Workers]]
    quiet: bool
    notes: list[str] = field(default_factory=list)

    def reader(self, array: str) -> ArrayReader:
        generation = self.data.generation
        return ArrayReader(generation.out, generation.arrays[array])

    def features_folder(self) -> str:
        """Named after its contents, so that no earlier list can point into other features."""
        (ids,) = self.data.utterances.select(["id"]).combine_chunks().to_batches()
        contents = [__version__, self.data.generation.name, sha256(ids.serialize()).hexdigest()]
        return self.destination.features_folder(" ".join(contents))

    def run(self, tasks: Sequence[Callable[[], Any]]) -> list[Any]:
        """Each task's result, from the workers, in the order of `tasks`."""
        pointer = files.join(self.data.generation.out, layout.POINTER)
        results: dict[int, Any] = {}
        with self.start_workers() as workers, showing_progress(self.quiet) as watch:
            workers.check(self.destination.location, [pointer])
            for task, result in workers.map(_call, tasks):
                results[id(task)] = result
                watch({"stage": "exporting", "done": len(results), "total": len(tasks)})
        return [results[id(task)] for task in tasks]


def _call(task: Callable[[], Any]) -> Any:
    return task()


@dataclass(frozen=True)
class Exported:
    dest: str
    files: list[str]  # the names of the lists in `dest`
    notes: list[str]  # whatever had to be changed or left out for the target
