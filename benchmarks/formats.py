"""What it costs to turn each format into 16 kHz mono samples, on one core.

Kaldi reads the same files through the pipes that its recipes use, and Lhotse with `load_audio`
and its own resampler. The faster of the two is the peer, and the note gives both.
The last row is a whole command on two cores, start-up included.
"""

import os
import shlex
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
import soundfile

from asrbatch.audio import Span, decode_spans
from asrbatch.audio.byte_reader import open_file
from benchmarks.harness import ROOT, Bench, Row, best_of, time_command
from benchmarks.inputs import RATE, speech
from benchmarks.runs import run_command

SOX = "sox -V1 {} -t wav -r 16000 -c 1 -b 16 -e signed - |"
FLAC = "flac -c -d -s {} |"
FFMPEG = "ffmpeg -v error -nostdin -i {} -ar 16000 -ac 1 -f wav - |"
SAMPLE_S = 300  # of audio for each case
OPUS_JOB_HOURS = 2


class Case(NamedTuple):
    name: str
    suffix: str
    kaldi: str  # the entry in wav.scp
    rate: int = RATE
    encoding: str = ""  # FFmpeg's options
    seconds: float = 12
    speed: float = 1.0


OPUS = Case("Opus, 48 kHz", "opus", FFMPEG, 48000, "-b:a 32k")
CASES = [
    Case("WAV", "wav", "{}"),
    Case("WAV, 1 s clips", "wav", "{}", seconds=1),
    Case("WAV, 24-bit", "wav", SOX, encoding="-c:a pcm_s24le"),
    Case("WAV, float", "wav", SOX, encoding="-c:a pcm_f32le"),
    Case("WAV, stereo", "wav", SOX, encoding="-ac 2"),
    Case("WAV, 8 kHz", "wav", SOX, 8000),
    Case("WAV, 8 kHz mu-law", "wav", SOX, 8000, "-c:a pcm_mulaw"),
    Case("WAV, 44.1 kHz", "wav", SOX, 44100),
    Case("WAV, 48 kHz", "wav", SOX, 48000),
    Case("WAV, speed 0.9", "wav", "sox -V1 {} -t wav - speed 0.9 |", speed=0.9),
    Case(".pcm", "pcm", "sox -t s16 -r 16000 {} -t wav - |", encoding="-f s16le"),
    Case("SPHERE", "sph", SOX),
    Case("FLAC", "flac", FLAC),
    Case("FLAC, 1 s clips", "flac", FLAC, seconds=1),
    Case("FLAC, 5 min recordings", "flac", FLAC, seconds=300),
    Case("MP3, 48 kHz", "mp3", SOX, 48000, "-b:a 64k"),
    Case("Ogg Vorbis", "ogg", SOX),
    Case("Opus", "opus", FFMPEG, encoding="-b:a 32k"),
    OPUS,
    Case("M4A, 44.1 kHz", "m4a", FFMPEG, 44100, "-c:a aac"),
]


def measure(bench: Bench) -> Iterator[Row]:
    for case in CASES:
        paths = _make_clips(case, bench)
        hours = len(paths) * case.seconds / 3600
        with _one_core():
            ours = _time_ours(case, paths) / hours
            peers = {"Kaldi": _time_kaldi(case, paths) / hours}
            if case.suffix not in ("pcm", "sph", "m4a"):  # it needs other programs for these
                peers["Lhotse"] = _time_lhotse(case, paths) / hours
        fastest = min(peers, key=peers.__getitem__)
        note = ", ".join(f"{name} {cost:.3g}" for name, cost in peers.items())
        yield Row(case.name, ours, peers[fastest], fastest, "s per hour", note)
    yield _opus_job(bench)


def _opus_job(bench: Bench) -> Row:
    clips = _make_clips(OPUS, bench)
    corpus = bench.scratch("opus")
    corpus.mkdir()
    for number in range(max(2, round(OPUS_JOB_HOURS * bench.scale * 3600 / OPUS.seconds))):
        shutil.copy(clips[number % len(clips)], corpus / f"{number}.opus")
    ours = run_command(bench, corpus, "--preset=lhotse", repeats=2).seconds
    lhotse = [
        sys.executable,
        "-m",
        "benchmarks.lhotse_job",
        corpus,
        bench.scratch("lhotse"),
        "opus",
    ]
    peer = time_command(lhotse, ROOT, OMP_NUM_THREADS="1").seconds
    return Row(
        f"{OPUS_JOB_HOURS} h of 48 kHz Opus to fbank-80 and statistics", ours, peer, "Lhotse"
    )


@contextmanager
def _one_core() -> Iterator[None]:
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [min(cores)])
    try:
        yield
    finally:
        os.sched_setaffinity(0, cores)


def _make_clips(case: Case, bench: Bench) -> list[Path]:
    folder = bench.scratch("formats")
    folder.mkdir()
    count = max(1, round(SAMPLE_S * bench.scale / case.seconds))
    clips = np.resize(speech(case.rate), (count, round(case.seconds * case.rate)))
    paths = [folder / f"{number}.{case.suffix}" for number in range(count)]
    for path, clip in zip(paths, clips, strict=True):
        if case.encoding:
            raw = ["-f", "s16le", "-ar", str(case.rate), "-i", "-"]
            command = ["ffmpeg", "-v", "error", *raw, *case.encoding.split(), path]
            subprocess.run(command, input=clip.tobytes(), check=True)
        else:
            soundfile.write(path, clip, case.rate, format="NIST" if case.suffix == "sph" else None)
    return paths


def _time_ours(case: Case, paths: list[Path]) -> float:
    spans, locations = [Span(speed=case.speed)], list(map(str, paths))

    def read() -> None:
        for location in locations:
            with closing(open_file(location)) as reader:
                assert not any(piece.error for piece in decode_spans(reader, location, spans, RATE))

    return best_of(read, 5)


def _time_kaldi(case: Case, paths: list[Path]) -> float:
    """Less the program's start-up, which a real corpus would not notice."""
    folder = paths[0].parent
    lines = [f"{path.stem} {case.kaldi.format(shlex.quote(str(path)))}\n" for path in paths]
    (folder / "wav.scp").write_text("".join(lines))
    soundfile.write(folder / "nothing.wav", np.zeros(1), RATE)
    (folder / "nothing.scp").write_text("nothing nothing.wav\n")

    def seconds(listing: str, repeats: int) -> float:
        command = f"wav-to-duration --read-entire-file scp:{listing} ark:/dev/null"
        return min(time_command(command, folder).seconds for _ in range(repeats))

    return seconds("wav.scp", 2) - seconds("nothing.scp", 5)


def _time_lhotse(case: Case, paths: list[Path]) -> float:
    import torch
    from lhotse import Recording
    from lhotse.augmentation.torchaudio import get_or_create_resampler

    recordings = [Recording.from_file(path) for path in paths]
    rate = round(recordings[0].sampling_rate * case.speed)
    torch.set_num_threads(1)

    def read() -> None:
        for recording in recordings:
            samples = recording.load_audio()
            if len(samples) > 1:
                samples.mean(axis=0)
            if rate != RATE:  # Recording.resample would use this too, if torchaudio were installed
                get_or_create_resampler(rate, RATE)(torch.from_numpy(samples))

    return best_of(read)
