"""Exports, `nnet forward` and Kaldi features as the corpus, beside Kaldi and Lhotse.

Our files are on the disk when a command ends, so a peer that writes files ends with a sync.
"""

import shlex
import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks import inputs
from benchmarks.harness import ASRBATCH, Bench, Row, time_command

KALDI_JOBS = "Kaldi, 2 jobs"
SYNC = "sync -f ."
HALVE = "split -n l/2 -a 1 --numeric-suffixes=1"
# What Lhotse offers for giving cuts a new copy of their features.
LHOTSE_COPY = """
import sys, lhotse
with lhotse.NumpyFilesWriter(sys.argv[2]) as writer:
    lhotse.load_manifest_lazy(sys.argv[1]).copy_feats(writer, sys.argv[2] + ".jsonl.gz")
"""
# The least that any export does: so many bytes go from memory to the disk, and none is read.
WRITE_ONLY = """
import os, sys
block = os.urandom(1 << 20)
with open(sys.argv[2], "wb", 0) as file:
    for _ in range(int(sys.argv[1]) // len(block)):
        file.write(block)
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
"""


def measure(bench: Bench) -> Iterator[Row]:
    for hours, seconds in ((20, 12.0), (10, 1.0)):
        corpus = inputs.kaldi_dir(inputs.corpus(bench, hours, seconds))
        size = f"{hours * bench.scale:g} h of {seconds:g} s clips"
        yield from _fbank_exports(bench, corpus, size)
        yield from _mfcc_in_kaldi_archives(bench, corpus, size)
    for name in ("out", "source", "data", "result"):
        bench.scratch(name)


def _timed(bench: Bench, command: str, repeats: int = 2) -> float:
    """The best time of a bash line, each in an empty folder."""
    times = []
    for _ in range(repeats):
        (folder := bench.scratch("result")).mkdir()
        times.append(time_command(command, cwd=folder, OPENBLAS_NUM_THREADS="1").seconds)
    return min(times)


def _two_jobs(command: str) -> str:
    """`command` once for each half of the lists, which JOB numbers."""
    first, second = (command.replace("JOB", str(job)) for job in (1, 2))
    return f"({first}) & {second}; wait $!"


def _prepare(bench: Bench, corpus: Path, *options: str) -> str:
    """An OUT in ../source and its Kaldi export in ../data, whose lists are also cut in two."""
    out, data = bench.scratch("source"), bench.scratch("data")
    time_command([ASRBATCH, "run", corpus, out, "--tokenizer=none", *options])
    time_command([ASRBATCH, "export", out, "kaldi", data])
    time_command(f"{HALVE} feats.scp feats.", cwd=data)
    return shlex.quote(ASRBATCH)


def _fbank_exports(bench: Bench, corpus: Path, size: str) -> Iterator[Row]:
    asrbatch = _prepare(bench, corpus, "--preset=lhotse")
    copy = "copy-feats --write-num-frames=ark,t:nJOB scp:../data/feats.JOB ark,scp:aJOB,sJOB"
    stats = "compute-cmvn-stats --spk2utt=ark:../data/spk2utt scp:feats.scp ark,scp:c.ark,cmvn.scp"
    lists = "cat s1 s2 > feats.scp; cat n1 n2 > utt2num_frames; cp ../data/{*spk*,text,wav.scp} ."
    stored = sum(ark.stat().st_size for ark in bench.folder.glob("scratch/data/features-*/*"))
    write = shlex.join([sys.executable, "-S", "-c", WRITE_ONLY, str(stored // 2), "JOB"])
    floor = _timed(bench, f"{_two_jobs(write)}; {SYNC}")
    yield Row(
        f"export to Kaldi, fbank-80, {size}",
        _timed(bench, f"{asrbatch} export ../source kaldi ."),
        _timed(bench, f"{_two_jobs(copy)}; {lists}; {stats}; {SYNC}"),
        KALDI_JOBS,
        note=f"copy-feats and compute-cmvn-stats; writing alone takes {floor:.2f} s",
    )
    ours = _timed(bench, f"{asrbatch} export ../source lhotse .")
    cuts = bench.scratch("out")
    time_command([ASRBATCH, "export", cuts.with_name("source"), "lhotse", cuts])
    time_command(
        f"zcat cuts.jsonl.gz > all; {HALVE} --additional-suffix=.jsonl all cuts.",
        cwd=cuts,
    )
    copy = shlex.join([sys.executable, "-c", LHOTSE_COPY, "../out/cuts.JOB.jsonl", "JOB"])
    peer = _timed(bench, f"{_two_jobs(copy)}; {SYNC}", repeats=1)
    yield Row(f"export to Lhotse, fbank-80, {size}", ours, peer, "Lhotse copy_feats, 2 jobs")


def _mfcc_in_kaldi_archives(bench: Bench, corpus: Path, size: str) -> Iterator[Row]:
    asrbatch = _prepare(bench, corpus)
    # As steps/make_mfcc.sh stores them.
    compress = 'copy-feats --compress=true scp:feats.scp ark,scp:"$PWD/a.ark,a"'
    _timed(bench, f"cd ../data; {compress}; mv a feats.scp; {HALVE} feats.scp feats.", repeats=1)
    arguments = "../data/final.feature_transform scp:../data/feats.scp ark:-"
    yield Row(
        f"nnet forward into a pipe, {size}",
        _timed(bench, f"{asrbatch} nnet forward {arguments} | cat"),
        _timed(bench, f"nnet-forward {arguments} | cat"),
        "nnet-forward",
    )
    splice = "splice-feats --left-context=5 --right-context=5 scp:../data/feats.JOB ark:-"
    job = f"{splice} | tee JOB.ark | compute-cmvn-stats ark:- JOB.stats"
    finish = "matrix-sum 1.stats 2.stats - | cmvn-to-nnet - final.nnet"
    yield Row(
        f"feats.scp to stored splices and the transform, {size}",
        _timed(bench, f"{asrbatch} run ../data/feats.scp out --tokenizer=none"),
        _timed(bench, f"{_two_jobs(job)}; {finish}; {SYNC}"),
        KALDI_JOBS,
    )
