"""Where a job runs."""

from dataclasses import dataclass

from asrbatch.errors import UsageError
from asrbatch.options import convert_fields, flag, option

MAX_LOCAL_WORKERS = 1024


@dataclass(frozen=True, kw_only=True)
class WorkerOptions:
    workers: int | None = option(None, "local worker processes (default: one per usable core)")
    scheduler: str | None = option(
        None, "use the running Dask scheduler at this address or in this scheduler file", "ADDRESS"
    )
    cluster: str | None = option(None, "start the batch cluster in this file", "FILE.yaml")
    tls_ca_file: str | None = option(None, "the authority that signed the scheduler", "FILE")
    tls_cert: str | None = option(None, "this client's certificate, for --scheduler", "FILE")
    tls_key: str | None = option(None, "its key, unless the certificate's file holds it", "FILE")
    worker_timeout: float | None = option(
        None,
        "fail after this long without any worker (default: 60 at the start and 300 later; "
        "no limit while batch jobs are queued)",
        "SECONDS",
    )

    def __post_init__(self) -> None:
        convert_fields(self)
        places = ("workers", "scheduler", "cluster")
        given = [flag(name) for name in places if getattr(self, name) is not None]
        if len(given) > 1:
            raise UsageError(f"{' and '.join(given)} each say where to run; give only one")
        if self.workers is not None and not 1 <= self.workers <= MAX_LOCAL_WORKERS:
            raise UsageError(f"--workers takes 1 to {MAX_LOCAL_WORKERS}, not {self.workers}")
        if self.worker_timeout is not None and self.worker_timeout <= 0:
            raise UsageError(f"--worker-timeout takes seconds above 0, not {self.worker_timeout:g}")
        if self.tls_ca_file or self.tls_cert or self.tls_key:
            if self.scheduler is None:
                raise UsageError("the --tls options are for --scheduler; give it, or drop them")
            if not (self.tls_ca_file and self.tls_cert):
                raise UsageError("TLS needs both --tls-ca-file and --tls-cert; give the other too")

    @property
    def local(self) -> bool:
        return self.scheduler is None and self.cluster is None
