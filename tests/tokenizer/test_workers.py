"""The files do not depend on how the work is divided, or on who does it."""

import os
import random
import subprocess
import sys
import unicodedata

import asrbatch
from asrbatch.pipeline.tokens import rounds, training
from tests.tokenizer.support import ALGORITHMS, folder_contents, made_up_lines

# With these limits, the lines below make several partitions, and several shards of the table.
PARTITION_BYTES, SHARD_CELLS = (20_000, 1 << 30), 5000


def varied_lines():
    generator = random.Random(0)
    lines = [f"{line} {generator.randrange(10**9)}" for line in made_up_lines(2000)]
    return [unicodedata.normalize(generator.choice(["NFC", "NFD"]), line) for line in lines]


def test_files_are_the_same_for_any_workers_line_order_and_hash_seed(tmp_path):
    lines = varied_lines()
    (tmp_path / "a.txt").write_text("\n".join(lines), "utf-8")
    (tmp_path / "b.txt").write_text("\n".join(reversed(lines)), "utf-8")
    script = f"""
import sys, asrbatch
from asrbatch import execution as workers
from asrbatch.pipeline.tokens import rounds, training
workers.usable_cores = lambda: int(sys.argv[1])
training._PARTITION_BYTES, rounds._LEAST_SHARD_CELLS = {PARTITION_BYTES}, {SHARD_CELLS}
for algorithm in {ALGORITHMS}:
    asrbatch.train_tokenizer(
        sys.argv[2] + ".txt", sys.argv[2] + "/" + algorithm, algorithm=algorithm, vocab_size=900,
        reserved="<b>=0,<s>", markers="read,talk,사람", character_coverage=0.999,
    )
"""
    for threads, name in (("1", "a"), ("5", "b")):
        environment = os.environ | {"PYTHONHASHSEED": threads}
        command = [sys.executable, "-c", script, threads, name]
        subprocess.run(command, cwd=tmp_path, env=environment, check=True)
    for algorithm in ALGORITHMS:
        first, second = (folder_contents(tmp_path / name / algorithm) for name in "ab")
        assert first == second, algorithm
        assert ("tokenizer.model" in first) == (algorithm in ("bpe", "unigram"))
        assert ("merges.txt" in first) == (algorithm == "bpe")


def test_worker_processes_and_a_dask_client_give_the_same_files(tmp_path, monkeypatch):
    from distributed import Client

    monkeypatch.setattr(training, "_PARTITION_BYTES", PARTITION_BYTES)
    monkeypatch.setattr(rounds, "_LEAST_SHARD_CELLS", SHARD_CELLS)
    (path := tmp_path / "text.txt").write_text("\n".join(varied_lines()), "utf-8")
    cluster = {"n_workers": 3, "threads_per_worker": 1, "protocol": "inproc://"}
    with Client(processes=False, dashboard_address=None, **cluster) as client:
        for algorithm in ("bpe", "unigram"):
            here, *elsewhere = (
                asrbatch.train_tokenizer(path, tmp_path / "t", algorithm=algorithm, **where).files
                for where in ({}, {"workers": 2}, {"client": client})
            )
            assert elsewhere == [here, here]
