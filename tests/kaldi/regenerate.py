"""Writes tests/kaldi/stored with real Kaldi, from made-up features.

Run it with: python -m tests.kaldi.regenerate
"""

from pathlib import Path

import numpy as np

from tests.support import kaldi

STORED = Path(__file__).parent / "stored"
LENGTHS = {"a-1": 1, "a-2": 24, "b-1": 7, "b-2": 13}
PROTO = "<Splice> <InputDim> 3 <OutputDim> 21 <BuildVector> 5 -6:3:3 0:1 </BuildVector>\n"
COMMANDS = """
set -e
copy-feats ark:feats.txt ark:feats.ark
copy-feats ark:feats.ark ark,t:feats.txt
for method in 2 3 5; do
  copy-feats --compress=true --compression-method=$method ark:feats.ark ark:compressed$method.ark
  copy-feats ark:compressed$method.ark ark:expanded$method.ark
done
compute-cmvn-stats --spk2utt=ark:spk2utt ark:feats.ark ark:speakers.ark
apply-cmvn --norm-vars=true --utt2spk=ark:utt2spk ark:speakers.ark ark:feats.ark ark:by_speaker.ark
nnet-initialize splice.proto splice.nnet
nnet-forward splice.nnet ark:feats.ark ark:- | compute-cmvn-stats ark:- global.stats
nnet-concat splice.nnet 'cmvn-to-nnet global.stats - |' final.nnet
nnet-copy --binary=false final.nnet final.txt
nnet-info final.nnet > final.info
nnet-forward final.nnet ark:feats.ark ark:forward.ark
"""


def regenerate(folder):
    random = np.random.default_rng(5)
    entries = []
    for key, length in LENGTHS.items():
        rows = random.normal([15, -4, 0], [3, 12, 0.5], (length, 3))
        entries.append(f"{key} [\n" + "\n".join(" ".join(map("{:.4f}".format, r)) for r in rows))
    (folder / "feats.txt").write_text(" ]\n".join([*entries, ""]))
    (folder / "splice.proto").write_text(PROTO)
    (folder / "spk2utt").write_text("a a-1 a-2\nb b-1 b-2\n")
    (folder / "utt2spk").write_text("".join(f"{key} {key[0]}\n" for key in LENGTHS))
    kaldi(COMMANDS, cwd=folder)


if __name__ == "__main__":
    regenerate(STORED)
