import os
import uuid

import fsspec
import pytest

from tests.corpus.helpers import jsonl, make, nfd, refusal, rows, write


def listing(path, *paths):
    return jsonl(path, *({"audio_filepath": name, "text": "x"} for name in paths))


@pytest.mark.parametrize("home", ["corpus/lists/deep", "corpus/lists", "corpus", "work"])
def test_relative_paths_start_at_the_manifest_or_here_unless_told(tmp_path, monkeypatch, home):
    make(tmp_path / home, "wav/a.wav", "wav/b.wav")
    monkeypatch.chdir(make(tmp_path / "work", "keep"))
    path = listing(tmp_path / "corpus/lists/deep/m.json", "./wav/a.wav", "wav\\b.wav", "wav/c.wav")
    expected = {name: f"{tmp_path}/{home}/wav/{name}.wav" for name in "abc"}
    if home.endswith(("deep", "work")):
        assert rows(path, "audio") == expected
    else:
        assert refusal(path).endswith(f"--audio-root {tmp_path}/{home}")
    assert rows(path, "audio", audio_root=f"../{home}") == expected


def test_a_folder_with_a_recordings_name_is_not_taken_for_it(tmp_path):
    path = listing(make(tmp_path, "take1/notes") / "lists/m.json", "take1")
    assert rows(path, "audio") == {"take1": f"{tmp_path}/lists/take1"}


def test_paths_that_name_the_manifests_folder_start_above_it(tmp_path):
    path = listing(make(tmp_path, "data/wav/a.wav") / "data/lists/m.json", "data/wav/a.wav")
    assert rows(path, "audio") == {"a": f"{tmp_path}/data/wav/a.wav"}


def test_an_existing_out_keeps_its_path_root(tmp_path):
    make(tmp_path, "wav/a.wav", "lists/wav/a.wav")
    path, stored = listing(tmp_path / "lists/m.json", "wav/a.wav"), f"{tmp_path}/wav/a.wav"
    assert rows(path, "audio") == {"a": f"{tmp_path}/lists/wav/a.wav"}
    assert rows(path, "audio", stored_audio=lambda: (stored, "/else/b.wav")) == {"a": stored}


def test_a_backslash_in_the_name_of_an_existing_file_stays(tmp_path):
    make(tmp_path, "ac\\dc.wav", "x\\y.wav", "wav/b.wav")
    path = listing(tmp_path / "m.json", "./ac\\dc.wav", f"{tmp_path}/x\\y.wav", ".\\wav\\b.wav")
    names = {"ac\\dc": "ac\\dc.wav", "x\\y": "x\\y.wav", "b": "wav/b.wav"}
    assert rows(path, "audio") == {id: f"{tmp_path}/{name}" for id, name in names.items()}
    assert rows(tmp_path / "x\\y.wav", "audio") == {"x\\y": f"{tmp_path}/x\\y.wav"}
    write(make(tmp_path / "f", "ac\\dc.wav", "b.wav") / "text.txt", "ac\\dc one\nb two\n")
    assert rows(tmp_path / "f", "text") == {"ac\\dc": "one", "b": "two"}


def test_namesakes_in_the_working_directory_are_refused_but_for_kaldi(tmp_path, monkeypatch):
    data, work = make(tmp_path / "data", "a.wav"), make(tmp_path / "work", "a.wav")
    monkeypatch.chdir(work)
    path = listing(data / "m.json", "a.wav", "b.wav")
    assert f"from {data} or from {work}" in refusal(path)
    write(data / "b.wav")  # only one folder now holds them all
    assert rows(path, "audio") == {"a": f"{data}/a.wav", "b": f"{data}/b.wav"}
    assert rows(make(data, wav_scp="a a.wav"), "audio") == {"a": f"{work}/a.wav"}


def test_two_guesses_that_both_fit_are_refused(tmp_path, monkeypatch):
    data, work = make(tmp_path / "data", "a.wav"), make(tmp_path / "work", "a.wav")
    monkeypatch.chdir(work)
    path = listing(data / "lists/m.json", "a.wav")
    assert f"from {work} or from {data}" in refusal(path)
    (work / "a.wav").unlink()
    (work / "a.wav").symlink_to(data / "a.wav")
    assert rows(path, "audio") == {"a": f"{work}/a.wav"}


def test_other_spellings(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    make(tmp_path, "a.wav", "b.wav", "c.wav", "d.wav", nfd("한/글.wav"), "말.wav")
    paths = ["~/a.wav", f"file://{tmp_path}/b.wav", '"c.wav"', f" {tmp_path}/d.wav ", "한/글.wav"]
    found = rows(listing(tmp_path / "m.json", *paths, nfd("말.wav")), "audio")
    assert list(found) == ["a", "b", "c", "d", "글", "말"]
    assert all(map(os.path.isfile, found.values()))


def test_every_layout_reads_from_a_url(tmp_path):
    make(tmp_path, "f/1/2/1-2-0.flac", "f/b.wav", "f/.c.wav", "f/__MACOSX/d.wav", "cv/clips/a.mp3")
    make(tmp_path, "f/out/features.zarr/zarr.json", "f/out/e.wav")
    write(tmp_path / "f/1/2/1-2.trans.txt", "1-2-0 listed")
    write(tmp_path / "f/b.txt", "beside")
    make(tmp_path / "k", "b.wav", wav_scp="u b.wav", text="u kaldi")
    write(tmp_path / "cv/validated.tsv", "client_id\tpath\tsentence\ns\ta.mp3\tvoice\n")
    listing(tmp_path / "m.jsonl.gz", "f/b.wav")
    memory, url = fsspec.filesystem("memory"), f"memory://{uuid.uuid4().hex}"
    for path in filter(os.path.isfile, tmp_path.rglob("*")):
        memory.pipe_file(f"{url}/{path.relative_to(tmp_path)}", path.read_bytes())
    for name in ("f", "f/b.wav", "k", "cv", "m.jsonl.gz"):
        local = rows(tmp_path / name, "audio", "text", "speaker")
        assert rows(f"{url}/{name}", "audio", "text", "speaker") == {
            key: (audio.replace(str(tmp_path), url), *rest) for key, (audio, *rest) in local.items()
        }
    assert "does not exist" in refusal(f"{url}/typo")
    memory.rm(url, recursive=True)


def test_the_working_directory_is_that_of_the_options(tmp_path):
    make(tmp_path / "data", wav_scp="a wav/a.wav")
    for source in ("data", "wav/a.wav", {"path": ["wav/a.wav"]}):
        found = rows(source, "audio", working_directory=str(make(tmp_path, "wav/a.wav")))
        assert found == {"a": f"{tmp_path}/wav/a.wav"}


def test_an_ark_of_the_same_name_in_another_recipe_is_not_taken(tmp_path, monkeypatch):
    for recipe in "ab":
        write(tmp_path / recipe / "mfcc/raw.ark", "utt [ 1 2 ]\n")
    scp = write(tmp_path / "b/data/feats.scp", "utt mfcc/raw.ark:4\n")
    monkeypatch.chdir(tmp_path / "a")
    assert f"could be {tmp_path}/a/mfcc/raw.ark or {tmp_path}/b/mfcc/raw.ark" in refusal(scp)
    for folder in (tmp_path, tmp_path / "b"):
        monkeypatch.chdir(folder)
        assert rows(scp, "audio") == {"utt": f"{tmp_path}/b/mfcc/raw.ark"}
