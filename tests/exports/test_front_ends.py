"""Each target with front ends other than its own, and ESPnet's statistics."""

import numpy as np
import pytest

import asrbatch
from asrbatch.errors import UsageError
from tests.exports.common import validate_data_dir, write_audio
from tests.support import kaldi, need_module


def make(folder, seconds=(0.5, 0.83), **options):
    (folder / "corpus").mkdir(parents=True)
    for number, length in enumerate(seconds):
        write_audio(folder / "corpus" / f"{number}.wav", length)
    return asrbatch.run(folder / "corpus", folder / "out", quiet=True, **options)


@pytest.mark.parametrize("rate", [8000, 22050])
def test_espnets_frames_count_samples_at_any_rate(tmp_path, rate):
    spec = make(
        tmp_path / "out", preset="espnet", sample_frequency=rate
    ).recipe.front_end.kernel_spec()
    assert (spec.length, spec.shift, spec.sample_rate) == (512, 128, rate)


def test_espnet_gets_the_training_sets_sums(tmp_path):
    train = make(tmp_path / "train", preset="espnet", compress=True)
    test = make(tmp_path / "test", [0.7], like=train)
    assert asrbatch.export(test, "espnet", tmp_path / "stats").files == ["feats_stats.npz"]
    stats, rows = np.load(tmp_path / "stats/feats_stats.npz"), np.concatenate(list(train.values()))
    assert sorted(stats) == ["count", "sum", "sum_square"] and stats["count"] == len(rows)
    mean = stats["sum"] / stats["count"]
    assert np.allclose(mean, rows.mean(0, float))
    assert np.allclose(stats["sum_square"] / stats["count"] - mean**2, rows.var(0, float))


@pytest.mark.parametrize(
    ("options", "named", "conf"),
    [
        ({"preset": "nemo"}, "--features=logmel|--standardize", []),
        ({"preset": "whisper"}, "--features=whisper", []),
        ({"preset": "w2v-bert"}, "--features=w2v-bert", []),
        ({"features": "waveform"}, "--features=waveform", []),
        ({"features": "plp"}, "--features=plp", ["plp"]),
        ({"preset": "wenet", "pitch": True}, "--pitch=true", ["fbank", "pitch", "pitch_process"]),
    ],
    ids=str,
)
def test_a_front_end_is_exported_as_it_is_or_refused_by_name(tmp_path, options, named, conf):
    data = make(tmp_path, **options)
    for target in ("lhotse", "wenet", "funasr", "espnet"):
        with pytest.raises(UsageError, match=named):
            asrbatch.export(data, target, tmp_path / target)

    notes = asrbatch.export(data, "kaldi", tmp_path / "data").notes
    validate_data_dir(tmp_path / "data")
    kaldi("nnet-forward final.feature_transform scp:feats.scp ark:../rows", tmp_path / "data")
    assert sorted(path.stem for path in tmp_path.glob("data/conf/*")) == conf
    assert any("not padded" in note for note in notes) == (options.get("preset") == "whisper")

    lhotse = need_module("lhotse")
    asrbatch.export(data, "lhotse", tmp_path / "cuts", any_front_end=True)
    cuts = lhotse.load_manifest(tmp_path / "cuts/cuts.jsonl.gz")
    batch, lengths = need_module("lhotse.dataset.collation").collate_features(cuts)
    for cut, rows, length in zip(cuts, batch, lengths, strict=True):
        assert np.array_equal(rows[:length], data[cut.id])
