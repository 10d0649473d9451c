"""Worker processes on this machine, each at the end of a private socket pair.

The standard pools do not fit: they run the user's script again unless it has a `__main__` guard,
and one crash fails every task in flight, which hides the file that caused it.
"""

import os
import signal
import subprocess
import sys
import threading
import time
import traceback
from collections.abc import Callable, Sequence
from contextlib import suppress
from importlib import import_module
from multiprocessing.connection import Connection, Pipe
from typing import Any

import cloudpickle

from asrbatch.errors import AsrbatchError
from asrbatch.execution.base import WorkerDied
from asrbatch.startup import trim_start_up

# Ctrl-C reaches the whole process group; the caller decides what becomes of its workers.
_START = (
    "import signal, sys; signal.signal(signal.SIGINT, signal.SIG_IGN); sys.path[:] = sys.argv[3:]\n"
    f"from {__name__} import serve; serve(int(sys.argv[1]), int(sys.argv[2]))"
)
_ENVIRONMENT = {"OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}
_START_ATTEMPTS = 3


class _Process:
    def __init__(self, preload: Sequence[str]) -> None:
        self.channel, far_end = Pipe()
        with far_end:
            arguments = [str(far_end.fileno()), str(os.getpid()), *map(str, sys.path)]
            self.child = subprocess.Popen(
                [sys.executable, "-P", "-c", _START, *arguments],
                pass_fds=[far_end.fileno()],
                stdin=subprocess.DEVNULL,
                env=_ENVIRONMENT | dict(os.environ),
            )
        self.ready = False
        storage = getattr(sys.modules.get("fsspec.config"), "conf", None)
        self.channel.send_bytes(cloudpickle.dumps((_prepare, (preload, storage))))

    def exchange(self, request: bytes | None) -> Any:
        try:
            if request:
                self.channel.send_bytes(request)
            failed, value = self.channel.recv()
        except (EOFError, OSError):
            self.child.kill()
            status = self.child.wait()
            cause = signal.strsignal(-status) if status < 0 else f"exit status {status}"
            raise WorkerDied(f"a worker process died ({cause})") from None
        if failed:
            raise value
        return value


class ProcessPool:
    """Starts one process at once, so that it loads while the caller plans, and more on demand."""

    def __init__(self, preload: Sequence[str]) -> None:
        self._preload = tuple(preload)
        self._lock = threading.Lock()
        self._closed = False
        self._started = [_Process(self._preload)]
        self._idle = list(self._started)

    def grow(self, count: int) -> None:
        """Have `count` processes loading or ready."""
        with self._lock:
            while len(self._started) < count and not self._closed:
                self._start_one()

    def _start_one(self) -> None:
        self._started.append(_Process(self._preload))
        self._idle.insert(0, self._started[-1])  # so that ready ones are taken first

    def call(self, function: Callable, *arguments: Any) -> Any:
        request = cloudpickle.dumps((function, arguments))
        process = self._ready_process()
        try:
            return process.exchange(request)
        finally:
            if process.child.returncode is None:
                self._idle.append(process)
            else:
                process.channel.close()

    def _ready_process(self) -> _Process:
        for _ in range(_START_ATTEMPTS):
            with self._lock:
                if self._closed:
                    raise InterruptedError("the workers were stopped")
                if not self._idle:
                    self._start_one()
                process = self._idle.pop()
            try:
                if not process.ready:
                    process.exchange(None)
                    process.ready = True
                return process
            except WorkerDied as death:
                cause = death
        raise AsrbatchError(f"cannot start workers: {cause}; try fewer --workers")

    def close(self) -> None:
        with self._lock:
            self._closed = True
        for process in self._started:
            if process.child.poll() is None:
                _kill(process.child.pid, busy=process not in self._idle)
        for process in self._started:
            process.child.wait()


def on_pickles(function: Callable, *inputs: bytes) -> bytes:
    """For results on their way between tasks: the caller need not load them, nor their modules."""
    return cloudpickle.dumps(function(*map(cloudpickle.loads, inputs)))


def _prepare(modules: Sequence[str], storage_settings: dict | None) -> None:
    if storage_settings:
        import_module("fsspec.config").conf.update(storage_settings)
    for module in modules:
        import_module(module)


def _exit_with(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(0.1)
    _kill(os.getpid(), busy=True)


def _kill(pid: int, busy: bool) -> None:
    """End a worker and, if it is in a task, any manifest's command that it is running."""
    import psutil

    with suppress(psutil.NoSuchProcess):
        for command in psutil.Process(pid).children(recursive=True) if busy else ():
            with suppress(psutil.NoSuchProcess):
                command.kill()
    with suppress(ProcessLookupError):
        os.kill(pid, signal.SIGKILL)


def serve(descriptor: int, parent: int) -> None:
    """A worker's life: answer calls until the caller ends."""
    trim_start_up()
    threading.Thread(target=_exit_with, args=(parent,), daemon=True).start()
    os.set_inheritable(descriptor, False)
    channel = Connection(descriptor)
    try:
        while True:
            channel.send_bytes(_answer(channel.recv_bytes()))
    except (EOFError, OSError):
        os._exit(0)


def _answer(request: bytes) -> bytes:
    try:
        function, arguments = cloudpickle.loads(request)
        return cloudpickle.dumps((False, function(*arguments)))
    except Exception as error:
        if not isinstance(error, AsrbatchError):
            error.add_note(f"In a worker:\n{traceback.format_exc()}")
        return cloudpickle.dumps((True, error))
