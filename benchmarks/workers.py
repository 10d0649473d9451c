"""How the whole command scales with local workers. Run it on a machine with many cores."""

import os
from collections.abc import Iterator

from asrbatch.execution import usable_cores
from benchmarks import inputs
from benchmarks.harness import Bench, Row
from benchmarks.runs import run_command

_HOURS, _COPIES = 10, 20


def measure(bench: Bench) -> Iterator[Row]:
    source = inputs.corpus(bench, _HOURS)
    corpus = bench.scratch("copies")
    for path in source.rglob("*.wav"):  # links, so that all of it stays in the page cache
        for copy in range(_COPIES):
            link = corpus / str(copy) / path.relative_to(source)
            link.parent.mkdir(parents=True, exist_ok=True)
            os.link(path, link)
    run_command(bench, source, repeats=1)  # compiles
    alone = None
    for count in (2**power for power in range(usable_cores().bit_length())):
        seconds = run_command(bench, corpus, f"--workers={count}", repeats=1).seconds
        alone = alone or seconds
        hours = _HOURS * _COPIES * bench.scale
        yield Row(f"{hours:g} h of WAV, `--workers {count}`", seconds, alone, "one worker")
