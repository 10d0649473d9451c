"""Workers behind a Dask scheduler."""

import asyncio
import math
import pickle
import warnings
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial
from typing import Any
from weakref import WeakSet

import cloudpickle
import distributed
from distributed import Client

from asrbatch.errors import AsrbatchError, UsageError
from asrbatch.execution import envelopes
from asrbatch.execution.base import Graph, Workers, refuse_memory, unchanged
from asrbatch.execution.checks import publish_view
from asrbatch.execution.link import Link, patience_of
from asrbatch.execution.options import WorkerOptions
from asrbatch.execution.window import Task, Window, submit

_CRASHES_FORGIVEN = 3
_INSPECTION_S = 20


class RemoteWorkers(Workers):
    """`expected` is the number of threads that a cluster will have once its jobs have started."""

    def __init__(self, link: Link, expected: int = 1) -> None:
        self._link, self._expected = link, expected
        self._inspect = envelopes.inspection(None)
        self._windows: WeakSet[Window] = WeakSet()
        self._cleanup = ExitStack()
        self._cleanup.callback(link.close)
        # Dask advises against large tasks, but a share of the transcripts has to travel somehow.
        warnings.filterwarnings("ignore", "Sending large graph", module="distributed.client")

    @property
    def count(self) -> int:
        return max(self._expected, self._link.threads)

    def stop(self) -> None:
        self._link.stopped = True

    def close(self) -> None:
        self.stop()
        for window in self._windows:  # a traceback can keep an unfinished `attempt` alive
            window.close()
        self._cleanup.close()

    def _window(self) -> Window:
        window = Window(self._link, self._inspect)
        self._windows.add(window)
        return window

    def check(self, out: str | None, inputs: Sequence[str]) -> None:
        """Ask the workers that are here. Any other checks itself before its first task."""
        self._inspect_all(out, inputs)
        if not self._link.threads:  # an adaptive cluster grows only for a task
            self.call(int)
            self._link.recount()

    def _inspect_all(self, out: str | None, inputs: Sequence[str]) -> None:
        refuse_memory(out, inputs)  # even the client's own threads hand their tasks to processes
        view = self._cleanup.enter_context(publish_view(out, inputs))
        self._inspect = envelopes.inspection(view)

        async def ask() -> dict[str, Any]:
            with suppress(TimeoutError):
                inspect = envelopes.off_the_loop(self._inspect)
                asking = self._link.client.run(inspect, on_error="ignore")
                return await asyncio.wait_for(asking, _INSPECTION_S)
            return {}

        if faults := sorted(filter(None, self._link.wait(ask()).values())):
            others = f" ({len(faults)} workers are unfit)" if len(faults) > 1 else ""
            raise AsrbatchError(faults[0] + others)

    def attempt(
        self,
        function: Callable,
        items: Sequence[Any],
        prepare: Callable = unchanged,
        name: str = "task",
    ) -> Iterator[tuple[Any, Any]]:
        waiting = deque(items)
        with closing(self._window()) as window:
            while waiting or window:
                while waiting and window.has_room():
                    item = waiting.popleft()
                    window.send("part", item, partial(function, prepare(item)), (), fetch=True)
                task = window.take()
                yield task.label, task.death() or pickle.loads(task.answer)

    def compute(self, graph: Graph, name: str) -> Any:
        """For a tree, whose results pass from worker to worker."""
        parents = {source: key for key, (_, *sources) in graph.items() for source in sources}
        ready = deque(key for key in graph if len(graph[key]) == 1)
        done: dict[str, Task] = {}
        crashes: Counter[str] = Counter()
        with closing(self._window()) as window:
            while True:
                while ready and window.has_room():
                    function, *sources = graph[key := ready.popleft()]
                    inputs = [done[source] for source in sources]
                    window.send(key.partition("-")[0], key, function, inputs, fetch=key == name)
                task = window.take()
                key = task.label
                if death := task.death():
                    crashes[key] += 1
                    if crashes[key] > _CRASHES_FORGIVEN:
                        raise death
                    ready.appendleft(key)
                    continue
                if key == name:
                    return pickle.loads(task.answer)
                done[key] = task
                for source in graph[key][1:]:
                    window.release(done.pop(source))
                if all(source in done for source in graph[parents[key]][1:]):
                    ready.appendleft(parents[key])

    def detach(self, function: Callable[[Client], None], out: str) -> None:
        """Have a worker run `function(client)`, even if this process ends. Returns at once."""
        self._inspect_all(out, [])
        future = submit(self._link, "job", envelopes.driver(cloudpickle.dumps(function)))

        async def held_by(count: int) -> None:
            while (
                await self._link.client.run_on_scheduler(envelopes.holders(str(future.key))) < count
            ):
                if future.done():
                    return
                await asyncio.sleep(0.01)

        self._link.wait(held_by(1))
        distributed.fire_and_forget(future)
        self._link.wait(held_by(2))


@contextmanager
def remote_workers(options: WorkerOptions, client: Any) -> Iterator[RemoteWorkers]:
    """Through `client`, which stays open, or else the options' scheduler or cluster."""
    if client is not None and (options.workers or not options.local):
        raise UsageError("client= already says where to run; drop workers, scheduler, cluster")
    patience, expected = options.worker_timeout, 1
    watch: Callable[[], None] = lambda: None  # noqa: E731
    with ExitStack() as stack:
        if options.cluster is not None:
            from asrbatch.execution.batch import batch_cluster

            client, jobs = stack.enter_context(batch_cluster(options.cluster))
            patience, expected, watch = patience or math.inf, jobs.cores, jobs.check
        elif options.scheduler is not None:
            from asrbatch.execution.connect import connect

            client = stack.enter_context(connect(options))
        elif not isinstance(client, Client):
            raise UsageError(f"client= takes a distributed.Client, not {type(client).__name__}")
        elif client.asynchronous or client.status != "running":
            raise UsageError("client= is closed or asynchronous; give a running, blocking Client")
        link = Link(client, (patience, patience) if patience else patience_of(client), watch)
        yield stack.enter_context(closing(RemoteWorkers(link, expected)))
