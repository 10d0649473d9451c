"""The headline: the whole command, start-up included, on two cores."""

import sys
from collections.abc import Iterator

from benchmarks import inputs
from benchmarks.harness import ASRBATCH, ROOT, Bench, Row, time_command, warm
from benchmarks.kaldi_jobs import run_kaldi
from benchmarks.runs import last_out, megabytes, run_command, run_python, wav_lines

KALDI = "Kaldi"
_HOURS = 40


def measure(bench: Bench) -> Iterator[Row]:
    yield from _start_up(bench)
    yield from _wav(bench)

    flac = inputs.corpus(bench, 12, suffix="flac")
    ours = run_command(bench, flac, "--dither=0").seconds
    peer = run_kaldi(bench, wav_lines(flac, "flac -c -d -s {} |"))[0].seconds
    yield Row("12 h of FLAC", ours, peer, KALDI, note="Kaldi reads `flac` pipes")

    wav = inputs.corpus(bench, 20)
    ours = run_command(bench, wav, "--preset=lhotse").seconds
    lhotse = [sys.executable, "-m", "benchmarks.lhotse_job", wav, bench.scratch("lhotse")]
    peer = time_command(lhotse, ROOT, OMP_NUM_THREADS="1").seconds
    yield Row("20 h of WAV to fbank-80 and statistics", ours, peer, "Lhotse")


def _start_up(bench: Bench) -> Iterator[Row]:
    for words in (["--help"], ["run", "--help"]):
        seconds = min(time_command([ASRBATCH, *words]).seconds for _ in range(5))
        yield Row(f"`asrbatch {' '.join(words)}`", seconds)
    minutes = inputs.corpus(Bench(bench.folder), 1 / 6)
    cache = str(bench.scratch("numba"))
    first = time_command([ASRBATCH, "run", minutes, bench.scratch()], NUMBA_CACHE_DIR=cache)
    yield Row("Ten minutes, the first run ever", first.seconds, note="compiles the kernels")
    yield Row("Ten minutes, command", run_command(bench, minutes).seconds)
    yield Row("Ten minutes, Python", run_python(bench, minutes).seconds)


def _wav(bench: Bench) -> Iterator[Row]:
    wav, name = inputs.corpus(bench, _HOURS), f"{_HOURS * bench.scale:g} h of WAV"
    lines = wav_lines(wav)
    kaldi, kaldi_folder = run_kaldi(bench, lines)
    kaldi_size = megabytes(kaldi_folder)
    python = run_python(bench, wav, dither=0)
    ours = run_command(bench, wav, "--dither=0")
    yield Row(f"{name}, command", ours.seconds, kaldi.seconds, KALDI)
    yield Row(f"{name}, Python", python.seconds, kaldi.seconds, KALDI)
    yield Row("Bytes on disk", megabytes(last_out(bench)), kaldi_size, KALDI, "MB")
    yield Row("Peak memory, client", ours.client_mb, unit="MB")
    yield Row("Peak memory, largest worker", ours.worker_mb, unit="MB")
    again = [ASRBATCH, "run", wav, last_out(bench), "--dither=0"]
    yield Row("The same job again, unchanged", min(time_command(again) for _ in range(3)).seconds)
    verify = min(time_command([ASRBATCH, "verify", last_out(bench)]) for _ in range(3))
    reread = "for ark in mfcc spliced; do for job in 0 1; do "
    reread += "compute-cmvn-stats ark:$ark$job.ark check$job & done; wait; done"
    warm(kaldi_folder.iterdir())
    peer = time_command(reread, kaldi_folder).seconds
    yield Row("`verify`", verify.seconds, peer, KALDI, note="Kaldi sums its archives again")
    lean = run_kaldi(bench, lines, store_spliced=False)[0]
    yield Row(f"{name}, Kaldi storing no spliced features", ours.seconds, lean.seconds, KALDI)

    wav = inputs.corpus(bench, _HOURS / 2)
    ours, dithered = run_command(bench, wav), run_kaldi(bench, wav_lines(wav), options="")[0]
    name = f"{_HOURS / 2 * bench.scale:g} h of WAV, default dither on both sides"
    yield Row(name, ours.seconds, dithered.seconds, KALDI)
