"""Keep C libraries from printing.

mpg123 complains about many MP3s that it decodes well, and libsndfile has no setting to stop it.
glibc documents `stderr` as a variable that may be assigned. Python writes to the descriptor
instead, so its messages, from any thread, still appear. Other C libraries are left as they are.
"""

import ctypes
import os
import threading
from functools import cache


@cache
def _streams() -> tuple[ctypes.c_void_p, int | None, int | None]:
    """The variable, its usual value, and a stream that goes nowhere."""
    libc = ctypes.CDLL(None)
    if hasattr(libc, "gnu_get_libc_version"):
        libc.fopen.restype = ctypes.c_void_p
        variable = ctypes.c_void_p.in_dll(libc, "stderr")
        return variable, variable.value, libc.fopen(os.devnull.encode(), b"we") or variable.value
    return ctypes.c_void_p(), None, None


class _Quiet:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._users = 0

    def __enter__(self) -> None:
        self._count(+1)

    def __exit__(self, *_: object) -> None:
        self._count(-1)

    def _count(self, change: int) -> None:
        with self._lock:
            variable, usual, nowhere = _streams()
            self._users += change
            variable.value = nowhere if self._users else usual


quiet_libraries = _Quiet()
