"""One run at a time in an OUT, and how it is getting on.

Leases are numbered files, each created exclusively, and the highest number holds the OUT. Its
holder rewrites it as a heartbeat. This needs no file locks, which S3 and many NFS mounts lack.
The last few stay, to tell how each job ended.

A holder may freeze, lose the OUT, and wake at any line. So it changes a finished OUT only by moving
files that it has staged here, and whoever takes the OUT first deletes what others have staged.
"""

import json
import os
import socket
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any

import psutil

from asrbatch import files
from asrbatch.errors import AsrbatchError, StorageError, redact
from asrbatch.files import move
from asrbatch.files.urls import is_read_only
from asrbatch.files.waits import describe_wait
from asrbatch.store import layout
from asrbatch.store.liveness import age_in_store, refuses_connections

HEARTBEAT_S = 1.0
# Object stores limit, bill and may keep each rewrite of a file.
REMOTE_HEARTBEAT_S = 15.0
LAPSE_S = 60.0
QUEUED_S = 24 * 3600.0
ACTIVE = ("queued", "running")
_LEASES_KEPT = 20
_STAGED = ".staged"
_FIELDS = {"state", "cause", "token", "host", "pid", "started", "heartbeat", "progress"}

_held_here: set[str] = set()


def _host() -> str:
    """Process ids mean the same only within one host and one container."""
    namespace = "/proc/self/ns/pid"
    return f"{socket.gethostname()}/{os.stat(namespace).st_ino if os.path.exists(namespace) else 0}"


def _location(out: str, number: int) -> str:
    return files.join(out, layout.LEASES, f"{number}.json")


def _cancellation(out: str, token: str) -> str:
    return files.join(out, layout.LEASES, f"{token}.cancel")


def _numbers(out: str) -> list[int]:
    stems = (name.removesuffix(".json") for name in files.names(files.join(out, layout.LEASES)))
    return sorted(int(stem) for stem in stems if stem.isdecimal())


def latest_run(out: str, token: str | None = None) -> dict[str, Any] | None:
    """The lease of the job `token`, or else of the latest job or of a chore that is under way.

    Its `state` is queued, running, finished, failed, cancelled, stopped (by Ctrl-C) or died.
    """
    for run in _runs(out):
        if run["token"] == token if token else run["state"] in ACTIVE or not run.get("chore"):
            return run
    return None


def _runs(out: str) -> Iterator[dict[str, Any]]:
    """Newest first."""
    holds_out = True
    for number in reversed(_numbers(out)):
        try:
            run = json.loads(files.read(location := _location(out, number)))
            if not isinstance(run, dict) or _FIELDS - run.keys():
                continue
            if run["state"] in ACTIVE:
                run |= _fate(out, run, location, holds_out)
        except (FileNotFoundError, ValueError):
            continue
        yield run
        holds_out = False


def _fate(out: str, run: dict[str, Any], location: str, holds_out: bool) -> dict[str, Any]:
    """What has become of a run that last said that it was active. `holds` keeps others out."""
    queued, scheduler = run["state"] == "queued", run.get("scheduler")
    ending = _ending(out, run["token"])
    if ending == "died" or (queued and ending):
        return {"state": ending}
    if not holds_out:
        return {"state": "died"}
    here = run["host"] == _host()
    by_our_clock = here or is_read_only(location)  # such a store tells no time
    age = time.time() - run["heartbeat"] if by_our_clock else age_in_store(location)
    if not (queued and scheduler) and age > LAPSE_S:
        return {"state": "died"}
    if not (queued and scheduler) and not (here and _process_is_gone(run)):
        return {"holds": True}
    if not scheduler:
        return {"state": "died"}
    if refuses_connections(scheduler, here):
        return {"state": "died", "cause": f"its scheduler at {scheduler} is gone; submit it again"}
    if age > QUEUED_S:
        return {"state": "died", "cause": f"no worker started it in {QUEUED_S / 3600:g} hours"}
    # Dask has yet to start it, or to start it again after its worker died.
    return {"state": "queued", "holds": queued and age <= LAPSE_S}


def _process_is_gone(run: dict[str, Any]) -> bool:
    if run["pid"] == os.getpid():
        return run["state"] == "running" and run["token"] not in _held_here
    try:
        process = psutil.Process(run["pid"])
        # A process that started after the run did is another with the same id.
        return process.status() == "zombie" or process.create_time() > run["started"] + 1
    except psutil.Error as error:
        return isinstance(error, psutil.NoSuchProcess)


def _ending(out: str, token: str) -> str | None:
    """`cancelled` or `died`, if someone has ended the job from outside."""
    try:
        return "died" if files.read(_cancellation(out, token)) == b"died" else "cancelled"
    except FileNotFoundError:
        return None


def refuse_busy(out: str, token: str | None = None) -> None:
    """Unless the OUT is free, or held by the job `token`, which may move between processes."""
    run = latest_run(out)
    if run and run["token"] != token and run.get("holds"):
        host = run["host"].rpartition("/")[0]
        advice = "Wait for it or stop it"
        if run["host"] != _host() or run["state"] == "queued":
            advice += f"; if it is gone, try again in {LAPSE_S:.0f} s"
        raise AsrbatchError(
            f"{out} is busy: a job of process {run['pid']} on {host} is {run['state']}. {advice}"
        )


def declare_dead(out: str, token: str) -> None:
    """Make it final: the job stops if it wakes, or if Dask starts it again."""
    with suppress(StorageError):  # the OUT may be read-only here
        files.write(_cancellation(out, token), b"died")


def request_cancel(out: str, token: str) -> None:
    files.write(_cancellation(out, token), b"")


class Lease:
    """Holds an OUT for the length of a `with` block. `progress` goes out with each heartbeat.

    A `chore`, such as cleaning, is no job: once it is over, the job before it is the latest again.
    A job with a `scheduler` was left to that Dask scheduler, which may start it again.
    """

    def __init__(
        self,
        out: str,
        token: str | None = None,
        chore: str | None = None,
        scheduler: str | None = None,
    ) -> None:
        self.out, self.token, self._chore = out, token or os.urandom(8).hex(), chore
        self._folder = files.join(out, layout.LEASES)
        self.progress: dict[str, Any] = {"stage": chore} if chore else {}
        self.on_cancel: Callable[[], None] = lambda: None
        self.scheduler = scheduler
        self._ending: str | None = None
        self._ended = threading.Event()

    def queue(self) -> None:
        """Reserve the OUT for a job that will take it, by this token, when a worker is free."""
        self._take("queued")

    def abandon(self, cause: str) -> None:
        """End a queued job that could not be sent."""
        self._write("failed", cause)

    def __enter__(self) -> "Lease":
        _held_here.add(self.token)
        self._take("running")
        self._ending = _ending(self.out, self.token)
        self._heart = threading.Thread(target=self._beat, daemon=True)
        self._heart.start()
        return self

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        self._ended.set()
        self._heart.join()
        state, cause = "finished", None
        if error:
            state = self._ending or "stopped"
        if isinstance(error, Exception) and not self._ending:
            state, cause = "failed", redact(str(error) or repr(error))
        # After Ctrl-C, or a store that has been retried in vain, one attempt will do.
        hurried = state == "stopped" or isinstance(error, StorageError)
        try:
            patience = files.retrying_until(self._ended if hurried else None)
            with suppress(StorageError, FileNotFoundError), patience:
                self._write(state, cause)
        finally:
            _held_here.discard(self.token)

    def check_cancelled(self) -> None:
        if self._ending:
            fate = "taken for dead" if self._ending == "died" else self._ending
            raise AsrbatchError(f"the job in {self.out} was {fate}; the same one resumes it")

    def confirm(self) -> None:
        """Raise unless this run may still change the OUT."""
        self.check_cancelled()
        if max(_numbers(self.out), default=0) != self._number:
            raise self._taken_over()

    def stage(self, contents: Mapping[str, Any]) -> dict[str, str]:
        """Store files for `publish`, and give each one's staged name."""
        staged = {name: f"{self._number}-{n}{_STAGED}" for n, name in enumerate(contents)}
        files.write_all(self._folder, {staged[name]: data for name, data in contents.items()})
        self.confirm()
        return staged

    def publish(self, staged: str, name: str) -> None:
        """Put a staged file at `name` in the OUT, unless another run has taken the OUT over."""
        try:
            move(files.join(self._folder, staged), files.join(self.out, name))
        except FileNotFoundError:
            raise self._taken_over() from None

    def _taken_over(self) -> AsrbatchError:
        return AsrbatchError(f"{self.out} is busy: another run took it over; let that one end")

    def _take(self, state: str) -> None:
        self._started = time.time()
        older = _numbers(self.out)
        refuse_busy(self.out, self.token)
        self._number = max(older, default=0) + 1
        try:
            self._write(state, exclusive=True)
        except (FileExistsError, FileNotFoundError):
            # After a lost reply, the retry meets this run's own file.
            if (latest_run(self.out) or {}).get("token") != self.token:
                raise AsrbatchError(f"{self.out} is busy: another run has just started") from None
        left = [n for n in files.names(self._folder) if n.endswith((_STAGED, ".partial"))]
        self.confirm()
        left += [f"{number}.json" for number in older[:-_LEASES_KEPT]]
        files.remove([files.join(self._folder, name) for name in left])

    def _beat(self) -> None:
        pause = REMOTE_HEARTBEAT_S if files.is_url(self.out) else 0
        written_at = time.monotonic()
        while not self._ended.wait(HEARTBEAT_S):
            # The job's own writes will meet and report a fault.
            with suppress(StorageError, FileNotFoundError), files.retrying_until(self._ended):
                if time.monotonic() >= written_at + pause:
                    self._write("running")
                    written_at = time.monotonic()
                self._ending = self._ending or _ending(self.out, self.token)
                if self._ending:
                    self.on_cancel()

    def _write(self, state: str, cause: str | None = None, exclusive: bool = False) -> None:
        waiting = describe_wait() if self.progress and state == "running" else None
        run = {
            "state": state,
            "cause": cause,
            "token": self.token,
            "chore": self._chore,
            "host": _host(),
            "pid": os.getpid(),
            "started": self._started,
            "heartbeat": time.time(),
            "scheduler": self.scheduler,
            "progress": self.progress | ({"waiting": waiting} if waiting else {}),
        }
        files.write(_location(self.out, self._number), layout.to_json(run), exclusive=exclusive)
