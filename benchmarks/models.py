"""The models' front ends beside transformers' extractors, and the command beside `datasets.map`.

The extractors get the same float32 speech, a clip a call, and are timed in CPU seconds with one
thread.
"""

import sys
import time
from collections.abc import Callable, Iterator
from functools import partial

import datasets
import numpy as np
import torch
import transformers
from threadpoolctl import threadpool_limits

from asrbatch.features.options import FRONT_ENDS
from asrbatch.options import take
from asrbatch.presets import PRESETS
from benchmarks import inputs
from benchmarks.harness import ROOT, Bench, Row, time_command
from benchmarks.parquet import packed
from benchmarks.runs import last_out, megabytes, run_command

_MINUTES, _JOB_HOURS = 20, 3
# A preset, its model in transformers, mel bins, and seconds in a clip.
_CASES = [
    ("whisper", "Whisper", 80, 30),
    ("whisper", "Whisper", 128, 30),
    ("whisper", "Whisper", 80, 6),
    ("nemo", "Parakeet", 80, 12),
    ("w2v-bert", "SeamlessM4T", 80, 12),
]


def measure(bench: Bench) -> Iterator[Row]:
    torch.set_num_threads(1)
    with threadpool_limits(1):
        yield from (_beside_transformers(bench, *case) for case in _CASES)
    clips = _clips(bench, 12)
    times = (_time(FRONT_ENDS["logmel"](fft_length=n).compute, clips) for n in (400, 512))
    yield Row("logmel with a 400-point FFT", *times, "with 512 points")
    yield from _beside_datasets(bench)


def _beside_transformers(bench: Bench, preset: str, model: str, bins: int, seconds: int) -> Row:
    kind = FRONT_ENDS[PRESETS[preset]["features"]]
    front_end = kind(**take(kind, PRESETS[preset] | {"num_mel_bins": bins}))
    name, clips = f"{model}FeatureExtractor", _clips(bench, seconds)
    extract = partial(getattr(transformers, name)(feature_size=bins), sampling_rate=inputs.RATE)
    ours, theirs = _time(front_end.compute, clips), _time(extract, clips / np.float32(32768))
    size = f"{len(clips) * seconds / 60:.3g} min of {seconds} s clips"
    return Row(f"{preset}, {bins} bins, {size}", ours, theirs, name)


def _clips(bench: Bench, seconds: int) -> np.ndarray:
    count = max(1, round(_MINUTES * 60 * bench.scale / seconds))
    return np.resize(inputs.speech(), (count, seconds * inputs.RATE)).astype(np.float32)


def _time(compute: Callable[[np.ndarray], object], clips: np.ndarray) -> float:
    compute(clips[0])
    times = []
    for _ in range(3):
        start = time.process_time()
        for clip in clips:
            compute(clip)
        times.append(time.process_time() - start)
    return min(times)


def _beside_datasets(bench: Bench) -> Iterator[Row]:
    datasets.disable_progress_bars()
    shards = packed(inputs.corpus(bench, _JOB_HOURS, seconds=6, suffix="flac"))
    ours = run_command(bench, shards, "--preset=whisper", "--workers=2")
    our_disk, cache = megabytes(last_out(bench)), bench.scratch()
    command = [sys.executable, "-m", "benchmarks.whisper_job", shards, cache]
    peer = time_command(command, cwd=ROOT, HF_HUB_OFFLINE="1")
    name = f"Whisper's features from {_JOB_HOURS * bench.scale:g} h of 2 to 10 s FLAC in Parquet"
    yield Row(name, ours.seconds, peer.seconds, "datasets.map", note="each in two processes")
    mapped = sum(path.stat().st_size for path in cache.rglob("cache-*.arrow")) / 1e6
    note = "not counting the Arrow copy of the audio that `datasets` also makes"
    yield Row("Their size on disk", our_disk, mapped, "datasets.map", "MB", note)
