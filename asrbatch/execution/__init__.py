"""Gets workers for a job, and maps and reduces on them. No other package knows Dask."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from asrbatch.execution.base import WorkerDied, Workers
from asrbatch.execution.options import WorkerOptions

__all__ = ["WorkerDied", "WorkerOptions", "Workers", "start_workers", "usable_cores"]

_BYTES_PER_WORKER = 512 << 20
_MEMORY_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def usable_cores() -> int:
    """The default number of workers: one per core, within a container's CPU and memory limits."""
    import psutil
    from dask.system import cpu_count

    # distributed.system has this number too, but takes 0.2 s to import.
    memory = psutil.virtual_memory().total
    for path in _MEMORY_LIMITS:
        with suppress(OSError, ValueError):
            memory = min(memory, int(Path(path).read_text()))
    return max(1, min(cpu_count(), memory // _BYTES_PER_WORKER))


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
        with closing(LocalWorkers(options.workers, pool)) as workers:
            yield workers
