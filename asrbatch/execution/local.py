"""Dask's local scheduler, over this machine's processes or this process. It opens no port."""

import pickle
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from queue import SimpleQueue
from typing import Any

from asrbatch.execution.base import Graph, WorkerDied, Workers, unchanged
from asrbatch.execution.processes import ProcessPool, on_pickles

_DEATHS_FORGIVEN = 3


class LocalWorkers(Workers):
    """Each of the scheduler's threads hands its task to `pool` or, without one, runs it."""

    def __init__(self, count: int, pool: ProcessPool | None) -> None:
        self._count = count
        self._pool = pool
        self._threads = ThreadPoolExecutor(count)
        self._closed = False

    @property
    def count(self) -> int:
        return self._count

    def stop(self) -> None:
        self._closed = True
        if self._pool:
            self._pool.close()

    def close(self) -> None:
        self.stop()
        self._threads.shutdown()

    def expect(self, tasks: int) -> None:
        if self._pool:
            self._pool.grow(min(self._count, tasks))

    def compute(self, graph: Graph, name: str) -> Any:
        run = partial(self._persist, on_pickles) if self._pool else self._persist
        sent = {key: (partial(run, task[0]), *task[1:]) for key, task in graph.items()}
        result = self._schedule(sent, name)
        return pickle.loads(result) if self._pool else result

    def attempt(
        self,
        function: Callable,
        items: Sequence[Any],
        prepare: Callable = unchanged,
        name: str = "task",
    ) -> Iterator[tuple[Any, Any]]:
        self.expect(len(items))  # they load while this process imports Dask
        finished: SimpleQueue = SimpleQueue()

        def run(item: Any) -> None:
            try:
                finished.put((item, self._run(function, prepare(item))))
            except WorkerDied as death:
                finished.put((item, death))

        # Dask starts independent tasks from the greatest name down.
        graph: Graph = {
            f"task-{len(items) - position:09d}": (partial(run, item),)
            for position, item in enumerate(items)
        }
        scheduler = ThreadPoolExecutor(1)
        scheduler.submit(self._schedule, graph, list(graph)).add_done_callback(finished.put)
        scheduler.shutdown(wait=False)
        while not isinstance(outcome := finished.get(), Future):
            yield outcome
        outcome.result()

    def _schedule(self, graph: Graph, names: str | list[str]) -> Any:
        from dask.local import get_async

        # No callbacks: a progress bar that the user registered with Dask is not for these tasks.
        return get_async(self._threads.submit, self._count, graph, names, chunksize=1, callbacks=())

    def _run(self, function: Callable, *arguments: Any) -> Any:
        if self._closed:
            raise InterruptedError("the workers were stopped")
        return self._pool.call(function, *arguments) if self._pool else function(*arguments)

    def _persist(self, function: Callable, *arguments: Any) -> Any:
        for _ in range(_DEATHS_FORGIVEN):
            with suppress(WorkerDied):
                return self._run(function, *arguments)
        return self._run(function, *arguments)
