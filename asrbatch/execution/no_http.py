"""A Dask scheduler and worker without HTTP servers.

Dask's own serve logs, metrics and tasks to anyone, without a key, even with no dashboard.
"""

import os
import threading
from typing import Any

import distributed

_CLOSING_S = 20


class Scheduler(distributed.Scheduler):
    def start_http_server(self, *_: Any, **__: Any) -> None:
        pass


class Worker(distributed.Worker):
    def start_http_server(self, *_: Any, **__: Any) -> None:
        pass

    async def close(self, *arguments: Any, **settings: Any) -> Any:
        # Dask's own exit can hang, and not every batch system kills what a job leaves behind.
        timer = threading.Timer(_CLOSING_S, os._exit, [1])
        timer.daemon = True
        timer.start()
        return await super().close(*arguments, **settings)
