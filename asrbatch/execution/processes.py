"""Worker processes, each at the end of a private socket pair.

One process, the template, imports what tasks need. Workers are forked from it, in milliseconds.

Not loky's: it hangs if a process is killed while sending a result, and it cannot start inside a
Dask worker that has a nanny. tests/cluster/test_processes.py shows both.
"""

import math
import os
import pickle
import signal
import socket
import struct
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from multiprocessing.connection import Connection, Pipe
from typing import Any

import cloudpickle
import psutil
from tblib import Traceback

from asrbatch.errors import AsrbatchError
from asrbatch.execution import child
from asrbatch.execution.base import WorkerDied
from asrbatch.execution.progress import SILENT_LIMIT, Report, Watch
from asrbatch.files.waits import Wait, stall_seconds

CRASH_RETRIES = 3
_START_ATTEMPTS = 3
_POLL_S = 0.2
_ENVIRONMENT = {
    "OMP_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    # Arrow's own allocator copies a buffer to grow it, and so holds a large Parquet page once more.
    "ARROW_DEFAULT_MEMORY_POOL": "system",
}
# Ctrl-C reaches the whole process group, but only the parent should act on it.
_START = (
    "import signal, sys; signal.signal(signal.SIGINT, signal.SIG_IGN); sys.path[:] = sys.argv[3:]\n"
    "from {} import serve; serve(int(sys.argv[1]), int(sys.argv[2]))"
)


def start_process(module: str, **settings: Any) -> tuple[subprocess.Popen, Connection]:
    """Run `module.serve(descriptor, parent's id)` in a new Python, and connect to it."""
    channel, far_end = Pipe()
    with far_end:
        arguments = map(str, [far_end.fileno(), os.getpid(), *sys.path])
        command = [sys.executable, "-P", "-c", _START.format(module), *arguments]
        settings |= {"pass_fds": [far_end.fileno()], "stdin": subprocess.DEVNULL}
        return subprocess.Popen(command, **settings), channel


def fsspec_settings() -> dict | None:
    return getattr(sys.modules.get("fsspec.config"), "conf", None) or None


class _Process:
    def __init__(self, pid: int, channel: Connection) -> None:
        self._process, self._channel = psutil.Process(pid), channel
        # A process may freeze in the middle of a message too.
        limit = struct.pack("ll", math.ceil(SILENT_LIMIT * stall_seconds()), 0)
        with child.socket_of(channel) as end:
            for option in (socket.SO_SNDTIMEO, socket.SO_RCVTIMEO):
                end.setsockopt(socket.SOL_SOCKET, option, limit)

    def wait(self) -> int:
        """Its exit status, once it has been killed."""
        raise NotImplementedError

    def kill(self) -> None:
        with suppress(psutil.NoSuchProcess):
            self._process.kill()

    def _exchange(self, send: Callable[[], Any], cancelled: threading.Event | None = None) -> Any:
        """Send a request, and wait for the reply for as long as the process works."""
        try:
            with Wait(None) as wait:
                watch = Watch(self._process.pid, wait)
                send()
                while True:
                    if cancelled and cancelled.is_set():
                        self.kill()
                    asleep = time.monotonic()
                    if self._channel.poll(_POLL_S):
                        if not isinstance(reply := self._channel.recv(), Report):
                            return reply
                        watch.hear(reply)
                    if watch.is_frozen(min(_POLL_S, time.monotonic() - asleep)):
                        raise BlockingIOError  # as the socket's own time limit does
        except (EOFError, OSError) as error:
            self.kill()
            status = self.wait()
            if isinstance(error, BlockingIOError):
                raise WorkerDied(f"a worker process froze ({watch.describe()})") from None
            cause = signal.strsignal(-status) if status < 0 else f"exit status {status}"
            hint = ", as when memory runs out" if status == -signal.SIGKILL else ""
            raise WorkerDied(f"a worker process died ({cause}){hint}") from None


class _Template(_Process):
    def __init__(self, preload: Sequence[str]) -> None:
        self.popen, channel = start_process(child.__name__, env=_ENVIRONMENT | dict(os.environ))
        super().__init__(self.popen.pid, channel)
        channel.send_bytes(cloudpickle.dumps((preload, fsspec_settings())))
        self._asking = threading.Lock()
        self._statuses: dict[int, int] = {}

    def wait(self) -> int:
        return self.popen.wait()

    def fork(self) -> "_Worker":
        channel, far_end = Pipe()
        with self._asking, far_end:
            if isinstance(pid := self._ask(0, far_end.fileno()), OSError):
                raise pid
            self._statuses.pop(pid, None)
            return _Worker(pid, channel, self)

    def wait_for(self, pid: int) -> int:
        """Only a parent learns a process's exit status."""
        with self._asking:
            if pid not in self._statuses:
                try:
                    self._statuses[pid] = self._ask(pid)
                except WorkerDied:  # and so its workers ended
                    return self.wait()
            return self._statuses[pid]

    def _ask(self, pid: int, *descriptors: int) -> Any:
        request = [pid.to_bytes(child.PID_BYTES)]
        with child.socket_of(self._channel) as end:
            return self._exchange(partial(socket.send_fds, end, request, descriptors))


class _Worker(_Process):
    def __init__(self, pid: int, channel: Connection, template: _Template) -> None:
        super().__init__(pid, channel)
        self._template, self._busy, self.last_used = template, False, time.monotonic()

    def run(self, task: tuple, cancelled: threading.Event | None) -> tuple[bytes, dict | None]:
        self._busy = True
        reply = self._exchange(partial(self._channel.send, task), cancelled)
        self._busy, self.last_used = False, time.monotonic()
        return reply

    def wait(self) -> int:
        return self._template.wait_for(self._process.pid)

    def kill(self) -> None:
        if self._busy and self._process.is_running():
            child.kill_descendants(self._process.pid)
        super().kill()


class ProcessPool:
    """Gives each calling thread a process to itself, so a crash fails one task only."""

    def __init__(self, preload: Sequence[str] = ()) -> None:
        self._preload = tuple(preload)
        self._lock = threading.RLock()
        self._closed = False
        self._template: _Template | None = None
        self._forking = 0
        self._all: set[_Worker] = set()
        self._idle: list[_Worker] = []

    def start(self) -> _Template:
        """Have the template load. The first task would do so too."""
        with self._lock:
            if not self._template or self._template.popen.poll() is not None:
                self._template = _Template(self._preload)
            return self._template

    def run(
        self,
        function: bytes,
        inputs: Sequence[bytes],
        retries: int,
        cancelled: threading.Event | None = None,
    ) -> bytes:
        """All in pickles, so that a process that only passes them on imports nothing for them."""
        worker = self._take(cancelled)
        try:
            result, traceback = worker.run((function, inputs), cancelled)
        except WorkerDied:
            self._all.discard(worker)
            if not retries:
                raise
            return self.run(function, inputs, retries - 1, cancelled)
        self._idle.append(worker)
        if traceback:
            raise pickle.loads(result).with_traceback(Traceback.from_dict(traceback).as_traceback())
        return result

    def _take(self, cancelled: threading.Event | None) -> _Worker:
        failures = 0
        while True:
            with self._lock:
                if self._closed or (cancelled and cancelled.is_set()):
                    raise InterruptedError("the workers were stopped")
                if self._idle:
                    return self._idle.pop()
                template = self.start()
                self._forking += 1
            try:
                worker = template.fork()
                with self._lock:
                    self._all.add(worker)
                    self._idle.append(worker)
            except WorkerDied as death:
                if (failures := failures + 1) == _START_ATTEMPTS:
                    advice = "try fewer --workers"
                    raise AsrbatchError(f"cannot start workers: {death}; {advice}") from None
            finally:
                with self._lock:
                    self._forking -= 1

    def end_idle(self, seconds: float) -> None:
        with self._lock:
            ended = [one for one in self._idle if one.last_used < time.monotonic() - seconds]
            for worker in ended:
                self._idle.remove(worker)
                self._all.remove(worker)
            _end(ended)
            if self._template and not (self._all or self._forking):
                _end([self._template])

    def close(self) -> None:
        with self._lock:
            self._closed = True
        _end(list(self._all))
        if self._template:
            _end([self._template])


def _end(processes: Sequence[_Process]) -> None:
    for process in processes:
        process.kill()
    for process in processes:
        process.wait()
