"""PLP and pitch in a whole run: options, conf files, the OUT, its export and its pictures."""

import kaldiio
import numpy as np
import pytest
import soundfile

import asrbatch
from asrbatch import Fbank, Pitch, Plp
from asrbatch.errors import UsageError
from tests.support import DEMO_CORPUS, kaldi

CORPUS = DEMO_CORPUS / "en1"
CLIP = sorted(CORPUS.rglob("*.flac"))[0]


def run(out, **options):
    return asrbatch.run(CORPUS, out, tokenizer=None, **options)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pitch")
    (folder / "plp.conf").write_text("--lpc-order=14\n--dither=0\n")
    (folder / "pitch.conf").write_text("--sample-frequency=16000\r\n--min-f0=60 # Hz\n--max_f0=350")
    (folder / "process.conf").write_text("--add-raw-log-pitch\n--delta-window=3\n--srand=1\n")
    confs = f"{folder / 'pitch.conf'},{folder / 'process.conf'}"
    return run(folder / "out", config=folder / "plp.conf", pitch_config=confs, max_f0=300)


def test_an_out_holds_and_remembers_what_its_conf_files_say(data, tmp_path):
    own = Plp(lpc_order=14, dither=0)
    pitch = Pitch(own, min_f0=60, max_f0=300, add_raw_log_pitch=True, pitch_delta_window=3)
    assert data.recipe.front_end == pitch and data.recipe.delta_window == 2
    expected = pitch.compute(soundfile.read(CLIP, dtype="int16")[0], CLIP.stem)
    np.testing.assert_array_equal(data[CLIP.stem], expected)
    np.testing.assert_array_equal(run(tmp_path / "dev", like=data)[CLIP.stem], expected)


def test_kaldi_gives_the_same_features_from_the_exported_conf_files(data, tmp_path):
    asrbatch.export(data, "kaldi", tmp_path)
    kaldi(
        "compute-plp-feats --config=conf/plp.conf scp:wav.scp ark:plp.ark"
        " && compute-kaldi-pitch-feats --config=conf/pitch.conf scp:wav.scp ark:-"
        " | process-kaldi-pitch-feats --config=conf/pitch_process.conf ark:- ark:-"
        " | paste-feats --length-tolerance=2 ark:plp.ark ark:- ark:again.ark",
        cwd=tmp_path,
    )
    again = dict(kaldiio.load_ark(str(tmp_path / "again.ark")))
    assert len(again) == len(data)
    ours, theirs = np.concatenate([data[id] for id in again]), np.concatenate([*again.values()])
    silent = ours[:, 0] < -15  # There Kaldi's PLP is NaN.
    np.testing.assert_allclose(ours[~silent, :13], theirs[~silent, :13], atol=5e-3)
    assert (abs(ours - theirs)[:, 13:].max(axis=1) < 0.05).mean() >= 0.98


def test_a_picture_shows_each_stage(data, tmp_path):
    data.plot(CLIP.stem, tmp_path / "stages.svg")
    drawn = (tmp_path / "stages.svg").read_text()
    assert all(title in drawn for title in ("Waveform", "Log-mel", "PLP and pitch (stored)"))


def test_an_update_cannot_add_or_drop_pitch(tmp_path):
    run(tmp_path / "with", features=Pitch(Fbank()))
    run(tmp_path / "with", features="fbank", pitch=True)
    run(tmp_path / "without", features="fbank")
    for out, pitch in (("with", False), ("without", True)):
        with pytest.raises(UsageError, match="other options.*pitch"):
            run(tmp_path / out, features="fbank", pitch=pitch)


@pytest.mark.parametrize(
    "conf, options, message",
    [
        (None, {"min_f0": 60}, "is an option of pitch"),
        (None, {"pitch": True, "features": "logmel"}, "goes with mfcc"),
        ("--sample-frequency=8000", {}, "make them the same"),
        ("--frames-per-chunk=10", {}, "whole utterances"),
        ("--min-f0=low", {}, "line 1"),
    ],
)
def test_what_cannot_be_honoured_is_refused(conf, options, message, tmp_path):
    if conf:
        (tmp_path / "pitch.conf").write_text(conf)
        options = {"pitch_config": tmp_path / "pitch.conf"}
    with pytest.raises(UsageError, match=message):
        run(tmp_path / "out", **options)
