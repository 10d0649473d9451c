"""Worker processes, each at the end of a private socket pair.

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
from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module
from multiprocessing.connection import Connection, Pipe
from typing import Any

import cloudpickle
from tblib import Traceback

from asrbatch.errors import AsrbatchError
from asrbatch.execution.base import WorkerDied
from asrbatch.execution.progress import SILENT_LIMIT, Report, Reporter, Watch
from asrbatch.files.waits import Wait, stall_seconds
from asrbatch.startup import trim_start_up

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
    def __init__(self, preload: Sequence[str]) -> None:
        self.child, self.channel = start_process(__name__, env=_ENVIRONMENT | dict(os.environ))
        # A process may freeze in the middle of a message too.
        limit = struct.pack("ll", math.ceil(SILENT_LIMIT * stall_seconds()), 0)
        with socket.socket(fileno=os.dup(self.channel.fileno())) as end:
            end.setblocking(True)
            for option in (socket.SO_SNDTIMEO, socket.SO_RCVTIMEO):
                end.setsockopt(socket.SOL_SOCKET, option, limit)
        self.channel.send_bytes(cloudpickle.dumps((preload, fsspec_settings())))
        self.ready, self.last_used = False, time.monotonic()

    def exchange(self, request: tuple | None, cancelled: threading.Event | None) -> Any:
        """Send `request`, if any, and wait for the reply, for as long as the process works."""
        try:
            with Wait(None) as wait:
                watch = Watch(self.child.pid, wait)
                if request:
                    self.channel.send(request)
                while True:
                    if cancelled and cancelled.is_set():
                        self.kill()
                    asleep = time.monotonic()
                    if self.channel.poll(_POLL_S):
                        if not isinstance(reply := self.channel.recv(), Report):
                            return reply
                        watch.hear(reply)
                    if watch.is_frozen(min(_POLL_S, time.monotonic() - asleep)):
                        raise BlockingIOError  # as the socket's own time limit does
        except (EOFError, OSError) as error:
            self.kill()
            status = self.child.wait()
            if isinstance(error, BlockingIOError):
                raise WorkerDied(f"a worker process froze ({watch.describe()})") from None
            cause = signal.strsignal(-status) if status < 0 else f"exit status {status}"
            hint = ", as when memory runs out" if status == -signal.SIGKILL else ""
            raise WorkerDied(f"a worker process died ({cause}){hint}") from None

    def kill(self, busy: bool = True) -> None:
        if busy and self.child.poll() is None:
            _kill_descendants(self.child.pid)
        self.child.kill()


class ProcessPool:
    """Gives each calling thread a process to itself, so a crash fails one task only."""

    def __init__(self, preload: Sequence[str] = ()) -> None:
        self._preload = tuple(preload)
        self._lock = threading.RLock()
        self._closed = False
        self._all: set[_Process] = set()
        self._idle: list[_Process] = []

    def grow(self, count: int) -> None:
        """Have `count` processes loading or ready."""
        with self._lock:
            while len(self._all) < count and not self._closed:
                self._idle.insert(0, _Process(self._preload))  # ready ones are taken first
                self._all.add(self._idle[0])

    def run(
        self,
        function: bytes,
        inputs: Sequence[bytes],
        retries: int,
        cancelled: threading.Event | None = None,
    ) -> bytes:
        """All in pickles, so that a process that only passes them on imports nothing for them."""
        process = self._take(cancelled)
        try:
            result, traceback = process.exchange((function, inputs), cancelled)
        except WorkerDied:
            self._all.discard(process)
            if not retries:
                raise
            return self.run(function, inputs, retries - 1, cancelled)
        process.last_used = time.monotonic()
        self._idle.append(process)
        if traceback:
            raise pickle.loads(result).with_traceback(Traceback.from_dict(traceback).as_traceback())
        return result

    def _take(self, cancelled: threading.Event | None) -> _Process:
        for _ in range(_START_ATTEMPTS):
            with self._lock:
                if self._closed or (cancelled and cancelled.is_set()):
                    raise InterruptedError("the workers were stopped")
                while not self._idle:
                    self.grow(len(self._all) + 1)
                process = self._idle.pop()
            try:
                process.ready = process.ready or process.exchange(None, cancelled)
                return process
            except WorkerDied as death:
                self._all.discard(process)
                cause = death
        raise AsrbatchError(f"cannot start workers: {cause}; try fewer --workers")

    def end_idle(self, seconds: float) -> None:
        with self._lock:
            for process in [p for p in self._idle if p.last_used < time.monotonic() - seconds]:
                self._idle.remove(process)
                self._all.remove(process)
                process.kill(busy=False)
                process.child.wait()

    def close(self) -> None:
        with self._lock:
            self._closed = True
        for process in (processes := list(self._all)):
            process.kill(busy=process not in self._idle)
        for process in processes:
            process.child.wait()


def _kill_descendants(pid: int) -> None:
    """A task may be running a command."""
    import psutil

    with suppress(psutil.NoSuchProcess):
        for descendant in psutil.Process(pid).children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                descendant.kill()


def _attend(parent: int, channel: Connection, talking: threading.Lock) -> None:
    """Report to the parent during tasks, and end with it."""
    reporter = Reporter()
    while os.getppid() == parent:
        time.sleep(0.1)
        if talking.acquire(blocking=False):
            with suppress(OSError):
                if report := reporter.due():
                    channel.send(report)
            talking.release()
    _kill_descendants(os.getpid())
    os._exit(1)


def serve(descriptor: int, parent: int) -> None:
    """The main loop of a worker process."""
    trim_start_up()
    os.set_inheritable(descriptor, False)
    channel, talking = Connection(descriptor), threading.Lock()
    talking.acquire()  # this thread has the channel, except during a task
    threading.Thread(target=_attend, args=(parent, channel, talking), daemon=True).start()
    with suppress(EOFError, ConnectionError):
        preload, storage = channel.recv()
        if storage:
            import_module("fsspec.config").conf.update(storage)
        for module in preload:
            with suppress(Exception):  # the first task that needs it reports why
                import_module(module)
        channel.send(True)
        while True:
            request = channel.recv()
            talking.release()
            reply = _run_task(*request)
            talking.acquire()
            channel.send(reply)
            del request, reply
    os._exit(0)


def _run_task(function: bytes, inputs: Sequence[bytes]) -> tuple[bytes, dict | None]:
    try:
        return cloudpickle.dumps(pickle.loads(function)(*map(pickle.loads, inputs))), None
    except Exception as error:
        return cloudpickle.dumps(error), Traceback(error.__traceback__).to_dict()
