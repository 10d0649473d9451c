"""Speaks to Slurm, PBS, SGE or LSF. dask-jobqueue writes the scripts and names the commands."""

import getpass
import re
import shlex
import shutil
import signal
import subprocess
import sys
from functools import cache
from importlib import import_module
from typing import Any

from asrbatch.errors import AsrbatchError, UsageError
from asrbatch.execution import private
from asrbatch.execution.cluster_file import ClusterFile

# Each prints a line for every waiting or running job of a user, and starts it with the job's id.
_LIST_JOBS = {
    "slurm": "squeue -h -o %i -u",
    "pbs": "qstat -u",
    "sge": "qstat -u",
    "lsf": "bjobs -u",
}
_COMMAND_S = 120
_REACH_SCHEDULER_S = 60
# Numba's cache must not be shared between kinds of CPU, nor be a folder that another user made.
_PROLOGUE = (
    "scratch=$(mktemp -d) || exit 1; trap 'rm -rf \"$scratch\"' EXIT",
    'export NUMBA_CACHE_DIR="${TMPDIR:-/tmp}/asrbatch-numba-$(id -u)"',
    'mkdir -p -m 700 "$NUMBA_CACHE_DIR"',
    '[ -O "$NUMBA_CACHE_DIR" ] && [ ! -L "$NUMBA_CACHE_DIR" ] || NUMBA_CACHE_DIR="$scratch"',
)


@cache
def job_class(system: str) -> Any:
    # Importing dask-jobqueue makes Ctrl-C exit with status 0, and fails outside the main thread.
    set_handler, signal.signal = signal.signal, lambda *_: None
    try:
        return getattr(import_module(f"dask_jobqueue.{system}"), f"{system.upper()}Job")
    except ImportError:
        raise UsageError(
            "--cluster needs dask-jobqueue; pip install 'asrbatch[jobqueue]'"
        ) from None
    finally:
        signal.signal = set_handler


def job_script(spec: ClusterFile, scheduler: str, name: str, key_file: str, logs: str) -> str:
    """One Dask worker with a thread, and so a child process, for each core."""
    hours, minutes, seconds = spec.walltime // 3600, spec.walltime // 60 % 60, spec.walltime % 60
    walltime = f"{hours:02}:{minutes:02}" + ("" if spec.system == "lsf" else f":{seconds:02}")
    account = "account" if spec.system in ("slurm", "pbs") else "project"
    keys = shlex.quote(key_file)
    job = job_class(spec.system)(
        scheduler,
        name=name,
        job_name=name,
        cores=spec.cores,
        processes=1,
        nanny=False,  # a worker that ends takes its job along, and that job is replaced
        memory=spec.memory,
        walltime=walltime,
        queue=spec.queue,
        interface=spec.interface,
        protocol="tls",
        python=spec.python or shlex.quote(sys.executable),
        death_timeout=_REACH_SCHEDULER_S,
        local_directory='"$scratch"',
        log_directory=logs,
        job_extra_directives=list(spec.job_extra_directives),
        job_script_prologue=[*_PROLOGUE, *spec.job_script_prologue],
        worker_extra_args=[
            *("--tls-ca-file", keys, "--tls-cert", keys, "--tls-key", keys, "--no-dashboard"),
            *("--worker-class", f"{private.__name__}.Worker"),
        ],
        **{account: spec.account},
    )
    return job.job_script()


class BatchSystem:
    def __init__(self, system: str) -> None:
        self._system, self._job_class = system, job_class(system)
        self.cancel_command: str = self._job_class.cancel_command
        if not shutil.which(command := self._job_class.submit_command):
            raise AsrbatchError(
                f"{command} is not on PATH; run this on a host that can submit {system} jobs"
            )

    def submit(self, script: str) -> str:
        """The job's id. The script goes by pipe, since other users could read a temporary file."""
        done = _run(self._job_class.submit_command, script)
        match = re.search(self._job_class.job_id_regexp, done.stdout)
        if done.returncode or not match:
            said = " ".join((done.stderr or done.stdout).split())
            raise AsrbatchError(f"the job was refused: {said}")
        return match["job_id"]

    def cancel(self, id: str) -> None:
        _run(f"{self.cancel_command} {id}")

    def active(self) -> set[str] | None:
        """The ids of this user's jobs, or None if the batch system does not say."""
        done = _run(f"{_LIST_JOBS[self._system]} {shlex.quote(getpass.getuser())}")
        if done.returncode and "No unfinished job" not in done.stderr:
            return None
        # SGE keeps a job that failed to start, in the state Eqw.
        return set(re.findall(r"(?m)^(?!.* Eqw ) *(\d+)", done.stdout))


def _run(command: str, text: str = "") -> "subprocess.CompletedProcess[str]":
    try:
        return subprocess.run(
            shlex.split(command),
            input=text,
            capture_output=True,
            errors="replace",
            timeout=_COMMAND_S,
            start_new_session=True,  # Ctrl-C must not lose the id of a job that was accepted
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return subprocess.CompletedProcess(command, 1, "", str(error))
