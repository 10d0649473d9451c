"""Starts a private cluster of batch jobs, keeps it at full strength, and leaves nothing behind."""

import itertools
import os
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial
from pathlib import Path

import distributed
import psutil
from distributed import Client, Security, SpecCluster

from asrbatch.errors import AsrbatchError, UsageError
from asrbatch.execution import private
from asrbatch.execution.batch_system import BatchSystem, job_script
from asrbatch.execution.cluster_file import ClusterFile, read_cluster_file
from asrbatch.execution.connect import own_client, quiet_dask

_SILENT_WORKER_S = 60
_FAILED_STARTS = 3
_LOOK_EVERY_S = 0.25
_ASK_QUEUE_S = (2.0, 30.0)
_CONNECT_S = 30
# Outlives even a killed client. Each line names the present jobs; "end" or a closed pipe ends them.
_UNDERTAKER = """
trap '' HUP INT TERM
while read -r line && [ "$line" != end ]; do jobs=$line; done
[ -z "$jobs" ] || $1 $jobs
rm -rf -- "$2"
"""


class Undertaker:
    """Cancels the jobs and removes the folder of keys when this process ends, however it does."""

    def __init__(self, cancel_command: str, folder: str) -> None:
        self._process = subprocess.Popen(
            ["sh", "-c", _UNDERTAKER, "sh", cancel_command, folder],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            text=True,
            start_new_session=True,
        )

    def remember(self, ids: list[str]) -> None:
        print(*ids, file=self._process.stdin, flush=True)

    def close(self) -> None:
        self._process.communicate("end\n")


class Jobs:
    """Keeps `spec.jobs` jobs in the batch system. `script(name)` starts the worker of that name."""

    def __init__(
        self,
        spec: ClusterFile,
        system: BatchSystem,
        scheduler: distributed.Scheduler,
        undertaker: Undertaker,
        script: Callable[[str], str],
        logs: str,
    ) -> None:
        self.cores = spec.jobs * spec.cores
        self._spec, self._system, self._scheduler = spec, system, scheduler
        self._undertaker, self._script, self._logs = undertaker, script, logs
        stem = f"asrbatch-{os.urandom(3).hex()}"
        self._names = (f"{stem}-{number}" for number in itertools.count())
        self._ids: dict[str, str] = {}  # by worker name
        self._joined: set[str] = set()
        self._failed_starts = 0
        self._last_cause = ""
        self._failure: Exception | None = None
        self._closing = threading.Event()
        self._keeper = threading.Thread(target=self._keep, daemon=True)
        self._keeper.start()

    def check(self) -> None:
        if self._failure:
            raise self._failure

    def close(self) -> None:
        self._closing.set()
        self._keeper.join()

    def _keep(self) -> None:
        started = asked = time.monotonic()
        shortest, longest = _ASK_QUEUE_S
        try:
            while not self._closing.is_set():
                self._follow_workers()
                # Less often as the wait grows: everyone shares the batch system's controller.
                if time.monotonic() - asked > min(longest, shortest + (asked - started) / 10):
                    self._find_failed_starts()
                    asked = time.monotonic()
                if len(self._ids) < self._spec.jobs and self._failed_starts < _FAILED_STARTS:
                    self._submit()
                    started = asked
                    continue
                if not self._ids:
                    raise AsrbatchError(
                        f"{self._failed_starts} {self._spec.system} jobs in a row gave no worker: "
                        f"{self._last_cause}; mend that, then run the same command again"
                    )
                self._closing.wait(_LOOK_EVERY_S)
        except Exception as error:
            self._failure = error

    def _submit(self) -> None:
        name = next(self._names)
        try:
            self._ids[name] = self._system.submit(self._script(name))
            self._undertaker.remember(list(self._ids.values()))
        except AsrbatchError as refusal:
            self._failed_starts, self._last_cause = self._failed_starts + 1, str(refusal)
            self._closing.wait(1)

    def _follow_workers(self) -> None:
        present = {name for name in self._ids if name in self._scheduler.aliases}
        if present != self._joined:  # jobs can start, so it is worth trying again
            self._failed_starts = 0
        for name in self._joined - present:
            self._system.cancel(self._ids.pop(name))  # a host that is cut off still holds its job
        self._joined = present

    def _find_failed_starts(self) -> None:
        if set(self._ids) == self._joined or (active := self._system.active()) is None:
            return
        for name, id in list(self._ids.items()):
            if name not in self._joined and id not in active:
                self._system.cancel(self._ids.pop(name))
                self._failed_starts += 1
                self._last_cause = self._last_words(id)

    def _last_words(self, id: str) -> str:
        for log in sorted(Path(self._logs).glob(f"*{id}*")):
            with suppress(OSError, IndexError):
                lines = log.read_text(errors="replace").strip().splitlines()
                # Dask ends its log with goodbyes, after the cause.
                line = [line for line in lines if " - INFO - " not in line][-1]
                return f"job {id} ended with: {line.strip()[:300]}"
        return f"job {id} left no log, so check that the nodes can write to {self._logs}"


def _private_folder(spec: ClusterFile) -> str:
    parent = os.path.abspath(os.path.expanduser(os.path.expandvars(spec.shared_temp_directory)))
    try:
        return tempfile.mkdtemp(prefix=".asrbatch-cluster-", dir=parent)
    except OSError as error:
        raise UsageError(
            f"cannot keep keys in {parent} ({error.strerror}); "
            "set shared_temp_directory to a folder that the nodes see too"
        ) from None


def _write_key(folder: str, security: Security) -> str:
    path = os.path.join(folder, "key.pem")
    pair = security.get_tls_config_for_role("worker")
    with open(path, "x", opener=partial(os.open, mode=0o600)) as file:
        file.write(pair["key"] + pair["cert"])
    return path


def _start_scheduler(spec: ClusterFile, security: Security) -> SpecCluster:
    interface = spec.scheduler_interface or spec.interface
    if interface and interface not in (present := psutil.net_if_addrs()):
        raise UsageError(
            f"this host has no interface {interface}; "
            f"set interface or scheduler_interface to one of {', '.join(present)}"
        )
    options = {
        "protocol": "tls",
        "security": security,
        "interface": interface,
        "port": spec.scheduler_port,
        "worker_ttl": _SILENT_WORKER_S,
        "dashboard": bool(spec.dashboard_address),
        "dashboard_address": spec.dashboard_address,
    }
    kind = distributed.Scheduler if spec.dashboard_address else private.Scheduler
    try:
        return SpecCluster(scheduler={"cls": kind, "options": options}, security=security)
    except (OSError, RuntimeError) as error:
        while error.__cause__:
            error = error.__cause__  # type: ignore[assignment]
        raise AsrbatchError(f"cannot start a scheduler ({error}); check the cluster file") from None


@contextmanager
def batch_cluster(location: str) -> Iterator[tuple[Client, Jobs]]:
    spec = read_cluster_file(location)
    system = BatchSystem(spec.system)
    security = Security.temporary()
    with quiet_dask(), ExitStack() as stack, ExitStack() as ended_first:
        folder = _private_folder(spec)
        undertaker = ended_first.enter_context(closing(Undertaker(system.cancel_command, folder)))
        logs = os.path.expandvars(spec.log_directory or folder)
        os.makedirs(logs := os.path.abspath(os.path.expanduser(logs)), mode=0o700, exist_ok=True)
        cluster = stack.enter_context(_start_scheduler(spec, security))
        address, key_file = cluster.scheduler_address, _write_key(folder, security)
        script = partial(job_script, spec, address, key_file=key_file, logs=logs)
        jobs = Jobs(spec, system, cluster.scheduler, undertaker, script, logs)
        ended_first.callback(jobs.close)
        yield stack.enter_context(own_client(address, security, _CONNECT_S)), jobs
