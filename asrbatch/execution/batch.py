"""Starts the batch cluster of a cluster file, in a process of its own (jobqueue.py).

That process outlives even `kill -9` of this one, and then cancels the jobs. It also keeps the
scheduler's logging, and dask-jobqueue's Ctrl-C handler, out of the user's process.
"""

import importlib.util
import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from distributed import Client, Security

from asrbatch.errors import AsrbatchError, UsageError
from asrbatch.execution.cluster_file import read_cluster_file
from asrbatch.execution.connect import own_client
from asrbatch.execution.processes import start_process

_CONNECT_S = 30


@contextmanager
def batch_cluster(location: str) -> Iterator[tuple[Client, int, Callable[[], None]]]:
    """Gives a client, the cores asked for, and a function that raises if the cluster has failed."""
    spec = read_cluster_file(location)
    if not importlib.util.find_spec("dask_jobqueue"):
        raise UsageError("--cluster needs dask-jobqueue; pip install 'asrbatch[jobqueue]'")
    silent = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    process, channel = start_process(f"{__package__}.jobqueue", start_new_session=True, **silent)

    def receive() -> Any:
        try:
            message = channel.recv()
        except (EOFError, OSError):
            message = AsrbatchError("the scheduler's process died; run the same command again")
        if isinstance(message, Exception):
            raise message
        return message

    try:
        channel.send(spec)
        address, key = receive()
        security = Security(tls_ca_file=key, tls_client_cert=key, tls_client_key=key)
        with own_client(address, security, _CONNECT_S) as client:
            yield client, spec.jobs * spec.cores, lambda: receive() if channel.poll() else None
    finally:
        with suppress(OSError), channel:
            channel.send("stop")
        process.wait()
