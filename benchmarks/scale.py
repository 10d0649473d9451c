"""Very long and very many utterances: time, and each process's peak memory."""

import os
import sys
from collections.abc import Iterator
from pathlib import Path

import soundfile

from benchmarks import inputs
from benchmarks.harness import ASRBATCH, Bench, Row, Timing, time_command
from benchmarks.runs import last_out, run_command

_CLIP_S = 0.5
_PER_FOLDER = 1000
PLAN = """
import sys
from asrbatch.corpus.read import read_corpus
from asrbatch.pipeline.job import make_job
from asrbatch.pipeline.partition import partition
from asrbatch.pipeline.planning import make_plan

job = make_job(*sys.argv[1:], {})
plan = make_plan(job, read_corpus(job.corpus, job.reading).table, None, lambda *_: None)
partition(plan.utterances, plan.remaining(), 2, False)
"""


def _row(name: str, timing: Timing) -> Row:
    workers = f", largest worker {timing.worker_mb:.0f} MB" if timing.worker_mb else ""
    return Row(name, timing.seconds, note=f"client {timing.client_mb:.0f} MB{workers}")


def measure(bench: Bench) -> Iterator[Row]:
    seconds = 36000 * bench.scale
    long = inputs.corpus(Bench(bench.folder), seconds / 3600, seconds=seconds)
    yield _row(f"One recording of {seconds / 3600:g} h", run_command(bench, long, repeats=1))
    for count in (round(100_000 * bench.scale), round(1_000_000 * bench.scale)):
        corpus, name = _clips(bench, count), f"{count:,} clips"
        planning = [sys.executable, "-c", PLAN, corpus, bench.scratch()]
        yield _row(f"{name}, listing and planning", time_command(planning))
        yield _row(f"{name}, the whole command", run_command(bench, corpus, repeats=1))
        yield _row(f"{name}, again", time_command([ASRBATCH, "run", corpus, last_out(bench)]))
        opening = "import asrbatch, sys; len(asrbatch.open(sys.argv[1]))"
        opened = min(
            time_command([sys.executable, "-c", opening, last_out(bench)]) for _ in range(3)
        )
        yield Row(f"{name}, starting Python and opening", opened.seconds)
        yield Row(f"{name}, `report`", time_command([ASRBATCH, "report", last_out(bench)]).seconds)


def _clips(bench: Bench, count: int) -> Path:
    """Half-second clips with transcripts. A folder's are links to one file, to save disk."""
    folder = bench.folder / f"clips-{count}"
    length, words = int(_CLIP_S * inputs.RATE), inputs.words()
    for first in range(0, count, _PER_FOLDER):
        chapter = folder / f"{first // _PER_FOLDER:04d}" / "1"
        prefix = f"{chapter.parent.name}-1"
        if (chapter / f"{prefix}.trans.txt").exists():
            continue
        chapter.mkdir(parents=True, exist_ok=True)
        start = first % (len(inputs.speech()) - length)
        soundfile.write(chapter / ".clip.wav", inputs.speech()[start : start + length], inputs.RATE)
        lines = []
        for number in range(first, min(first + _PER_FOLDER, count)):
            id, word = f"{prefix}-{number % _PER_FOLDER:04d}", number * 5 % (len(words) - 5)
            if not (chapter / f"{id}.wav").exists():
                os.link(chapter / ".clip.wav", chapter / f"{id}.wav")
            lines.append(" ".join([id, *words[word : word + 5]]) + "\n")
        (chapter / f"{prefix}.trans.txt").write_text("".join(lines))
    return folder
