"""Workers behind a Dask scheduler."""

import os
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import Any

from distributed import Client, KilledWorker, as_completed

from asrbatch.pipeline.workers.base import Graph, WorkerDied, Workers, unchanged


class RemoteWorkers(Workers):
    def __init__(self, client: Client) -> None:
        self._client = client

    @property
    def count(self) -> int:
        return max(1, sum(self._client.nthreads().values()))

    def compute(self, graph: Graph, name: str) -> Any:
        # The scheduler would take equal names, from another job, for the same tasks.
        suffix = os.urandom(8).hex()
        unique = {
            f"{key}-{suffix}": (function, *(f"{source}-{suffix}" for source in sources))
            for key, (function, *sources) in graph.items()
        }
        return self._client.get(unique, f"{name}-{suffix}")

    def attempt(
        self, function: Callable, items: Sequence[Any], prepare: Callable = unchanged
    ) -> Iterator[tuple[Any, Any]]:
        waiting, sent = iter(items), {}
        finished = as_completed(loop=self._client.loop)

        def send(count: int) -> None:
            for item in islice(waiting, count):
                future = self._client.submit(function, prepare(item), pure=False)
                sent[future] = item
                finished.add(future)

        # A window of tasks keeps the scheduler's memory independent of the corpus.
        send(max(64, 4 * self.count))
        for future in finished:
            try:
                result = future.result()
            except KilledWorker:
                result = WorkerDied("a worker process died")
            send(1)
            yield sent.pop(future), result
