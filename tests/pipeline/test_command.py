"""The command line: exit statuses, summaries, and one clear line for each mistake."""

import os
import pty
import re
import subprocess
import sys

import numpy as np
import pytest
import soundfile

import asrbatch
from asrbatch.cli import COMMANDS, main
from tests.pipeline.common import noise
from tests.support import DEMO_CORPUS, cli, command_line


def test_a_log_gets_plain_lines_and_a_summary(tmp_path):
    done = cli("run", "--Snip_Edges", DEMO_CORPUS, "--high-freq", "-400", tmp_path / "out")
    assert done.stdout == ""
    assert "\x1b" not in done.stderr
    for words in ("28 written", "hours", "times real time", "--high-freq=-400", str(tmp_path)):
        assert words in done.stderr
    assert "finished" in cli("info", tmp_path / "out").stdout
    assert "input-dim 13" in cli("info", tmp_path / "out" / "final.feature_transform").stdout
    assert "tokens per word" in cli("info", tmp_path / "out" / "tokenizer").stdout


def test_a_terminal_gets_a_bar(tmp_path):
    ours, theirs = pty.openpty()
    environment = os.environ | {"TERM": "xterm", "PYTHONUTF8": "1"}
    job = subprocess.Popen(
        command_line("run", DEMO_CORPUS, tmp_path), stderr=theirs, env=environment
    )
    os.close(theirs)
    shown = b""
    with pytest.raises(OSError), open(ours, "rb", 0) as terminal:
        while True:
            shown += terminal.read(4096)
    assert job.wait() == 0
    assert "━" in shown.decode()
    assert "28 written" in shown.decode()


def test_the_summary_counts_what_was_changed_or_skipped(tmp_path):
    corpus = tmp_path / "corpus"
    noise(corpus / "phone.wav", 1, rate=8000)
    soundfile.write(corpus / "stereo.wav", np.full((8000, 2), 0.1), 8000, "FLOAT")
    (corpus / "empty.wav").touch()
    summary = cli("run", corpus, tmp_path / "out", status=3).stderr
    for words in ("2 from 8000 Hz", "--sample-frequency=8000", "averaged in 1", "int16 scale in 1"):
        assert words in summary
    assert "skipped.tsv" in summary
    advice = re.search("so try (.*)", summary)[1].split()
    cli("run", corpus, tmp_path / "out", "--max-skipped", "34%", *advice)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ([], "COMMAND"),
        (["run", "DEMO"], "OUT"),
        (["run", "DEMO", "OUT", "--dither=none"], "--dither takes a number"),
        (["run", "DEMO", "OUT", "--num-ceps=7.5"], "whole number"),
        (["run", "DEMO", "OUT", "--ditter=0"], "did you mean --dither"),
        (["run", "DEMO", "OUT", "--features=fbank", "--num-ceps=5"], "--features mfcc"),
        (["run", "DEMO", "OUT", "--nj", "4"], "did you mean --workers"),
        (["run", "DEMO", "OUT", "--left-context=3"], "did you mean --splice"),
        (["run", "DEMO", "OUT", "-j", "4"], "no option -j; did you mean --workers"),
        (["run", "DEMO", "OUT", "--sample-rate=8000"], "did you mean --sample-frequency"),
        (["run", "DEMO", "OUT", "--algorithm=bpe"], "did you mean --tokenizer"),
        (["run", "DEMO", "OUT", "--resume"], "the form is 'asrbatch run CORPUS... OUT [options]'"),
        (["run", "DEMO", "OUT", "--speed", "0.9", "1.1"], "joined by commas"),
        (["run", "DEMO", "OUT", "--tokenizer=train/tokenizer"], "to --like"),
        (["info", "MINE", "--nj=4"], "the form is 'asrbatch info PATH [options]'"),
        (["tokenizer", "train", "a", "b", "--tokenizer=bpe"], "did you mean --algorithm"),
        (["tokenizer", "encode", "a", "b"], "the form is 'asrbatch tokenizer encode DIR"),
        (["rnu"], "did you mean run"),
        (["DEMO", "OUT"], "start with 'asrbatch run CORPUS OUT'"),
        (["run", "DEMO", "OUT", "--splice=-1"], "--splice"),
        (["run", "DEMO", "OUT", "--speed=9"], "--speed"),
        (["run", "DEMO", "OUT", "--workers=0"], "--workers"),
        (["run", "DEMO", "OUT", "--workers=2", "--scheduler=x"], "only one"),
        (["run", "DEMO", "OUT", "--max-skipped=some"], "--max-skipped"),
        (["run", "DEMO", "OUT", "--config=absent.conf"], "absent.conf"),
        (["run", "DEMO", "OUT", "--like=absent"], "does not exist"),
        (["run", "absent", "OUT"], "absent"),
        (["run", "DEMO", "MINE"], "holds notes.txt"),
        (["run", "DEMO", "MINE/notes.txt"], "is a file"),
        (["info", "MINE"], "not an asrbatch OUT"),
        (["verify", "absent"], "does not exist"),
        (["clean", "MINE"], "not an asrbatch OUT"),
    ],
)
def test_a_mistake_gets_one_line_and_leaves_nothing(
    tmp_path, monkeypatch, capsys, arguments, words
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "MINE").mkdir()
    (tmp_path / "MINE" / "notes.txt").touch()
    assert main([str(DEMO_CORPUS) if word == "DEMO" else word for word in arguments]) == 2
    (line,) = (line for line in capsys.readouterr().err.splitlines() if line != "planning")
    assert words in line
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["MINE", "notes.txt"]


@pytest.mark.parametrize(
    ("name", "options", "kind"),
    [
        ("fbank.conf", [], "fbank"),
        ("FBANK_hires.conf", [], "fbank"),
        ("mfcc.conf", [], "mfcc"),
        ("front.conf", ["--allow-downsample", "--allow-upsample=true"], "mfcc"),
        ("fbank.conf", ["--features=mfcc"], "mfcc"),
    ],
)
def test_a_conf_file_names_its_front_end(tmp_path, name, options, kind):
    (tmp_path / name).write_text("--num-mel-bins=40\n")
    words = ["run", f"--config={tmp_path / name}", *options, DEMO_CORPUS / "en1", tmp_path / "out"]
    assert main(list(map(str, words))) == 0
    front_end = asrbatch.open(tmp_path / "out").recipe.front_end
    assert (front_end.kind, front_end.num_mel_bins) == (kind, 40)


def test_features_as_a_corpus_take_no_front_end(tmp_path):
    (tmp_path / "feats.ark").write_text("a [\n 1 2\n 3 5 ]\n")
    with pytest.raises(asrbatch.UsageError, match="--num-ceps=20 would change nothing"):
        asrbatch.run(tmp_path / "feats.ark", tmp_path / "out", num_ceps=20)
    data = asrbatch.run(tmp_path / "feats.ark", tmp_path / "out", frame_shift=30)
    assert data.utterances["seconds"].to_pylist() == [0.06]


@pytest.mark.parametrize("corpus", ["data", "data/feats.scp", "scp:data/feats.scp"])
def test_features_keep_their_directorys_frame_shift(tmp_path, monkeypatch, corpus):
    monkeypatch.chdir(tmp_path)
    noise(tmp_path / "audio" / "a.wav", 1)
    asrbatch.export(asrbatch.run("audio", "first", frame_shift=20), "kaldi", "data")
    os.remove("data/wav.scp")
    for _ in range(2):
        assert asrbatch.run(corpus, "out").utterances["seconds"].to_pylist() == [49 * 0.02]


def test_a_name_after_two_dashes_may_start_with_a_dash(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    noise(tmp_path / "corpus" / "-a.wav", 0.2)
    asrbatch.run("corpus", "out")
    assert main(["plot", "--", "out", "-a", "a.png"]) == 0
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")


def test_a_list_given_twice_keeps_both_and_is_summarised(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for name, seconds in (("a", 0.3), ("b", 2)):
        noise(tmp_path / "corpus" / f"{name}.wav", seconds)
        (tmp_path / "corpus" / f"{name}.txt").write_text("Hello, World")
    options = "--text-rule lower --speed 0.9 --text-rule no-punctuation --speed 1 --max-duration 1"
    assert main(["run", "corpus", "my out", *options.split()]) == 0
    rows = asrbatch.open("my out").utterances.to_pydict()
    assert (rows["id"], rows["text"]) == (["a", "sp0.9-a"], ["hello world"] * 2)
    summary = capsys.readouterr().err
    for words in ("--speed=0.9,1;", "--text-rule=lower,no-punctuation", "by --max-duration=1\n"):
        assert words in summary
    assert "asrbatch report 'my out'" in summary
    assert main(["run", "my out", "dev"]) == 2
    assert "my out is an OUT, not a corpus" in capsys.readouterr().err


def test_another_corpus_does_not_replace_an_out(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    noise(tmp_path / "first" / "a.wav", 0.2)
    noise(tmp_path / "second" / "b.wav", 0.2)
    asrbatch.run("first", "out")
    with pytest.raises(asrbatch.UsageError, match="holds another corpus, with ids such as a;"):
        asrbatch.run("second", "out")
    assert list(asrbatch.open("out")) == ["a"]
    os.rename("first", "moved")
    assert list(asrbatch.run("moved", "out")) == ["a"]
    assert list(asrbatch.run("moved", "out", speed=0.9)) == ["sp0.9-a"]
    assert list(asrbatch.run(["moved", "second"], "out", speed=1)) == ["a", "b"]
    assert list(asrbatch.run("second", "out")) == ["b"]
    assert list(asrbatch.run("moved", "out", overwrite=True, max_removed=1)) == ["a"]


def test_patterns_and_missing_audio_are_no_stray_words(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    noise(tmp_path / "first" / "a.wav", 0.2)
    noise(tmp_path / "second" / "b.wav", 0.2)
    assert main(["run", "fir*", "second/b.wav", "absent.wav", "out"]) == 3
    data = asrbatch.open("out")
    assert (list(data), list(data.skipped)) == (["a", "b"], ["absent"])


def test_a_wrong_kind_of_path_is_named(tmp_path, capsys):
    file = tmp_path / "list.csv"
    file.touch()
    assert main(["info", str(file)]) == 2
    assert "give an OUT" in capsys.readouterr().err
    assert main(["run", str(DEMO_CORPUS), str(file / "out")]) == 1
    assert f"{file / 'out'}: Not a directory; check the path" in capsys.readouterr().err


def test_like_takes_a_dataset(tmp_path):
    train = asrbatch.run(DEMO_CORPUS / "en1", tmp_path / "train", num_ceps=7)
    dev = asrbatch.run(DEMO_CORPUS / "en2", tmp_path / "dev", like=train)
    assert (dev.dim, dev.tokenizer.tokens) == (7, train.tokenizer.tokens)


def test_help_gives_examples_and_true_defaults(capsys):
    with pytest.raises(SystemExit):
        main(["help", "run"])
    text = capsys.readouterr().out
    assert "\n  asrbatch run held-out/ dev --like train\n" in text
    assert "(default: true; false for fbank)" in " ".join(text.split())


def test_version():
    assert cli("--version").stdout == f"asrbatch {asrbatch.__version__}\n"


def test_help_imports_nothing_heavy():
    script = f"""
import contextlib, sys
from asrbatch.cli import main
for command in {list(COMMANDS)}:
    with contextlib.suppress(SystemExit):
        main([command, "--help"])
    heavy = {{"numpy", "pyarrow", "dask", "fsspec", "numba"}} & set(sys.modules)
    assert not heavy, (command, heavy)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("usage: asrbatch") == len(COMMANDS)


def test_text_that_stdout_cannot_encode_is_escaped(tmp_path):
    narrow = os.environ | {"PYTHONIOENCODING": "cp1252"}
    done = cli("run", DEMO_CORPUS / "ko1", tmp_path / "out", "--dry-run", env=narrow)
    assert "text='\\u" in done.stdout
