"""What each target's writer is given, and what an export reports."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any

from asrbatch.export.destination import Destination
from asrbatch.pipeline.display import showing_progress
from asrbatch.pipeline.workers import Workers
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
        return self.destination.features_folder(self.data.generation.name)

    def run(self, tasks: Sequence[Callable[[], Any]]) -> list[Any]:
        """Each task's result, from the workers, in the order of `tasks`."""
        results: dict[int, Any] = {}
        with self.start_workers() as workers, showing_progress(self.quiet) as watch:
            workers.check(self.destination.location, [self.data.generation.out])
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
