"""Keys that hold what elsewhere marks a query or a chain."""

import pyarrow as pa
import pytest

from asrbatch import files
from asrbatch.corpus.paths import ids_from_paths
from asrbatch.files.urls import last_link
from tests.archives.common import packed_bytes, tar
from tests.corpus.helpers import rows


@pytest.mark.parametrize(
    ("location", "id"),
    [
        ("s3://b/why? 1.flac", "why? 1"),
        ("s3://b/why?/lang=en/a.flac", "a"),
        ("s3://b/why? 1.flac?versionId=se.cret", "why? 1"),
        ("az://c/a.flac?sv=1&sig=se/cr.et", "a"),
        ("https://host/a.flac?se.cret", "a"),
        ("simplecache::https://host/a.flac?se.cret", "a"),
    ],
)
def test_an_id_loses_only_a_query(location, id):
    assert ids_from_paths(pa.array([location])).to_pylist() == [id]


def test_ids_of_clashing_names_lose_their_queries():
    urls = pa.array([f"https://host/{folder}/x.flac?secret" for folder in "ab"])
    assert ids_from_paths(urls).to_pylist() == ["a/x.flac", "b/x.flac"]


@pytest.mark.parametrize("name", ["why? 1", "d::e"])
def test_keys_with_marks_are_read(s3, tmp_path, name):
    audio, shards = s3.folder(), s3.folder()
    files.write(f"{audio}/{name}.flac", b"a")
    assert rows(f"{audio}/*.flac", "audio") == {name: f"{audio}/{name}.flac"}
    shard = tar(tmp_path / "x.tar", {"k.wav": "a", "k.txt": "one"})
    files.write(f"{shards}/{name}.tar", shard.read_bytes())
    for source in (shards, f"{shards}/*.tar", f"{shards}/{name}.tar"):
        assert packed_bytes(source) == {"k": b"a"}


def test_a_chain_ends_at_its_store():
    for start in ("", "simplecache::", "tar://a::simplecache::"):
        assert last_link(f"{start}s3://b/d::e.tar") == "s3://b/d::e.tar"
    assert last_link("tar://a::local.tar") == "local.tar"
