"""Ends the retries of other threads, so that Ctrl-C does not wait for a store that is down."""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

_REQUESTS_AT_ONCE = 32
_ITEMS_QUEUED = 1000

_given_up: ContextVar[threading.Event | None] = ContextVar("given_up", default=None)


@contextmanager
def retrying_until(given_up: threading.Event | None) -> Iterator[None]:
    """Within the block, a passing fault counts as lasting once `given_up` is set."""
    token = _given_up.set(given_up)
    try:
        yield
    finally:
        _given_up.reset(token)


def pause(seconds: float) -> bool:
    """Wait before a retry. False if nobody wants that retry any more."""
    if given_up := _given_up.get():
        return not given_up.wait(seconds)
    time.sleep(seconds)
    return True


def at_once(action: Callable[[Any], Any], items: Sequence[Any]) -> Iterator[Any]:
    """`map` for actions that wait on a store. The first failure ends it."""
    given_up = threading.Event()
    threads = ThreadPoolExecutor(_REQUESTS_AT_ONCE, initializer=_given_up.set, initargs=(given_up,))
    try:
        for start in range(0, len(items), _ITEMS_QUEUED):
            yield from threads.map(action, items[start : start + _ITEMS_QUEUED])
    finally:
        given_up.set()
        threads.shutdown(cancel_futures=True)
