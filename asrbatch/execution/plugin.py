"""What runs inside a Dask worker: each of its threads hands its task to a child process.

So a crash ends one task and not the worker, threads do not share a GIL, and a cancelled task stops.
"""

import asyncio
import os
import pickle
import sys
import threading
from collections import defaultdict
from collections.abc import Sequence
from contextlib import closing
from functools import partial
from io import BytesIO
from typing import Any

import cloudpickle
from distributed import (
    Reschedule,
    Security,
    Worker,
    WorkerPlugin,
    get_worker,
    secede,
    worker_client,
)

from asrbatch.errors import AsrbatchError
from asrbatch.execution.base import WorkerDied
from asrbatch.execution.checks import worker_check
from asrbatch.execution.connect import own_client
from asrbatch.execution.processes import CRASH_RETRIES, ProcessPool, fsspec_settings

_IDLE_S = 60
_CONNECT_S = 30
_SHUTDOWN_GRACE_S = 1.0
_installing = threading.Lock()


class ChildProcesses(WorkerPlugin):
    name = "asrbatch"

    def setup(self, worker: Worker) -> None:
        self.pools: dict[str, ProcessPool] = defaultdict(ProcessPool)
        self.cancelled: dict[Any, threading.Event] = {}  # by the key of a running task
        self._closed = threading.Event()
        threading.Thread(target=self._end_idle_processes, daemon=True).start()

    def _end_idle_processes(self) -> None:
        while not self._closed.wait(_IDLE_S / 10):
            for pool in list(self.pools.values()):
                pool.end_idle(_IDLE_S)

    def transition(self, key: Any, start: str, finish: str, **_: Any) -> None:
        if finish in ("released", "cancelled") and (event := self.cancelled.get(key)):
            event.set()

    def teardown(self, worker: Worker) -> None:
        self._closed.set()
        for event in list(self.cancelled.values()):
            event.set()
        for pool in list(self.pools.values()):
            pool.close()


def _plugin_of(worker: Worker) -> Any:
    """The first task installs it. One registered with the scheduler would outlive the job, and
    would stop workers without asrbatch from joining."""
    with _installing:
        if ChildProcesses.name not in worker.plugins:
            loop: Any = worker.loop
            adding = worker.plugin_add(ChildProcesses(), ChildProcesses.name, catch_errors=False)
            asyncio.run_coroutine_threadsafe(adding, loop.asyncio_loop).result()
    return worker.plugins[ChildProcesses.name]


def run_task(version: str, shared: bytes, retries: int, function: BytesIO, *inputs: bytes) -> bytes:
    worker = get_worker()
    if fault := worker_check(version, shared)(worker):
        raise AsrbatchError(fault)
    # A process that started before the worker was given other credentials would not have them.
    pool = _plugin_of(worker).pools[repr((os.environ, os.getcwd(), sys.path, fsspec_settings()))]
    return _run_in(pool, function.getvalue(), inputs, retries)


def _run_in(pool: ProcessPool, function: bytes, inputs: Sequence[bytes], retries: int) -> bytes:
    worker = get_worker()
    plugin, key = _plugin_of(worker), worker.get_current_task()
    cancelled = plugin.cancelled[key] = threading.Event()
    try:
        return pool.run(function, inputs, retries, cancelled)
    except (WorkerDied, InterruptedError):
        # If the whole worker is being shut down, the task is not to blame.
        if cancelled.wait(_SHUTDOWN_GRACE_S):
            raise Reschedule from None
        raise
    finally:
        del plugin.cancelled[key]


def run_job(function: BytesIO, on_failure: BytesIO) -> None:
    """In a child process, since Dask would pause a worker that held the job's plan itself."""
    worker = get_worker()
    if (address := worker.scheduler.address).startswith("inproc:"):  # no other process can join
        with worker_client() as client:
            return pickle.loads(function.getvalue())(client)
    secede()  # the job's tasks need this thread's place
    keys = worker.security.get_tls_config_for_role("worker")
    job = cloudpickle.dumps(partial(_drive, address, keys, function.getvalue()))
    with closing(ProcessPool()) as pool:
        try:
            _run_in(pool, job, (), CRASH_RETRIES)
        except Reschedule:
            raise
        except Exception as error:
            pickle.loads(on_failure.getvalue())(str(error) or repr(error))
            raise


def _drive(address: str, keys: dict[str, Any], function: bytes) -> None:
    security = Security(
        require_encryption=address.startswith("tls:"),
        tls_ca_file=keys["ca_file"],
        tls_client_cert=keys["cert"],
        tls_client_key=keys["key"],
    )
    with own_client(address, security, _CONNECT_S) as client:
        pickle.loads(function)(client)
