"""Signs of life of a run on another host, whose clock may differ from ours by any amount."""

import errno
import ipaddress
import socket
import time
from contextlib import suppress
from functools import lru_cache
from urllib.parse import urlsplit

from asrbatch import files
from asrbatch.errors import StorageError

_CONNECT_S = 2
_ASK_AGAIN_S = 5
_MEASURE_AGAIN_S = 600


def age_in_store(location: str) -> float:
    """Seconds since the file was written, by the store's own clock."""
    lead = _lead_of_store(location.rpartition("/")[0], time.time() // _MEASURE_AGAIN_S)
    return time.time() + lead - files.modified(location)


@lru_cache(maxsize=64)
def _lead_of_store(folder: str, period: float) -> float:
    """Only a write shows a store's time. Who cannot write takes nothing over, and may guess."""
    probe = files.partial_name(files.join(folder, "clock"))
    try:
        files.write(probe, b"")
        return files.modified(probe) - time.time()
    except (StorageError, FileNotFoundError):
        return 0
    finally:
        files.discard(probe)


def refuses_connections(address: str, same_host: bool) -> bool:
    """Whether a scheduler is surely gone. One that this host cannot reach may still run."""
    place = urlsplit(address)
    if place.scheme not in ("tcp", "tls") or not place.hostname or not place.port:
        return False
    loopback = place.hostname == "localhost"
    with suppress(ValueError):
        loopback = ipaddress.ip_address(place.hostname).is_loopback
    if loopback and not same_host:
        return False
    return _refuses(place.hostname, place.port, time.monotonic() // _ASK_AGAIN_S)


@lru_cache(maxsize=64)
def _refuses(host: str, port: int, period: float) -> bool:
    try:
        socket.create_connection((host, port), _CONNECT_S).close()
    except OSError as error:
        return error.errno == errno.ECONNREFUSED
    return False
