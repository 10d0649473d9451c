"""Very long and very many utterances: time, and each process's peak memory.

The sizes are 1, 3 and 10 million clips, which take 12 GB of disk.
"""

import json
import os
import sys
from collections.abc import Iterator
from pathlib import Path

import soundfile

from benchmarks import inputs
from benchmarks.harness import ASRBATCH, Bench, Row, Timing, time_command
from benchmarks.runs import last_out, run_command

_CLIP_S = 0.1
_PER_SPEAKER = 1000
_WORDS = 5
PLAN = """
import sys
from asrbatch.corpus.read import read_corpus
from asrbatch.execution import WorkerOptions, start_workers
from asrbatch.pipeline.job import make_job
from asrbatch.pipeline.partition import partition
from asrbatch.pipeline.planning import make_plan

job = make_job(*sys.argv[1:], {})
with start_workers(WorkerOptions()) as workers:
    plan = make_plan(job, read_corpus(job.corpus, job.reading).table, None, lambda *_: workers)
    partition(plan.utterances, plan.remaining(), workers, False)
"""


def _row(name: str, timing: Timing) -> Row:
    workers = f", largest worker {timing.worker_mb:,.0f} MB" if timing.worker_mb else ""
    return Row(name, timing.seconds, note=f"client {timing.client_mb:,.0f} MB{workers}")


def measure(bench: Bench) -> Iterator[Row]:
    seconds = 36000 * min(bench.scale, 1)
    long = inputs.corpus(Bench(bench.folder), seconds / 3600, seconds=seconds)
    yield _row(f"One recording of {seconds / 3600:g} h", run_command(bench, long, repeats=1))
    for millions in (1, 3, 10):
        count = max(_PER_SPEAKER, int(round(millions * bench.scale * 1e6, -3)))
        corpus, name = clips(bench, count), f"{count:,} clips"
        yield _row(f"{name}, the whole command", run_command(bench, corpus, repeats=1))
        out = last_out(bench)
        again = min(time_command([ASRBATCH, "run", corpus, out]) for _ in range(3))
        yield _row(f"{name}, again", again)
        if millions == 1:
            opening = "import asrbatch, sys; len(asrbatch.open(sys.argv[1]))"
            opened = min(time_command([sys.executable, "-c", opening, out]) for _ in range(3))
            yield Row(f"{name}, starting Python and opening", opened.seconds)
            yield Row(f"{name}, `report`", time_command([ASRBATCH, "report", out]).seconds)
        for form, write in _FORMS.items() if millions == 3 else ():
            planning = [sys.executable, "-c", PLAN, write(corpus), bench.scratch()]
            yield _row(f"{name}, planning {form}", time_command(planning))


def clips(bench: Bench, count: int) -> Path:
    """A folder like LibriSpeech's. All sizes link to the same speakers' folders."""
    folder = bench.folder / f"clips-{count}"
    folder.mkdir(exist_ok=True)
    for number in range(count // _PER_SPEAKER):
        if not (link := folder / f"{number:05d}").exists():
            link.symlink_to(_speaker(bench, number))
    return folder


def _speaker(bench: Bench, number: int) -> Path:
    """Clips with transcripts. They are hard links to one file, to save disk."""
    name = f"{number:05d}"
    chapter = bench.folder / "speakers" / name / "1"
    if (transcripts := chapter / f"{name}-1.trans.txt").exists():
        return chapter.parent
    chapter.mkdir(parents=True, exist_ok=True)
    length, words, first = int(_CLIP_S * inputs.RATE), inputs.words(), number * _PER_SPEAKER
    start = first % (len(inputs.speech()) - length)
    soundfile.write(clip := chapter / ".clip.wav", inputs.speech()[start:][:length], inputs.RATE)
    lines, present = [], set(os.listdir(chapter))
    for n in range(_PER_SPEAKER):
        id, word = f"{name}-1-{n:04d}", (first + n) * _WORDS % (len(words) - _WORDS)
        if f"{id}.wav" not in present:
            os.link(clip, f"{chapter}/{id}.wav")
        lines.append(" ".join([id, *words[word : word + _WORDS]]) + "\n")
    transcripts.write_text("".join(lines))
    return chapter.parent


def _utterances(folder: Path) -> Iterator[tuple[str, str, str, str]]:
    """The id, path, speaker and transcript of each of these clips."""
    for speaker in sorted(os.listdir(folder)):
        chapter = (folder / speaker / "1").resolve()
        for line in (chapter / f"{speaker}-1.trans.txt").read_text().splitlines():
            id, _, text = line.partition(" ")
            yield id, f"{chapter}/{id}.wav", speaker, text


def kaldi_directory(folder: Path) -> Path:
    data = folder.with_suffix(".kaldi")
    if not data.exists():
        (partial := folder.with_suffix(".partial")).mkdir(exist_ok=True)
        with (
            open(partial / "wav.scp", "w") as scp,
            open(partial / "utt2spk", "w") as speakers,
            open(partial / "text", "w") as texts,
        ):
            for id, path, speaker, text in _utterances(folder):
                scp.write(f"{id} {path}\n")
                speakers.write(f"{id} {speaker}\n")
                texts.write(f"{id} {text}\n")
        partial.rename(data)
    return data


def json_lines(folder: Path) -> Path:
    manifest = folder.with_suffix(".jsonl")
    if not manifest.exists():
        with open(partial := folder.with_suffix(".partial-jsonl"), "w") as file:
            for _, path, speaker, text in _utterances(folder):
                row = {"audio_filepath": path, "duration": _CLIP_S, "speaker": speaker}
                file.write(json.dumps(row | {"text": text}) + "\n")
        partial.rename(manifest)
    return manifest


_FORMS = {"the folder": Path, "a Kaldi directory": kaldi_directory, "JSON lines": json_lines}
