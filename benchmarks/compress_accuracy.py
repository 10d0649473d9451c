"""Does --compress cost accuracy? The recogniser of digits.py, on plain and compressed features."""

from collections.abc import Iterator

import numpy as np

import asrbatch
from benchmarks import digits
from benchmarks.harness import REAL_DATA, Bench, Row

SEEDS = range(3)
EPOCHS = 10


def measure(bench: Bench) -> Iterator[Row]:
    folder = REAL_DATA / "speech" / "fsdd"
    speakers = sorted({row["speaker"] for row in digits.recordings(folder)})
    speakers = speakers[: max(1, round(len(speakers) * bench.scale))]
    for kind in (asrbatch.Mfcc, asrbatch.Fbank):
        errors = np.zeros((2, len(SEEDS)))
        for speaker in speakers:
            for row, compress in enumerate((True, False)):
                sets = digits.prepare(folder, speaker, bench.scratch(), kind, compress=compress)
                views = [data.normalized for data in sets]
                errors[row] += [1 - digits.accuracy(*views, EPOCHS, seed) for seed in SEEDS]
        errors *= 100 / len(speakers)
        ours, plain = (", ".join(f"{error:.1f}" for error in row) for row in errors)
        name = f"Wrong digits, compressed {kind.kind}, {len(speakers)} speakers held out in turn"
        yield Row(name, *errors.mean(axis=1), "plain", "%", f"by seed: {ours} against {plain}")
