"""Starts, or joins, the workers that a job asked for."""

import os
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from typing import Any

from asrbatch.execution.base import WorkerDied, Workers
from asrbatch.execution.options import WorkerOptions

__all__ = ["WorkerDied", "WorkerOptions", "Workers", "start_workers", "usable_cores"]


def usable_cores() -> int:
    """The cores that this process may use, which in a batch job are fewer than the host's."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


@contextmanager
def start_workers(
    options: WorkerOptions, client: Any = None, small: bool = False, preload: Sequence[str] = ()
) -> Iterator[Workers]:
    """A `small` job runs on threads of this process, unless the user asked for workers."""
    if client is not None or not options.local:
        from asrbatch.execution.remote import remote_workers

        with remote_workers(options, client) as remote:
            yield remote
    else:
        from asrbatch.execution.local import LocalWorkers
        from asrbatch.execution.processes import ProcessPool

        pool = None if small and options.workers is None else ProcessPool(preload)
        with closing(LocalWorkers(options.workers or usable_cores(), pool)) as workers:
            yield workers
