"""Real servers for tests and benchmarks. Each listens on loopback only, on free ports."""

import json
import os
import socket
import socketserver
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import psutil
import pytest

from tests.support import need_module, need_program

LOOPBACK = "127.0.0.1"


def free_ports(count):
    with ExitStack() as held:
        sockets = [held.enter_context(socket.create_server((LOOPBACK, 0))) for _ in range(count)]
        return [each.getsockname()[1] for each in sockets]


def wait_until(condition, what, seconds=90):
    deadline = time.monotonic() + seconds
    while not (outcome := condition()):
        assert time.monotonic() < deadline, f"waited {seconds} s for {what}"
        time.sleep(0.05)
    return outcome


def kill_tree(process):
    """End a process that this one started, and all below it."""
    if process.poll() is None:
        below = psutil.Process(process.pid).children(recursive=True)
        process.kill()
        for child in below:
            with suppress(psutil.NoSuchProcess):
                child.kill()
    process.wait()


@contextmanager
def running(command, log, **settings):
    with open(log, "ab") as output:
        process = subprocess.Popen(
            list(map(str, command)),
            **{"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output, **settings},
        )
    try:
        yield process
    finally:
        kill_tree(process)


class S3Server:
    """SeaweedFS. Inside a `with` block it runs, and this process and its children point at it."""

    KEY, SECRET = "dummy-access-key", "dummy-secret-7f3a9c"

    def __init__(self, folder):
        self._program = need_program("weed", "seaweedfs")
        self._s3fs = need_module("s3fs")
        self._folder = Path(folder)
        self._ports = free_ports(8)
        self._process = ExitStack()
        self.endpoint = f"http://{LOOPBACK}:{self._ports[0]}"
        self.environment = {
            "AWS_ACCESS_KEY_ID": self.KEY,
            "AWS_SECRET_ACCESS_KEY": self.SECRET,
            "AWS_ENDPOINT_URL": self.endpoint,
            "AWS_ENDPOINT_URL_S3": self.endpoint,
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
        }

    def __enter__(self):
        with ExitStack() as stack:
            stack.enter_context(mock.patch.dict(os.environ, self.environment))
            self._s3fs.S3FileSystem.clear_instance_cache()
            stack.callback(self._s3fs.S3FileSystem.clear_instance_cache)
            stack.callback(self.stop)
            self.fs = self._s3fs.S3FileSystem(use_listings_cache=False, skip_instance_cache=True)
            self.start()
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    def start(self):
        """Start, or start again with the same address and data, and wait until it stores."""
        (self._folder / "data").mkdir(parents=True, exist_ok=True)
        credentials = [{"accessKey": self.KEY, "secretKey": self.SECRET}]
        actions = ["Admin", "Read", "Write", "List"]
        identity = {"name": "tests", "credentials": credentials, "actions": actions}
        (self._folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
        services = ["s3", "master", "volume", "filer"]
        names = [f"{service}.port{kind}" for service in services for kind in ("", ".grpc")]
        command = [
            *(self._program, "server", "-dir=data", f"-ip={LOOPBACK}", f"-ip.bind={LOOPBACK}"),
            *("-master.telemetry=false", "-master.peers=none", "-master.volumeSizeLimitMB=256"),
            *("-volume.max=1000", "-volume.preStopSeconds=0", "-volume.minFreeSpace=0"),
            *("-master.electionTimeout=1s", "-s3", "-s3.port.iceberg=0", "-s3.config=s3.json"),
            *(f"-{name}={port}" for name, port in zip(names, self._ports, strict=True)),
        ]
        log = self._folder / "weed.log"
        process = self._process.enter_context(running(command, log, cwd=self._folder))

        def stores():
            assert process.poll() is None, log.read_text()[-2000:]
            with suppress(OSError):
                socket.create_connection((LOOPBACK, self._ports[0])).close()
                self.fs.makedirs("tests", exist_ok=True)
                # A young master lets one write through, and holds the next until it is 15 s old.
                self.fs.pipe_file("tests/ready", b"ready")
                self.fs.pipe_file("tests/steady", b"steady")
                return True

        wait_until(stores, "SeaweedFS")

    def stop(self):
        """Kill it, as a crash would."""
        self._process.close()
        for port in self._ports:
            for leftover in Path("/tmp").glob(f"seaweedfs-*-{port}.sock"):
                leftover.unlink()

    def folder(self):
        """The URL of a new, empty prefix."""
        return f"s3://tests/{os.urandom(4).hex()}"


@pytest.fixture(scope="session")
def s3_server(tmp_path_factory):
    """Import it into a conftest.py. A test that stops the server must start it again."""
    if not _shared:
        _shared.append(S3Server(tmp_path_factory.mktemp("s3")).__enter__())
    # Each import of a fixture is a fixture of its own, and all should share one server.
    yield _shared[0]
    while _shared:
        _shared.pop().__exit__()


_shared: list[S3Server] = []


@contextmanager
def delayed(endpoint, seconds):
    """Gives an endpoint that passes each HTTP request on to `endpoint`, `seconds` later."""

    class Relay(socketserver.BaseRequestHandler):
        def handle(self):
            self.answered = True
            port = int(endpoint.rpartition(":")[2])
            with socket.create_connection((LOOPBACK, port)) as server:
                back = threading.Thread(target=self.copy, args=(server, self.request), daemon=True)
                back.start()
                self.copy(self.request, server)
                back.join()

        def copy(self, source, target):
            asks, buffer = source is self.request, memoryview(bytearray(1 << 20))
            with suppress(OSError):
                target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                while count := source.recv_into(buffer):
                    starts_request, self.answered = asks and self.answered, not asks
                    if starts_request:
                        time.sleep(seconds)
                    target.sendall(buffer[:count])
            with suppress(OSError):
                target.shutdown(socket.SHUT_WR)

    class Server(socketserver.ThreadingTCPServer):
        daemon_threads, request_queue_size = True, 256

    with Server((LOOPBACK, 0), Relay) as relay:
        threading.Thread(target=relay.serve_forever, daemon=True).start()
        try:
            yield f"http://{LOOPBACK}:{relay.server_address[1]}"
        finally:
            relay.shutdown()


class DaskCluster(NamedTuple):
    address: str
    scheduler_file: Path
    scheduler: subprocess.Popen
    workers: list[subprocess.Popen]
    add_worker: object  # (*options, wrapper=(), **Popen's settings) -> Popen


@contextmanager
def dask_cluster(folder, workers=2, options=()):
    """A real `dask scheduler` with one-thread `dask worker` processes; `options` go to all."""
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    contact = folder / "scheduler.json"
    contact.unlink(missing_ok=True)
    common = ["--host", LOOPBACK, "--no-dashboard", "--dashboard-address", f"{LOOPBACK}:0"]
    common += ["--scheduler-file", contact, *options]
    dask = [sys.executable, "-m", "dask"]
    with ExitStack() as stack:
        command = [*dask, "scheduler", "--port", 0, *common]
        scheduler = stack.enter_context(running(command, folder / "scheduler.log"))
        started = []

        def add_worker(*more, wrapper=(), **settings):
            command = [*wrapper, *dask, "worker", "--nthreads", 1, "--local-directory", folder]
            log = folder / f"worker-{len(started)}.log"
            started.append(
                stack.enter_context(running([*command, *common, *more], log, **settings))
            )
            return started[-1]

        def address():
            with suppress(FileNotFoundError, ValueError):
                return json.loads(contact.read_text())["address"]

        def joined():
            return (folder / "scheduler.log").read_text().count("Register worker") >= workers

        for _ in range(workers):
            add_worker()
        wait_until(joined, "the workers")
        yield DaskCluster(
            wait_until(address, "the scheduler"), contact, scheduler, started, add_worker
        )
