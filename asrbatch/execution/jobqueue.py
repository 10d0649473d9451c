"""The process that holds a dask-jobqueue cluster with TLS, until its parent stops it or dies."""

import asyncio
import inspect
import os
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import dask
import dask_jobqueue
import psutil
from distributed import Scheduler, Security

from asrbatch.errors import AsrbatchError, UsageError
from asrbatch.execution import no_http
from asrbatch.execution.cluster_file import ClusterFile

_FAILED_STARTS = 3
_POLL_S = 0.25
_ASK_SLURM_S = (2, 30)  # less often as time passes, since everyone shares its controller
_DASK_CONFIG = {
    "distributed.scheduler.worker-ttl": "60s",
    "distributed.admin.low-level-log-length": 0,  # or each connection keeps 1,000 messages
    "distributed.deploy.lost-worker-timeout": "1000d",  # _keep_jobs cancels them at once
}
_JOB_ID = {"slurm": "SLURM_JOB_ID", "pbs": "PBS_JOBID%%.*", "sge": "JOB_ID", "lsf": "LSB_JOBID"}
# A job leaves a file when it ends. Numba's cache must not be shared between kinds of CPU, nor be
# a folder that another user made.
_PROLOGUE = """\
asrbatch_ended={folder}/ended-${{{job_id}}}
trap 'rm -rf "$scratch"; touch "$asrbatch_ended"' EXIT
scratch=$(mktemp -d) || exit 1
export NUMBA_CACHE_DIR="${{TMPDIR:-/tmp}}/asrbatch-numba-$(id -u)"
mkdir -p -m 700 "$NUMBA_CACHE_DIR"
[ -O "$NUMBA_CACHE_DIR" ] && [ ! -L "$NUMBA_CACHE_DIR" ] || NUMBA_CACHE_DIR=$scratch"""


def _expand(path: str) -> str:
    return os.path.abspath(os.path.expanduser(os.path.expandvars(path)))


def make_cluster(spec: ClusterFile, folder: str, key: str) -> Any:
    """Not started yet. Each job is one Dask worker, with a thread for each core."""
    cluster_class = getattr(dask_jobqueue, f"{spec.system.upper()}Cluster")
    job_classes = (cluster_class.job_cls, dask_jobqueue.core.Job)
    known = {name for each in job_classes for name in inspect.signature(each).parameters}
    fixed = {"scheduler", "security", "protocol", "kwargs", "base_class_kwargs"}
    spec.refuse_unknown(known - fixed | {"scheduler_options", "silence_logs"})

    given = dict(spec.settings)
    minutes, seconds = divmod(given.pop("walltime", 3600), 60)
    walltime = f"{minutes // 60:02}:{minutes % 60:02}"
    given["walltime"] = walltime if spec.system == "lsf" else f"{walltime}:{seconds:02}"
    if spec.system in ("sge", "lsf"):
        given["project"] = given.pop("account", None)
    given["log_directory"] = _expand(given.get("log_directory", folder))
    os.makedirs(given["log_directory"], mode=0o700, exist_ok=True)
    prologue = _PROLOGUE.format(folder=shlex.quote(folder), job_id=_JOB_ID[spec.system])
    given["job_script_prologue"] = [prologue, *given.get("job_script_prologue", [])]
    more = given.get("worker_extra_args", [])
    given["worker_extra_args"] = [
        *(f"--tls-{part} {shlex.quote(key)}" for part in ("ca-file", "cert", "key")),
        *("--no-dashboard", "--worker-class", f"{no_http.__name__}.Worker"),
        *([more] if isinstance(more, str) else more),
    ]

    interface = given.pop("scheduler_interface", given.get("interface"))
    if interface and interface not in (present := psutil.net_if_addrs()):
        raise UsageError(
            f"this host has no interface {interface}; "
            f"set interface or scheduler_interface to one of {', '.join(present)}"
        )
    scheduler = {
        "port": given.pop("scheduler_port", 0),
        "dashboard_address": given.pop("dashboard_address", None),
        **given.pop("scheduler_options", {}),
    }
    scheduler.setdefault("interface", None if "host" in scheduler else interface)
    scheduler.setdefault("dashboard", bool(scheduler["dashboard_address"]))
    defaults = {
        "job_name": "asrbatch",
        "processes": 1,
        "nanny": given.get("processes", 1) != 1,  # without one, a job ends with its worker
        "python": shlex.quote(sys.executable),
        "local_directory": '"$scratch"',
        "scheduler_cls": Scheduler if scheduler["dashboard"] else no_http.Scheduler,
    }
    # dask-jobqueue would put the key's path in the script without quotes, so it gets no worker key.
    roles = [f"tls_{role}_{part}" for role in ("scheduler", "client") for part in ("cert", "key")]
    security = Security(require_encryption=True, tls_ca_file=key, **dict.fromkeys(roles, key))
    cluster = cluster_class(
        cores=spec.cores,
        protocol="tls",
        scheduler_options=scheduler | {"security": security},
        asynchronous=True,
        **defaults | given,
    )
    cluster.security = security
    return cluster


def _ended_in_slurm(ids: set[str]) -> set[str]:
    """A job that is cancelled in the queue, or does not see the folder, leaves no file."""
    with suppress(OSError, subprocess.SubprocessError):
        command = ["squeue", "--all", "--noheader", "--format=%i", f"--user={os.getuid()}"]
        return ids - set(subprocess.check_output(command, text=True, timeout=120).split())
    return set()


def _last_error(job: Any) -> str:
    for log in sorted(Path(job.log_directory).glob(f"*{job.job_id}*")):
        with suppress(OSError, IndexError):
            lines = log.read_text(errors="replace").strip().splitlines()
            line = [line for line in lines if " - INFO - " not in line][-1]
            return f"job {job.job_id} ended with: {line.strip()[:300]}"
    return f"job {job.job_id} left no log, so check that the nodes can write to {job.log_directory}"


async def _keep_jobs(cluster: Any, spec: ClusterFile, folder: str, stop: asyncio.Event) -> None:
    """dask-jobqueue neither replaces a lost job nor notices one that gives no worker."""
    joined: set[str] = set()
    failures, cause = 0, ""
    asked, (pause, longest) = time.monotonic(), _ASK_SLURM_S
    while not stop.is_set():
        names = {worker["name"] for worker in cluster.scheduler_info["workers"].values()}
        names |= {name.rpartition("-")[0] for name in names}  # a job of several processes
        present = names & set(cluster.workers)
        failures = failures if present == joined else 0
        gone, joined = joined - present, present
        queued = {job.job_id: name for name, job in cluster.workers.items() if name not in present}
        ended = {name.removeprefix("ended-") for name in os.listdir(folder)} & set(queued)
        if spec.system == "slurm" and queued and time.monotonic() > asked + pause:
            ended |= await asyncio.to_thread(_ended_in_slurm, set(queued))
            asked, pause = time.monotonic(), min(2 * pause, longest)
        for name in {queued[id] for id in ended} - gone:
            failures, cause = failures + 1, _last_error(cluster.workers[name])
            gone.add(name)
        if gone:
            await cluster.scale_down(gone)
        if len(cluster.workers) < spec.jobs and failures < _FAILED_STARTS:
            cluster.worker_spec.update(new := cluster.new_worker_spec())
            try:
                await cluster  # submits it; `scale` would only log a refusal
            except (RuntimeError, ValueError) as refusal:
                said = " ".join(str(refusal).rpartition("stderr:")[2].split())
                failures, cause = failures + 1, f"the job was refused: {said}"
                await cluster.scale_down(new)
                await asyncio.sleep(1)
        elif cluster.workers:
            await asyncio.sleep(_POLL_S)
        else:
            raise AsrbatchError(
                f"{failures} {spec.system} jobs in a row gave no worker: {cause}; "
                "fix that, then run the same command again"
            )


async def _run_cluster(spec: ClusterFile, folder: str, channel: Connection) -> None:
    stop, loop = asyncio.Event(), asyncio.get_running_loop()
    loop.add_reader(channel.fileno(), stop.set)  # a message, or the parent's death
    for ending in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        loop.add_signal_handler(ending, stop.set)
    pair, key = Security.temporary().get_tls_config_for_role("worker"), Path(folder, "key.pem")
    key.touch(0o600)
    key.write_text(pair["key"] + pair["cert"])
    cluster = make_cluster(spec, folder, str(key))
    if not shutil.which(command := cluster.job_cls.submit_command):
        raise AsrbatchError(f"{command} is not on PATH; run this on a host that can submit jobs")
    await cluster
    try:
        channel.send((cluster.scheduler_address, str(key)))
        await _keep_jobs(cluster, spec, folder, stop)
    except Exception as error:
        channel.send(error)  # before the scheduler closes, which would hide the cause
        await stop.wait()
    finally:
        loop.remove_reader(channel.fileno())
        await asyncio.gather(*(job.close() for job in cluster.workers.values()))


def serve(descriptor: int, parent: int) -> None:
    os.set_inheritable(descriptor, False)
    channel = Connection(descriptor)
    spec: ClusterFile = channel.recv()
    shared = _expand(spec.settings.pop("shared_temp_directory", "~"))
    dask.config.set(_DASK_CONFIG)
    with ExitStack() as stack:
        stack.callback(os._exit, 0)  # Dask's own exit waits for workers that are gone
        try:
            # Job scripts may hold secrets, so temporary files go into the private folder too.
            tempfile.tempdir = tempfile.mkdtemp(prefix=".asrbatch-cluster-", dir=shared)
        except OSError as error:
            advice = "set shared_temp_directory to a folder that the nodes see too"
            channel.send(UsageError(f"cannot keep keys in {shared} ({error.strerror}); {advice}"))
            return
        stack.callback(_remove, tempfile.tempdir)
        try:
            asyncio.new_event_loop().run_until_complete(
                _run_cluster(spec, tempfile.tempdir, channel)
            )
        except AsrbatchError as error:
            channel.send(error)
        except Exception as error:
            cause = error.__cause__ or error
            channel.send(
                AsrbatchError(f"cannot start the cluster ({cause}); check {spec.location}")
            )


def _remove(folder: str) -> None:
    """Under another name, so that no job that is just ending puts a file in it."""
    os.rename(folder, f"{folder}-ended")
    shutil.rmtree(f"{folder}-ended", ignore_errors=True)
