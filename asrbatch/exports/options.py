"""What can be exported, and how strictly."""

from dataclasses import dataclass

from asrbatch.options import option
from asrbatch.pipeline.options import LikeOptions

# Each is a module here with `NAMES`, `EXPECTS` and `write(job)`. Its `check(job)`, if it has one,
# may refuse the export before DEST is touched.
TARGETS = {
    "kaldi": "a data directory",
    "lhotse": "cuts with their features",
    "wenet": "global_cmvn, units.txt and data.list",
    "funasr": "am.mvn",
    "espnet": "feats_stats.npz",
}


@dataclass(frozen=True, kw_only=True)
class ExportOptions(LikeOptions):
    any_front_end: bool = option(
        False, "export features other than the target's preset; then set its front end to match"
    )
    compress: bool = option(False, "kaldi: write a byte a value, as copy-feats --compress does")
