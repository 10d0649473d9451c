"""Running again: only what changed is computed, and readers never see a mix."""

import os
import shutil

import numpy as np
import pytest

import asrbatch
from tests.pipeline.common import assert_same_data, kaldi_dir, noise, parts, run
from tests.support import cli


def test_an_unchanged_job_decodes_and_writes_nothing(corpus, tmp_path, decoded):
    first = run(corpus, tmp_path / "out")
    decoded.clear()
    assert run(corpus, tmp_path / "out").generation.name == first.generation.name
    assert decoded == []


def test_added_replaced_and_removed_files_cost_only_themselves(corpus, tmp_path, decoded):
    first = run(corpus, tmp_path / "out")
    assert len(parts(first)) > 3
    noise(corpus / "en1" / "1" / "en1-1-0000a.flac", 1)
    decoded.clear()
    assert parts(first) < parts(run(corpus, tmp_path / "out"))
    assert decoded == ["en1-1-0000a"]

    noise(corpus / "en1" / "1" / "en1-1-0001.flac", 2)
    (corpus / "ko2" / "1" / "ko2-1-0003.flac").unlink()
    decoded.clear()
    updated = run(corpus, tmp_path / "out", retrain_tokenizer=True)
    assert decoded == ["en1-1-0001"]
    assert_same_data(updated, run(corpus, tmp_path / "clean"))
    assert asrbatch.verify(tmp_path / "out") == []


def test_new_text_and_tokenizer_options_decode_nothing(corpus, tmp_path, decoded):
    run(corpus, tmp_path / "out")
    transcripts = corpus / "en1" / "1" / "en1-1.trans.txt"
    transcripts.write_text(transcripts.read_text().replace("THE", "THAT"))
    decoded.clear()
    assert "▁THAT" in run(corpus, tmp_path / "out", retrain_tokenizer=True).tokenizer.tokens
    (tmp_path / "out" / "tokenizer" / "notes.txt").write_text("mine")
    run(corpus, tmp_path / "out", tokenizer="syllable")
    assert not (tmp_path / "out" / "tokenizer" / "merges.txt").exists()
    assert run(corpus, tmp_path / "out", tokenizer=None).tokenizer is None
    assert os.listdir(tmp_path / "out" / "tokenizer") == ["notes.txt"]
    assert decoded == []


def test_a_skipped_file_is_tried_again(corpus, tmp_path, decoded):
    (corpus / "late.wav").touch()
    assert list(run(corpus, tmp_path / "out", max_skipped=1).skipped) == ["late"]
    noise(corpus / "late.wav", 1)
    decoded.clear()
    assert run(corpus, tmp_path / "out").skipped == {}
    assert decoded == ["late"]


def test_a_command_is_run_again_when_a_file_that_it_names_changes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    noise(tmp_path / "my clip.wav", 1)
    corpus = kaldi_dir(tmp_path / "data", {"a": "cat 'my clip.wav' |"})
    first = run(corpus, tmp_path / "out", allow_commands=True)
    assert parts(run(corpus, tmp_path / "out", allow_commands=True)) == parts(first)
    noise(tmp_path / "my clip.wav", 2)
    assert len(run(corpus, tmp_path / "out", allow_commands=True)["a"]) == 198


def test_other_feature_options_are_refused_by_name_unless_overwriting(corpus, tmp_path):
    first = run(corpus, tmp_path / "out")
    with pytest.raises(
        asrbatch.UsageError, match=r"--dither=0 \(not 1\), --splice=2,2 \(not 5,5\)"
    ):
        run(corpus, tmp_path / "out", dither=0, splice=2)
    (tmp_path / "out" / "notes.txt").write_text("mine")
    second = run(corpus, tmp_path / "out", dither=0, splice=2, overwrite=True)
    assert_same_data(second, run(corpus, tmp_path / "clean", dither=0, splice=2))
    stored = set(os.listdir(tmp_path / "out" / "features.zarr" / "parts"))
    assert stored == parts(second) | {"zarr.json"}
    assert not parts(first) & parts(second)
    assert (tmp_path / "out" / "notes.txt").read_text() == "mine"
    assert parts(run(corpus, tmp_path / "out", dither=0, splice=2)) == parts(second)


def test_an_open_reader_keeps_its_generation_until_clean(corpus, tmp_path):
    before = run(corpus, tmp_path / "before")
    run(corpus, tmp_path / "out")
    reader = asrbatch.open(tmp_path / "out")
    noise(corpus / "en1" / "1" / "en1-1-0001.flac", 2)
    after = run(corpus, tmp_path / "out")
    assert_same_data(reader, before)
    assert not np.array_equal(after["en1-1-0001"], before["en1-1-0001"])

    mine = tmp_path / "out" / "features.zarr" / "parts" / "mine"
    mine.mkdir()
    assert "and 1 generation" in cli("clean", tmp_path / "out").stdout
    assert_same_data(after, asrbatch.open(tmp_path / "out"))
    assert mine.exists()
    assert asrbatch.verify(tmp_path / "out") == []


def test_a_corpus_that_has_become_unusable_leaves_the_out_as_it_was(corpus, tmp_path):
    data = kaldi_dir(tmp_path / "data", {path.stem: path for path in corpus.rglob("*.flac")})
    first = run(data, tmp_path / "out")
    shutil.rmtree(corpus)
    with pytest.raises(asrbatch.AsrbatchError, match="none of the 28.*missing file"):
        run(data, tmp_path / "out")
    assert_same_data(asrbatch.open(tmp_path / "out"), first)


def test_a_moved_out_opens_and_resumes(corpus, tmp_path, decoded):
    first = run(corpus, tmp_path / "out")
    shutil.copytree(tmp_path / "out", tmp_path / "moved")
    decoded.clear()
    assert_same_data(run(corpus, tmp_path / "moved"), first)
    assert decoded == []


def test_the_users_files_survive_even_inside_a_part_or_a_generation(corpus, tmp_path):
    out = tmp_path / "out"
    (out / "lost+found").mkdir(parents=True)
    first = run(corpus, out)
    folders = [out / "generations" / first.generation.name / "tokenizer"]
    folders += [out / "features.zarr" / "parts" / part for part in parts(first)]
    for folder in folders:
        (folder / "mine.txt").write_text("mine")
    run(corpus, out, overwrite=True)
    asrbatch.clean(out)
    assert asrbatch.clean(out) == (0, 0, 0)
    for folder in folders:
        assert [path.name for path in folder.rglob("*") if path.is_file()] == ["mine.txt"]


def test_cleaning_an_out_that_lost_its_pointer_costs_no_part(corpus, tmp_path):
    run(corpus, tmp_path / "out")
    noise(corpus / "new.wav", 1)
    updated = run(corpus, tmp_path / "out")
    (tmp_path / "out" / "current.json").unlink()
    asrbatch.clean(tmp_path / "out")
    assert parts(run(corpus, tmp_path / "out")) == parts(updated)


def test_like_takes_a_new_text_rule_that_changed_no_training_text(corpus, tmp_path):
    run(corpus / "ko1", tmp_path / "train", text_rule="upper")
    run(corpus / "ko1", tmp_path / "train", text_rule="lower")
    dev = run(corpus / "en1", tmp_path / "dev", like=tmp_path / "train")
    assert all(text.islower() for text in dev.utterances["text"].to_pylist())
