"""Retries transient faults. Retries can be cancelled, so that Ctrl-C does not wait for them."""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

from asrbatch.errors import AsrbatchError
from asrbatch.files.faults import (
    ABOUT_ONE_FILE,
    Fault,
    classify_local,
    classify_remote,
    storage_error,
)
from asrbatch.files.urls import filesystem, is_url, without_secrets

T = TypeVar("T")

RETRY_DELAYS_S = (0.25, 0.5, 1, 2, 4, 8, 8, 8, 15, 15)
_MIN_ATTEMPTS = 3
# A store that is just coming back may deny a key, a bucket or a file that it does have.
_RECHECKS_S = (0.5, 1, 2)
_REQUESTS_AT_ONCE = 32
_ITEMS_QUEUED = 1000

_given_up: ContextVar[threading.Event | None] = ContextVar("given_up", default=None)


def retrying(location: str, action: Callable[[], T]) -> T:
    """Run `action`, which touches `location`, and again after each transient fault."""
    remote, faults, rechecks = is_url(location), 0, 0
    while True:
        try:
            return action()
        except AsrbatchError:
            raise
        except Exception as error:
            if remote:
                fault = classify_remote(error)
            elif isinstance(error, OSError):
                fault = classify_local(error)
            else:
                raise
            if not faults:
                deadline = time.monotonic() + sum(RETRY_DELAYS_S)
            # A store's own client retries too, so the clock sets the limit as well as the count.
            in_time = faults < _MIN_ATTEMPTS or time.monotonic() < deadline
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
    return retrying(url, lambda: action(*filesystem(url)))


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
