"""The tasks that a scheduler has been sent and has not yet answered."""

import os
import pickle
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from queue import SimpleQueue
from typing import Any

import cloudpickle
import distributed
from distributed import KilledWorker

from asrbatch.errors import AsrbatchError
from asrbatch.execution import envelopes
from asrbatch.execution.base import WorkerDied
from asrbatch.execution.link import Link

# The scheduler keeps every task that it has been sent, so it is sent only a window of them.
_TASKS_PER_THREAD = 3
_LEAST_TASKS = 64
_WINDOW_BYTES = 256 << 20
# It also keeps the tasks behind a result, to compute that again. Past this size, the result is
# fetched instead.
_LINEAGE_BYTES = 32 << 20
_LOSSES_FORGIVEN = 20


@dataclass
class Task:
    label: Any
    future: distributed.Future
    size: int
    lineage: int  # its size, and that of the tasks behind it
    answer: Any = None  # unless it stays on its worker

    def death(self) -> WorkerDied | None:
        """Raise the task's failure, unless that is the death of its process."""
        if isinstance(self.answer, str):
            raise AsrbatchError(self.answer)
        if not isinstance(self.answer, tuple):
            return None
        if isinstance(error := pickle.loads(self.answer[0]), WorkerDied):
            return error
        raise error


class Window:
    """Tasks in flight. Closing it drops them, and their workers stop them."""

    def __init__(self, link: Link, inspect: Callable) -> None:
        self._link, self._inspect = link, inspect
        self._flying: dict[Future, Task] = {}
        self._held: set[distributed.Future] = set()
        self._finished: SimpleQueue = SimpleQueue()
        self._size = 0

    def __len__(self) -> int:
        return len(self._flying)

    def has_room(self) -> bool:
        most = max(_LEAST_TASKS, _TASKS_PER_THREAD * self._link.threads)
        return len(self) < most and self._size < _WINDOW_BYTES

    def send(
        self, kind: str, label: Any, function: Callable, inputs: Sequence[Task], fetch: bool
    ) -> None:
        self._link.check()
        call = cloudpickle.dumps(function)
        envelope = envelopes.task(self._inspect, call, [task.answer for task in inputs])
        held = [task for task in inputs if not task.answer]
        size = len(call) + sum(len(task.answer or b"") for task in inputs)
        future = submit(self._link, kind, envelope, *(task.future for task in held))
        self._held.add(future)
        task = Task(label, future, size, size + sum(task.lineage for task in held))
        following = self._link.start(self._follow(task, fetch or task.lineage > _LINEAGE_BYTES))
        self._flying[following] = task
        self._size += size
        following.add_done_callback(self._finished.put)

    async def _follow(self, task: Task, fetch: bool) -> None:
        """A file can crash only a worker's child. A lost worker is therefore no fault of a file."""
        future = task.future
        for _ in range(_LOSSES_FORGIVEN):
            try:
                error = await future.exception()  # waits, and fetches no result
                if error and not isinstance(error, KilledWorker):
                    raise AsrbatchError(f"a worker could not start a task ({error!r}); see its log")
                if fetch or future.status != "finished" or future.type is not bytes:
                    task.answer = await future.result()
                return
            except KilledWorker:
                await self._link.client.retry([future])
        raise AsrbatchError(
            f"over {_LOSSES_FORGIVEN} workers were lost during one task; "
            "give the workers more memory or time, then run the same command again"
        )

    def take(self) -> Task:
        following = self._link.take(self._finished)
        task = self._flying.pop(following)
        self._size -= task.size
        self._link.result(following)
        if task.answer:
            self.release(task)
        return task

    def release(self, task: Task) -> None:
        self._held.discard(task.future)
        task.future.release()

    def close(self) -> None:
        for following in self._flying:
            following.cancel()
        for future in self._held:
            future.release()


def submit(link: Link, kind: str, function: Callable, *inputs: Any) -> distributed.Future:
    key = f"asrbatch_{kind}-{os.urandom(16).hex()}"
    try:
        return link.client.submit(function, *inputs, key=key)
    except Exception:
        link.check()
        raise
