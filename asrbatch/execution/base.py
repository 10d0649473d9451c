"""What the pipeline asks of any set of workers. A `name` labels tasks on Dask's dashboard."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

from asrbatch.errors import AsrbatchError, UsageError

# A Dask graph: the key (name, number) gives (function, keys of the results that it takes).
Key = tuple[str, int]
Graph = dict[Key, tuple[Any, ...]]


class WorkerDied(AsrbatchError):
    """The process that ran a task ended without a result."""


def unchanged(item: Any) -> Any:
    return item


class Workers(ABC):
    @property
    @abstractmethod
    def count(self) -> int:
        """How many tasks can run at once."""

    @abstractmethod
    def compute(self, graph: Graph, key: Key) -> Any:
        """Run a tree of tasks and return the result of its root, `key`."""

    @abstractmethod
    def attempt(
        self, function: Callable, items: Sequence, prepare: Callable = unchanged, name: str = "task"
    ) -> Iterator[tuple[Any, Any]]:
        """Yield (item, function(prepare(item))) as tasks finish.

        `prepare` runs in this process, shortly before its task is sent. A task that crashed its
        process has a WorkerDied as its result.
        """

    @abstractmethod
    def stop(self) -> None:
        """From any thread: drop what is pending, so that every call now or later raises."""

    def map(
        self, function: Callable, items: Sequence, name: str = "task"
    ) -> Iterator[tuple[Any, Any]]:
        """Yield (item, function(item)) as tasks finish. A task that crashes is tried again."""
        for item, result in self.attempt(function, list(items), name=name):
            died = isinstance(result, WorkerDied)
            yield item, self.call(function, item, name=name) if died else result

    def call(self, function: Callable, *arguments: Any, name: str = "task") -> Any:
        return self.compute({(name, 0): (partial(function, *arguments),)}, (name, 0))

    def check(self, out: str | None, inputs: Sequence[str], marker: str | None = None) -> None:
        """Name a worker that has another version, or cannot see `out` or `inputs`.

        `marker` is a file that identifies `out`, in case that folder is read-only.
        """
        for location in [out or "", *inputs]:
            if "memory://" in location and not self._runs_here():
                raise UsageError(f"worker processes cannot see {location}; use a folder or a store")

    def _runs_here(self) -> bool:
        return False
