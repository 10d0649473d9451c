"""The main job as Kaldi's users run it: two jobs over halves of a data directory."""

from pathlib import Path

from benchmarks.harness import Bench, Timing, time_command, warm
from tests.servers import S3Server

JOBS = 2
_SPLICE = "<Splice> <InputDim> 13 <OutputDim> 143 <BuildVector> -5:5 </BuildVector>"


def run_kaldi(
    bench: Bench,
    wav_lines: list[str],
    options: str = "--dither=0",
    segments: list[str] | None = None,
    store_spliced: bool = True,
) -> tuple[Timing, Path]:
    """MFCC, spliced features, statistics and the transform; no tokenizer, and no fsync.

    Each job is one pipeline, so nothing that it stores is read back.
    """
    folder = bench.scratch("kaldi")
    folder.mkdir()
    (folder / "splice.proto").write_text(_SPLICE + "\n")
    pipelines = []
    for job in range(JOBS):
        share = wav_lines[job * len(wav_lines) // JOBS : (job + 1) * len(wav_lines) // JOBS]
        (folder / f"wav{job}.scp").write_text("".join(f"{line}\n" for line in share))
        mfcc = f"compute-mfcc-feats {options} scp:wav{job}.scp ark:-"
        if segments:
            own = {line.split()[0] for line in share}
            lines = (f"{line}\n" for line in segments if line.split()[1] in own)
            (folder / f"segments{job}").write_text("".join(lines))
            mfcc = (
                f"extract-segments scp:wav{job}.scp segments{job} ark:- | "
                f"compute-mfcc-feats {options} ark:- ark:-"
            )
        pipelines.append(
            f"({mfcc} | tee mfcc{job}.ark | "
            "splice-feats --left-context=5 --right-context=5 ark:- ark:- | "
            + (f"tee spliced{job}.ark | " if store_spliced else "")
            + f"compute-cmvn-stats ark:- {job}.stats) & pid{job}=$!"
        )
    stats = " ".join(f"{job}.stats" for job in range(JOBS))
    script = [
        *pipelines,
        *(f"wait $pid{job}" for job in range(JOBS)),
        f"matrix-sum {stats} cmvn.stats",
        "nnet-initialize splice.proto splice.nnet",
        "nnet-concat --binary=false splice.nnet 'cmvn-to-nnet cmvn.stats - |' final.nnet",
    ]
    warm(Path(word) for line in wav_lines for word in line.split() if word.startswith("/"))
    return time_command("\n".join(script), folder, OPENBLAS_NUM_THREADS="1"), folder


def run_kaldi_from_s3(bench: Bench, server: S3Server, corpus: Path, remote: str) -> Timing:
    """Through `curl` pipes, on the copy of `corpus` at `remote`."""
    lines = []
    for path in sorted([*corpus.rglob("*.wav"), *corpus.rglob("*.flac")]):
        url = server.fs.sign(f"{remote}/{path.relative_to(corpus)}", expiration=3600)
        decode = " flac -c -d -s - |" * (path.suffix == ".flac")
        lines.append(f"{path.stem} curl -sf '{url}' |{decode}")
    return run_kaldi(bench, lines)[0]
