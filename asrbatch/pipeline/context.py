"""What the steps of one run share: its lease, its workers and its progress."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from typing import Any

from asrbatch import files
from asrbatch.execution import Workers, start_workers
from asrbatch.files.urls import is_s3
from asrbatch.pipeline.job import Job
from asrbatch.store import layout
from asrbatch.store.lease import Lease

# Told of each step: the `stage` and, while computing, utterances `done` of `total` and `seconds`.
Watcher = Callable[[dict[str, Any]], None]


def _preload(job: Job) -> list[str]:
    """The modules that workers will need, as far as that is known before the corpus is read."""
    on_s3 = any(isinstance(place, str) and is_s3(place) for place in [job.out, *job.corpora[:1]])
    return ["asrbatch.pipeline.preload", *["s3fs", "asrbatch.files.s3"] * on_s3]


class RunContext:
    """Use it in a `with` block. Workers start when they are first needed, and end with the block.

    With `eager`, as from the command line, audio is always read in worker processes. For a new OUT
    they start at once, and load while this process reads the corpus. A small run that only has to
    finish may still use threads. `lease` is one that the caller holds already.
    """

    def __init__(
        self, job: Job, client: Any, watch: Watcher, eager: bool = False, lease: Lease | None = None
    ) -> None:
        self._job, self._client, self._watch, self._eager = job, client, watch, eager
        self.lease = lease or Lease(job.out)
        self._taking_lease = nullcontext() if lease else self.lease
        self._workers: Workers | None = None
        self._stop_workers = ExitStack()

    def __enter__(self) -> "RunContext":
        job = self._job
        # Looking for a remote OUT takes as long as starting the workers, so assume that it is new.
        assume_new = job.options.overwrite or files.is_url(job.out)
        fresh = assume_new or not files.exists(files.join(job.out, layout.POINTER))
        if self._eager and fresh and job.placement.local:
            self.workers()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop_workers.close()

    @contextmanager
    def holding_lease(self) -> Iterator[None]:
        """Hold the lease. The workers stop before it ends, so that none writes without it."""
        with self._taking_lease, self._stop_workers:
            yield

    @property
    def is_local(self) -> bool:
        return self._client is None and self._job.placement.local

    @property
    def chose_workers(self) -> bool:
        """Whether the user asked for workers, and so expects even a small job to use them all."""
        return not self.is_local or bool(self._job.placement.workers)

    def workers(self, small: bool = False, inputs: Sequence[str] = ()) -> Workers:
        """A `small` job may run on threads. New workers must see the OUT and these `inputs`."""
        if not self._workers:
            small = small and not (self._eager and inputs)
            preload = _preload(self._job)
            starting = start_workers(self._job.placement, self._client, small, preload)
            self._workers = self._stop_workers.enter_context(starting)
            self.lease.on_cancel = self._workers.stop
            self._workers.check(self._job.out, inputs)
        return self._workers

    def report(self, **progress: Any) -> None:
        self.lease.check_cancelled()
        self.lease.progress = self.lease.progress | progress
        self._watch(self.lease.progress)
