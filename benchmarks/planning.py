"""The client's planning of 50,000 hours. It writes 9 GB, so it runs only when it is named.

Planning opens no audio, so the hour-long recordings are empty files.
"""

import sys
from collections.abc import Iterator

from benchmarks import inputs
from benchmarks.harness import Bench, Row, time_command
from benchmarks.scale import PLAN

_SEGMENT_S, _SEGMENTS, _WORDS, _TEXTS = 12, 300, 33, 30_000


def measure(bench: Bench) -> Iterator[Row]:
    hours, data, words = round(50_000 * bench.scale), bench.scratch("data"), inputs.words()
    texts = [" ".join(words[n * _WORDS : (n + 1) * _WORDS]) for n in range(_TEXTS)]
    (data / "audio").mkdir(parents=True)
    with (
        open(data / "wav.scp", "w") as scp,
        open(data / "segments", "w") as segments,
        open(data / "text", "w") as text,
        open(data / "utt2spk", "w") as speakers,
    ):
        for hour in range(hours):
            recording = f"r{hour:05d}"
            (path := data / "audio" / f"{recording}.wav").touch()
            scp.write(f"{recording} {path}\n")
            for number in range(_SEGMENTS):
                id, start = f"{recording}-{number:04d}", number * _SEGMENT_S
                segments.write(f"{id} {recording} {start} {start + _SEGMENT_S}\n")
                text.write(f"{id} {texts[(hour * _SEGMENTS + number) % _TEXTS]}\n")
                speakers.write(f"{id} {recording}\n")
    timing = time_command([sys.executable, "-c", PLAN, data, bench.scratch()])
    name = f"{hours:,} h in {hours * _SEGMENTS:,} segments, planning"
    yield Row(name, timing.seconds, note=f"client {timing.client_mb:,.0f} MB")
