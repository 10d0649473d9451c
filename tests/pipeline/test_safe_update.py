"""An update never drops much, renames utterances or renumbers tokens unasked."""

import os
import re
import shlex
import shutil
import warnings

import numpy as np
import pytest

import asrbatch
from asrbatch import presets, recipe
from asrbatch.pipeline import outdated, reuse
from asrbatch.store import part
from tests.pipeline.common import assert_same_data, kaldi_dir, noise, parts, run
from tests.support import cli


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def refused(match, corpus, out, **options):
    """The message, once it is clear that the OUT has stayed as it was."""
    before = (out / "current.json").read_bytes()
    with pytest.raises(asrbatch.UsageError, match=match) as refusal:
        run(corpus, out, **options)
    assert (out / "current.json").read_bytes() == before
    assert asrbatch.verify(out) == []
    return str(refusal.value)


@pytest.mark.parametrize("overwrite", [False, True])
def test_a_large_removal_is_refused_until_it_is_allowed(corpus, out, decoded, overwrite):
    run(corpus, out)
    decoded.clear()
    noise(corpus / "en1" / "new.wav", 1)
    refused("remove 21 of its 28 utterances", corpus / "en1", out, overwrite=overwrite)
    refused("--max-removed 21", corpus / "en1", out, overwrite=overwrite, max_removed=20)
    assert decoded == []
    assert len(run(corpus / "en1", out, overwrite=overwrite, max_removed="75%")) == 8


def test_a_corpus_that_goes_away_during_an_overwrite(corpus, out, monkeypatch):
    first, commit = run(corpus, out), part.PartWriter.commit

    def commit_and_unmount(*arguments):
        shutil.rmtree(corpus, ignore_errors=True)
        return commit(*arguments)

    monkeypatch.setattr(part.PartWriter, "commit", commit_and_unmount)
    refused("would remove .* utterances.*missing file", corpus, out, overwrite=True)
    assert_same_data(asrbatch.open(out), first)


def test_vanished_transcripts_are_a_removal_and_keep_the_tokenizer(corpus, out):
    first = run(corpus, out)
    for path in corpus.rglob("*.txt"):
        path.unlink()
    refused("remove 28 of its 28 transcripts", corpus, out)
    assert run(corpus, out, max_removed=28).tokenizer.files == first.tokenizer.files


def test_what_a_filter_or_speed_is_told_to_drop_is_no_removal(corpus, out, decoded):
    run(corpus, out, speed="0.9,1,1.1")
    decoded.clear()
    refused("remove 63 of its 84", corpus / "en1", out, speed=1)
    assert len(run(corpus, out, speed=1)) == 28
    short = run(corpus, out, max_duration=1.8)
    assert decoded == []
    assert 0 < len(short) < 14
    assert_same_data(short, run(corpus, out.with_name("fresh"), max_duration=1.8), tokenizer=False)
    assert asrbatch.verify(out) == []


def test_the_summary_and_the_dry_run_say_what_changes(corpus, out):
    run(corpus, out)
    noise(corpus / "a.wav", 1)
    noise(corpus / "b.wav", 1)
    noise(corpus / "en1/1/en1-1-0001.flac", 2)
    for path in sorted(corpus.glob("ko2/1/*.flac"))[:3]:
        path.unlink()
    said = "2 added, 1 recomputed, 3 removed"
    assert said in cli("run", corpus, out, "--dry-run").stdout
    assert "would remove 21" in str(run(corpus / "ko1", out, dry_run=True))
    summary = cli("run", corpus, out).stderr
    assert f"{said}; the transform changed with the data; the tokenizer was kept" in summary


@pytest.mark.parametrize(
    "option",
    [
        {"speed": "0.9,1"},
        {"vocab_size": 150},
        {"text_rule": "lower"},
        {"reserved": "<blank>=0"},
        {"tokenizer": "syllable"},
        {"tokenizer": None},
        {"max_duration": 2.2},
        {"channel": 0},
    ],
    ids=str,
)
def test_an_option_that_is_left_out_is_refused(corpus, out, option):
    first = run(corpus, out, **option)
    message = refused(f"--{next(iter(option)).replace('_', '-')}", corpus, out)
    as_before, changed = re.search("as before, add (.*); to change it, add (.*)", message).groups()
    cli("run", corpus, out, *shlex.split(as_before))
    assert asrbatch.open(out).generation.name == first.generation.name
    cli("run", corpus, out, *shlex.split(changed), "--retrain-tokenizer")
    assert_same_data(run(corpus, out), run(corpus, out.with_name("fresh")))


def test_none_counts_as_given_and_overwrite_asks_nothing(corpus, out):
    run(corpus, out, vocab_size=150, speed=0.9)
    assert run(corpus, out, vocab_size=None, speed=0.9).recipe.tokenizer.vocab_size is None
    assert run(corpus, out, overwrite=True).recipe.speed == (1,)


def test_an_update_keeps_its_token_ids(corpus, out):
    first = run(corpus, out, vocab_size=200)
    noise(corpus / "new.wav", 1)
    (corpus / "new.txt").write_text("THREE THREE THREE TREES")
    updated = run(corpus, out, vocab_size=200)
    assert len(updated) == 29
    assert updated.tokenizer.files == first.tokenizer.files
    assert updated.generation.tokenizer_info()["words"] > first.tokenizer.info["words"]
    (out / "current.json").unlink()
    assert run(corpus, out, vocab_size=200).tokenizer.files == first.tokenizer.files
    summary = cli("run", corpus, out, "--vocab-size", 200, "--retrain-tokenizer").stderr
    assert "token ids changed" in summary


@pytest.mark.parametrize(
    ("first", "cause"), [(["en1"], "have grown"), (["en1", "en2"], "unknown tokens has risen")]
)
def test_text_that_outgrows_the_tokenizer_asks_once(corpus, out, decoded, first, cause):
    tokens = run([corpus / name for name in first], out).tokenizer.tokens
    decoded.clear()
    more = [corpus / name for name in ("en1", "en2", "ko1")]
    refused(f"{cause}.*--retrain-tokenizer.*--tokenizer {out}/tokenizer", more, out)
    assert decoded == []
    assert run(more, out, tokenizer=out / "tokenizer").tokenizer.tokens == tokens
    noise(corpus / "en1" / "new.wav", 1)
    assert run(more, out).tokenizer.tokens == tokens


def test_a_tokenizer_from_a_folder(corpus, out, tmp_path):
    (tmp_path / "text.txt").write_text("THE QUICK BROWN FOX JUMPS OVER THE LAZY DOG\n")
    given = asrbatch.train_tokenizer(tmp_path / "text.txt", tmp_path / "tok", algorithm="unigram")
    data = run(corpus, out, tokenizer=tmp_path / "tok")
    assert data.tokenizer.files == given.files
    assert data.generation.tokenizer_info()["unknown_rate"] > 0.05
    assert run(corpus, out, tokenizer=out / "tokenizer").generation.name == data.generation.name
    refused("leaves out", corpus, out)
    refused("drop the tokenizer's options", corpus, out, tokenizer=tmp_path / "tok", vocab_size=99)
    assert run(corpus, out, tokenizer="bpe").tokenizer.options.algorithm == "bpe"


def test_a_like_set_is_checked_against_its_training_out(corpus, out, tmp_path):
    dev = tmp_path / "dev"
    run([corpus / "en1", corpus / "ko1"], out)
    run(corpus / "en2", dev, like=out, max_duration=9)
    noise(corpus / "en1" / "new.wav", 1)
    run([corpus / "en1", corpus / "ko1"], out)
    with pytest.warns(UserWarning, match="another transform"):
        asrbatch.open(dev)
    retrained = run([corpus / "en1", corpus / "ko1"], out, vocab_size=120)
    for use in (asrbatch.verify, lambda dev: asrbatch.export(dev, "kaldi", tmp_path / "data")):
        with pytest.raises(asrbatch.AsrbatchError, match="another tokenizer"):
            use(dev)
    assert len(asrbatch.open(dev, check_like=False)) == 7
    cli("verify", dev, "--check-like=false")
    with pytest.raises(asrbatch.AsrbatchError, match="another tokenizer") as refusal:
        asrbatch.open(dev)
    cli(*shlex.split(str(refusal.value).partition("refresh it with: asrbatch ")[2]))
    assert asrbatch.open(dev).tokenizer.tokens == retrained.tokenizer.tokens
    shutil.rmtree(out)
    run(corpus / "ko2", out)
    with warnings.catch_warnings(action="error"):
        assert len(asrbatch.open(dev)) == 7


def test_stored_ids_outlast_a_clash_of_stems(tmp_path, out):
    corpus = tmp_path / "corpus"
    for name in ("w1/000", "w1/001", "w1/002"):
        noise(corpus / f"{name}.wav", 0.5, seed=int(name[-1]))
    first = run(corpus, out, speed="0.9,1")
    noise(corpus / "w2/000.wav", 0.5, seed=9)
    corpus = corpus.rename(tmp_path / "moved")
    second = run(corpus, out, speed="0.9,1")
    assert set(second) - set(first) == {"w2/000.wav", "sp0.9-w2/000.wav"}
    assert all(np.array_equal(first[id], second[id]) for id in first)
    (corpus / "w1/000.wav").unlink()
    third = run(corpus, out, speed="0.9,1")
    assert set(second) - set(third) == {"000", "sp0.9-000"} and len(third) == 6


def test_ids_that_a_manifest_gives_are_taken_as_given(tmp_path, out):
    noise(tmp_path / "w1/000.wav", 0.5)
    run(kaldi_dir(tmp_path / "data", {"000": tmp_path / "w1/000.wav"}), out)
    renamed = kaldi_dir(tmp_path / "data", {"w1/000.wav": tmp_path / "w1/000.wav"})
    assert list(run(renamed, out, max_removed=1)) == ["w1/000.wav"]


@pytest.mark.parametrize("seconds", [1, 150], ids=["short", "long"])
def test_files_of_one_size_and_time_that_are_swapped(tmp_path, out, seconds):
    a, b, spare = (tmp_path / "corpus" / name for name in ("a.wav", "b.wav", "spare"))
    for seed, path in enumerate([a, b]):
        noise(path, seconds, seed)
        os.utime(path, (1e9, 1e9))
    first = run(a.parent, out, dither=0)
    a.rename(spare), b.rename(a), spare.rename(b)
    swapped = run(a.parent, out, dither=0)
    assert np.array_equal(swapped["a"], first["b"]) and np.array_equal(swapped["b"], first["a"])


def test_a_copied_corpus_is_hashed_once_and_never_decoded(corpus, out, decoded, monkeypatch):
    noise(corpus / "long.wav", 150)
    first, hashed, hash_sources = run(corpus, out), [], reuse.hash_sources
    monkeypatch.setattr(
        reuse, "hash_sources", lambda some: hashed.extend(some[0].ids) or hash_sources(some)
    )
    decoded.clear()
    copy = shutil.copytree(corpus, corpus.with_name("copy"), copy_function=shutil.copyfile)
    for _ in range(2):
        moved = run(copy, out)
        assert (decoded, len(hashed), parts(moved)) == ([], 29, parts(first))
    assert all(path.startswith(str(copy)) for path in moved.utterances["audio"].to_pylist())


def test_parts_of_older_arithmetic_are_computed_again(corpus, out, decoded, monkeypatch):
    first = run(corpus, out)
    monkeypatch.setattr(outdated, "ARITHMETIC", recipe.ARITHMETIC + 1)
    decoded.clear()
    assert not parts(run(corpus, out)) & parts(first)
    assert len(decoded) == 28


def test_a_users_own_tokenizer_file_is_never_lost(corpus, out):
    run(corpus, out, tokenizer=None)
    (out / "tokenizer").mkdir(exist_ok=True)
    (tokens := out / "tokenizer" / "tokens.txt").write_text("mine")
    refused("did not write .*tokens.txt", corpus, out, tokenizer="bpe")
    tokens.unlink()
    run(corpus, out, tokenizer="bpe")
    tokens.write_text("edited")
    run(corpus, out)
    assert asrbatch.verify(out) == []
    assert [path.read_text() for path in tokens.parent.glob("tokens.txt.*")] == ["edited"]


def test_a_rerun_removes_what_killed_runs_were_writing(corpus, out):
    run(corpus, out)
    unrecorded = "features.zarr/parts/20270101T000000-000000000000-v2/features/c/0"
    for name in (".current.json", "records/.x", "tokenizer/.tokens.txt", f"{unrecorded}/.0"):
        (out / name).parent.mkdir(parents=True, exist_ok=True)
        (out / f"{name}.0123abcd.partial").touch()
    (out / ".leases/.1.json.0123abcd.partial").touch()
    run(corpus, out)
    assert not list(out.rglob("*.partial"))


def test_options_add_to_wenets_preset(corpus, out):
    (corpus / "en1/1/en1-1.trans.txt").write_text("en1-1-0000 small letters, here")
    data = run(corpus, out, preset="wenet", reserved="<pad>=3", text_rule="no-punctuation")
    assert data.tokenizer.tokens[:4] == ["<blank>", "<unk>", "<sos/eos>", "<pad>"]
    assert data.utterances["text"][0].as_py() == "SMALL LETTERS HERE"
    refused("has <blank> at id 0", corpus, out, preset="wenet", reserved="<pad>=0")
    refused(r"into \[NOISE\]", corpus, out, preset="wenet", markers="[noise]")


def test_a_changed_preset_applies_to_new_outs_only(corpus, out, monkeypatch):
    first = run(corpus, out, preset="wenet")
    monkeypatch.setitem(presets.PRESETS, "wenet", presets.PRESETS["wenet"] | {"num_mel_bins": 40})
    assert run(corpus, out, preset="wenet").generation.name == first.generation.name
    assert run(corpus, out.with_name("new"), preset="wenet").dim == 40


def test_this_weeks_folder_does_not_replace_last_weeks_under_the_same_names(tmp_path, out):
    for seed in range(8):
        noise(tmp_path / f"w{seed // 4}" / f"{seed % 4}.wav", 0.5, seed)
    run(tmp_path / "w0", out)
    assert "4 recomputed (4 from other files)" in str(run(tmp_path / "w1", out, dry_run=True))
    refused("remove 4 of its 4 utterances.*other audio", tmp_path / "w1", out)
    for seed in range(4):
        noise(tmp_path / "as-flac" / f"{seed}.flac", 0.5, seed)
    assert len(run(tmp_path / "as-flac", out)) == 4


def test_what_overrode_a_preset_or_like_may_not_be_left_out(corpus, out, tmp_path):
    run(corpus, out, preset="wenet", reserved="<pad>=3")
    refused("leaves out", corpus, out, preset="wenet")
    run(corpus / "en1", tmp_path / "dev", like=out, text_rule="no-punctuation")
    refused("leaves out", corpus / "en1", tmp_path / "dev", like=out)


def test_a_refreshed_set_inherits_the_new_text_rule(corpus, out, tmp_path):
    run(corpus, out, text_rule="lower")
    run(corpus / "en2", tmp_path / "dev", like=out)
    run(corpus, out, text_rule="upper")
    advice = cli("verify", tmp_path / "dev", status=1).stderr.partition("with: asrbatch ")[2]
    assert "0.00% unknown" in cli(*shlex.split(advice)).stderr


def test_an_edited_tokenizer_is_not_adopted(corpus, out):
    run(corpus, out)
    with (out / "tokenizer/tokens.txt").open("a") as tokens:
        tokens.write("extra 999\n")
    with pytest.raises(asrbatch.UsageError, match="tokens.txt .* has changed"):
        run(corpus, out, tokenizer=out / "tokenizer")


def test_files_that_a_command_names_indirectly(tmp_path, out, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    forms = ["cd a && cat 1.wav", "cat a/1*.wav", "cat ~/a/1.wav", "cat $PWD/a/1.wav"]
    corpus = kaldi_dir(tmp_path / "data", {f"u{n}": f"{form} |" for n, form in enumerate(forms)})
    for seconds, frames in ((1, 98), (2, 198)):
        noise(tmp_path / "a/1.wav", seconds)
        assert run(corpus, out, allow_commands=True).lengths.tolist() == [frames] * 4


@pytest.mark.parametrize("pointer", [None, "x"])
def test_an_out_that_lost_its_pointer_keeps_its_guards(corpus, out, pointer):
    run(corpus, out)
    (out / "current.json").write_text(pointer) if pointer else (out / "current.json").unlink()
    with pytest.raises(asrbatch.UsageError, match="remove 21 of its 28"):
        run(corpus / "en1", out)
    assert len(run(corpus, out)) == 28 and asrbatch.verify(out) == []


def test_a_dry_run_foresees_what_becomes_of_the_tokenizer(corpus, out):
    run(corpus / "en1", out)
    assert "have grown" in str(run(corpus, out, dry_run=True))
    assert "token ids change" in str(run(corpus, out, dry_run=True, retrain_tokenizer=True))
