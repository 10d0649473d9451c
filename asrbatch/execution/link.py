"""Waits on a Dask client without ever hanging: a lost scheduler or no workers raise."""

import asyncio
import math
import time
from collections.abc import Callable, Coroutine
from concurrent.futures import CancelledError, Future
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any

from distributed import Client

from asrbatch.errors import AsrbatchError

FIRST_WORKER_S = 60
NEXT_WORKER_S = 300
_SILENCE_S = 120
_LOOK_EVERY_S = 0.2
_COUNT_EVERY_S = 1.0


class Link:
    """`patience` is how long to do without workers, at first and later. `watch` may raise."""

    def __init__(
        self, client: Client, patience: tuple[float, float], watch: Callable[[], None]
    ) -> None:
        self.client, self._patience, self._watch = client, patience, watch
        self.stopped = False
        self.threads = 0
        self._address = client.scheduler.address
        self._had_workers = False
        self._heard = self._manned = time.monotonic()
        self._counting = self.start(self._keep_counting())
        try:
            self.recount()
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._counting.cancel()

    def recount(self) -> None:
        self.wait(self._count())

    def start(self, coroutine: Coroutine) -> Future:
        """Run `coroutine` in the client's own loop, where the client's methods are awaitable."""
        try:
            loop: Any = self.client.loop
            return asyncio.run_coroutine_threadsafe(coroutine, loop.asyncio_loop)
        except (RuntimeError, AttributeError):  # a closed client has no loop
            coroutine.close()
            raise self.lost() from None

    def wait(self, coroutine: Coroutine) -> Any:
        finished: SimpleQueue = SimpleQueue()
        pending = self.start(coroutine)
        pending.add_done_callback(finished.put)
        try:
            return self.result(self.take(finished))
        finally:
            pending.cancel()

    def take(self, finished: SimpleQueue) -> Any:
        while True:
            self.check()
            with suppress(Empty):
                return finished.get(timeout=_LOOK_EVERY_S)

    def result(self, done: Future) -> Any:
        try:
            return done.result()
        except (CancelledError, OSError):
            self.check()
            raise self.lost() from None

    def lost(self) -> AsrbatchError:
        return AsrbatchError(
            f"the scheduler at {self._address} went away or dropped the job; "
            "once it is back, the same command takes the job up again"
        )

    def check(self) -> None:
        if self.stopped:
            raise InterruptedError("the workers were stopped")
        self._watch()
        if self.client.status != "running" or self._counting.done():
            raise self.lost()
        limit = self._patience[self._had_workers]
        if self._heard - self._manned > limit:
            raise AsrbatchError(
                f"the scheduler at {self._address} has had no worker for {limit:g} s; "
                "start some, or raise --worker-timeout"
            )

    async def _count(self) -> None:
        self.threads = sum((await self.client.nthreads()).values())
        self._heard = time.monotonic()
        if self.threads:
            self._manned, self._had_workers = self._heard, True

    async def _keep_counting(self) -> None:
        while True:
            await asyncio.sleep(_COUNT_EVERY_S)
            await asyncio.wait_for(self._count(), _SILENCE_S)


def patience_of(client: Client) -> tuple[float, float]:
    """Workers that a cluster has asked for, or will, may wait in a batch queue for hours."""
    cluster = client.cluster
    if getattr(cluster, "_adaptive", None):
        return math.inf, math.inf
    queued = hasattr(cluster, "job_cls") and cluster.plan
    return math.inf if queued else FIRST_WORKER_S, NEXT_WORKER_S
