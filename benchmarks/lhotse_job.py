"""Fbank-80 and global statistics as Lhotse's users get them.

python -m benchmarks.lhotse_job CORPUS OUT [SUFFIX [lilcom]]
"""

import sys
from pathlib import Path

import torch
from lhotse import CutSet, Fbank, LilcomChunkyWriter, NumpyFilesWriter, RecordingSet

if __name__ == "__main__":
    torch.set_num_threads(1)
    corpus, out = map(Path, sys.argv[1:3])
    suffix = sys.argv[3] if len(sys.argv) > 3 else "wav"
    cuts = CutSet.from_manifests(RecordingSet.from_dir(corpus, f"*.{suffix}"))
    if suffix != "wav":
        cuts = cuts.resample(16000)
    # Uncompressed is Lhotse's quickest storage and, like ours by default, lossless.
    storage = LilcomChunkyWriter if "lilcom" in sys.argv[4:] else NumpyFilesWriter
    cuts = cuts.compute_and_store_features(
        Fbank(), out, num_jobs=2, storage_type=storage, progress_bar=False
    )
    cuts.to_file(out / "cuts.jsonl.gz")
    cuts.compute_global_feature_stats(out / "stats.pkl")
