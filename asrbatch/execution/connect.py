"""Joins a scheduler that someone else started."""

import json
import os
import socket
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

import dask
from distributed import Client, Security
from distributed.comm.addressing import parse_address, parse_host_port, unparse_host_port

from asrbatch.errors import AsrbatchError, UsageError
from asrbatch.execution.options import WorkerOptions
from asrbatch.options import flag

_CONNECT_S = 8
_CLOSE_S = 3
_DASK_PORT = 8786


@contextmanager
def own_client(address: str, security: Security, timeout: float) -> Iterator[Client]:
    # Otherwise its connection would keep the last 1,000 messages, with all their data.
    with dask.config.set({"distributed.admin.low-level-log-length": 0}):
        client = Client(address, security=security, timeout=timeout, set_as_default=False)
    try:
        yield client
    finally:
        with suppress(OSError):  # the scheduler may be gone
            client.close(timeout=_CLOSE_S)
        client.status = "closed"  # or Dask waits for it again when the client is collected


@contextmanager
def connect(options: WorkerOptions) -> Iterator[Client]:
    given = (options.scheduler or "").strip()
    is_file = "://" not in given and (os.path.isfile(given) or "/" in given or ".json" in given)
    address = _read_scheduler_file(os.path.expanduser(given)) if is_file else given.rstrip("/")
    default = "tls://" if options.tls_cert else "tcp://"
    try:
        scheme, place = parse_address(address if "://" in address else default + address)
        host, port = parse_host_port(place, _DASK_PORT)
        if scheme.lower() not in ("tcp", "tls") or not host or not 0 < port < 65536:
            raise ValueError
    except ValueError:
        raise UsageError(
            f"--scheduler takes tcp://HOST:PORT, tls://HOST:PORT or a scheduler file, not {given!r}"
        ) from None
    scheme = scheme.lower()
    address = f"{scheme}://{unparse_host_port(host, port)}"
    security = _security(options, scheme)
    with ExitStack() as stack:
        try:
            client = stack.enter_context(own_client(address, security, _CONNECT_S))
        except (OSError, RuntimeError, MemoryError):
            raise AsrbatchError(_diagnose(address, host, port)) from None
        yield client


def _read_scheduler_file(path: str) -> str:
    """A scheduler that was started a moment ago may not have written it yet."""
    deadline = time.monotonic() + _CONNECT_S
    while True:
        try:
            with open(path, "rb") as file:
                return str(json.loads(file.read(1 << 24))["address"])
        except (OSError, ValueError, KeyError, TypeError) as error:
            if time.monotonic() > deadline:
                cause = getattr(error, "strerror", None) or "it holds no address"
                raise UsageError(
                    f"--scheduler {path}: {cause}; give the file that "
                    "`dask scheduler --scheduler-file` writes, or an address"
                ) from None
        time.sleep(0.1)


def _security(options: WorkerOptions, scheme: str) -> Security:
    """The options' keys, or else those in Dask's own configuration."""
    fields = {
        "tls_ca_file": "tls_ca_file",
        "tls_cert": "tls_client_cert",
        "tls_key": "tls_client_key",
    }
    paths = {}
    for name, field in fields.items():
        if path := getattr(options, name):
            paths[field] = os.path.expanduser(path)
            if not os.path.isfile(paths[field]):
                raise UsageError(f"{flag(name)} is not a file; check the path")
    if paths and scheme != "tls":
        raise UsageError("the --tls options need a tls:// address; tcp:// is not encrypted")
    security = Security(**paths)
    try:
        context = security.get_connection_args("client")["ssl_context"]
    except OSError as error:
        raise UsageError(
            f"the TLS files cannot be used ({getattr(error, 'reason', None) or error}); "
            "give PEM files, and the key that belongs to the certificate"
        ) from None
    if scheme == "tls" and context is None:
        raise UsageError(
            "a tls:// scheduler needs a key; give --tls-ca-file, --tls-cert, --tls-key"
        )
    return security


def _diagnose(address: str, host: str, port: int) -> str:
    try:
        socket.create_connection((host, port), timeout=2).close()
    except OSError as error:
        cause = error.strerror or "timed out"
        return f"no scheduler answers at {address} ({cause}); check the address, and that it runs"
    if address.startswith("tls://"):
        return (
            f"the TLS handshake with {address} was refused; "
            "check that --tls-ca-file, --tls-cert and --tls-key are those of this scheduler"
        )
    return (
        f"{address} refused this client, or is no Dask scheduler; "
        "if it uses TLS, give a tls:// address with --tls-ca-file, --tls-cert and --tls-key"
    )
