"""The functions that Dask itself carries.

Each is a closure, which travels by value and imports asrbatch only when it runs. So the scheduler
needs no asrbatch, and a worker without it can still say so.
"""

import pickle
from collections.abc import Callable
from typing import Any

import asrbatch
from asrbatch.execution.checks import SharedFiles


def inspection(view: SharedFiles | None) -> Callable[[Any], str | None]:
    """A function of a Dask worker, which says why that worker cannot serve the job."""
    version, packed = asrbatch.__version__, view and pickle.dumps(view)

    def inspect(worker: Any) -> str | None:
        import socket
        from importlib import import_module

        try:
            found = f"asrbatch {import_module('asrbatch').__version__}"
        except (ImportError, AttributeError):
            found = "no asrbatch"
        fault: Any
        if found != f"asrbatch {version}":
            fault = f"has {found}; install asrbatch {version} there, as here"
        else:
            checks = import_module("asrbatch.execution.checks")
            fault = packed and checks.difference(pickle.loads(packed))
        name = (
            worker.address
            if worker.name == worker.address
            else f"{worker.name} at {worker.address}"
        )
        return fault and f"worker {name} on {socket.gethostname()} {fault}"

    return inspect


def off_the_loop(inspect: Callable) -> Callable:
    """For `Client.run`: slow storage must not stop the worker's heartbeat."""

    async def run(dask_worker: Any) -> str | None:
        import asyncio

        return await asyncio.to_thread(inspect, dask_worker)

    return run


def task(inspect: Callable, call: bytes, fetched: list[bytes | None]) -> Callable:
    """Takes the inputs that are None in `fetched`. An unfit worker answers with a string."""

    def asrbatch_task(*held: Any) -> Any:
        from distributed import get_worker

        if fault := inspect(get_worker()):
            return fault
        from asrbatch.execution.host import run

        others = iter(held)
        return run(call, tuple(value or next(others) for value in fetched))

    return asrbatch_task


def driver(call: bytes) -> Callable:
    def asrbatch_job() -> None:
        from distributed import worker_client

        with worker_client() as client:
            pickle.loads(call)(client)

    return asrbatch_job


def holders(key: str) -> Callable:
    """For `Client.run_on_scheduler`: how many clients want the task `key`."""

    def count(dask_scheduler: Any) -> int:
        return len(getattr(dask_scheduler.tasks.get(key), "who_wants", None) or ())

    return count
