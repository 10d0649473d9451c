"""WebDataset shards and a downloaded .tar.gz, beside the same audio loose."""

import io
import tarfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks import inputs
from benchmarks.harness import Bench, Row
from benchmarks.runs import run_command

_LOOSE = "asrbatch, loose"
_SHARD_BYTES = 50e6
_HUGE_BYTES = 5e9


def measure(bench: Bench) -> Iterator[Row]:
    flac = inputs.corpus(bench, 12, suffix="flac")
    loose = run_command(bench, flac, "--dither=0").seconds
    for name, shards in (("tars", packed(flac)), ("one .tar.gz", _download(flac))):
        ours = run_command(bench, shards, "--dither=0").seconds
        yield Row(f"12 h of FLAC in {name}", ours, loose, _LOOSE)

    clips = inputs.corpus(bench, 6, seconds=1, suffix="flac")
    ours, loose = (run_command(bench, c, "--dither=0").seconds for c in (packed(clips), clips))
    yield Row("6 h of one-second clips in tars", ours, loose, _LOOSE)

    huge = _one_huge_tar(bench, inputs.corpus(bench, 6))
    timing = run_command(bench, huge, "--dither=0", "--splice=0", repeats=1)
    huge.unlink()
    yield Row("One 5 GB tar, largest process", max(timing.client_mb, timing.worker_mb), unit="MB")


def _samples(corpus: Path) -> Iterator[dict]:
    lists = [
        dict(
            line.split(" ", 1)
            for line in (inputs.kaldi_dir(corpus) / name).read_text().splitlines()
        )
        for name in ("wav.scp", "text", "utt2spk")
    ]
    for id in lists[0]:
        path, text, speaker = (values[id] for values in lists)
        audio = {path.rpartition(".")[2]: Path(path).read_bytes()}
        yield {"__key__": id, "json": {"text": text, "speaker": speaker}, **audio}


def packed(corpus: Path) -> Path:
    from webdataset import ShardWriter

    folder = corpus.with_name(f"{corpus.name}.tars")
    if not folder.exists():
        (partial := corpus.with_name("partial")).mkdir(exist_ok=True)
        with ShardWriter(f"{partial}/%04d.tar", maxsize=_SHARD_BYTES, verbose=0) as writer:
            for sample in _samples(corpus):
                writer.write(sample)
        partial.rename(folder)
    return folder


def _download(corpus: Path) -> Path:
    path = corpus.with_name(f"{corpus.name}.tar.gz")
    if not path.exists():
        with tarfile.open(partial := path.with_suffix(""), "w:gz", compresslevel=1) as archive:
            archive.add(corpus, "corpus")
        partial.rename(path)
    return path


def _one_huge_tar(bench: Bench, corpus: Path) -> Path:
    path = bench.folder / "huge.tar"
    with tarfile.open(path, "w") as archive:
        while archive.offset < _HUGE_BYTES * bench.scale:
            for sample in _samples(corpus):
                key, text = f"{archive.offset:012d}", sample["json"]["text"].encode()
                for field, data in (("wav", sample["wav"]), ("txt", text)):
                    member = tarfile.TarInfo(f"{key}.{field}")
                    member.size = len(data)
                    archive.addfile(member, io.BytesIO(data))
    return path
