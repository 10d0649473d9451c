"""Duplicates, leaks, short transcripts and rare characters."""

import shutil

import numpy as np
import pytest
import soundfile

import asrbatch
from tests.pipeline.common import demo_copy, noise, run
from tests.support import ROOT, cli, real_data

NEW_SIGNS = ("duplicate", "in the training set", "transcript too short")


def flagged(out):
    rows = asrbatch.find_suspects(out).to_pylist()
    return {(r["id"], r["sign"], r["same_as"]) for r in rows if r["sign"] in NEW_SIGNS}


def test_planted_faults_are_listed_saved_and_excluded(tmp_path):
    corpus, out, saved = demo_copy(tmp_path), tmp_path / "out", tmp_path / "suspects.tsv"
    samples, rate = soundfile.read(corpus / "en1/1/en1-1-0002.flac")
    for name, subtype in (("x.wav", "PCM_16"), ("y.wav", "FLOAT"), ("z.flac", "PCM_24")):
        soundfile.write(corpus / name, samples, rate, subtype)
    noise(corpus / "=long.wav", 35)
    (corpus / "=long.txt").write_text("YES\u200b")
    run(corpus, out, speed="0.9,1")
    copies = {(id, "duplicate", "en1-1-0002") for id in "xyz"}
    short = {(id, "transcript too short", None) for id in ("=long", "sp0.9-=long")}
    assert flagged(out) == copies | short
    told = cli("report", out, "--suspects", saved).stderr
    assert f"and {len(set(asrbatch.find_suspects(out)['id'].to_pylist()))} suspects to" in told
    page = (out / "report.html").read_text()
    assert "U+200B ZERO WIDTH SPACE" in page and str(corpus / "x.wav") in page
    assert f"x\tduplicate\t4.0\t{corpus}/x.wav\ten1-1-0002" in saved.read_text()
    cleaned = run(corpus, out, speed="0.9,1", exclude=saved)
    assert "en1-1-0002" in cleaned and "=long" not in cleaned and not flagged(out)


def test_a_test_set_is_compared_with_its_training_set(tmp_path):
    corpus, train, test = demo_copy(tmp_path), tmp_path / "train", tmp_path / "test"
    shutil.copy(corpus / "en1/1/en1-1-0003.flac", corpus / "en2/leak.flac")
    (corpus / "en2/leak.txt").write_text("the morning train was late again")
    run(corpus / "en1", train)
    summary = cli("run", corpus / "en2", test, "--like", train).stderr
    assert "1 utterance in the training set; 0 shared speakers, 1 shared sentence" in summary
    assert flagged(test) == {("leak", "in the training set", "en1-1-0003")}
    run(corpus / "en1", train, exclude=["en1-1-0003"])
    assert flagged(test) == set()


def test_format_1_is_reported_as_unchecked():
    with pytest.warns(UserWarning, match="4 of 4 utterances are unchecked"):
        assert flagged(ROOT / "tests/store/format-1") == set()


def test_real_speech_raises_no_false_alarm(tmp_path):
    assert flagged(run(real_data("speech"), tmp_path / "out", tokenizer=None, splice=0)) == set()


def test_digital_silence_is_no_duplicate(tmp_path):
    for name in "ab":
        soundfile.write(tmp_path / f"{name}.wav", np.zeros(8000, np.int16), 16000)
    assert flagged(run(sorted(tmp_path.glob("*.wav")), tmp_path / "out")) == set()
