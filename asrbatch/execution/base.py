"""What the pipeline asks of any set of workers."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

from asrbatch.errors import AsrbatchError, UsageError

# Task name to (function, names of the tasks whose results it takes): a Dask graph.
Graph = dict[str, tuple[Any, ...]]


class WorkerDied(AsrbatchError):
    """The process that ran a task ended without an answer."""


def unchanged(item: Any) -> Any:
    return item


def _in_memory(out: str | None, inputs: Sequence[str]) -> str | None:
    return next((place for place in [out or "", *inputs] if "memory://" in place), None)


def refuse_memory(out: str | None, inputs: Sequence[str]) -> None:
    if location := _in_memory(out, inputs):
        raise UsageError(f"worker processes cannot see {location}; use a folder or a store")


class Workers(ABC):
    @property
    @abstractmethod
    def count(self) -> int:
        """How many tasks can run at once."""

    @abstractmethod
    def compute(self, graph: Graph, name: str) -> Any:
        """Run a graph and return the result of its task `name`."""

    @abstractmethod
    def attempt(
        self,
        function: Callable,
        items: Sequence[Any],
        prepare: Callable = unchanged,
        name: str = "task",
    ) -> Iterator[tuple[Any, Any]]:
        """Yield (item, function(prepare(item))) as tasks finish.

        `prepare` runs in this process, shortly before its task is sent. A task that took its
        worker down has a WorkerDied as its result.
        """

    @abstractmethod
    def stop(self) -> None:
        """From any thread: drop what is pending, so that every call now or later raises."""

    def expect(self, tasks: int) -> None:  # noqa: B027
        """A hint that at least so many tasks are coming, for workers that start on demand."""

    def map(
        self, function: Callable, items: Sequence[Any], name: str = "task"
    ) -> Iterator[tuple[Any, Any]]:
        """Yield (item, function(item)) as tasks finish."""
        for item, result in self.attempt(function, list(items), name=name):
            yield item, self.call(function, item) if isinstance(result, WorkerDied) else result

    def call(self, function: Callable, *arguments: Any, name: str = "task") -> Any:
        return self.compute({name: (partial(function, *arguments),)}, name)

    def check(self, out: str | None, inputs: Sequence[str]) -> None:
        """Name a worker that differs from this process, or cannot see `out` or `inputs`."""
        if _in_memory(out, inputs) and self.call(os.getpid) != os.getpid():
            refuse_memory(out, inputs)
