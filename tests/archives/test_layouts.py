"""Which utterances each kind of shard and download gives."""

import json
import shutil

import pytest

from tests.archives.common import packed_bytes, tar, zipped
from tests.corpus.helpers import jsonl, read, refusal, rows, write

FOLDERS = {
    "LibriSpeech": {
        "LibriSpeech/README.TXT": "about",
        "LibriSpeech/dev/84/12/84-12-0000.flac": "a",
        "LibriSpeech/dev/84/12/84-12-0001.flac": "b",
        "LibriSpeech/dev/84/12/84-12.trans.txt": "84-12-0000 ONE\n84-12-0001 TWO\n",
    },
    "Common Voice": {
        "cv-corpus/ko/clips/x.mp3": "a",
        "cv-corpus/ko/clips/y.mp3": "b",
        "cv-corpus/ko/train.tsv": "client_id\tpath\tsentence\nann\tx.mp3\t하나\nbob\tz.mp3\t둘\n",
    },
    "LJSpeech": {"LJ/metadata.csv": "LJ001-1|One|One\n", "LJ/wavs/LJ001-1.wav": "a"},
    "KsponSpeech": {
        "KsponSpeech_000001.pcm": "a",
        "KsponSpeech_000001.txt": "(70%)/(칠십 퍼센트) b/".encode("cp949"),
    },
    "clashing names": {"a/1.wav": "a", "a/1.txt": "one", "b/1.wav": "b", "b/1.txt": "two"},
    "Kaldi": {
        "data/wav.scp": "r audio/r.wav\n",
        "data/segments": "u r 0 1\nv r 1 2\n",
        "data/text": "u one\nv two\n",
        "data/audio/r.wav": "a",
    },
    "subtitles": {"talk.wav": "a", "talk.srt": "1\n00:00:01,000 --> 00:00:02,000\nhello\n"},
}


@pytest.mark.parametrize("layout", FOLDERS)
def test_a_download_gives_the_rows_of_its_folder(tmp_path, layout):
    for name, content in FOLDERS[layout].items():
        write(tmp_path / "loose" / name, content)
    top = tmp_path / "loose"
    while len(inner := list(top.iterdir())) == 1:
        top = inner[0]
    columns = ("text", "speaker", "start", "end")
    expected = rows(top, *columns)
    assert all(text for text, *_ in expected.values())
    packed = [
        shutil.make_archive(tmp_path / "x", kind, tmp_path / "loose") for kind in ("gztar", "zip")
    ]
    for path in [*packed, tar(tmp_path / "no-folders.tar", FOLDERS[layout])]:
        assert rows(path, *columns) == expected
        assert "archive://" not in str(read(path))
        assert set(packed_bytes(path).values()) <= {b"a", b"b"}


def test_a_file_that_a_manifest_names_and_the_archive_lacks_is_skipped(tmp_path):
    path = tar(tmp_path / "cv.tgz", FOLDERS["Common Voice"])
    assert rows(path, "problem")["z"].startswith(f"missing file: {path}/cv-corpus/ko/train.tsv")
    assert packed_bytes(path) == {"x": b"a"}


def test_common_voice_needs_its_split_also_when_packed(tmp_path):
    test = {"cv-corpus/ko/test.tsv": "client_id\tpath\tsentence\ncy\ty.mp3\t셋\n"}
    path = tar(tmp_path / "cv.tar.gz", FOLDERS["Common Voice"] | test)
    assert f"{path}/cv-corpus/ko" in refusal(path)
    assert rows(path, "text", split="test") == {"y": "셋"}


def test_ai_hubs_audio_and_labels_in_separate_zips(tmp_path):
    for split, mark, name in (("Training", "T", "가"), ("Validation", "V", "나")):
        label = {"발화정보": {"stt": f"{name} 말"}, "녹음자정보": {"recorderId": mark}}
        labels = {f"대화/{name}.json": "\ufeff" + json.dumps(label, ensure_ascii=False)}
        zipped(
            tmp_path / split / "원천데이터" / f"{mark}S.zip", {f"대화/{name}.wav": "a"}, cp949=True
        )
        zipped(tmp_path / split / "라벨링데이터" / f"{mark}L.zip", labels, cp949=True)
    columns = "text=발화정보.stt,speaker=녹음자정보.recorderId"
    assert "training, validation" in refusal(tmp_path, columns=columns)
    assert rows(tmp_path, "text", "speaker", columns=columns, split="dev") == {"나": ("나 말", "V")}
    given = list((tmp_path / "Training").rglob("*.zip"))
    assert rows(given, "text", "member", columns=columns) == {"가": ("가 말", "대화/가.wav")}


def test_transcripts_may_lie_loose_beside_the_archives(tmp_path):
    tar(tmp_path / "EN-0.tar.gz", {"EN-0/mp3/a.mp3": "a"})
    jsonl(tmp_path / "EN-0.jsonl", {"id": "a", "wav": "EN-0/mp3/a.mp3", "text": "one"})
    assert rows(tmp_path, "text", "member") == {"a": ("one", "EN-0/mp3/a.mp3")}


def test_loose_audio_comes_before_the_archive_that_it_came_from(tmp_path):
    tar(tmp_path / "x.tar", {"a.wav": "a"})
    write(tmp_path / "a.wav")
    assert rows(tmp_path, "source") == {"a": "file"}


def test_an_archive_within_an_archive_is_refused(tmp_path):
    path = tar(tmp_path / "download.tar", {"data/TS.zip.part0": b"PK\3\4\0"})
    for source in (path, tmp_path):
        assert "unpack the outer one" in refusal(source)


def test_emilia(tmp_path):
    def sample(id, **more):
        record = {"id": id, "wav": f"EN/mp3/{id}.mp3", "text": f" {id}", "duration": 6.2}
        return {f"{id}.json": json.dumps(record | {"speaker": "S0"} | more), f"{id}.mp3": id}

    tar(tmp_path / "EN" / "EN-B0.tar", sample("a", dnsmos=3) | sample("b", dnsmos=3))
    tar(tmp_path / "EN" / "EN-B1.tar", sample("c", dnsmos=3.5, words=[{"w": "c"}]))
    assert rows(tmp_path, "text", "speaker", "end") == {id: (id, "S0", -1) for id in "abc"}
    assert packed_bytes(tmp_path / "EN" / "EN-B{0..1}.tar") == {id: id.encode() for id in "abc"}
    assert "EN-B2.tar does not exist" in refusal(tmp_path / "EN" / "EN-B{0..2}.tar")


def test_a_key_ends_at_the_dot_that_pairs_its_members(tmp_path):
    wenet = {"s1.u.txt": "one", "s1.u.wav": "a", "s2.u.txt": "two\r\n", "s2.u.wav": "b"}
    tar(tmp_path / "shards" / "shards_0.tar", wenet)
    listed = write(tmp_path / "data.list", '\ufeff# train\r\n"shards/shards_0.tar"\t\r\n\r\n')
    assert rows(listed, "text") == {"s1.u": "one", "s2.u": "two"}
    fields = {"k.audio.flac": "a", "k.transcript.txt": "one", "k.speaker": "ann", "k.npy": b"\0"}
    assert rows(tar(tmp_path / "x.tar", fields), "text", "speaker") == {"k": ("one", "ann")}


def test_columns_pick_among_a_samples_fields(tmp_path):
    meta = json.dumps({"text": "one", "who": {"name": "ann"}})
    members = {"k.clean.flac": "a", "k.noisy.flac": "b", "k.json": meta, "k.txt": "one"}
    path = tar(tmp_path / "x.tar", members)
    assert "--columns audio=clean.flac" in refusal(path)
    assert packed_bytes(path, columns="audio=noisy.flac") == {"k": b"b"}
    for speaker in ("who.name", "json.who.name"):
        found = rows(path, "text", "speaker", columns=f"audio=clean,speaker={speaker}")
        assert found == {"k": ("one", "ann")}


def test_keys_that_repeat_between_shards_and_samples_that_are_broken(tmp_path):
    tar(tmp_path / "a.tar", {"0.wav": "a", "0.txt": "one", "1.wav": "b", "1.txt": b"\xff"})
    tar(
        tmp_path / "b.tar",
        {"0.wav": "c", "0.json": "{", "2.wav": "d", "2.txt": "two", "3.txt": "x"},
    )
    found = rows(tmp_path, "text", "problem")
    assert (found["a.tar/0"], found["2"]) == (("one", None), ("two", None))
    assert f"{tmp_path}/a.tar/1.wav" in found["1"][1]
    assert "JSON" in found["b.tar/0"][1]
    assert read(tmp_path).transcripts_without_audio == 1


@pytest.mark.parametrize("sharded", [False, True])
def test_nemo(tmp_path, sharded):
    records = [
        {"audio_filepath": "_d_a.wav", "duration": 1, "offset": 0, "text": "one", "shard_id": 0},
        {
            "audio_filepath": "_d_a-sub1.wav",
            "duration": 2,
            "offset": 1,
            "text": "two",
            "shard_id": 0,
        },
        {"audio_filepath": "_d_b.wav", "duration": 1, "text": "three", "shard_id": 1},
    ]
    tar(tmp_path / "audio_0.tar", {"_d_a.wav": "a"})
    tar(tmp_path / "audio_1.tar", {"_d_b.wav": "b"})
    jsonl(tmp_path / "sharded_manifests" / "manifest_0.json", *records[:2])
    jsonl(tmp_path / "sharded_manifests" / "manifest_1.json", records[2])
    manifest = tmp_path / "sharded_manifests" / "manifest__OP_0..1_CL_.json"
    if not sharded:
        manifest = jsonl(tmp_path / "tarred_audio_manifest.json", *records)
    expected = {
        "_d_a": ("one", "_d_a.wav", 0, 1),
        "_d_a-sub1": ("two", "_d_a.wav", 1, 3),
        "_d_b": ("three", "_d_b.wav", 0, -1),
    }
    tars = str(tmp_path / "audio__OP_0..1_CL_.tar")
    for source in (tmp_path, str(manifest), tars, [str(manifest), tars]):
        assert rows(source, "text", "member", "start", "end") == expected
    (tmp_path / "audio_0.tar").unlink()
    assert "audio_0.tar" in refusal(tmp_path)
    assert packed_bytes(tmp_path / "audio_1.tar") == {"_d_b": b"b"}


def test_a_samples_members_need_not_be_neighbours(tmp_path):
    names = ["a.wav", "a.txt", "b.wav", "b.txt", "c.wav", "d.wav", "d.txt", "c.txt", "e.txt"]
    path = tar(tmp_path / "x.tar", {name: name[0] for name in names})
    assert rows(path, "text") == {id: id for id in "abcd"}
    assert packed_bytes(path) == {id: id.encode() for id in "abcd"}
    assert read(path).transcripts_without_audio == 1


def test_split_picks_among_the_shards_that_are_given(tmp_path):
    for id, name in zip("abc", ("train-0", "train-1", "test-0"), strict=True):
        tar(tmp_path / f"{name}.tar", {f"{id}.wav": id, f"{id}.txt": id})
    listed = write(tmp_path / "all.list", "train-{0..1}.tar\ntest-0.tar\n")
    for source in (tmp_path / "*.tar", listed):
        assert list(rows(source, "text")) == ["a", "b", "c"]
        assert list(rows(source, "text", split="train")) == ["a", "b"]
    assert "takes train" in refusal(tmp_path / "train-*.tar", split="test")


def test_split_picks_samples_by_their_field(tmp_path):
    members = {}
    for id, split in (("a", "train"), ("b", "test")):
        members |= {f"{id}.wav": id, f"{id}.json": json.dumps({"text": id, "split": split})}
    assert packed_bytes(tar(tmp_path / "x.tar", members), split="test") == {"b": b"b"}


@pytest.mark.parametrize("name", ["x.tar", "x.tar.gz", "x.zip"])
def test_a_clone_without_git_lfs_is_named_as_such(tmp_path, name):
    (tmp_path / name).write_text("version https://git-lfs.github.com/spec/v1\nsize 4\n")
    assert "git lfs pull" in refusal(tmp_path / name)


def test_shards_of_one_name_may_have_the_same_keys(tmp_path):
    for language in ("en", "ko"):
        tar(tmp_path / language / "0.tar", {"0.wav": language, "0.txt": language})
    assert rows(tmp_path, "text") == {"en/0.tar/0": "en", "ko/0.tar/0": "ko"}
