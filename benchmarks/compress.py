"""--compress beside lilcom, as Lhotse uses it: both are within 1/64 of fbank-80."""

import os
import sys
from collections.abc import Iterator

import numpy as np

import asrbatch
from asrbatch.store.part import PartTarget, PartWriter
from asrbatch.store.records import Member
from benchmarks import inputs
from benchmarks.harness import ROOT, Bench, Row, time_command
from benchmarks.reading import in_turns
from benchmarks.runs import last_out, megabytes, run_command

HOURS = 3
JOB_HOURS = 20
PEER = "lilcom"
TICK_POWER = -5


def measure(bench: Bench) -> Iterator[Row]:
    yield from _storage(bench)
    wav = inputs.corpus(bench, JOB_HOURS)
    ours = run_command(bench, wav, "--preset=lhotse", "--compress").seconds
    theirs = bench.scratch("lhotse")
    lhotse = [sys.executable, "-m", "benchmarks.lhotse_job", wav, theirs, "wav", "lilcom"]
    peer = time_command(lhotse, ROOT, OMP_NUM_THREADS="1").seconds
    name = f"{JOB_HOURS * bench.scale:g} h of WAV to compressed fbank-80 and statistics"
    yield Row(name, ours, peer, "Lhotse with lilcom")
    sizes = megabytes(last_out(bench)), megabytes(theirs)
    yield Row("The whole OUT", *sizes, "Lhotse with lilcom", "MB", "ours has a tokenizer too")


def _storage(bench: Bench) -> Iterator[Row]:
    import lilcom

    corpus, options = inputs.corpus(bench, HOURS), {"preset": "lhotse", "tokenizer": None}
    plain = dict(asrbatch.run(corpus, bench.scratch("plain"), quiet=True, **options).items())
    small = asrbatch.run(corpus, bench.scratch("small"), compress=True, quiet=True, **options)
    packed = {}

    def write() -> None:
        with PartWriter(PartTarget(str(bench.scratch("parts")), small.recipe, "", None)) as part:
            for id, rows in plain.items():
                part.add([Member(id, 0, 0, 0, len(rows), len(rows) / 100)], [(rows, [])])
            part.commit({})

    def write_lilcom() -> None:
        for id, rows in plain.items():
            packed[id] = lilcom.compress(rows.copy(), tick_power=TICK_POWER)  # it alters its input

    hours, note = f"{HOURS * bench.scale:g} h", "ours to disk, with statistics; lilcom's to memory"
    yield Row(f"Writing {hours}", *in_turns(write, write_lilcom, rounds=3), PEER, note=note)
    os.sync()
    ids = np.random.default_rng(0).permutation(list(plain)).tolist()
    times = in_turns(
        lambda: sum(len(small[id]) for id in ids),
        lambda: sum(len(lilcom.decompress(packed[id])) for id in ids),
    )
    note = "ours from files, with checksums; lilcom's from memory"
    yield Row(f"Reading {hours}, utterances in random order", *times, PEER, note=note)

    values = sum(rows.size for rows in plain.values())
    ours = 1e6 * sum(map(megabytes, (bench.folder / "scratch/small").glob("*/parts/*/features")))
    yield Row("Size of a value", ours / values, sum(map(len, packed.values())) / values, PEER, "B")
    errors = (
        max(abs(read(id) - plain[id]).max() for id in ids)
        for read in (small.__getitem__, lambda id: lilcom.decompress(packed[id]))
    )
    yield Row("Largest error", *map(float, errors), PEER, "")
