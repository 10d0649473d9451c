"""Where a job runs."""

from dataclasses import dataclass

from asrbatch.errors import UsageError
from asrbatch.options import convert_fields, flag, option

MAX_LOCAL_WORKERS = 1024


@dataclass(frozen=True, kw_only=True)
class WorkerOptions:
    workers: int | None = option(None, "local worker processes (default: one per core)")
    scheduler: str | None = option(None, "use this running Dask scheduler", "ADDRESS")
    cluster: str | None = option(None, "start the batch cluster in this file", "FILE.yaml")

    def __post_init__(self) -> None:
        convert_fields(self)
        places = ("workers", "scheduler", "cluster")
        given = [flag(name) for name in places if getattr(self, name) is not None]
        if len(given) > 1:
            raise UsageError(f"{' and '.join(given)} each say where to run; give only one")
        if self.workers is not None and not 1 <= self.workers <= MAX_LOCAL_WORKERS:
            raise UsageError(f"--workers takes 1 to {MAX_LOCAL_WORKERS}, not {self.workers}")

    @property
    def local(self) -> bool:
        return self.scheduler is None and self.cluster is None
