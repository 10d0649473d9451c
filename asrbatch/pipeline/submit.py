"""`asrbatch.submit` and `asrbatch.attach`: a job that runs while its caller does other things."""

import dataclasses
import threading
from contextlib import suppress
from functools import partial
from typing import Any

from asrbatch import files
from asrbatch.calls import explaining_shortage, public_call
from asrbatch.errors import AsrbatchError, UsageError, redact
from asrbatch.execution import WorkerOptions
from asrbatch.files.storage_options import carrying, in_force
from asrbatch.pipeline.context import RunContext
from asrbatch.pipeline.handle import JobHandle
from asrbatch.pipeline.job import Job, make_job
from asrbatch.store import layout
from asrbatch.store.lease import Lease, latest_run


@public_call
def submit(
    corpus: Any,
    out: files.PathLike,
    *,
    client: Any = None,
    storage_options: Any = None,
    **options: Any,
) -> JobHandle:
    """Start what `asrbatch.run` does, with the same options, and return at once.

    With `client` or `scheduler` the whole job runs on that cluster, and goes on if this process
    ends. Otherwise it runs in the background of this process.
    """
    from asrbatch.pipeline.planning import inspect_out

    job = make_job(corpus, out, options)
    if job.options.dry_run:
        raise UsageError("a dry run takes a moment only; use asrbatch.run(..., dry_run=True)")
    inspect_out(job)
    lease = Lease(job.out)
    if client is None and job.placement.scheduler is None:
        lease.queue()
        drive = carrying(in_force(), partial(_drive, job, lease.token, None))
        threading.Thread(target=drive, args=(None,), daemon=True).start()
    else:
        from asrbatch.execution.remote import remote_workers

        with remote_workers(job.placement, client) as workers:
            lease.scheduler = workers.address
            lease.queue()
            there = dataclasses.replace(job, placement=WorkerOptions())
            try:
                job_there = partial(_drive, there, lease.token, workers.address)
                workers.detach(job_there, partial(_fail, job.out, lease.token), job.out)
            except Exception as error:
                lease.abandon(redact(f"it could not be sent to the cluster: {error}"))
                raise
    handle = JobHandle(job.out, lease.token, job.options)
    if not job.options.quiet:
        handle.watch()
    return handle


def _drive(job: Job, token: str, scheduler: str | None, client: Any) -> None:
    from asrbatch.pipeline.run import run_steps

    if (latest_run(job.out) or {}).get("token") != token:
        # This one must not undo what a later job wrote while it waited for a worker.
        raise AsrbatchError(f"a later job has taken {job.out}, or this worker does not see it")
    # The lease keeps the cause of a failure, for whoever asks for the result.
    with (
        suppress(Exception),
        Lease(job.out, token, scheduler=scheduler) as lease,
        explaining_shortage(),
    ):
        context = RunContext(job, client, lambda progress: None, eager=True, lease=lease)
        with context:
            run_steps(job, context)


def _fail(out: str, token: str, cause: str) -> None:
    """End a job whose process could not start or kept dying, and so could not end it itself."""
    if (latest_run(out) or {}).get("token") == token:
        with suppress(AsrbatchError), Lease(out, token):
            raise AsrbatchError(f"the cluster could not run it: {cause}")


@public_call
def attach(out: files.PathLike, *, storage_options: Any = None) -> JobHandle:
    """The latest job in `out`, whichever process, notebook or command started it."""
    out = files.resolve(out)
    run = latest_run(out)
    if run is None:
        layout.require_out(out)
        raise UsageError(f"{out} has no job to attach to; read it with asrbatch.open")
    return JobHandle(out, run["token"])
