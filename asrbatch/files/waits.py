"""What this process is waiting for, so that a long wait can be named."""

import math
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from asrbatch.errors import UsageError
from asrbatch.files.urls import without_secrets

_STALL_S = 30.0
_VARIABLE = "ASRBATCH_STALL_SECONDS"

_waits: dict["Wait", None] = {}
os.register_at_fork(after_in_child=_waits.clear)


def stall_seconds() -> float:
    """After this long without progress a wait is named. Every time limit is a multiple of it."""
    text = os.environ.get(_VARIABLE) or _STALL_S
    try:
        if 0 < float(text) < math.inf:
            return float(text)
    except ValueError:
        pass
    raise UsageError(f"{_VARIABLE} takes seconds above 0, not {text!r}")


class Wait:
    """For a `with` block. `what` is a location or a phrase, or None while nothing is awaited."""

    def __init__(self, what: str | None) -> None:
        self.restart(what)

    def restart(self, what: str | None, seconds: float = 0) -> None:
        self.what, self.since = what, time.monotonic() - seconds

    def __enter__(self) -> "Wait":
        _waits[self] = None
        return self

    def __exit__(self, *_: object) -> None:
        _waits.pop(self, None)


def longest_wait() -> tuple[str, float] | None:
    """What has been awaited longest, and for how many seconds, if that is long enough to name."""
    since, what = min(((w.since, w.what) for w in list(_waits) if w.what), default=(math.inf, ""))
    seconds = time.monotonic() - since
    return (without_secrets(what), seconds) if seconds >= stall_seconds() else None


def describe_wait() -> str | None:
    wait = longest_wait()
    return wait and f"waiting {wait[1]:.0f} s for {wait[0]}"


@contextmanager
def naming_waits(tell: Callable[[str], None]) -> Iterator[None]:
    """Within the block, `tell` hears of a long wait, and again for as long as it lasts."""
    ended, stall = threading.Event(), stall_seconds()

    def watch() -> None:
        while not ended.wait(stall / 30):
            if text := describe_wait():
                tell(text)
                ended.wait(stall)

    (watcher := threading.Thread(target=watch, daemon=True)).start()
    try:
        yield
    finally:
        ended.set()
        watcher.join()


def cpu_seconds(pid: int) -> tuple[float, float]:
    """Of a process, and of all those below it. While they grow, it is slow and not stuck."""
    import psutil

    with suppress(psutil.Error):
        process = psutil.Process(pid)
        times = process.cpu_times()
        below = sum(sum(child.cpu_times()[:4]) for child in process.children(recursive=True))
        return sum(times[:2]), sum(times[2:4]) + below
    return 0, 0
