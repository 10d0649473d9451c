"""Finding planted duplicates and leaks among a million utterances. Only the index is that large."""

import sys
from collections.abc import Iterator

import numpy as np

import asrbatch
from asrbatch.store.overlap import find_overlap
from benchmarks import inputs
from benchmarks.harness import Bench, Row, best_of, time_command
from tests.report.common import enlarge

_PLANTED = 1000


def measure(bench: Bench) -> Iterator[Row]:
    count, random = round(1_000_000 * bench.scale), np.random.default_rng(0)
    small = asrbatch.run(inputs.corpus(Bench(bench.folder), 1 / 6), bench.scratch(), quiet=True)
    train, test = random.integers(1, 2**63, (2, count))
    copies = np.sort(random.choice(np.arange(_PLANTED, count), _PLANTED, replace=False))
    train[copies] = test[copies] = train[:_PLANTED]
    outs = bench.scratch("train"), bench.scratch("test")
    for out, digests in zip(outs, (train, test), strict=True):
        texts = [f"sentence {digest}" for digest in digests.tolist()]
        enlarge(small, out, count, sample_digest=digests, text=texts)

    suspects = asrbatch.find_suspects(outs[0]).to_pydict()
    signs = zip(suspects["id"], suspects["sign"], strict=True)
    assert sorted(int(id) for id, sign in signs if sign == "duplicate") == copies.tolist()
    finding = [sys.executable, "-c", "import asrbatch, sys; asrbatch.find_suspects(sys.argv[1])"]
    name = f"{_PLANTED:,} duplicates among {count:,} utterances, with every other sign"
    yield Row(name, time_command([*finding, outs[0]]).seconds, note="with Python's start")

    def leaks() -> None:
        found = find_overlap(asrbatch.open(outs[1]).utterances, asrbatch.open(outs[0]).generation)
        assert list(map(int, found["audio"])) == copies.tolist()

    yield Row(f"{_PLANTED:,} leaks between two such sets", best_of(leaks))
