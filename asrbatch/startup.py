"""Speeds up the processes that are asrbatch's own: the command and its workers."""

import gc
import os


def trim_start_up() -> None:
    """Call it before any heavy import, and never in a user's own process."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Imports make many objects and no garbage, and the work itself makes few cycles.
    gc.set_threshold(50_000, 20, 100)
    # Once glibc has freed a block this large, it keeps freed buffers for reuse. Faulting fresh
    # pages in for each utterance costs as much as the FFT.
    bytes(31 << 20)
