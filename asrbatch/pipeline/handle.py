"""A submitted job, as its user sees it. Everything it knows, it reads from the job's OUT."""

import asyncio
import html
import sys
import threading
import time
import warnings
from collections.abc import Generator
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from asrbatch import files
from asrbatch.errors import AsrbatchError, SkippedWarning, redact
from asrbatch.phrases import table
from asrbatch.pipeline.api import excess_skips
from asrbatch.pipeline.options import RunOptions
from asrbatch.store.generation import open_generation
from asrbatch.store.lease import ACTIVE, declare_dead, latest_run, request_cancel
from asrbatch.store.summary import describe_progress, summary_rows

if TYPE_CHECKING:
    from asrbatch.reading.dataset import Dataset

_POLL_S = 0.25


class JobHandle:
    def __init__(self, out: str, token: str, options: RunOptions | None = None) -> None:
        self.out, self._storage = out, files.KeptOptions(out)
        self._token, self._options = token, options or RunOptions()
        self._ended: dict[str, Any] | None = None
        self._watched_in_cell: int | None = None

    def _run(self) -> dict[str, Any]:
        run = self._ended or latest_run(self.out, self._token)
        if run is None:
            raise AsrbatchError(f"{self.out} no longer knows this job; submit it again")
        if run["state"] not in ACTIVE and not self._ended:
            if run["state"] == "died":
                declare_dead(self.out, self._token)
            self._ended = run
        return run

    @property
    def status(self) -> str:
        """queued, running, finished, failed, cancelled, stopped (by Ctrl-C) or died."""
        return self._run()["state"]

    @property
    def progress(self) -> dict[str, Any]:
        """The `stage` and, from computing on, utterances `done` of `total`, and `seconds`."""
        return self._run()["progress"]

    def done(self) -> bool:
        return self.status not in ACTIVE

    def cancel(self, timeout: float | None = 30) -> bool:
        """Stop the job, keeping its finished parts. False if it had ended, or is still stopping."""
        if not self.done():
            request_cancel(self.out, self._token)
        return self._wait(timeout)["state"] == "cancelled"

    def result(self, timeout: float | None = None) -> "Dataset":
        """Wait for the job and open its OUT, or raise why it did not finish."""
        from asrbatch.reading.dataset import Dataset

        run = self._wait(timeout)
        if run["state"] in ACTIVE:
            raise TimeoutError(f"the job is still {run['state']} after {timeout:g} s")
        if run["state"] != "finished":
            advice = run["cause"] or "submit it again to resume where it stopped"
            raise AsrbatchError(f"the job in {self.out} is unfinished ({run['state']}): {advice}")
        generation = open_generation(self.out)
        if excess := excess_skips(self._options, generation):
            warnings.warn(excess, SkippedWarning, stacklevel=2)
        return Dataset(replace(generation, storage=self._storage))

    def __await__(self) -> Generator[Any, None, "Dataset"]:
        while not self.done():
            yield from asyncio.sleep(_POLL_S).__await__()
        return (yield from asyncio.to_thread(self.result).__await__())

    def _wait(self, timeout: float | None) -> dict[str, Any]:
        deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
        while (run := self._run())["state"] in ACTIVE and time.monotonic() < deadline:
            time.sleep(_POLL_S)
        return run

    def watch(self) -> None:
        """In a notebook, show the job's progress in the current cell until it ends."""
        ipython: Any = sys.modules.get("IPython")
        shell = ipython and ipython.get_ipython()
        if not hasattr(shell, "kernel") or self._watched_in_cell == shell.execution_count:
            return
        self._watched_in_cell = shell.execution_count
        shown = self._bundle()
        cell = ipython.display.display(shown, raw=True, display_id=True)

        def refresh(shown: dict[str, str] = shown) -> None:
            going = True
            while going:
                going = self._wait(2 * _POLL_S)["state"] in ACTIVE
                if (latest := self._bundle()) != shown:
                    cell.update(shown := latest, raw=True)

        threading.Thread(target=refresh, daemon=True).start()

    def _ipython_display_(self) -> None:
        if hasattr(sys.modules["IPython"].get_ipython(), "kernel"):
            self.watch()
        else:
            print(self)

    def _bundle(self) -> dict[str, str]:
        return {"text/plain": repr(self), "text/html": self._repr_html_()}

    def _repr_html_(self) -> str:
        run = self._run()
        progress, bar = run["progress"], ""
        if run["state"] in ACTIVE:
            done, total = int(progress.get("done", 0)), int(progress.get("total", 0))
            bar = f'<progress value="{done}" max="{total}">' if total else "<progress>"
            bar += "</progress> "
        details = run["cause"] or ""
        if run["state"] == "finished":
            details = redact(table(summary_rows(open_generation(self.out))))
        line = html.escape(self._describe(run))
        # The classes keep Jupyter from typesetting text between dollar signs.
        return (
            f'<div class="tex2jax_ignore mathjax_ignore">{bar}{line}'
            f"<pre>{html.escape(details)}</pre></div>"
        )

    def _describe(self, run: dict[str, Any]) -> str:
        running = run["state"] == "running" and run["progress"]
        doing = f" ({describe_progress(run['progress'])})" if running else ""
        return redact(f"asrbatch job in {self.out}: {run['state']}{doing}")

    def __repr__(self) -> str:
        return f"<{self._describe(self._run())}>"
