"""What runs in a pool's processes: the template, and the workers that are forked from it."""

import gc
import os
import pickle
import signal
import socket
import sys
import threading
import time
import traceback
from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module
from multiprocessing.connection import Connection

import cloudpickle
from tblib import Traceback

from asrbatch.execution.progress import Reporter
from asrbatch.startup import trim_start_up

PID_BYTES = 8
_POLL_S = 0.1


def socket_of(channel: Connection) -> socket.socket:
    end = socket.socket(fileno=os.dup(channel.fileno()))
    end.setblocking(True)  # whatever default the user has set
    return end


def serve(descriptor: int, parent: int) -> None:
    """The template's main loop. It only imports and runs no task, so it is safe to fork.

    Sent a socket, it forks a worker that listens there, and answers with the worker's id.
    Sent an id, it waits for that worker to end, and answers with its exit status.
    """
    trim_start_up()
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    os.set_inheritable(descriptor, False)
    channel = Connection(descriptor)
    with suppress(EOFError, ConnectionError):
        _load(*channel.recv())
        while os.getppid() == parent:
            if not channel.poll(_POLL_S):
                continue
            with socket_of(channel) as end:
                pid, sockets, _, _ = socket.recv_fds(end, PID_BYTES, 1)
            if not pid:
                break
            if sockets:
                channel.send(_fork(sockets[0], channel))
            else:
                channel.send(os.waitstatus_to_exitcode(os.waitpid(int.from_bytes(pid), 0)[1]))
    os._exit(0)


def _load(modules: Sequence[str], storage: dict | None) -> None:
    if storage:
        import_module("fsspec.config").conf.update(storage)
    for module in modules:
        with suppress(Exception):  # the first task that needs it reports why
            import_module(module)
    gc.freeze()  # or a worker's collector would write to, and so copy, every shared page


def _fork(descriptor: int, inherited: Connection) -> int | OSError:
    template = os.getpid()
    os.set_inheritable(descriptor, False)
    with Connection(descriptor) as channel:
        try:
            if pid := os.fork():
                return pid
        except OSError as error:
            return error
        try:
            inherited.close()
            trim_start_up()
            if random := sys.modules.get("numpy.random"):
                random.seed()  # or a user's extractor would draw the same numbers on each worker
            with suppress(EOFError, ConnectionError):
                _work(channel, template)
        except BaseException:
            traceback.print_exc()
        os._exit(1)


def _work(channel: Connection, template: int) -> None:
    talking = threading.Lock()
    talking.acquire()  # this thread has the channel, except during a task
    threading.Thread(target=_attend, args=(template, channel, talking), daemon=True).start()
    while True:
        request = channel.recv()
        talking.release()
        reply = _run_task(*request)
        talking.acquire()
        channel.send(reply)
        del request, reply


def _run_task(function: bytes, inputs: Sequence[bytes]) -> tuple[bytes, dict | None]:
    try:
        return cloudpickle.dumps(pickle.loads(function)(*map(pickle.loads, inputs))), None
    except Exception as error:
        return cloudpickle.dumps(error), Traceback(error.__traceback__).to_dict()


def _attend(template: int, channel: Connection, talking: threading.Lock) -> None:
    """Report to the pool during tasks, and end with the template."""
    reporter = Reporter()
    while os.getppid() == template:
        time.sleep(_POLL_S)
        if talking.acquire(blocking=False):
            with suppress(OSError):
                if report := reporter.due():
                    channel.send(report)
            talking.release()
    kill_descendants(os.getpid())
    os._exit(1)


def kill_descendants(pid: int) -> None:
    """A task may be running a command."""
    import psutil

    with suppress(psutil.NoSuchProcess):
        for descendant in psutil.Process(pid).children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                descendant.kill()
