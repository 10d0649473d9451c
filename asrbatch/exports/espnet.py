"""ESPnet's feats_stats.npz, which its GlobalMVN normalises by."""

import io

import numpy as np

from asrbatch.exports.job import ExportJob

EXPECTS = ("front_end",)
NAMES = ("feats_stats.npz",)


def write(job: ExportJob) -> None:
    sums, squares = job.data.training_feature_cmvn
    file = io.BytesIO()
    np.savez(file, count=int(sums[-1]), sum=sums[:-1], sum_square=squares[:-1])
    job.destination.add("feats_stats.npz", [file.getvalue()])
