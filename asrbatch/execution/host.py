"""What happens inside a Dask worker: each of its threads hands its task to a child process.

So a file that crashes the decoder ends one task, and costs neither the worker nor its other tasks
anything. A worker with many threads runs as many processes, and a cancelled task really stops.
Tasks and results stay pickled here, so the worker itself loads no heavy library.
"""

import os
import pickle
import sys
import threading
import time
from collections.abc import Callable

import cloudpickle

from asrbatch.execution.base import WorkerDied
from asrbatch.execution.processes import ProcessPool, on_pickles

# The pickled result or, in a tuple, the pickled exception. The client learns a result's type
# without fetching it, and Dask logs no traceback with a task's data.
Answer = bytes | tuple[bytes]

_IDLE_S = 60
_LOOK_EVERY_S = 0.2
_LAST_WORDS_S = 1.0

_lock = threading.Lock()
_children: list["_Child"] = []


class _Child:
    def __init__(self, surroundings: object) -> None:
        self.pool, self.surroundings = ProcessPool(()), surroundings
        self.is_unwanted: Callable[[], bool] = lambda: False
        self.idle, self.ended = False, False
        threading.Thread(target=self._end_when_unwanted, daemon=True).start()

    def _end_when_unwanted(self) -> None:
        while not self.ended:
            time.sleep(_LOOK_EVERY_S)
            with _lock:
                if self.is_unwanted():
                    self.ended = True
                    _children.remove(self)
        self.pool.close()


def _take_child(is_unwanted: Callable[[], bool]) -> _Child:
    # A child that started before the worker was given other credentials would not have them.
    storage = getattr(sys.modules.get("fsspec.config"), "conf", None) or None
    surroundings = (dict(os.environ), os.getcwd(), list(sys.path), repr(storage))
    with _lock:
        child = next((c for c in _children if c.idle and c.surroundings == surroundings), None)
        if child is None:
            _children.append(child := _Child(surroundings))
        child.idle, child.is_unwanted = False, is_unwanted
    return child


def run(call: bytes, inputs: tuple[Answer, ...]) -> Answer:
    from distributed import Reschedule, Status, get_worker

    for answer in inputs:
        if not isinstance(answer, bytes):
            return answer
    worker = get_worker()
    task = worker.state.tasks[worker.get_current_task()]

    def is_leaving() -> bool:
        return worker.status not in (Status.running, Status.paused, Status.closing_gracefully)

    child = _take_child(lambda: is_leaving() or task.state == "cancelled")
    try:
        return child.pool.call(_execute, call, *inputs)
    except Exception as error:
        if isinstance(error, WorkerDied):
            time.sleep(_LAST_WORDS_S)  # if the whole host is going down, the file is not to blame
        if child.ended or is_leaving():
            raise Reschedule from None
        return (cloudpickle.dumps(error),)
    finally:
        with _lock:
            expiry = time.monotonic() + _IDLE_S
            child.idle = True
            child.is_unwanted = lambda: is_leaving() or time.monotonic() > expiry


def _execute(call: bytes, *inputs: bytes) -> bytes:
    return on_pickles(pickle.loads(call), *inputs)
