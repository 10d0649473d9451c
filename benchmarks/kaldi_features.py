"""PLP and pitch on one core, beside Kaldi's programs, timed as in `kernel`.

The time for pitch is that of MFCC with pitch, less that of MFCC.
"""

from collections.abc import Iterator

from asrbatch import Mfcc, Pitch, Plp
from benchmarks import inputs
from benchmarks.harness import Bench, Row
from benchmarks.kernel import time_calls, time_kaldi


def measure(bench: Bench) -> Iterator[Row]:
    corpus = inputs.corpus(bench, 0.5)
    scp = inputs.kaldi_dir(corpus) / "wav.scp"

    def theirs(program: str, flags: str = "") -> tuple[float, str]:
        seconds = time_kaldi(f"{program} {flags} scp:{scp} ark:/dev/null")
        return seconds - time_kaldi(f"{program} --help"), program

    plp, mfcc, both = (
        time_calls(extractor.compute, corpus, "int16", 3)
        for extractor in (Plp(dither=0), Mfcc(dither=0), Pitch(Mfcc(dither=0)))
    )
    clips = f"{0.5 * bench.scale:g} h of 12 s clips"
    yield Row(f"PLP, {clips}", plp, *theirs("compute-plp-feats", "--dither=0"))
    yield Row(f"Pitch, {clips}", both - mfcc, *theirs("compute-and-process-kaldi-pitch-feats"))
