import errno
import os
import shutil
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

import asrbatch
from asrbatch import files
from asrbatch.exports import npy
from tests.exports.common import write_audio
from tests.kaldi.common import assert_same_table, command
from tests.kaldi.test_archive import read_all
from tests.servers import s3_server  # noqa: F401
from tests.support import DEMO_CORPUS


@pytest.fixture(scope="module")
def outs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("outs")
    lone = [write_audio(folder / "lone.wav", 1)]
    return asrbatch.run(DEMO_CORPUS, folder / "a"), asrbatch.run(lone, folder / "b")


def contents(folder):
    paths = set(folder.rglob("*")) - set(folder.glob(".asrbatch-export/**/*"))
    return {path: path.read_bytes() for path in paths if path.is_file()}


def test_a_new_export_replaces_the_old_and_nothing_else(outs, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    asrbatch.export(outs[0], "kaldi", tmp_path)
    first = contents(tmp_path)
    asrbatch.export(outs[0], "kaldi", tmp_path)
    assert contents(tmp_path) == first
    [old] = tmp_path.glob("features-*")
    (old / "mine.ark").write_text("mine")
    asrbatch.export(outs[1], "kaldi", tmp_path)
    assert_same_table(read_all(tmp_path / "feats.scp"), outs[1])
    assert not (tmp_path / "text").exists() and list(old.iterdir()) == [old / "mine.ark"]
    assert (tmp_path / "notes.txt").read_text() == "mine"


def test_two_targets_share_a_folder(outs, tmp_path):
    asrbatch.export(outs[0], "kaldi", tmp_path)
    for data in outs:
        asrbatch.export(data, "lhotse", tmp_path, any_front_end=True)
    assert_same_table(read_all(tmp_path / "feats.scp"), outs[0])
    assert len(list(tmp_path.rglob("*.npy"))) == 1


@pytest.mark.parametrize("name, exported", [("text", False), ("vad.scp", False), ("text", True)])
def test_the_users_files_are_never_overwritten(outs, tmp_path, name, exported):
    if exported:
        asrbatch.export(outs[0], "kaldi", tmp_path)
    (tmp_path / name).write_text("mine")
    before = contents(tmp_path)
    with pytest.raises(asrbatch.AsrbatchError, match=f"{name} .* not overwritten"):
        asrbatch.export(outs[1], "kaldi", tmp_path)
    assert contents(tmp_path) == before
    assert (tmp_path / ".asrbatch-export").exists() == exported


def test_a_failure_at_any_write_leaves_the_old_export_or_none(outs, tmp_path, monkeypatch):
    real, allowed = files.open_write, []

    def filling(location, *arguments):
        if not allowed:
            raise OSError(errno.ENOSPC, "No space left on device")
        allowed.pop()
        return real(location, *arguments)

    for writes in range(100):
        asrbatch.export(outs[0], "kaldi", tmp_path)
        allowed[:] = range(writes)
        with monkeypatch.context() as patch:
            patch.setattr(files, "open_write", filling)
            if command("export", outs[1].generation.out, "kaldi", tmp_path) == 0:
                break
        if (tmp_path / "feats.scp").exists():
            whole = outs[0] if (tmp_path / "text").exists() else outs[1]
            assert_same_table(read_all(tmp_path / "feats.scp"), whole)
            assert len((tmp_path / "utt2spk").read_text().splitlines()) == len(whole)
    assert 10 < writes < 99 and len(list(tmp_path.glob("features-*"))) == 1


@pytest.mark.parametrize("target, last", [("kaldi", "feats.scp"), ("lhotse", "cuts.jsonl.gz")])
def test_features_reach_the_disk_before_the_list_that_names_them(
    outs, tmp_path, monkeypatch, target, last
):
    synced = set()

    def fsync(descriptor):
        if not (tmp_path / last).exists():
            synced.add(os.fstat(descriptor).st_ino)

    monkeypatch.setattr(os, "fsync", fsync)
    monkeypatch.setattr(npy, "_LARGE_BYTES", np.median(outs[0].lengths) * 4 * outs[0].dim)
    asrbatch.export(outs[0], target, tmp_path, any_front_end=True)
    written = {path.stat().st_ino for path in tmp_path.glob("features-*/**/*")}
    assert len(written) > 1 and written <= synced


def test_what_a_killed_export_left_is_cleared(outs, tmp_path):
    asrbatch.export(outs[0], "kaldi", tmp_path)
    whole = contents(tmp_path)
    for path in whole:
        if not path.name.startswith("."):
            shutil.copy(path, files.partial_name(str(path)))
    asrbatch.export(outs[0], "kaldi", tmp_path)
    assert contents(tmp_path) == whole


def test_only_its_own_partial_files_are_cleared(outs, tmp_path):
    asrbatch.export(outs[1], "kaldi", tmp_path)
    left, anothers = (Path(files.partial_name(f"{tmp_path}/{name}")) for name in ("x.ark", "y.ark"))
    left.touch(), anothers.touch()
    asrbatch.export(outs[1], "kaldi", tmp_path)
    assert left.exists()
    lists = (tmp_path / "final.feature_transform", tmp_path / "feats.scp")
    assert command("nnet", "forward", *lists, tmp_path / "x.ark") == 0
    assert anothers.exists() and not left.exists()


FROZEN_EXPORT = """
import os, signal, sys
import asrbatch
from asrbatch.exports.destination import Destination

publish = Destination.publish
Destination.publish = lambda self: os.kill(os.getpid(), signal.SIGSTOP) or publish(self)
asrbatch.export(sys.argv[1], "kaldi", sys.argv[2])
"""


@contextmanager
def frozen_export(data, dest):
    """Another process's export, which has written everything and published nothing."""
    arguments = [sys.executable, "-c", FROZEN_EXPORT, data.generation.out, str(dest)]
    with subprocess.Popen(arguments, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert os.WIFSTOPPED(os.waitpid(process.pid, os.WUNTRACED)[1])
            yield process
        finally:
            process.kill()


@pytest.fixture(params=["disk", "s3"])
def dest(request, tmp_path):
    return request.getfixturevalue("s3_server").folder() if request.param == "s3" else str(tmp_path)


def test_a_second_export_is_refused_until_the_first_is_dead(outs, dest):
    with frozen_export(outs[0], dest):
        before = files.walk(dest)
        with pytest.raises(asrbatch.AsrbatchError, match="is busy"):
            asrbatch.export(outs[1], "kaldi", dest)
        assert files.walk(dest) == before
    asrbatch.export(outs[1], "kaldi", dest)
    assert_same_table(read_all(f"{dest}/feats.scp"), outs[1])
    left = [name for name in files.walk(dest) if not name.startswith(".asrbatch-export/")]
    assert not [name for name in left if name.endswith(".partial")]
    assert len({name.partition("/")[0] for name in left if name.startswith("features-")}) == 1


def test_an_export_that_wakes_after_a_takeover_changes_nothing(outs, dest, monkeypatch):
    monkeypatch.setattr("asrbatch.store.lease.LAPSE_S", 0)
    with frozen_export(outs[0], dest) as first:
        asrbatch.export(outs[1], "kaldi", dest)
        first.send_signal(signal.SIGCONT)
        assert "took it over" in first.communicate()[1]
    assert_same_table(read_all(f"{dest}/feats.scp"), outs[1])
    assert files.read(f"{dest}/utt2spk") == b"lone lone\n"


def test_a_damaged_out_is_never_exported(outs, tmp_path):
    shutil.copytree(outs[1].generation.out, tmp_path / "out")
    [shard] = tmp_path.glob("out/features.zarr/parts/*/features/c/0/0")
    shard.write_bytes(shard.read_bytes()[:-1] + b"?")
    with pytest.raises(asrbatch.DamagedStore):
        asrbatch.export(tmp_path / "out", "kaldi", tmp_path / "data")
    assert not (tmp_path / "data/feats.scp").exists()


def test_a_subset_never_shares_the_wholes_archives(outs, tmp_path):
    asrbatch.export(outs[0], "kaldi", tmp_path)
    [whole] = tmp_path.glob("features-*")
    some = outs[0].subset(list(outs[0])[::-3])
    asrbatch.export(some, "kaldi", tmp_path)
    assert_same_table(read_all(tmp_path / "feats.scp"), some)
    assert not whole.exists()


def test_s3(outs, s3_server):  # noqa: F811
    dest = s3_server.folder()
    for data in outs:
        assert "listed by URL" in "".join(asrbatch.export(data, "kaldi", dest).notes)
        assert_same_table(read_all(f"{dest}/feats.scp"), data)
    [ark] = s3_server.fs.glob(f"{dest}/features-*/1.ark")
    assert_same_table(read_all(f"s3://{ark}"), outs[1])
    asrbatch.export(outs[1], "lhotse", dest, any_front_end=True)
    [stored] = s3_server.fs.glob(f"{dest}/features-*/0/0.npy")
    assert np.array_equal(np.load(s3_server.fs.open(stored)), outs[1]["lone"])


def test_a_real_scheduler(outs, tmp_path):
    from distributed import Client

    settings = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with Client(n_workers=1, **settings) as client:
        asrbatch.export(outs[0], "kaldi", tmp_path, client=client)
    assert_same_table(read_all(tmp_path / "feats.scp"), outs[0])


def test_mistakes(outs, tmp_path, capsys):
    out = outs[0].generation.out
    (tmp_path / "file").touch()
    for arguments, message in (
        ([out, "htk", tmp_path], "the targets are kaldi, lhotse, wenet, funasr"),
        ([tmp_path, "kaldi", tmp_path / "data"], "is not an asrbatch OUT"),
        ([out, "kaldi", tmp_path / "file"], "is a file"),
        ([out, "kaldi", out], "not overwritten"),
    ):
        assert command("export", *arguments) != 0
        assert message in capsys.readouterr().err
    with pytest.raises(asrbatch.UsageError, match="not a view"):
        asrbatch.export(outs[0].normalized, "kaldi", tmp_path)
