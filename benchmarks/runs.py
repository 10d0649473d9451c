"""Times `asrbatch run` and `asrbatch.run`, each in a new process with start-up included."""

import sys
from pathlib import Path

from benchmarks.harness import ASRBATCH, Bench, Timing, time_command
from benchmarks.inputs import kaldi_dir


def run_command(bench: Bench, corpus: object, *options: str, repeats: int = 3) -> Timing:
    """The quickest of `repeats` runs, each into an empty OUT. The last one's is `last_out`."""
    return min(
        time_command([ASRBATCH, "run", corpus, bench.scratch(), *options]) for _ in range(repeats)
    )


def run_python(bench: Bench, corpus: object, repeats: int = 3, **options: object) -> Timing:
    call = f"import asrbatch, sys; asrbatch.run(*sys.argv[1:], **{options!r})"
    return min(
        time_command([sys.executable, "-c", call, corpus, bench.scratch()]) for _ in range(repeats)
    )


def last_out(bench: Bench) -> Path:
    return bench.folder / "scratch" / "out"


def wav_lines(corpus: Path, template: str = "{}") -> list[str]:
    """Kaldi's wav.scp for a generated corpus, with each path put into `template`."""
    pairs = (line.split() for line in (kaldi_dir(corpus) / "wav.scp").read_text().splitlines())
    return [f"{id} {template.format(path)}" for id, path in pairs]


def megabytes(folder: Path) -> float:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file()) / 1e6
