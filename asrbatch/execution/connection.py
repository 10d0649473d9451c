"""Waits on a Dask client. Dask's own waits never end if the scheduler or all workers are gone."""

import asyncio
import time
from collections.abc import Callable, Coroutine
from concurrent.futures import CancelledError, Future
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any

from distributed import Client

from asrbatch.errors import AsrbatchError
from asrbatch.files.waits import Wait, longest_wait, stall_seconds

_FIRST_WORKER_S = 60
_NEXT_WORKER_S = 300
_SILENT_SCHEDULER = 4  # times the stall limit
_POLL_S = 0.2
_COUNT_EVERY_S = 1.0


class Connection:
    """`timeout` is how long to do without any worker. `watch` is called often, and may raise."""

    def __init__(self, client: Client, timeout: float | None, watch: Callable[[], Any]) -> None:
        self.client, self._timeout, self._watch = client, timeout, watch
        self.stopped = False
        self.threads = 0
        self._paused = False
        self._result_at = time.monotonic()
        self._address = client.scheduler.address
        self._limit = timeout or _FIRST_WORKER_S
        self._counted_at = self._had_workers_at = time.monotonic()
        self._counting = self.start(self._keep_counting())

    def close(self) -> None:
        self._counting.cancel()

    def start(self, coroutine: Coroutine) -> Future:
        """Run `coroutine` in the client's own loop, where the client's methods are awaitable."""
        try:
            loop: Any = self.client.loop
            return asyncio.run_coroutine_threadsafe(coroutine, loop.asyncio_loop)
        except (RuntimeError, AttributeError):  # a closed client has no loop
            coroutine.close()
            raise self._lost() from None

    def wait(self, coroutine: Coroutine) -> Any:
        finished: SimpleQueue = SimpleQueue()
        pending = self.start(coroutine)
        pending.add_done_callback(finished.put)
        try:
            return self.next_finished(finished).result()
        finally:
            pending.cancel()

    def next_finished(self, finished: SimpleQueue) -> Future:
        """The next of the started coroutines whose futures put themselves in `finished`."""
        while True:
            self.check()
            with suppress(Empty):
                done = finished.get(timeout=_POLL_S)
                if done.cancelled() or isinstance(done.exception(), CancelledError | OSError):
                    self.check()
                    raise self._lost()
                self._result_at = time.monotonic()
                return done

    def check(self) -> None:
        if self.stopped:
            raise InterruptedError("the workers were stopped")
        self._watch()
        if self.client.status != "running" or self._counting.done():
            raise self._lost()
        if self._counted_at - self._had_workers_at > self._limit:
            if self._paused:
                raise AsrbatchError(
                    f"Dask has paused every worker of {self._address} for {self._limit:g} s, for "
                    "lack of memory; give the workers more, then run the same command again"
                )
            raise AsrbatchError(
                f"the scheduler at {self._address} has had no worker for {self._limit:g} s; "
                "start some, or raise --worker-timeout"
            )

    def _lost(self) -> AsrbatchError:
        return AsrbatchError(
            f"the scheduler at {self._address} went away or dropped the job; "
            "once it is back, the same command resumes the job"
        )

    async def count_threads(self) -> None:
        self.threads = sum((await self.client.nthreads()).values())
        self._paused = bool(self.threads) and not await self.client.scheduler.ncores_running()
        if self.threads:
            self._limit = self._timeout or _NEXT_WORKER_S
        # Workers that the client's cluster has asked for may wait in a batch queue for hours.
        queued = not self._timeout and getattr(self.client.cluster, "requested", None)
        now = time.monotonic()
        if (self.threads or queued) and not self._paused:
            self._had_workers_at = now
        self._counted_at = now

    async def _keep_counting(self) -> None:
        stall, asked_at = stall_seconds(), time.monotonic()
        with Wait(None) as wait:
            while True:
                await asyncio.sleep(min(_COUNT_EVERY_S, stall / 4))
                with Wait(f"the scheduler at {self._address}"):
                    await asyncio.wait_for(self.count_threads(), _SILENT_SCHEDULER * stall)
                now = time.monotonic()
                if not self.threads or self._paused:
                    lack = "with free memory" if self._paused else "to join"
                    wait.restart(f"a worker {lack} at {self._address}", now - self._result_at)
                elif now < self._result_at + stall / 2:
                    wait.restart(None)
                elif now > asked_at + stall / 6:
                    wait.restart(*await self._longest_wait_of_workers(stall / 6))
                    asked_at = time.monotonic()

    async def _longest_wait_of_workers(self, timeout: float) -> tuple[str | None, float]:
        asking = self.client.run(longest_wait, on_error="ignore")
        try:
            waits = await asyncio.wait_for(asking, timeout)
        except TimeoutError:
            return f"a worker of {self._address} to answer", time.monotonic() - self._result_at
        named = [(f"{wait[0]} on worker {name}", wait[1]) for name, wait in waits.items() if wait]
        return max(named, key=lambda wait: wait[1], default=(None, 0))
