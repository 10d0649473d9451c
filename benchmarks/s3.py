"""The whole command from S3, on a SeaweedFS that shares this machine's cores."""

from collections.abc import Callable, Iterator
from pathlib import Path

from benchmarks import inputs, parquet, tars
from benchmarks.harness import ASRBATCH, Bench, Row, time_command
from benchmarks.kaldi_jobs import run_kaldi_from_s3
from tests.servers import S3Server, delayed

_WAV_HOURS, _FLAC_HOURS = 6, 12
_DELAY_S = 0.03


def measure(bench: Bench) -> Iterator[Row]:
    with S3Server(bench.scratch("s3")) as server:
        corpus, name = inputs.corpus(bench, _WAV_HOURS), f"{_WAV_HOURS * bench.scale:g} h of WAV"
        loose = _upload(server, corpus)
        near = _time(loose, server.folder)
        kaldi = run_kaldi_from_s3(bench, server, corpus, loose).seconds
        yield Row(f"{name}, S3 to S3", near, kaldi, "Kaldi")
        with delayed(server.endpoint, _DELAY_S) as endpoint:
            far = _time(loose, server.folder, f"--storage-options=endpoint_url={endpoint}")
        delay = f"with {1000 * _DELAY_S:g} ms added to each request"
        yield Row(f"The same, {delay}", far, near, "without the delay")
        yield Row(f"{name}, S3 to disk", _time(loose, bench.scratch), kaldi, "Kaldi")
        yield from _packed(bench, server, corpus, name, kaldi)

    with S3Server(bench.scratch("s3")) as server:
        corpus = inputs.corpus(bench, _FLAC_HOURS, suffix="flac")
        kaldi = run_kaldi_from_s3(bench, server, corpus, _upload(server, corpus)).seconds
        yield from _packed(bench, server, corpus, f"{_FLAC_HOURS * bench.scale:g} h of FLAC", kaldi)


def _packed(bench: Bench, server: S3Server, corpus: Path, name: str, kaldi: float) -> Iterator[Row]:
    for form, folder in (("Parquet", parquet.packed(corpus)), ("tars", tars.packed(corpus))):
        shards = _upload(server, folder)
        for place, out in (("S3", server.folder), ("disk", bench.scratch)):
            yield Row(f"{name} in {form}, S3 to {place}", _time(shards, out), kaldi, "Kaldi")


def _upload(server: S3Server, folder: Path) -> str:
    """SeaweedFS would gzip most types, and unzip them on our cores for each request."""
    remote = server.folder()
    as_it_is = {"ContentType": "image/png", "chunksize": 1 << 30}  # an upload in parts has no type
    server.fs.put(f"{folder}/", remote, recursive=True, batch_size=8, **as_it_is)
    return remote


def _time(corpus: str, new_out: Callable[[], object], *options: str) -> float:
    command = [ASRBATCH, "run", "--dither=0", *options, corpus]
    return min(time_command([*command, new_out()]).seconds for _ in range(3))
