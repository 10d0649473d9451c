"""FunASR's am.mvn: an nnet1 file, laid out for readers that go by lines and ignore the splice."""

from asrbatch.exports.job import ExportJob
from asrbatch.kaldi_io import numbers_text

EXPECTS = ("front_end", "stacking")
NAMES = ("am.mvn",)


def write(job: ExportJob) -> None:
    scaling = job.data.transform.after_splice()
    sizes = f"{scaling.input_dim} {scaling.input_dim}"
    lines = ["<Nnet> ", f"<Splice> {sizes}", "[ 0 ]"]
    for component in scaling.components:
        values = numbers_text(component.values.tolist())  # type: ignore[union-attr]
        lines += [f"<{type(component).__name__}> {sizes}", f"<LearnRateCoef> 0 [ {values}]"]
    job.destination.add("am.mvn", ["\n".join([*lines, "</Nnet> \n"]).encode()])
