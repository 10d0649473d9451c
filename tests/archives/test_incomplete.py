"""A set that lacks something says so, with advice that works."""

import pytest

from tests.archives.common import tar
from tests.corpus.helpers import jsonl, refusal, rows, write
from tests.pipeline.common import run
from tests.support import DEMO_CORPUS


@pytest.fixture
def shar(tmp_path):
    folder, clip = tmp_path / "shar", min(DEMO_CORPUS.rglob("*.flac")).read_bytes()
    recording = {"sources": [{"type": "shar", "channels": [0], "source": ""}]}
    for number, id in enumerate("abc"):
        cut = {"id": id, "start": 0, "duration": 0.5, "channel": 0, "recording": recording}
        jsonl(folder / f"cuts.{number:06}.jsonl.gz", cut | {"supervisions": []})
        tar(folder / f"recording.{number:06}.tar", {f"{id}.flac": clip, f"{id}.json": "{}"})
    return folder


@pytest.mark.parametrize("name", ["b.tar.bz2", "b.tar.xz", "b.tar.zst", "b.7z"])
def test_a_folder_with_an_unreadable_archive_is_refused(tmp_path, name):
    tar(tmp_path / "a.tar.gz", {"a.wav": "a", "a.txt": "one"})
    other = write(tmp_path / name, "packed")
    assert f"cannot be read, such as {other}: 1;" in refusal(tmp_path)
    other.unlink()
    assert rows(tmp_path, "text") == {"a": "one"}


def test_a_gap_in_a_shar_folder_is_refused(shar):
    assert list(rows(shar, "text")) == ["a", "b", "c"]
    for path in shar.glob("*.000001.*"):
        path.unlink()
    assert "lacks shard 000001" in (told := refusal(shar))
    assert list(rows(told.split("'")[1], "text")) == ["a", "c"]


def test_a_shar_tar_without_its_cuts(shar):
    (shar / "cuts.000001.jsonl.gz").unlink()
    assert "cuts.000001.jsonl.gz; get them, or give the tars that have their cuts" in refusal(shar)
    assert list(rows(shar / "recording.00000{0,2}.tar", "text")) == ["a", "c"]


def test_a_cut_that_its_tar_lacks_is_skipped(shar, tmp_path):
    shard = tar(shar / "recording.000001.tar", {"other.flac": "x"})
    data = run(shar, tmp_path / "out", max_skipped=1)
    assert list(data) == ["a", "c"]
    assert f"missing file: {shard} does not hold it" in str(data.skipped["b"])


def test_two_members_of_one_name_are_not_the_same_audio(tmp_path):
    members = [("a.flac", "1"), ("a.txt", "x"), ("b.flac", "2"), ("b.txt", "y")]
    path = tar(tmp_path / "x.tar", [*members, ("a.flac", "3"), ("a.txt", "z")])
    assert refusal(path).endswith("remove or rename one")
