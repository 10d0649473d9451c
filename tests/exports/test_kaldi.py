import os
import re

import numpy as np
import pyarrow as pa
import pytest
import soundfile

import asrbatch
from asrbatch.exports import batches
from asrbatch.exports import kaldi as kaldi_export
from tests.exports.common import read_list, validate_data_dir, write_audio, write_lists
from tests.kaldi.common import assert_same_table, load_ark
from tests.support import DEMO_CORPUS, cli, kaldi, need_program


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    return asrbatch.run(DEMO_CORPUS, tmp_path_factory.mktemp("demo") / "out", dither=0)


def check_with_kaldi(data, dest):
    """Kaldi reads our features exactly, and sums them to our statistics."""
    validate_data_dir(dest)
    kaldi(
        "copy-feats scp:feats.scp ark:../feats.ark; copy-matrix scp:cmvn.scp ark:../ours.ark;"
        "compute-cmvn-stats --spk2utt=ark:spk2utt scp:feats.scp ark:../theirs.ark",
        cwd=dest,
    )
    ids = read_list(dest / "utt2id") if (dest / "utt2id").exists() else {}
    features = load_ark(dest / "../feats.ark")
    assert_same_table(data, {ids.get(key, key): matrix for key, matrix in features.items()})
    assert_same_table(load_ark(dest / "../ours.ark"), load_ark(dest / "../theirs.ark"), 1e-3, 1e-6)
    return features


def recomputed(dest):
    """What Kaldi makes of the exported wav.scp, segments and conf."""
    source = "scp:wav.scp"
    if (dest / "segments").exists():
        source = "'ark:extract-segments scp:wav.scp segments ark:- |'"
    kaldi(f"compute-mfcc-feats --config=conf/mfcc.conf {source} ark:../again.ark", cwd=dest)
    return load_ark(dest / "../again.ark")


def test_kaldi_trains_an_epoch_from_the_directory(demo, tmp_path):
    dest = tmp_path / "my data"
    cli("export", demo.generation.out, "kaldi", dest, "--workers", 2)
    features = check_with_kaldi(demo, dest)
    assert_same_table(features, recomputed(dest), atol=0.1)
    rows = demo.utterances.to_pydict()
    assert read_list(dest / "text") == dict(zip(rows["id"], rows["text"], strict=True))
    assert read_list(dest / "utt2spk") == dict(zip(rows["id"], rows["speaker"], strict=True))

    loud = {key: (x[:, 0] > np.median(x[:, 0])).astype(int) for key, x in features.items()}
    network = [
        "<AffineTransform> <InputDim> 143 <OutputDim> 2 <ParamStddev> 0.01",
        "<Softmax> <InputDim> 2 <OutputDim> 2",
    ]
    labels = [f"{key} {' '.join(map(str, classes))}" for key, classes in loud.items()]
    write_lists(dest, {"ali.txt": labels, "net.proto": network})
    train = (
        "nnet-train-frmshuff --use-gpu=no --randomize=false --learn-rate=0.0002 "
        "--feature-transform=final.feature_transform {} 'ark:apply-cmvn --norm-means=false "
        "--utt2spk=ark:utt2spk scp:cmvn.scp scp:feats.scp ark:- |' "
        "'ark:ali-to-post ark:ali.txt ark:- |' {}"
    )
    log = kaldi(
        "nnet-initialize net.proto 0.nnet;" + train.format("", "0.nnet 1.nnet"), dest
    ).stderr
    assert f"Done {len(demo)} files, 0 with no tgt_mats, 0 with other errors" in log
    log = kaldi(train.format("--cross-validate=true", "1.nnet"), dest).stderr
    assert float(re.search(r"FRAME_ACCURACY >> ([\d.]+)", log)[1]) > 80


def test_many_tasks_and_long_utterances_give_the_same_directory(demo, tmp_path, monkeypatch):
    monkeypatch.setattr(kaldi_export, "_UTTERANCES_PER_ARK", 3)
    monkeypatch.setattr(kaldi_export, "ROWS_AT_ONCE", 5)
    for read_bytes in (1000, 40_000):
        monkeypatch.setattr(batches, "_READ_BYTES", read_bytes)
        asrbatch.export(demo, "kaldi", tmp_path / "data")
        assert len(list(tmp_path.glob("data/features-*/[0-9]*.ark"))) > 2
        check_with_kaldi(demo, tmp_path / "data")


def test_awkward_ids_speakers_transcripts_and_audio(tmp_path):
    need_program("sox"), need_program("ffmpeg")
    rows = [
        ("clip 1", "zoe k", "<s> hello #0 there </s>", write_audio(tmp_path / "it's $a.flac", 0.7)),
        ("clip 2", "가람", None, write_audio(tmp_path / "b.wav", 0.6, channels=2)),
        ("clip_1", None, "안녕", write_audio(tmp_path / "c.wav", 0.5, rate=48000)),
        ("d", "al", "a\1b", write_audio(tmp_path / "d.pcm", 0.8)),
        ("e", "zoe k", "ok", write_audio(tmp_path / "e.caf", 0.9)),
    ]
    table = pa.table(list(zip(*rows, strict=True)), ["id", "speaker", "text", "audio"])
    data = asrbatch.run(table, tmp_path / "out", dither=0, high_freq=6000, speed=[0.9, 1])
    dest = tmp_path / "data"
    notes = "\n".join(asrbatch.export(data, "kaldi", dest).notes)
    features = check_with_kaldi(data, dest)
    assert "utt2id" in notes and "no transcript for 2 utterances" in notes
    text = read_list(dest / "text")
    assert text["zoe_k-clip_1_2"] == text["sp0.9-zoe_k-clip_1_2"] == "hello there"
    originals = read_list(dest / "utt2uniq")
    assert originals == {key: key.removeprefix("sp0.9-") for key in features}
    assert sorted(originals.values()) == sorted(2 * [key for key in features if key[:3] != "sp0"])
    assert len(text) == len(features) - 2 and all(text.values())
    assert_same_table(features, recomputed(dest), atol=0.5)  # sox's resampling, and its rounding


def test_only_16_bit_riff_files_are_listed_without_a_command(tmp_path):
    samples = soundfile.read(write_audio(tmp_path / "plain.wav", 0.3), dtype="int16")
    soundfile.write(tmp_path / "deep.wav", *samples, "PCM_24")
    soundfile.write(tmp_path / "timit.WAV", *samples, format="NIST")
    soundfile.write(tmp_path / "rifx.wav", *samples, endian="BIG")
    paths = sorted(tmp_path.iterdir())
    data = asrbatch.run(paths, tmp_path / "out")
    asrbatch.export(data, "kaldi", tmp_path / "data")
    sources = {key: x.split()[0] for key, x in read_list(tmp_path / "data/wav.scp").items()}
    assert sources.pop("plain") == str(tmp_path / "plain.wav")
    assert sources == {"deep": "sox", "rifx": "sox", "timit": "sox"}


def test_segments_at_two_speeds(tmp_path):
    need_program("sox")
    (tmp_path / "x").mkdir()
    lists = {
        "wav.scp": [
            f"r1 {write_audio(tmp_path / 'call.wav', 3)}",
            f"r2 {write_audio(tmp_path / 'x/call.wav', 2)}",
        ],
        "segments": ["a-1 r1 0.5 1.25", "a-2 r2 1 -1", "b-1 r1 1 2.5"],
        "utt2spk": ["a-1 a", "a-2 a", "b-1 b"],
    }
    corpus, dest = write_lists(tmp_path / "corpus", lists), tmp_path / "data"
    data = asrbatch.run(corpus, tmp_path / "out", dither=0, high_freq=6000, speed=[1, 1.25])
    assert "--no-text" in asrbatch.export(data, "kaldi", dest).notes[0]
    features = check_with_kaldi(data, dest)
    assert read_list(dest / "segments")["sp1.25-b-1"] == "sp1.25-call 0.8 2"
    assert read_list(dest / "spk2utt")["sp1.25-a"] == "sp1.25-a-1 sp1.25-a-2"
    inner = [{key: x[2:-2] for key, x in each.items()} for each in (features, recomputed(dest))]
    assert_same_table(*inner, atol=0.5)  # Kaldi changes the speed first, and then cuts


@pytest.mark.parametrize(
    "rate, dither, told", [(8000, 0, True), (8000, 1, False), (16000, 0, False)]
)
def test_a_note_when_kaldi_would_hear_rounding_noise(tmp_path, rate, dither, told):
    data = asrbatch.run([write_audio(tmp_path / "a.wav", 1, rate)], tmp_path / "out", dither=dither)
    assert ("16 bits" in "".join(asrbatch.export(data, "kaldi", tmp_path / "data").notes)) == told


def test_an_export_is_a_corpus_again(demo, tmp_path):
    asrbatch.export(demo, "kaldi", tmp_path / "first")
    again = asrbatch.run(tmp_path / "first/feats.scp", tmp_path / "out")
    assert_same_table(again.normalized, demo.normalized, atol=1e-5)
    assert "--no-wav" in "".join(asrbatch.export(again, "kaldi", tmp_path / "second").notes)
    check_with_kaldi(demo, tmp_path / "second")
    for name in ("text", "spk2utt"):
        assert read_list(tmp_path / "second" / name) == read_list(tmp_path / "first" / name)
    assert not os.path.exists(tmp_path / "second/wav.scp")
