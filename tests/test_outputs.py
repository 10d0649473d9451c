"""Commands that write where the user says: they spare an OUT, and tidy up after a kill."""

import os
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import asrbatch
from asrbatch import files
from asrbatch.cli import main
from tests.support import DEMO_CORPUS, ROOT

# Stops in the write of the file argv[1], by the signal argv[2].
INTERRUPTED = """
import os, sys
from asrbatch.cli import main
replace = os.replace
def interrupted(partial, path):
    if os.path.basename(path) == sys.argv[1]:
        os.kill(os.getpid(), int(sys.argv[2]))
    replace(partial, path)
os.replace = interrupted
sys.exit(main(sys.argv[3:]))
"""


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    out = tmp_path_factory.mktemp("made")
    asrbatch.run(DEMO_CORPUS / "en1", out, vocab_size=60, workers=1)
    return out


@pytest.fixture
def here(made, tmp_path, monkeypatch):
    shutil.copytree(made, tmp_path / "out")
    (tmp_path / "words.txt").write_text("some other words\nand some more\n")
    monkeypatch.chdir(tmp_path)
    return tmp_path


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def interrupt(name, by, command):
    words = [sys.executable, "-c", INTERRUPTED, name, str(int(by)), *command.split()]
    return subprocess.Popen(words, env={**os.environ, "PYTHONPATH": str(ROOT)})


@pytest.mark.parametrize(
    "folder",
    ["out", "out/tokenizer", "out/tokenizer/new", "link", "out/features.zarr/x", "out/records"],
)
def test_no_tokenizer_is_trained_into_an_outs_own_files(here, folder, capsys):
    (here / "link").symlink_to("out/tokenizer")
    before = contents(here / "out")
    assert main(["tokenizer", "train", "words.txt", folder]) == 2
    assert "--tokenizer FOLDER" in capsys.readouterr().err
    assert contents(here / "out") == before


@pytest.mark.parametrize("folder", ["out/mine", "other/tokenizer", "memory://records/tokenizer"])
def test_other_folders_take_a_tokenizer(here, folder):
    assert main(["tokenizer", "train", "words.txt", folder]) == 0
    assert "▁some" in asrbatch.open_tokenizer(folder).tokens


def test_nnet_leaves_an_outs_transform_alone(here):
    before = contents(here / "out")
    command = ["nnet", "concat", "--binary=false", "out/final.feature_transform"]
    assert main([*command, "out/final.feature_transform"]) == 2
    assert contents(here / "out") == before
    assert main([*command, "out/mine.nnet"]) == 0


@pytest.mark.parametrize(
    "name, command, rerun",
    [
        ("merges.txt", "tokenizer train words.txt bpe", "--algorithm word"),
        ("report.html", "report out", ""),
        ("a.png", "plot out en1-1-0000 a.png", ""),
    ],
)
def test_a_rerun_removes_what_a_killed_command_left(here, name, command, rerun):
    assert interrupt(name, signal.SIGKILL, command).wait() == -signal.SIGKILL
    (left,) = here.rglob("*.partial")
    (other := left.with_name(".other.txt.0123abcd.partial")).touch()
    assert main([*command.split(), *rerun.split()]) == 0
    assert list(here.rglob("*.partial")) == [other]


def test_a_live_writer_keeps_its_partial_file(here):
    writer = interrupt("report.html", signal.SIGSTOP, "report out")
    try:
        os.waitpid(writer.pid, os.WUNTRACED)
        assert main(["report", "out"]) == main(["clean", "out"]) == 0
        assert len(list(here.rglob("*.partial"))) == 1
    finally:
        writer.send_signal(signal.SIGCONT)
    assert writer.wait() == 0
    assert not list(here.rglob("*.partial"))


def test_racing_writers_of_one_file_all_finish(tmp_path):
    def write(number):
        files.write(str(tmp_path / "a"), b"%03d" % number, tidy=True)

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(write, range(200)))
    assert [len(data) for data in contents(tmp_path).values()] == [3]
