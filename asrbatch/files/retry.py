"""Retries transient faults. Retries can be cancelled, so that Ctrl-C does not wait for them."""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

from asrbatch.errors import AsrbatchError
from asrbatch.files.clients import filesystem, require_container
from asrbatch.files.faults import (
    ABOUT_ONE_FILE,
    Fault,
    classify_local,
    classify_remote,
    http_status,
    storage_error,
)
from asrbatch.files.urls import is_s3, is_url, without_secrets
from asrbatch.files.waits import Wait, stall_seconds

T = TypeVar("T")

RETRY_DELAYS_S = (0.25, 0.5, 1, 2, 4, 8, 8, 8, 15, 15)
# A store that is just coming back may deny a key, a bucket or a file that it does have.
_RECHECKS_S = (0.5, 1, 2)
_REQUESTS_AT_ONCE = 32
_ITEMS_QUEUED = 1000

_last_read: dict[tuple[int, str], str] = {}  # for each client and bucket
_given_up: ContextVar[threading.Event | None] = ContextVar("given_up", default=None)


def retrying(location: str, action: Callable[[], T]) -> T:
    """Run `action`, which touches `location`, and again after each transient fault."""
    with Wait(location):
        return _retrying(location, action)


def _retrying(location: str, action: Callable[[], T]) -> T:
    remote, faults, rechecks = is_url(location), 0, 0
    while True:
        try:
            return action()
        except (AsrbatchError, MemoryError):
            raise
        except Exception as error:
            if remote:
                fault = classify_remote(error)
            elif isinstance(error, OSError):
                fault = classify_local(error)
            else:
                raise
            if not faults:
                deadline = time.monotonic() + 2 * stall_seconds()
            # An attempt may take long to fail, so the clock sets the limit as well as the count.
            in_time = time.monotonic() < deadline
            transient = fault is Fault.TRANSIENT and faults < len(RETRY_DELAYS_S) and in_time
            recheck = fault is not Fault.TRANSIENT and remote and faults
            if transient and _pause(RETRY_DELAYS_S[faults]):
                faults += 1
            elif recheck and rechecks < len(_RECHECKS_S) and _pause(_RECHECKS_S[rechecks]):
                rechecks += 1
            elif fault is not Fault.ONE_FILE:
                # Without the cause, whose text may hold the URL's secrets.
                raise storage_error(location, error) from (None if remote else error)
            elif remote:
                kind = type(error) if isinstance(error, ABOUT_ONE_FILE) else FileNotFoundError
                raise kind(without_secrets(location)) from None
            else:
                raise


def call_remote(url: str, action: Callable[[Any, str], T]) -> T:
    """Run `action(file system, path)` for a URL, with retries."""

    def act() -> T:
        fs, path = filesystem(url)
        try:
            return action(fs, path)
        except Exception as error:
            if classify_remote(error) is Fault.ONE_FILE or http_status(error) == 404:
                require_container(url, fs, path)
            raise

    return retrying(url, act)


def call_on_file(url: str, action: Callable[[Any, str], T]) -> T:
    """`call_remote` for an action that reads one file, which may be missing."""
    if not is_s3(url):
        return call_remote(url, action)

    def act(fs: Any, path: str) -> T:
        bucket = id(fs), path.partition("/")[0]
        try:
            result = action(fs, path)
        except PermissionError:
            # To keys that may read but not list, S3 denies a missing file.
            if _last_read.get(bucket, path) != path and _only_reads(fs, path, _last_read[bucket]):
                raise FileNotFoundError(path) from None
            raise
        _last_read[bucket] = path
        return result

    return call_remote(url, act)


def _only_reads(fs: Any, path: str, readable: str) -> bool:
    bucket, _, key = path.partition("/")
    try:
        fs.call_s3("list_objects_v2", Bucket=bucket, Prefix=key, MaxKeys=1, **fs.req_kw)
    except PermissionError:
        return bool(fs.info(readable))  # which raises if the keys have lost their rights
    return False


@contextmanager
def retrying_until(given_up: threading.Event | None) -> Iterator[None]:
    """Within the block, no fault is retried once `given_up` is set."""
    token = _given_up.set(given_up)
    try:
        yield
    finally:
        _given_up.reset(token)


def _pause(seconds: float) -> bool:
    """Wait before a retry. Return False if retries were cancelled."""
    if given_up := _given_up.get():
        return not given_up.wait(seconds)
    time.sleep(seconds)
    return True


def at_once(action: Callable[[Any], Any], items: Sequence[Any]) -> Iterator[Any]:
    """A threaded `map` for actions that wait on storage. The first failure ends it."""
    given_up = threading.Event()
    threads = ThreadPoolExecutor(_REQUESTS_AT_ONCE, initializer=_given_up.set, initargs=(given_up,))
    try:
        for start in range(0, len(items), _ITEMS_QUEUED):
            yield from threads.map(action, items[start : start + _ITEMS_QUEUED])
    finally:
        given_up.set()
        threads.shutdown(cancel_futures=True)
