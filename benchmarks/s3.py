"""The whole command from S3 to S3, on a SeaweedFS that shares this machine's cores."""

from collections.abc import Iterator

from benchmarks import inputs
from benchmarks.harness import ASRBATCH, Bench, Row, time_command
from benchmarks.kaldi_jobs import run_kaldi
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
        lines = []
        for path in sorted(corpus.rglob("*.wav")):
            url = server.fs.sign(f"{remote}/{path.relative_to(corpus)}", expiration=3600)
            lines.append(f"{path.stem} curl -sf '{url}' |")
        peer = run_kaldi(bench, lines)[0]
    note = "Kaldi reads `curl` pipes, and writes to disk"
    yield Row(f"{_HOURS} h of WAV, S3 to S3", ours.seconds, peer.seconds, "Kaldi", note=note)
    name = f"the same, with {1000 * _DELAY_S:g} ms added to each request"
    yield Row(name, far.seconds, ours.seconds, "without the delay")
