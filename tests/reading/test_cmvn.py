"""--cmvn speaker and utterance, against nnet1's chain in real Kaldi."""

import pickle

import numpy as np
import pyarrow as pa
import pytest

import asrbatch
from asrbatch import cmvn
from asrbatch.kaldi_io import read_key, read_matrix
from asrbatch.kaldi_io.writer import ArkWriter
from tests.reading.common import transcribed_rows
from tests.support import kaldi, real_data

ROWS = transcribed_rows()


def run(rows, out, **options):
    return asrbatch.run(pa.Table.from_pylist(rows), out, quiet=True, tokenizer=None, **options)


def read_ark(path):
    with open(path, "rb") as file:
        return {key: read_matrix(file) for key in iter(lambda: read_key(file), None)}


def assert_statistics_are_of_the_view(data):
    frames = np.concatenate(list(data.spliced.values()), dtype=float)
    mean, variance = cmvn.mean_and_variance(data.cmvn)
    np.testing.assert_allclose(mean, frames.mean(axis=0), atol=1e-7)
    np.testing.assert_allclose(variance, frames.var(axis=0), rtol=1e-7)


@pytest.mark.parametrize(
    ("group", "norm_vars"), [("speaker", False), ("speaker", True), ("utterance", True)]
)
def test_the_chain_and_its_export_agree_with_kaldi(tmp_path, group, norm_vars):
    paths = [
        path
        for corpus in ("LibriSpeech", "zeroth_korean")
        for path in sorted(real_data(f"speech/{corpus}").rglob("*.flac"))[::4]
    ]
    speakers = {path.stem: path.stem.replace("_", "-").partition("-")[0] for path in paths}
    rows = [{"id": p.stem, "audio": str(p), "speaker": speakers[p.stem]} for p in paths]
    data = run(rows, tmp_path / "out", cmvn=group, norm_vars=norm_vars, delta_order=2, splice=2)
    assert len(data.speaker_cmvn) < len(data)
    with open(tmp_path / "plain.ark", "wb") as file, ArkWriter(file) as ark:
        for id, frames in data.items():
            ark.add(id, np.ascontiguousarray(frames[:, :13]))
    owners = (f"{id} {speakers[id] if group == 'speaker' else id}\n" for id in data)
    (tmp_path / "utt2spk").write_text("".join(owners))
    asrbatch.export(data, "kaldi", tmp_path / "d")
    kaldi(
        f"""set -e
        awk '{{all[$2] = all[$2] " " $1}} END {{for (s in all) print s all[s]}}' utt2spk > spk2utt
        compute-cmvn-stats --spk2utt=ark:spk2utt ark:plain.ark ark:cmvn.ark
        apply-cmvn --norm-vars={str(norm_vars).lower()} --utt2spk=ark:utt2spk ark:cmvn.ark \
          ark:plain.ark ark:- | add-deltas ark:- ark:- |
          splice-feats --left-context=2 --right-context=2 ark:- ark:spliced.ark
        compute-cmvn-stats ark:spliced.ark global.stats
        apply-cmvn --norm-vars=true global.stats ark:spliced.ark ark:normalized.ark
        apply-cmvn $(cat d/cmvn_opts) --utt2spk=ark:d/utt2spk scp:d/cmvn.scp scp:d/feats.scp ark:- |
          nnet-forward d/final.feature_transform ark:- ark:exported.ark""",
        cwd=tmp_path,
    )
    views = {"spliced": data.spliced, "normalized": data.normalized, "exported": data.normalized}
    for name, view in views.items():
        theirs = read_ark(tmp_path / f"{name}.ark")
        assert list(theirs) == list(view)
        for id, rows in view.items():
            np.testing.assert_allclose(rows, theirs[id], atol=1e-4)
    assert asrbatch.verify(tmp_path / "out") == []


def test_updates_and_merges_give_what_a_fresh_run_does(tmp_path):
    rows = [row | {"speaker": None} if n % 5 == 0 else row for n, row in enumerate(ROWS)]
    options = {"cmvn": "speaker", "subsample": 3}
    fresh = run(rows[1:], tmp_path / "fresh", **options)
    run(rows[::2], tmp_path / "out", **options)
    updated = run(rows[1:], tmp_path / "out", **options)
    assert asrbatch.verify(tmp_path / "out") == []
    asrbatch.clean(tmp_path / "out")
    merged = asrbatch.open(tmp_path / "out")
    assert len(merged.generation.parts) < len(updated.generation.parts)
    assert asrbatch.verify(tmp_path / "out") == []
    assert_statistics_are_of_the_view(merged)
    view = pickle.loads(pickle.dumps(merged.normalized))
    expected = np.concatenate(list(fresh.normalized.values()))
    np.testing.assert_allclose(view.to_dask(100).compute(), expected, atol=1e-6)


def test_the_option_is_remembered_and_changes_without_audio(tmp_path):
    first = run(ROWS[:4], tmp_path / "out", cmvn="speaker", splice=0)
    with pytest.raises(asrbatch.UsageError, match="add --cmvn speaker"):
        run(ROWS[:4], tmp_path / "out", splice=0)
    second = run(ROWS[:4], tmp_path / "out", cmvn="utterance", splice=0)
    assert second.generation.parts == first.generation.parts
    assert np.array_equal(second.spliced.at(0), second.by_utterance().at(0))
    assert_statistics_are_of_the_view(second)
    with pytest.raises(asrbatch.UsageError, match="drop --norm-vars"):
        run(ROWS, tmp_path / "other", norm_vars=True)


def test_like_and_several_outs(tmp_path):
    whole = run(ROWS, tmp_path / "whole", cmvn="speaker")
    train = run(ROWS[::2], tmp_path / "train", cmvn="speaker")
    dev = run(ROWS[1::2], tmp_path / "dev", like=train)
    expected = train.transform.forward(dev.by_speaker().at(0))
    assert np.array_equal(dev.normalized.at(0), expected)
    with pytest.raises(asrbatch.UsageError, match="--like fixes"):
        run(ROWS, tmp_path / "other", like=train, cmvn="global")

    both = asrbatch.open([tmp_path / "train", tmp_path / "dev"])
    np.testing.assert_allclose(both.normalized.at(3), whole.normalized.at(3), atol=1e-6)
    with pytest.raises(asrbatch.UsageError, match="--cmvn=global"):
        asrbatch.mix([train, run(ROWS[1:2], tmp_path / "plain")])
