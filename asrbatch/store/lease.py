"""One run at a time in an OUT, and how it is getting on.

Leases are numbered files, each created exclusively, and the highest number holds the OUT. Its
holder rewrites it as a heartbeat. This needs no file locks, which S3 and many NFS mounts lack.
"""

import json
import os
import socket
import threading
import time
from contextlib import suppress
from typing import Any

import psutil

from asrbatch import files
from asrbatch.errors import AsrbatchError, StorageError
from asrbatch.store import layout

HEARTBEAT_S = 2.0
LAPSE_S = 60.0

_held_here: set[str] = set()


def _host() -> str:
    """Process ids mean the same only within one host and one container."""
    namespace = "/proc/self/ns/pid"
    return f"{socket.gethostname()}/{os.stat(namespace).st_ino if os.path.exists(namespace) else 0}"


def _location(out: str, number: int) -> str:
    return files.join(out, layout.LEASES, f"{number}.json")


def _numbers(out: str) -> list[int]:
    stems = (name.removesuffix(".json") for name in files.names(files.join(out, layout.LEASES)))
    return sorted(int(stem) for stem in stems if stem.isdecimal())


def latest_run(out: str) -> dict[str, Any] | None:
    """The newest lease's content. Its `state` is running, finished, failed, stopped or died."""
    for number in reversed(_numbers(out)):
        with suppress(FileNotFoundError, ValueError):
            run = json.loads(files.read(_location(out, number)))
            if run["state"] == "running" and not _is_alive(run):
                run["state"] = "died"
            return run
    return None


def _is_alive(run: dict[str, Any]) -> bool:
    if run["host"] != _host():
        return time.time() - run["heartbeat"] < LAPSE_S
    if run["pid"] == os.getpid():
        return run["token"] in _held_here
    try:
        process = psutil.Process(run["pid"])
        # A process that started after the run did is another with the same id.
        if process.status() == psutil.STATUS_ZOMBIE or process.create_time() > run["started"] + 1:
            return False
    except psutil.NoSuchProcess:
        return False
    except psutil.AccessDenied:
        pass
    return time.time() - run["heartbeat"] < LAPSE_S


def refuse_busy(out: str) -> None:
    run = latest_run(out)
    if run and run["state"] == "running":
        raise AsrbatchError(
            f"{out} is busy: process {run['pid']} on {run['host'].rpartition('/')[0]} is running "
            f"in it. Wait for it or stop it; if its host has died, try again in {LAPSE_S:.0f} s"
        )


class Lease:
    """Holds an OUT for the length of a `with` block. `progress` goes out with each heartbeat."""

    def __init__(self, out: str) -> None:
        self.out = out
        self.progress: dict[str, Any] = {}
        self._token = os.urandom(8).hex()
        self._started = time.time()
        self._ended = threading.Event()
        self._heart = threading.Thread(target=self._beat, daemon=True)

    def __enter__(self) -> "Lease":
        older = _numbers(self.out)
        refuse_busy(self.out)
        self._number = max(older, default=0) + 1
        _held_here.add(self._token)
        try:
            self._write("running", exclusive=True)
        except FileExistsError:
            # After a lost reply, the retry meets this run's own file.
            if (latest_run(self.out) or {}).get("token") != self._token:
                raise AsrbatchError(f"{self.out} is busy: another run has just started") from None
        self.confirm()
        files.remove([_location(self.out, number) for number in older])
        self._heart.start()
        return self

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        self._ended.set()
        self._heart.join()
        _held_here.discard(self._token)
        state = "failed" if isinstance(error, Exception) else "stopped" if error else "finished"
        cause = str(error) if isinstance(error, AsrbatchError) else kind and kind.__name__
        with suppress(StorageError):
            self._write(state, cause=cause)

    def confirm(self) -> None:
        """Raise if another run took the OUT while this one was silent."""
        if max(_numbers(self.out), default=0) != self._number:
            raise AsrbatchError(
                f"another run has taken over {self.out}, since this one was silent for "
                f"{LAPSE_S:.0f} s; let that one finish"
            )

    def _beat(self) -> None:
        while not self._ended.wait(HEARTBEAT_S):
            with suppress(StorageError):  # the job's own writes will meet and report the fault
                self._write("running")

    def _write(self, state: str, cause: str | None = None, exclusive: bool = False) -> None:
        run = {
            "state": state,
            "cause": cause,
            "token": self._token,
            "host": _host(),
            "pid": os.getpid(),
            "started": self._started,
            "heartbeat": time.time(),
            "progress": self.progress,
        }
        files.write(_location(self.out, self._number), layout.to_json(run), exclusive=exclusive)
