"""The feature kernel on one core, beside Kaldi's programs and Lhotse's extractor.

Kaldi reads WAV from the page cache and writes to /dev/null, and its start-up is subtracted.
The others get arrays, a clip a call. All but the start-up rows are CPU time, user and system.
"""

import importlib.util
import os
import resource
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import soundfile

from asrbatch.features.options import FRONT_ENDS
from asrbatch.options import flag, spell
from benchmarks import inputs
from benchmarks.harness import ROOT, Bench, Row, best_of, time_command

FBANK_80 = {"num_mel_bins": 80}
# Mixes at which we do the most work for each unit of Kaldi's.
HARD_MIXES = [
    ("mfcc", {"num_mel_bins": 120, "num_ceps": 120, "subtract_mean": True}),
    ("mfcc", {"round_to_power_of_two": False}),
    ("mfcc", {"round_to_power_of_two": False, "sample_frequency": 44100}),
    ("mfcc", {"sample_frequency": 8000}),
    ("mfcc", {"sample_frequency": 48000}),
    ("mfcc", {"frame_length": 1024, "frame_shift": 256}),
    ("fbank", {"use_log_fbank": False, "use_power": False, "raw_energy": False}),
    ("spectrogram", {}),
    ("spectrogram", {"subtract_mean": True}),
    ("spectrogram", {"return_raw_fft": True}),
]
AVX2 = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma,+bmi,+bmi2"}
_ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}


def measure(bench: Bench) -> Iterator[Row]:
    hour = inputs.corpus(bench, 1)
    hours = f"{bench.scale:g} h"
    plain = _compare(f"MFCC kernel, {hours} of 12 s clips", hour, "mfcc")
    yield plain
    dithered = _compare("MFCC kernel with dither", hour, "mfcc", dither=1)
    dithered.note = f"{dithered.ours / plain.ours:.2f} times our time without dither"
    yield dithered
    if "avx2" in _cpu_flags():
        script = f"from benchmarks import kernel; print(kernel.time_ours({str(hour)!r}, 'mfcc'))"
        seconds = float(_python(script, **AVX2))
        yield Row("MFCC kernel, AVX2 only", seconds, plain.peer, plain.peer_name)
    yield _compare("MFCC kernel, 1 s clips", inputs.corpus(bench, 0.5, seconds=1), "mfcc")
    yield _compare("MFCC kernel, 10 min clips", inputs.corpus(bench, 1, seconds=600), "mfcc")

    yield _compare("fbank-80 kernel", hour, "fbank", **FBANK_80)
    if importlib.util.find_spec("lhotse"):
        options = {"snip_edges": False, "high_freq": -400, "sample_scale": 2.0**-15}
        ours = time_ours(hour, "fbank", **FBANK_80, **options)
        yield Row("fbank-80 kernel, Lhotse's settings", ours, _time_lhotse(hour), "Lhotse")

    for kind, options in HARD_MIXES:
        corpus = inputs.corpus(bench, 0.25, rate=int(options.get("sample_frequency", 16000)))
        yield _compare(f"{kind} kernel {_flags(options)}".strip(), corpus, kind, **options)

    script = "import asrbatch; asrbatch.Mfcc().compute([0] * 16000)"
    start = partial(_python, script, NUMBA_CACHE_DIR=str(bench.scratch("numba")))
    yield Row("Python's start to the first MFCC, compiling", best_of(start, 1))
    yield Row("Python's start to the first MFCC, cached", best_of(start))


def time_ours(corpus: Path | str, kind: str, **options: float) -> float:
    return time_calls(FRONT_ENDS[kind](**{"dither": 0} | options).compute, corpus, "int16", 5)


def _compare(name: str, corpus: Path, kind: str, **options: float) -> Row:
    program, scp = f"compute-{kind}-feats", inputs.kaldi_dir(corpus) / "wav.scp"
    command = f"{program} {_flags({'dither': 0} | options)} scp:{scp} ark:/dev/null"
    theirs = time_kaldi(command) - time_kaldi(f"{program} --help")
    return Row(name, time_ours(corpus, kind, **options), theirs, program)


def time_kaldi(command: str) -> float:
    return _least_time(lambda: time_command(command, **_ONE_THREAD), _children_time, 3)


def _children_time() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def _least_time(action: Callable[[], object], clock: Callable[[], float], repeats: int) -> float:
    times = []
    for _ in range(repeats):
        start = clock()
        action()
        times.append(clock() - start)
    return min(times)


def _time_lhotse(corpus: Path) -> float:
    import lhotse
    import torch

    torch.set_num_threads(1)
    extract = lhotse.Fbank().extract
    return time_calls(lambda clip: extract(clip, inputs.RATE), corpus, "float32", 3)


def time_calls(
    compute: Callable[[np.ndarray], object], corpus: Path | str, dtype: str, repeats: int
) -> float:
    clips = [soundfile.read(path, dtype=dtype)[0] for path in sorted(Path(corpus).rglob("*.wav"))]
    compute(clips[0])

    def compute_all() -> None:
        for clip in clips:
            compute(clip)

    return _least_time(compute_all, time.process_time, repeats)


def _flags(options: dict[str, float]) -> str:
    return " ".join(f"{flag(name)}={spell(value)}" for name, value in options.items())


def _python(script: str, **environment: str) -> bytes:
    command = [sys.executable, "-c", script]
    return subprocess.check_output(command, cwd=ROOT, env=os.environ | environment)


def _cpu_flags() -> list[str]:
    path = Path("/proc/cpuinfo")
    return path.read_text().split() if path.exists() else []
