"""Workers behind a Dask scheduler."""

import asyncio
import math
import operator
import os
import pickle
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial
from io import BytesIO
from pkgutil import resolve_name
from queue import SimpleQueue
from typing import Any

import cloudpickle
import dask
import distributed
from dask.base import normalize_token
from distributed import Client, KilledWorker

from asrbatch import __version__
from asrbatch.errors import AsrbatchError, UsageError
from asrbatch.execution.base import Graph, Key, WorkerDied, Workers, unchanged
from asrbatch.execution.batch import batch_cluster
from asrbatch.execution.checks import shared_files, worker_check
from asrbatch.execution.connect import connect
from asrbatch.execution.connection import Connection
from asrbatch.execution.options import WorkerOptions
from asrbatch.execution.processes import CRASH_RETRIES
from asrbatch.files.storage_options import carrying, shareable

# The scheduler holds every task that it has been sent, so it is sent only so much at a time.
_TASKS_PER_THREAD = 3
_LEAST_TASKS = 64
_MAX_SENT_BYTES = 256 << 20
_LOST_WORKER_RETRIES = 20
_CHECK_S = 20
_GATHER_EVERY_S = 0.1
_submitting = threading.Lock()


def _task(entry: str, *arguments: Any) -> tuple:
    """A Dask task that calls `entry` in plugin.py by name, so the scheduler needs no asrbatch.

    Functions travel as a pickle in a BytesIO, whose repr keeps secrets out of Dask's logs.
    """
    return (operator.call, (resolve_name, f"asrbatch.execution.plugin:{entry}"), *arguments)


class _NamedGraph(dict):
    """Dask names a graph by pickling each task three times. Our keys are unique already."""

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)  # for a scheduler without asrbatch


normalize_token.register(_NamedGraph, lambda graph: next(iter(graph)))


class RemoteWorkers(Workers):
    """`expected` is the number of threads that a cluster will have once its jobs have started."""

    def __init__(self, connection: Connection, expected: int = 1) -> None:
        self._connection, self._client, self._expected = connection, connection.client, expected
        self._shared = b""
        self._pending: dict[Future, distributed.Future] = {}
        self._finished: list[distributed.Future] = []  # and not fetched yet
        self._cleanup = ExitStack()
        connection.wait(connection.count_threads())

    @property
    def count(self) -> int:
        return max(self._expected, self._connection.threads)

    @property
    def address(self) -> str:
        return self._client.scheduler.address

    def stop(self) -> None:
        self._connection.stopped = True

    def close(self) -> None:
        """Dask drops the released tasks, and their workers stop them."""
        self.stop()
        for waiting, future in list(self._pending.items()):
            waiting.cancel()
            future.release()
        self._cleanup.close()

    def check(self, out: str | None, inputs: Sequence[str], marker: str | None = None) -> None:
        """Ask the workers that are here. Any other checks itself before its first task."""
        self._check_present(out, inputs, marker)
        if not self._connection.threads:  # an adaptive cluster grows only for a task
            self.call(int, name="wait-for-worker")
            self._connection.wait(self._connection.count_threads())

    def _check_present(self, out: str | None, inputs: Sequence[str], marker: str | None) -> None:
        super().check(out, inputs)
        self._shared = pickle.dumps(self._cleanup.enter_context(shared_files(out, inputs, marker)))
        self._refuse_faulty_workers()

    def _refuse_faulty_workers(self) -> None:
        check = worker_check(__version__, self._shared)

        async def in_a_thread(dask_worker: Any) -> str | None:
            return await asyncio.to_thread(check, dask_worker)  # or slow storage stops heartbeats

        async def ask() -> dict[str, Any]:
            with suppress(TimeoutError):
                asking = self._client.run(in_a_thread, on_error="ignore")
                return await asyncio.wait_for(asking, _CHECK_S)
            return {}

        if faults := sorted(filter(None, self._connection.wait(ask()).values())):
            others = f" ({len(faults)} workers fail this check)" if len(faults) > 1 else ""
            raise AsrbatchError(faults[0] + others)

    def attempt(
        self, function: Callable, items: Sequence, prepare: Callable = unchanged, name: str = "task"
    ) -> Iterator[tuple[Any, Any]]:
        unsent, size = deque(items), 0
        sent: dict[Future, tuple[Any, int]] = {}
        finished: SimpleQueue = SimpleQueue()
        function = carrying(shareable(), function)
        while unsent or sent:
            most = max(_LEAST_TASKS, _TASKS_PER_THREAD * self._connection.threads)
            # Many tasks in one message cost the client and the scheduler far less.
            if len(sent) <= most * 3 // 4 and size <= _MAX_SENT_BYTES * 3 // 4:
                batch: list[tuple[Any, int]] = []
                tasks: Graph = {}
                while unsent and len(sent) + len(batch) < most and size < _MAX_SENT_BYTES:
                    item = unsent.popleft()
                    task = cloudpickle.dumps(partial(function, prepare(item)))
                    tasks[name, len(batch)] = (task,)
                    batch.append((item, len(task)))
                    size += len(task)
                if batch:
                    sent.update(
                        zip(self._send(tasks, list(tasks), 0, finished), batch, strict=True)
                    )
            done = self._connection.next_finished(finished)
            item, task_size = sent.pop(done)
            size -= task_size
            try:
                result = pickle.loads(self._result(done))
            except WorkerDied as death:
                result = death
            yield item, result

    def compute(self, graph: Graph, key: Key) -> Any:
        return pickle.loads(self._compute(graph, key))

    def _compute(self, graph: Graph, root: Key) -> bytes:
        tree, size, keys = {}, 0, [root]
        storage = shareable()
        for key in keys:
            function, *inputs = graph[key]
            tree[key] = (cloudpickle.dumps(carrying(storage, function)), *inputs)
            size += len(tree[key][0])
            keys += inputs
            if size > _MAX_SENT_BYTES:  # too large for the scheduler: send one branch at a time
                tree = {root: tree[root]}
                tree[root] = (tree[root][0], *(self._compute(graph, k) for k in graph[root][1:]))
                break
        finished: SimpleQueue = SimpleQueue()
        self._send(tree, [root], CRASH_RETRIES, finished)
        return self._result(self._connection.next_finished(finished))

    def _send(
        self, tree: Graph, roots: list[Key], retries: int, finished: SimpleQueue
    ) -> list[Future]:
        """Submit pickled functions. Their inputs are keys, or results that were fetched earlier."""
        token = os.urandom(16).hex()
        keys = {key: (f"{key[0]}-{token}", key[1]) for key in tree}
        run = partial(_task, "run_task", __version__, self._shared, retries)
        graph = {
            keys[key]: run(BytesIO(function), *(keys.get(each, each) for each in inputs))
            for key, (function, *inputs) in tree.items()
        }
        futures = self._submit(graph, [keys[root] for root in roots])
        outcomes = [self._connection.start(self._outcome(future)) for future in futures]
        for waiting, future in zip(outcomes, futures, strict=True):
            self._pending[waiting] = future
            waiting.add_done_callback(finished.put)
        return outcomes

    def _submit(self, graph: dict, keys: list) -> list[distributed.Future]:
        # Dask advises against large graphs, but the data in these has to travel somehow.
        no_warning = {"distributed.admin.large-graph-warning-threshold": 1 << 60}
        try:
            with _submitting, dask.config.set(no_warning):
                return self._client.get(_NamedGraph(graph), keys, sync=False)
        finally:
            self._connection.check()

    async def _outcome(self, future: distributed.Future) -> bytes | Exception:
        """A task can crash only a worker's child, so a lost worker is never the task's fault."""
        for _ in range(_LOST_WORKER_RETRIES):
            with suppress(KilledWorker):
                if not (error := await future.exception()):
                    return await self._fetch(future)
                if not isinstance(error, KilledWorker):
                    return error.with_traceback(await future.traceback())
            await self._client.retry([future])
        return AsrbatchError(
            f"over {_LOST_WORKER_RETRIES} workers were lost during one task; "
            "give the workers more memory or time, then run the same command again"
        )

    async def _fetch(self, future: distributed.Future) -> bytes:
        """While many tasks run, their results are fetched together, which costs far less."""
        if len(self._pending) > _LEAST_TASKS // 2:
            if not self._finished:
                self._fetching = asyncio.ensure_future(self._fetch_finished())
            position = len(self._finished)
            self._finished.append(future)
            if results := await asyncio.shield(self._fetching):
                return results[position]
        return await future.result()

    async def _fetch_finished(self) -> list[bytes]:
        await asyncio.sleep(_GATHER_EVERY_S)
        futures, self._finished = self._finished, []
        with suppress(Exception):  # each then meets its own fault
            return await self._client.gather(futures)
        return []

    def _result(self, done: Future) -> bytes:
        self._pending.pop(done).release()
        if isinstance(outcome := done.result(), ImportError):
            self._refuse_faulty_workers()  # one without asrbatch may have joined late
        if isinstance(outcome, BaseException):
            raise outcome
        return outcome

    def detach(
        self, function: Callable[[Client], None], on_failure: Callable[[str], None], out: str
    ) -> None:
        """Have a worker run `function(client)`, even if this process ends. Returns at once.

        If it cannot be run, or raises, that worker tells `on_failure` why.
        """

        async def arrival(future: distributed.Future) -> None:
            variable = distributed.Variable(client=self._client)
            await variable.set(future)  # which waits until the scheduler knows the task
            variable.delete()

        self._check_present(out, [], None)
        key = f"asrbatch-job-{os.urandom(16).hex()}"
        pickled = [
            BytesIO(cloudpickle.dumps(carrying(shareable(), f))) for f in (function, on_failure)
        ]
        (job,) = self._submit({key: _task("run_job", *pickled)}, [key])
        self._connection.wait(arrival(job))
        distributed.fire_and_forget(job)
        # Messages arrive in order, so once a later task is there, the scheduler keeps the job.
        self._connection.wait(arrival(self._client.submit(int, pure=False)))


@contextmanager
def remote_workers(options: WorkerOptions, client: Any) -> Iterator[RemoteWorkers]:
    """Through `client`, which stays open, or else the options' scheduler or cluster."""
    if client is not None and (options.workers or not options.local):
        raise UsageError("client= already says where to run; drop workers, scheduler, cluster")
    timeout, expected = options.worker_timeout, 1
    watch: Callable[[], None] = lambda: None  # noqa: E731
    with ExitStack() as stack:
        if options.cluster is not None:
            client, expected, watch = stack.enter_context(batch_cluster(options.cluster))
            timeout = timeout or math.inf
        elif options.scheduler is not None:
            client = stack.enter_context(connect(options))
        elif not isinstance(client, Client):
            raise UsageError(f"client= takes a distributed.Client, not {type(client).__name__}")
        elif client.asynchronous or client.status != "running":
            raise UsageError("client= is closed or asynchronous; give a running, blocking Client")
        connection = stack.enter_context(closing(Connection(client, timeout, watch)))
        yield stack.enter_context(closing(RemoteWorkers(connection, expected)))
