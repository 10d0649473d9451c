"""The whole command on Hugging Face's Parquet, beside loose files and `datasets.map`."""

import math
import sys
from collections.abc import Iterator
from pathlib import Path

import datasets
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks import inputs
from benchmarks.harness import ASRBATCH, ROOT, Bench, Row, Timing, time_command

_HOURS, _SHORT_HOURS = 12, 6
_ROW_GROUP_HOURS = 8.7  # a gigabyte of WAV
_SHARD_BYTES = 500e6  # as `push_to_hub` aims at
_FBANK = ("--preset=lhotse", "--tokenizer=none")


def measure(bench: Bench) -> Iterator[Row]:
    datasets.disable_progress_bars()
    loose = inputs.corpus(bench, _HOURS, suffix="flac")
    shards = packed(loose)
    ours, name = _run(bench, shards), f"{_HOURS} h of FLAC in Parquet, fbank-80"
    yield Row(name, ours.seconds, _run(bench, loose).seconds, "loose files")
    command = [sys.executable, "-m", "benchmarks.datasets_job", shards, bench.scratch()]
    peer = time_command(command, cwd=ROOT, HF_HUB_OFFLINE="1")
    note = "with Lhotse's extractor in two processes, from the same shards"
    yield Row(name, ours.seconds, peer.seconds, "datasets.map", note=note)

    loose = inputs.corpus(bench, _SHORT_HOURS, seconds=1, suffix="flac")
    times = (_run(bench, corpus).seconds for corpus in (packed(loose), loose))
    yield Row(f"{_SHORT_HOURS} h of one-second clips in Parquet", *times, "loose files")

    shard = bench.scratch("group.parquet")
    rows = _table(inputs.corpus(bench, _ROW_GROUP_HOURS, seconds=15))
    pq.write_table(rows, shard)
    del rows
    peak = _run(bench, shard, repeats=1).worker_mb
    yield Row("A worker on a row group of 1 GB as pyarrow writes it by default", peak, unit="MB")
    shard.unlink()


def _run(bench: Bench, corpus: Path, repeats: int = 3) -> Timing:
    command = [ASRBATCH, "run", *_FBANK, "--workers=2", corpus]
    return min(time_command([*command, bench.scratch()]) for _ in range(repeats))


def _table(loose: Path) -> pa.Table:
    lists = (
        [line.split(" ", 1) for line in (inputs.kaldi_dir(loose) / name).read_text().splitlines()]
        for name in ("wav.scp", "text", "utt2spk")
    )
    return pa.Table.from_pylist(
        [
            {"id": id, "audio": {"bytes": Path(path).read_bytes(), "path": Path(path).name}}
            | {"text": text, "speaker_id": speaker}
            for (id, path), (_, text), (_, speaker) in zip(*lists, strict=True)
        ]
    )


def packed(loose: Path) -> Path:
    """The same corpus as `datasets` writes it."""
    folder = loose.with_name(f"{loose.name}.shards")
    if not folder.exists():
        table, partial = _table(loose), folder.with_suffix(".partial")
        corpus = datasets.Dataset(table, fingerprint="bench").cast_column("audio", datasets.Audio())
        partial.mkdir(exist_ok=True)
        count = math.ceil(table.nbytes / _SHARD_BYTES)
        for n in range(count):
            corpus.shard(count, n).to_parquet(partial / f"train-{n:05d}-of-{count:05d}.parquet")
        partial.rename(folder)
    return folder
