"""Fbank-80 and global statistics as Lhotse's users get them: python -m ... CORPUS OUT."""

import sys
from pathlib import Path

import torch
from lhotse import CutSet, Fbank, NumpyFilesWriter, RecordingSet

if __name__ == "__main__":
    torch.set_num_threads(1)
    corpus, out = map(Path, sys.argv[1:])
    cuts = CutSet.from_manifests(RecordingSet.from_dir(corpus, "*.wav"))
    # Uncompressed, which is Lhotse's quickest storage and, like ours, lossless.
    cuts = cuts.compute_and_store_features(
        Fbank(), out, num_jobs=2, storage_type=NumpyFilesWriter, progress_bar=False
    )
    cuts.to_file(out / "cuts.jsonl.gz")
    cuts.compute_global_feature_stats(out / "stats.pkl")
