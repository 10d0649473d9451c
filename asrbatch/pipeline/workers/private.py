"""A Dask scheduler and worker without HTTP servers.

Dask's own serve logs, metrics and tasks to anyone, without a key, even with no dashboard.
"""

from typing import Any

import distributed


class Scheduler(distributed.Scheduler):
    def start_http_server(self, *_: Any, **__: Any) -> None:
        pass


class Worker(distributed.Worker):
    def start_http_server(self, *_: Any, **__: Any) -> None:
        pass
