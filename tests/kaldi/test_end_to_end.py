"""Whole runs, beside the Kaldi programs that they replace."""

import shutil

import numpy as np
import pytest
import soundfile

import asrbatch
from asrbatch import cmvn
from asrbatch.kaldi_io.tables import write_table
from tests.exports.common import write_audio, write_lists
from tests.kaldi.common import assert_same_info, assert_same_table, load_ark
from tests.kaldi.regenerate import STORED
from tests.support import DEMO_CORPUS, cli, kaldi, real_data


def kaldi_table(command, folder):
    """What a command that ends by writing an archive gives."""
    kaldi(f"{command} ark:result.ark", cwd=folder)
    return load_ark(folder / "result.ark")


@pytest.fixture(scope="module", params=["LibriSpeech", "zeroth_korean"])
def real(request, tmp_path_factory):
    """Our run, and Kaldi's recipe from the same audio."""
    folder = tmp_path_factory.mktemp(request.param)
    corpus = real_data(f"speech/{request.param}")
    cli("run", corpus, folder / "out", "--dither=0", "--tokenizer=none")
    wavs = []
    for path in sorted(corpus.rglob("*.flac")):
        soundfile.write(folder / f"{path.stem}.wav", *soundfile.read(path, dtype="int16"))
        wavs.append(f"{path.stem} {path.stem}.wav")
    proto = "<Splice> <InputDim> 13 <OutputDim> 143 <BuildVector> -5:5 </BuildVector>"
    write_lists(folder, {"wav.scp": wavs, "splice.proto": [proto]})
    kaldi(
        "set -e; compute-mfcc-feats --dither=0 scp:wav.scp ark:theirs.ark;"
        "nnet-initialize splice.proto splice.nnet;"
        "nnet-forward splice.nnet ark:theirs.ark ark:- | compute-cmvn-stats ark:- theirs.stats;"
        "nnet-concat splice.nnet 'cmvn-to-nnet theirs.stats - |' theirs.nnet",
        cwd=folder,
    )
    data = asrbatch.open(folder / "out")
    write_table(str(folder / "ours.ark"), data.items())
    return data, folder


def test_features_match_compute_mfcc_feats(real):
    data, folder = real
    theirs = load_ark(folder / "theirs.ark")
    assert_same_table(data, theirs, atol=0.1)
    differences = np.concatenate([np.abs(data[key] - theirs[key]) for key in theirs])
    assert np.quantile(differences, 0.999) < 5e-3


def test_statistics_match_compute_cmvn_stats(real):
    data, folder = real
    kaldi("splice-feats --left-context=5 --right-context=5 ark:ours.ark ark:spliced.ark", folder)
    assert_same_table(data.spliced, load_ark(folder / "spliced.ark"))
    same_features = sum(kaldi_table("compute-cmvn-stats ark:spliced.ark", folder).values())
    np.testing.assert_allclose(data.cmvn, same_features, rtol=1e-8)
    assert np.array_equal(cmvn.from_bytes((folder / "out/cmvn.stats").read_bytes()), data.cmvn)

    from_audio = cmvn.from_bytes((folder / "theirs.stats").read_bytes())
    assert data.cmvn[0, -1] == from_audio[0, -1]
    _, shift, scale = (
        type(data.transform).from_bytes((folder / "theirs.nnet").read_bytes()).components
    )
    np.testing.assert_allclose(data.transform.components[1].values, shift.values, atol=2e-4)
    np.testing.assert_allclose(data.transform.components[2].values, scale.values, rtol=5e-5)


def test_kaldi_reads_our_transform_and_statistics(real):
    data, folder = real
    forward = "nnet-forward out/final.feature_transform ark:ours.ark"
    assert_same_table(data.normalized, kaldi_table(forward, folder))
    forward = "nnet-forward 'cmvn-to-nnet out/cmvn.stats - | nnet-concat splice.nnet - - |'"
    assert_same_table(data.normalized, kaldi_table(f"{forward} ark:ours.ark", folder), 1e-5, 5e-5)
    for name in ("out/final.feature_transform", "theirs.nnet"):
        assert_same_info(
            cli("info", folder / name).stdout, kaldi(f"nnet-info {name}", folder).stdout
        )


def test_the_worked_example_through_a_run(tmp_path):
    mean = 13006.95 / 198
    deviation = (917240.7 / 198 - mean**2) ** 0.5
    column = mean + deviation * np.resize([1, -1], (198, 1))
    write_table(str(tmp_path / "a.ark"), [("a", column[:100]), ("b", column[100:])])
    data = asrbatch.run(tmp_path / "a.ark", tmp_path / "out", splice=0)
    np.testing.assert_allclose(data.cmvn, [[13006.95, 198], [917240.7, 0]], rtol=1e-6)
    text = (tmp_path / "out/final.feature_transform").read_text()
    assert "[ -65.69" in text and "[ 0.05615" in text


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    """Utterances from one frame up, and their plain features for Kaldi to go on from."""
    folder = tmp_path_factory.mktemp("plain")
    clips = [write_audio(folder / f"{n}.wav", 0.015 + n / 100) for n in (1, 2, 4, 9)]
    corpus = [DEMO_CORPUS, *clips]
    data = asrbatch.run(corpus, folder / "out", tokenizer="none")
    asrbatch.export(data, "kaldi", folder)
    assert min(map(len, data.values())) == 1 and not (folder / "utt2id").exists()
    return corpus, data, folder


@pytest.mark.parametrize("norm_vars", [False, True])
def test_apply_cmvn_by_speaker_and_by_utterance(plain, norm_vars):
    _, data, folder = plain
    apply = f"apply-cmvn --norm-vars={str(norm_vars).lower()}"
    stats = "'ark:compute-cmvn-stats {} scp:feats.scp ark:- |' scp:feats.scp"
    speakers = "--utt2spk=ark:utt2spk " + stats.format("--spk2utt=ark:spk2utt")
    for view, arguments in (
        (data.by_speaker(norm_vars=norm_vars), speakers),
        (data.by_speaker(norm_vars=norm_vars), "--utt2spk=ark:utt2spk scp:cmvn.scp scp:feats.scp"),
        (data.by_utterance(norm_vars=norm_vars), stats.format("")),
    ):
        theirs = kaldi_table(f"{apply} {arguments}", folder)
        # Over a few frames a variance is so small that Kaldi's float32 squares spoil it.
        long = [key for key in theirs if len(theirs[key]) > 20 or not norm_vars]
        assert_same_table({k: view[k] for k in long}, {k: theirs[k] for k in long}, atol=2e-5)
        assert not view["1"].any()


@pytest.mark.parametrize("source", ["audio", "feats.scp"])
@pytest.mark.parametrize("order, window, left, right, step", [(2, 2, 3, 1, 1), (3, 1, 0, 4, 3)])
def test_deltas_uneven_context_and_subsampling(
    plain, tmp_path, source, order, window, left, right, step
):
    corpus, _, folder = plain
    options = {"delta_order": order, "delta_window": window, "splice": (left, right)}
    corpus = corpus if source == "audio" else folder / "feats.scp"
    data = asrbatch.run(corpus, tmp_path / "out", tokenizer="none", subsample=step, **options)
    deltas = f"add-deltas --delta-order={order} --delta-window={window} scp:feats.scp"
    assert_same_table(data, kaldi_table(deltas, folder), atol=2e-5)

    write_table(str(tmp_path / "ours.ark"), data.items())
    subsample = f"ark:ours.ark ark:- | subsample-feats --n={step} ark:-"
    splice = f"splice-feats --left-context={left} --right-context={right} {subsample}"
    assert_same_table(data.spliced, kaldi_table(splice, tmp_path))
    stats = kaldi_table(f"{splice} ark:- | compute-cmvn-stats ark:-", tmp_path)
    np.testing.assert_allclose(data.cmvn, sum(stats.values()), rtol=1e-7, atol=1e-9)
    forward = f"nnet-forward out/final.feature_transform {subsample}"
    assert_same_table(data.normalized, kaldi_table(forward, tmp_path))


@pytest.mark.parametrize(
    "name, expected", [("feats.txt", "feats.ark"), ("compressed2.ark", "expanded2.ark")]
)
def test_stored_kaldi_archives_as_the_corpus(tmp_path, name, expected):
    data = asrbatch.run(shutil.copy(STORED / name, tmp_path / "raw.ark"), tmp_path / "out")
    assert_same_table(data, load_ark(STORED / expected), atol=1e-5)


def test_bad_entries_in_a_feats_scp_are_skipped_by_cause(tmp_path):
    (tmp_path / "bad.ark").write_text("[ 1 2 nan ]\n[ 1 2 ]\n[ ]\n")
    entries = [
        f"a {STORED}/feats.ark:4",
        f"b {STORED}/feats.ark:4",
        "empty bad.ark:20",
        "gone gone.ark:4",
        "nan bad.ark:0",
        "narrow bad.ark:12",
        f"piped touch {tmp_path}/ran |",
    ]
    write_lists(tmp_path, {"feats.scp": entries})
    cli("run", tmp_path / "feats.scp", tmp_path / "out", status=3)
    data = asrbatch.open(tmp_path / "out")
    assert list(data) == ["a", "b"] and not (tmp_path / "ran").exists()
    assert sorted(data.skipped) == ["empty", "gone", "nan", "narrow", "piped"]
    assert "NaN" in data.skipped["nan"] and "command" in data.skipped["piped"]
