"""Each preset beside its toolkit's own front end, and the files that the toolkit reads."""

import json
import re
import sys
from importlib import import_module
from types import ModuleType
from unittest import mock

import numpy as np
import pytest
import soundfile

import asrbatch
from tests.exports.common import read_list, write_audio, write_lists
from tests.kaldi.common import assert_same_table, command
from tests.support import DEMO_CORPUS, TOOLS, need, need_module, need_program, real_data

SPEECH = "speech/LibriSpeech"


def recordings(data):
    for row in data.utterances.to_pylist():
        yield row["id"], soundfile.read(row["audio"], dtype="float32")[0]


def assert_same_fbank(ours, theirs):
    """The largest differences are float32 rounding, in bands with next to no energy."""
    difference = np.abs(np.concatenate(ours) - np.concatenate(theirs))
    assert [len(x) for x in ours] == [len(x) for x in theirs]
    assert np.quantile(difference, 0.999) < 1e-3 and difference.max() < 0.1


def native_fbank(samples, window):
    library = need_module("kaldi_native_fbank")
    options = library.FbankOptions()
    options.frame_opts.dither, options.frame_opts.window_type = 0, window
    options.mel_opts.num_bins = 80
    fbank = library.OnlineFbank(options)
    fbank.accept_waveform(16000, samples * 32768)
    fbank.input_finished()
    return np.array([fbank.get_frame(n) for n in range(fbank.num_frames_ready)])


def few_clips():
    return sorted(real_data(SPEECH).rglob("*.flac"))[::8]


def test_wenet(tmp_path):
    data = asrbatch.run(few_clips(), tmp_path / "out", preset="wenet")
    theirs = [native_fbank(samples, "povey") for _, samples in recordings(data)]
    assert_same_fbank(list(data.values()), theirs)
    asrbatch.export(data, "wenet", tmp_path)
    stats = json.loads((tmp_path / "global_cmvn").read_text())
    sample = json.loads(real_data("formats/manifests/wenet/global_cmvn").read_text())
    assert [(key, type(value), np.shape(value)) for key, value in stats.items()] == [
        (key, type(value), np.shape(value)) for key, value in sample.items()
    ]
    frames = np.concatenate(theirs).astype(np.float64)
    assert stats["frame_num"] == len(frames)
    np.testing.assert_allclose(stats["mean_stat"], frames.sum(0), rtol=1e-5)
    np.testing.assert_allclose(stats["var_stat"], (frames**2).sum(0), rtol=1e-5)


def test_wenet_lists_and_a_dev_set(tmp_path):
    options = {"preset": "wenet", "text_rule": "upper", "splice": 2, "speed": [0.9, 1]}
    train = asrbatch.run(DEMO_CORPUS, tmp_path / "a", **options)
    asrbatch.export(train, "wenet", tmp_path / "train")
    stats = json.loads((tmp_path / "train/global_cmvn").read_text())
    assert len(stats["mean_stat"]) == 80  # although the OUT's own are spliced
    units = read_list(tmp_path / "train/units.txt")
    assert list(units)[:3] == ["<blank>", "<unk>", "<sos/eos>"]
    assert list(units.values()) == [str(number) for number in range(len(units))]
    lines = [json.loads(line) for line in (tmp_path / "train/data.list").open(encoding="utf-8")]
    assert len(lines) == len(train) // 2 and list(lines[0]) == ["key", "wav", "txt"]
    model = need_module("sentencepiece").SentencePieceProcessor(str(tmp_path / "train/bpe.model"))
    assert all(set(model.encode(line["txt"], out_type=str)) <= set(units) for line in lines)

    audio = write_audio(tmp_path / "r.wav", 2)
    lists = {"wav.scp": [f"r {audio}"], "segments": ["u r 0.5 -1", "v r 0 1"], "text": ['u "HI"']}
    dev = asrbatch.run(write_lists(tmp_path / "c", lists), tmp_path / "b", like=tmp_path / "a")
    assert "lacks 1 of 2" in asrbatch.export(dev, "wenet", tmp_path / "dev").notes[-1]
    line = json.loads((tmp_path / "dev/data.list").read_text())
    assert line == {"key": "u", "wav": audio, "txt": '"HI"', "start": 0.5, "end": 2}
    for name in ("global_cmvn", "units.txt"):
        assert (tmp_path / "dev" / name).read_bytes() == (tmp_path / "train" / name).read_bytes()


def test_funasr(tmp_path):
    data = asrbatch.run(few_clips(), tmp_path / "out", preset="funasr")
    theirs = [native_fbank(samples, "hamming") for _, samples in recordings(data)]
    assert_same_fbank(list(data.values()), theirs)
    asrbatch.export(data, "funasr", tmp_path)
    text, sample = (tmp_path / "am.mvn").read_text(), real_data("formats/manifests/funasr/am.mvn")

    def outline(text):
        return [re.sub(r"-?\d+\.\S+", "X", line).split() for line in text.splitlines()]

    assert outline(text) == outline(sample.read_text())
    shift, scale = (np.array(text.splitlines()[n].split()[3:-1], float) for n in (4, 6))
    slots = [np.arange(0, len(x), 6)[:, None] + np.arange(-3, 4) for x in theirs]
    stacked = [
        x.take(n, 0, mode="clip").reshape(-1, 560) for x, n in zip(theirs, slots, strict=True)
    ]
    normalized = [(x + shift) * scale for x in stacked]
    assert_same_fbank(list(data.normalized.values()), normalized)
    assert np.abs(np.concatenate(normalized).mean(0)).max() < 1e-4
    assert np.abs(np.concatenate(normalized).std(0) - 1).max() < 1e-4


def test_funasrs_own_front_end_reads_the_statistics(tmp_path):
    torch = need_module("torch")
    need_module("kaldi_native_fbank"), need((TOOLS / "funasr").exists(), "FunASR in .tools/")
    package = ModuleType("funasr")  # its own __init__ imports every model
    package.__path__ = [str(TOOLS / "funasr/funasr")]
    with mock.patch.dict(sys.modules, funasr=package, librosa=ModuleType("unused here")):
        module = import_module("funasr.frontends.wav_frontend")
    # Every length that leaves another number of frames after the last full stack.
    clips = [write_audio(tmp_path / f"{n}.wav", n / 100) for n in (*range(3, 18), 200)]
    data = asrbatch.run(clips, tmp_path / "out", preset="funasr")
    asrbatch.export(data, "funasr", tmp_path)
    front_end = module.WavFrontend(str(tmp_path / "am.mvn"), lfr_m=7, lfr_n=6, dither=0)
    theirs = [front_end(torch.from_numpy(x)[None], [len(x)])[0][0] for _, x in recordings(data)]
    assert_same_fbank(list(data.normalized.values()), [x.numpy() for x in theirs])


@pytest.mark.parametrize(
    "options, target, message",
    [
        ({}, "wenet", "--features=mfcc (not fbank), --num-mel-bins=23 (not 80)"),
        ({"preset": "funasr"}, "wenet", "has --window-type=hamming (not povey);"),
        ({"preset": "lhotse"}, "wenet", "--sample-scale=3.05"),
        ({"preset": "wenet", "delta_order": 2}, "wenet", "--delta-order=2 (not 0)"),
        ({"preset": "funasr", "subsample": 3}, "funasr", "has --subsample=3 (not 6);"),
        ({"preset": "wenet"}, "lhotse", "--snip-edges=true (not false)"),
    ],
)
def test_another_front_end_is_refused_by_name(tmp_path, capsys, options, target, message):
    asrbatch.run([write_audio(tmp_path / "a.wav", 1)], tmp_path / "out", **options)
    arguments = ["export", tmp_path / "out", target, tmp_path / "dest"]
    assert command(*arguments) == 2
    assert message in capsys.readouterr().err and not (tmp_path / "dest").exists()
    assert command(*arguments, "--any-front-end") == 0


def test_a_value_typed_as_a_refusal_spells_it_is_accepted(tmp_path):
    clips = [write_audio(tmp_path / "a.wav", 1)]
    data = asrbatch.run(clips, tmp_path / "out", preset="lhotse", sample_scale=3.051757812e-05)
    assert asrbatch.export(data, "lhotse", tmp_path / "dest").files == ["cuts.jsonl.gz"]


def load_cuts(data, dest, **options):
    """The cuts, after Lhotse has checked them against their features and audio."""
    lhotse = need_module("lhotse")
    asrbatch.export(data, "lhotse", dest, **options)
    cuts = lhotse.load_manifest(dest / "cuts.jsonl.gz").to_eager()
    lhotse.validate(cuts, read_data=True)
    assert sorted(cuts.ids) == sorted(data)
    assert all(np.array_equal(cut.load_features(), data[cut.id]) for cut in cuts)
    return cuts


def test_lhotse_computes_the_same_fbank(tmp_path):
    data = asrbatch.run(few_clips(), tmp_path / "out", preset="lhotse")
    cuts, fbank = load_cuts(data, tmp_path), need_module("lhotse").Fbank()
    assert_same_fbank([data[c.id] for c in cuts], [c.compute_features(fbank) for c in cuts])


@pytest.mark.parametrize("preset", ["lhotse", "nnet1"])
def test_lhotse_batches_the_cuts(tmp_path, monkeypatch, preset):
    monkeypatch.setattr("asrbatch.exports.lhotse._FILES_PER_FOLDER", 5)
    data = asrbatch.run(DEMO_CORPUS, tmp_path / "out", preset=preset)
    cuts = load_cuts(data, tmp_path, any_front_end=preset != "lhotse")
    from lhotse.dataset import K2SpeechRecognitionDataset, SimpleCutSampler

    rows = {row["id"]: row for row in data.utterances.to_pylist()}
    for chosen in SimpleCutSampler(cuts, max_duration=15):
        batch = K2SpeechRecognitionDataset(return_cuts=True)[chosen]
        said = batch["supervisions"]
        for number, cut in enumerate(said["cut"]):
            row, frames = rows.pop(cut.id), said["num_frames"][number]
            assert np.array_equal(batch["inputs"][number, :frames], data[cut.id])
            assert (said["text"][number], cut.supervisions[0].speaker) == (
                row["text"],
                row["speaker"],
            )
    assert not rows


def test_exported_cuts_are_a_corpus_again(tmp_path, monkeypatch):
    monkeypatch.setattr("asrbatch.exports.lhotse._FILES_PER_FOLDER", 5)
    data = asrbatch.run(DEMO_CORPUS, tmp_path / "a", preset="lhotse")
    asrbatch.export(data, "lhotse", tmp_path)
    assert_same_table(
        asrbatch.run(tmp_path / "cuts.jsonl.gz", tmp_path / "b", preset="lhotse"), data
    )


def test_lhotse_finds_the_audio_of_segments_channels_and_speeds(tmp_path, monkeypatch):
    need_program("sox")
    monkeypatch.setenv("LHOTSE_RESAMPLING_BACKEND", "sox")  # its others need SciPy or torchaudio
    lists = {
        "wav.scp": [
            f"two {write_audio(tmp_path / 'two.wav', 3, channels=2)}",
            f"high {write_audio(tmp_path / 'high.flac', 2, rate=44100)}",
        ],
        "segments": ["a two 0.5 1.25 1", "b two 1 2 0", "mixed two 0 1", "c high 0.75 -1"],
    }
    corpus = write_lists(tmp_path / "corpus", lists)
    data = asrbatch.run(corpus, tmp_path / "out", preset="lhotse", speed=[1, 1.25])
    fbank = need_module("lhotse").Fbank()
    for cut in load_cuts(data, tmp_path):
        assert cut.has_recording == ("mixed" not in cut.id)
        if cut.has_recording:  # Lhotse's resampler is not ours
            assert np.abs(cut.compute_features(fbank) - data[cut.id])[:, :70].mean() < 0.02
