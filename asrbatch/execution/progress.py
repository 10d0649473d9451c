"""Tells a frozen worker process from a slow one, by the CPU time that it uses.

A task may take any time. A thread of the worker reports whether the others have worked, and what
they wait for. Compiled code can keep that thread from running, so the parent looks too.
"""

import time
from typing import NamedTuple

from asrbatch.files.waits import Wait, cpu_seconds, longest_wait, stall_seconds

# In units of the stall limit.
SILENT_LIMIT = 4  # for a process that neither reports nor computes: it was stopped
IDLE_LIMIT = 20  # for one that reports, but whose task does nothing: a deadlock, or a dead mount
_REPORT_EVERY = 0.1
_LEAST_WORK_S = 1e-4
_LEAST_OVERDUE_S = 0.5  # or the reporting thread's own CPU time would pass for work


class Report(NamedTuple):
    worked: bool
    wait: tuple[str, float] | None


class Reporter:
    """In the worker process, on the only thread that runs while the task does nothing."""

    def __init__(self) -> None:
        self._before, self._reported_at = 0.0, time.monotonic()

    def due(self) -> Report | None:
        if time.monotonic() < self._reported_at + _REPORT_EVERY * stall_seconds():
            return None
        # Time that this thread spends between the two clocks makes the difference dip.
        others = max(self._before, time.process_time() - time.thread_time())
        worked = others - self._before > _LEAST_WORK_S
        self._before, self._reported_at = others, time.monotonic()
        return Report(worked, longest_wait())


class Watch:
    """In the parent, for one task. It adds up time slept, so that Ctrl-Z counts for nothing."""

    def __init__(self, pid: int, wait: Wait) -> None:
        self._pid, self._wait, self._stall = pid, wait, stall_seconds()
        self.name = f"worker process {pid}"
        self.idle = self._silent = self._unchecked = 0.0
        self._cpu = 0.0, 0.0
        wait.restart(self.name)

    def hear(self, report: Report) -> None:
        self._silent = 0
        if report.worked:
            self.idle = 0
        self._wait.restart(*report.wait or (self.name, self.idle))

    def is_frozen(self, slept: float) -> bool:
        self.idle, self._silent = self.idle + slept, self._silent + slept
        self._unchecked += slept
        if min(self.idle, self._unchecked) > self._stall / 4:
            (own, below), self._cpu, self._unchecked = self._cpu, cpu_seconds(self._pid), 0
            is_overdue = self._silent > max(self._stall / 4, _LEAST_OVERDUE_S)
            if is_overdue and self._cpu[0] != own:  # compiled code holds the GIL
                self.hear(Report(True, None))
            elif self._cpu[1] != below:
                self.idle = 0
        stopped = min(self.idle, self._silent) > self._stall * SILENT_LIMIT
        return stopped or self.idle > self._stall * IDLE_LIMIT

    def describe(self) -> str:
        awaited = "" if self._wait.what == self.name else f", waiting for {self._wait.what}"
        return f"no progress for {max(self.idle, self._stall * SILENT_LIMIT):.0f} s{awaited}"
