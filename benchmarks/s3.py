"""The whole command from S3 to S3, on a SeaweedFS that shares this machine's cores."""

from collections.abc import Iterator

from benchmarks import inputs
from benchmarks.harness import ASRBATCH, Bench, Row, time_command
from benchmarks.kaldi_jobs import run_kaldi_from_s3
from tests.servers import S3Server, delayed

_HOURS = 6
_DELAY_S = 0.03


def measure(bench: Bench) -> Iterator[Row]:
    corpus = inputs.corpus(bench, _HOURS)
    with S3Server(bench.scratch("s3")) as server:
        remote = server.folder()
        server.fs.put(f"{corpus}/", remote, recursive=True, batch_size=8)
        command = [ASRBATCH, "run", remote, "--dither=0"]
        ours = min(time_command([*command, server.folder()]) for _ in range(2))
        with delayed(server.endpoint, _DELAY_S) as endpoint:
            command.append(f"--storage-options=endpoint_url={endpoint}")
            far = min(time_command([*command, server.folder()]) for _ in range(2))
        peer = run_kaldi_from_s3(bench, server, corpus, remote)
    note = "Kaldi reads `curl` pipes, and writes to disk"
    yield Row(f"{_HOURS} h of WAV, S3 to S3", ours.seconds, peer.seconds, "Kaldi", note=note)
    name = f"the same, with {1000 * _DELAY_S:g} ms added to each request"
    yield Row(name, far.seconds, ours.seconds, "without the delay")
