"""Workers on this machine, which open no port. Dask's local scheduler orders their reductions."""

import pickle
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from functools import cached_property, partial
from typing import Any

import cloudpickle

from asrbatch import execution
from asrbatch.execution.base import Graph, Key, WorkerDied, Workers, unchanged
from asrbatch.execution.processes import CRASH_RETRIES, ProcessPool
from asrbatch.files.storage_options import carrying, in_force


class LocalWorkers(Workers):
    """Each thread hands its task to a process of `pool` or, without one, runs it."""

    def __init__(self, count: int | None, pool: ProcessPool | None) -> None:
        self._count, self._pool = count, pool
        self._stopped = False
        self._executor: ThreadPoolExecutor | None = None
        self._opening = threading.Lock()  # another thread may send its first task during `close`
        if pool:
            pool.start()  # it loads while the caller imports Dask and plans

    @cached_property
    def count(self) -> int:
        return self._count or execution.usable_cores()

    @property
    def _threads(self) -> ThreadPoolExecutor:
        """Made at the first task, since counting the cores imports Dask."""
        with self._opening:
            self._refuse_if_stopped()
            self._executor = self._executor or ThreadPoolExecutor(self.count)
            return self._executor

    def stop(self) -> None:
        self._stopped = True
        if self._pool:
            self._pool.close()

    def close(self) -> None:
        self.stop()
        with self._opening:
            executor = self._executor
        if executor:
            executor.shutdown()  # cancelled futures would never wake `as_completed`

    def compute(self, graph: Graph, key: Key) -> Any:
        tasks = {
            name: (partial(self._run, function, CRASH_RETRIES), *inputs)
            for name, (function, *inputs) in graph.items()
        }
        result = self._schedule(tasks, key) if len(tasks) > 1 else tasks[key][0]()
        return pickle.loads(result) if self._pool else result

    def _schedule(self, tasks: Graph, key: Key) -> Any:
        from dask.local import get_async  # a tenth of a second

        # No callbacks: a progress bar that the user registered with Dask is not for these tasks.
        return get_async(self._threads.submit, self.count, tasks, key, chunksize=1, callbacks=())

    def attempt(
        self, function: Callable, items: Sequence, prepare: Callable = unchanged, name: str = "task"
    ) -> Iterator[tuple[Any, Any]]:
        def run(item: Any) -> tuple[Any, Any]:
            self._refuse_if_stopped()
            try:
                result = self._run(partial(function, prepare(item)), 0)
            except WorkerDied as death:
                return item, death
            return item, pickle.loads(result) if self._pool else result

        for future in as_completed([self._threads.submit(run, item) for item in items]):
            yield future.result()

    def _refuse_if_stopped(self) -> None:
        if self._stopped:
            raise InterruptedError("the workers were stopped")

    def _run(self, function: Callable, retries: int, *inputs: Any) -> Any:
        self._refuse_if_stopped()
        if self._pool:
            task = cloudpickle.dumps(carrying(in_force(), function))
            return self._pool.run(task, inputs, retries)
        return function(*inputs)

    def _runs_here(self) -> bool:
        return self._pool is None
