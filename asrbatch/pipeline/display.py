"""Progress on stderr: a bar in a terminal, and plain lines anywhere else."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from asrbatch.store.summary import describe_progress

_SECONDS_BETWEEN_LINES = 10


@contextmanager
def showing_progress(quiet: bool) -> Iterator[Callable[[dict[str, Any]], None]]:
    if quiet:
        yield lambda progress: None
    elif sys.stderr.isatty():
        with _bar() as watch:
            yield watch
    else:
        yield _lines()


def _lines() -> Callable[[dict[str, Any]], None]:
    stage, printed_at = "", 0.0

    def watch(progress: dict[str, Any]) -> None:
        nonlocal stage, printed_at
        if progress["stage"] != stage or time.monotonic() > printed_at + _SECONDS_BETWEEN_LINES:
            stage, printed_at = progress["stage"], time.monotonic()
            print(describe_progress(progress), file=sys.stderr, flush=True)

    return watch


@contextmanager
def _bar() -> Iterator[Callable[[dict[str, Any]], None]]:
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn

    columns = (BarColumn(20), TextColumn("{task.description}"), TimeRemainingColumn())
    with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("starting", total=None)

        def watch(progress: dict[str, Any]) -> None:
            done, total = progress.get("done"), progress.get("total")
            bar.update(task, description=describe_progress(progress), completed=done, total=total)

        yield watch
