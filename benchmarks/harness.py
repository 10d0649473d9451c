"""Times commands and calls, and describes one comparison."""

import os
import shutil
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import psutil

ROOT = Path(__file__).resolve().parent.parent
TOOLS = Path(os.environ.get("ASRBATCH_TOOLS", ROOT / ".tools"))
REAL_DATA = Path(os.environ.get("ASRBATCH_DATA", ROOT.parent / "shared" / "data"))
ASRBATCH = str(Path(sys.executable).with_name("asrbatch"))


@dataclass
class Row:
    """One measurement, beside its peer's from the same run. Less is better in every unit."""

    name: str
    ours: float
    peer: float | None = None
    peer_name: str = ""
    unit: str = "s"
    note: str = ""


@dataclass
class Bench:
    folder: Path  # generated inputs stay here between areas and runs
    scale: float = 1.0  # multiplies input sizes

    def scratch(self, name: str = "out") -> Path:
        """A path with nothing at it."""
        path = self.folder / "scratch" / name
        shutil.rmtree(path, ignore_errors=True)
        path.parent.mkdir(parents=True, exist_ok=True)
        return path


class Timing(NamedTuple):
    seconds: float
    client_mb: float  # peak resident memory of the command's own process
    worker_mb: float  # and of the largest process below it


def warm(paths: Iterable[Path]) -> None:
    """Read files into the page cache, so that a peer that runs only once has them there too."""
    for path in filter(Path.is_file, paths):
        with open(path, "rb") as source, open(os.devnull, "wb") as nowhere:
            shutil.copyfileobj(source, nowhere)


def best_of(action: Callable[[], object], repeats: int = 3) -> float:
    """The shortest wall time of `action`, in seconds."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        action()
        times.append(time.perf_counter() - start)
    return min(times)


def time_command(
    command: str | Sequence[object], cwd: Path | None = None, **environment: str
) -> Timing:
    """Run an argument list, or a bash line with Kaldi on PATH. It must succeed."""
    shell = ["bash", "-e", "-o", "pipefail", "-c"]
    words = [*shell, command] if isinstance(command, str) else list(map(str, command))
    path = f"{os.environ['PATH']}:{TOOLS / 'kaldi' / 'bin'}"
    os.sync()  # so that an earlier command's unwritten pages are not charged to this one
    start = time.perf_counter()
    process = subprocess.Popen(
        words,
        cwd=cwd,
        env={**os.environ, "PATH": path, **environment},
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
    )
    peaks: dict[int, float] = {}
    done = threading.Event()
    watcher = threading.Thread(target=_watch_memory, args=(process.pid, peaks, done))
    watcher.start()
    errors = process.communicate()[1]
    seconds = time.perf_counter() - start
    done.set()
    watcher.join()
    if process.returncode:
        raise RuntimeError(f"{command} failed:\n{errors.decode(errors='replace')[-2000:]}")
    return Timing(seconds, peaks.pop(process.pid, 0), max(peaks.values(), default=0))


def _watch_memory(root: int, peaks: dict[int, float], done: threading.Event) -> None:
    """Follow each process's high-water mark, which Linux keeps between our samples."""
    while not done.wait(0.2):
        with suppress(psutil.Error, OSError, IndexError):
            for pid in [root, *(child.pid for child in psutil.Process(root).children(True))]:
                status = Path(f"/proc/{pid}/status").read_text()
                peaks[pid] = int(status.split("VmHWM:")[1].split()[0]) * 1024 / 1e6
