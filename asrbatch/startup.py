"""Speeds up the processes that are asrbatch's own: the command and its workers."""

import gc
import os

_own_pid = 0


def is_own_process() -> bool:
    """False in a user's process, and in one that a user's code has forked."""
    return _own_pid == os.getpid()


def trim_start_up() -> None:
    """Call it before any heavy import, and never in a user's own process."""
    global _own_pid
    _own_pid = os.getpid()
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Imports make many objects and no garbage, and the work itself makes few cycles.
    gc.set_threshold(50_000, 20, 100)
    # Once glibc has freed a block this large, it keeps freed buffers for reuse. Faulting fresh
    # pages in for each utterance costs as much as the FFT.
    bytes(31 << 20)
