import os
import shutil

import pytest

from tests.corpus.helpers import jsonl, make, nfd, read, refusal, rows, write


def test_librispeech_and_zeroth_give_text_and_speakers(tmp_path):
    make(tmp_path, "a/19/198/19-198-0000.flac", "a/19/198/19-198-0001.flac", "SPEAKERS.TXT")
    make(tmp_path, "b/003/104/104_003_0019.flac", "c/x/y/1-2-0003.wav", "README.txt")
    write(tmp_path / "a/19/198/19-198.trans.txt", "19-198-0000 ONE  TWO\n19-198-0007 LOST\n")
    write(tmp_path / "b/003/104/104_003.trans.txt", nfd("104_003_0019\t지난해 삼 월"))
    assert rows(tmp_path, "text", "speaker") == {
        "19-198-0000": ("ONE TWO", "19"),
        "19-198-0001": (None, "19"),
        "104_003_0019": ("지난해 삼 월", "104"),
        "1-2-0003": (None, None),
    }
    assert rows(tmp_path, "raw_text")["19-198-0000"] == "ONE  TWO"
    assert read(tmp_path).transcripts_without_audio == 1
    assert set(rows(tmp_path / "a/19/198", "speaker").values()) == {"19"}


def test_transcripts_beside_each_file(tmp_path):
    make(tmp_path, "a.WAV", "b c.Mp3", "d.e.flac", "f.wav", "g.wav", "text.wav", "empty.wav")
    make(tmp_path, "README.TXT", "LICENSE.txt", "empty.txt")
    texts = {
        "a.TXT": "\ufeffone\r\ntwo\r\n",
        "b c.lab": "NA",
        "d.e.txt": "dots",
        "f.wav.txt": "full",
    }
    texts |= {
        "g.normalized.txt": "spoken",
        "g.original.txt": "written",
        "text.txt": "t",
        "lone.txt": "x",
    }
    for name, text in texts.items():
        write(tmp_path / name, text)
    assert rows(tmp_path, "text") == {
        **{"a": "one two", "b c": "NA", "d.e": "dots", "f": "full"},
        **{"g": "spoken", "text": "t", "empty": ""},
    }
    assert read(tmp_path).transcripts_without_audio == 1


def test_transcripts_in_a_tree_of_their_own_but_never_a_neighbours(tmp_path):
    make(tmp_path, "wav/p1/p1_1.wav", "a/1.wav", "b/2.wav")
    write(tmp_path / "txt/p1/p1_1.txt", "parallel")
    write(tmp_path / "b/1.txt", "of a file that is gone")
    assert rows(tmp_path, "text") == {"p1_1": "parallel", "1": None, "2": None}


def test_only_clashing_stems_get_their_paths(tmp_path):
    make(tmp_path, "a/1.wav", "b/1.wav", "b/2.wav", "b/3.wav", "b/3.flac")
    write(tmp_path / "a/1.txt", "first")
    write(tmp_path / "b/x.trans.txt", "1 second\n3.wav third\n")
    assert rows(tmp_path, "text") == {
        **{"a/1.wav": "first", "b/1.wav": "second", "2": None},
        **{"b/3.wav": "third", "b/3.flac": "third"},
    }


def test_decomposed_names_meet_composed_ids(tmp_path):
    make(tmp_path, nfd("화자/한글.wav"), nfd("화자/말.wav"))
    write(tmp_path / nfd("화자/a.trans.txt"), "한글 하나")
    write(tmp_path / nfd("화자") / "말.txt", "둘")
    assert rows(tmp_path, "text") == {"한글": "하나", "말": "둘"}
    assert all(map(os.path.exists, rows(tmp_path, "audio").values()))


def test_a_name_that_is_not_utf8_is_skipped_with_its_cause(tmp_path):
    name = os.fsdecode("한".encode("cp949"))
    make(tmp_path, "a.wav", f"{name}.wav", f"{name}.txt")
    for source in (tmp_path, [tmp_path / "a.wav", tmp_path / f"{name}.wav"]):
        problems = rows(source, "problem")
        assert problems.pop("a") is None
        assert "not UTF-8" in problems.pop("\\xc7\\xd1")


def test_hidden_files_system_folders_and_outs_are_ignored(tmp_path):
    root = make(tmp_path / ".hidden", "a.wav", "._a.wav", ".git/b.wav", "__MACOSX/c.wav")
    make(root, "out/features.zarr/zarr.json", "out/export/d.wav", "out/skipped.tsv", "x.wav/e.wav")
    write(root / "._a.trans.txt", b"\0\5\x16\7\xff")
    assert list(rows(root, "audio")) == ["a", "e"]
    assert not read(root, columns="speaker=none").notes
    assert list(rows(root / "x.wav", "audio")) == ["e"]


def test_links_are_followed_once_and_never_upwards(tmp_path):
    root = make(tmp_path / "corpus", "real/a.wav")
    make(tmp_path, "other/b.wav", "neighbour/c.wav")
    links = {"again": "real", "far": "../other", "real/loop": "..", "up": "..", "self": "self"}
    for name, target in (links | {"far/back": root, "gone.wav": "nowhere"}).items():
        (root / name).symlink_to(target)
    assert rows(root, "audio") == {
        "a": f"{root}/real/a.wav",
        "b": f"{root}/far/b.wav",
        "gone": f"{root}/gone.wav",
    }


def test_audio_files_given_one_by_one(tmp_path):
    make(tmp_path, "a/1.wav", "b/1.wav", "b/2.wav", "b/3.wav", "b/3.txt")
    write(tmp_path / "b/2.txt", "two")
    assert rows(tmp_path / "b/2.wav", "text") == {"2": "two"}
    listed = sorted(tmp_path.glob("*/[12].wav"))
    assert rows(iter(listed), "text") == {"a/1.wav": None, "b/1.wav": None, "2": "two"}
    assert read(listed).transcripts_without_audio == 0
    assert "stands twice" in refusal(listed * 2)
    assert "does not exist" in refusal(tmp_path / "typo.wav")


def test_the_same_id_in_two_corpora_names_both_places(tmp_path):
    make(tmp_path, "a/x.wav", "b/y.wav")
    kaldi = make(tmp_path / "k", wav_scp="z /z.wav\nx /x.wav\n")
    assert list(rows([tmp_path / "b", kaldi], "audio")) == ["x", "y", "z"]
    message = refusal([tmp_path / "a", kaldi])
    assert f"{tmp_path}/a/x.wav" in message and f"{kaldi}/wav.scp line 2" in message


def test_a_transcript_given_twice_names_both_lines(tmp_path):
    write(make(tmp_path, "a.wav") / "x.trans.txt", "a one\n\na two\n")
    assert "line 1 and in" in refusal(tmp_path) and "line 3" in refusal(tmp_path)


@pytest.mark.parametrize("name", ["a.txt", "a.trans.txt"])
def test_cp949_needs_naming(tmp_path, name):
    write(make(tmp_path, "a.wav") / name, "\na 똠방".encode("cp949"))
    assert f"{name} line 2" in refusal(tmp_path) and "--encoding" in refusal(tmp_path)
    assert rows(tmp_path, "text", encoding="euc-kr")["a"].endswith("똠방")


@pytest.mark.parametrize("encoding", ["cp949", "utf-8"])
def test_ksponspeech_folder(tmp_path, encoding):
    folder = tmp_path / "KsponSpeech_01/KsponSpeech_0001"
    for number, text in enumerate(["b/ 똠 (2개)/(두 개)", "치"], 1):
        write(folder / f"KsponSpeech_00000{number}.pcm")
        write(folder / f"KsponSpeech_00000{number}.txt", text.encode(encoding))
    assert list(rows(tmp_path, "text").values()) == ["똠 2개", "치"]
    rule = "no-punctuation,pronunciation"
    assert list(rows(tmp_path, "text", text_rule=rule).values()) == ["똠 두 개", "치"]
    assert rows(tmp_path, "raw_text")["KsponSpeech_000001"] == "b/ 똠 (2개)/(두 개)"


@pytest.mark.parametrize("prefix", ["", "KsponSpeech_eval/"])
def test_ksponspeech_lists(tmp_path, prefix):
    name = "eval_clean/KsponSpeech_E00001.pcm"
    root = make(tmp_path / "kspon", prefix + name)
    trn = write(root / "scripts/eval_clean.trn", f"KsponSpeech_eval/{name} :: o/ 그+ 그래\n")
    for source in (root, trn):
        expected = {"KsponSpeech_E00001": (f"{root}/{prefix}{name}", "그 그래")}
        assert rows(source, "audio", "text") == expected
    other = make(tmp_path / "other", wav_scp="z /z.wav", text="z C++ b/")
    assert list(rows([other, trn], "text").values()) == ["그 그래", "C++ b/"]
    assert "line 1 must hold" in refusal(write(trn, "a.pcm 그래"))


def test_manifests_among_the_audio_lend_their_transcripts(tmp_path):
    make(tmp_path, "data/a.wav", "data/b.wav", "data/c.wav")
    write(tmp_path / "metadata.csv", "file_name,transcription\ndata/a.wav,one\ndata/z.wav,lost\n")
    jsonl(tmp_path / "data/dev.json", {"audio_filepath": "b.wav", "text": "two", "speaker": 7})
    write(tmp_path / "speakers.csv", "name,age\nx,3\n")
    write(tmp_path / "recordings.json", "{oops")
    expected = {"a": ("one", None), "b": ("two", "7"), "c": (None, None)}
    assert rows(tmp_path, "text", "speaker") == expected
    assert read(tmp_path).transcripts_without_audio == 1
    write(tmp_path / "old.tsv", "path\ttext\ndata/a.wav\tanother\n")
    assert "disagree" in refusal(tmp_path)


def test_folders_without_audio_say_what_to_give(tmp_path):
    assert "holds no audio" in refusal(tmp_path)
    make(tmp_path, "data/train/wav.scp", "data/dev/wav.scp")
    assert "data/dev/wav.scp" in refusal(tmp_path)
    assert "unpack" in refusal(write(tmp_path / "corpus.tar.bz2"))
    assert "save it as CSV" in refusal(write(tmp_path / "list.xlsx"))
    assert "does not exist" in refusal(tmp_path / "typo")
    assert "no utterances" in refusal([])


def test_a_video_counts_unless_its_audio_was_extracted(tmp_path):
    make(tmp_path, "video/a.mp4", "audio/a.wav", "video/b.MKV")
    assert rows(tmp_path, "audio") == {
        "a": f"{tmp_path}/audio/a.wav",
        "b": f"{tmp_path}/video/b.MKV",
    }
    assert read(tmp_path).notes[0] == "Videos left out for audio of the same name: 1."


def test_audio_in_a_format_that_is_not_read_is_counted(tmp_path):
    assert "a.raw: 1" in refusal(make(tmp_path, "a.raw"))
    assert "a.raw: 1" in read(make(tmp_path, "b.wav")).notes[0]


@pytest.mark.parametrize(
    "labels", ["0 100000 sil\n100000 300000 h^e-l+o\n", "nfields 1\n#\n0.1 125 pau\n0.3 125 ao\n"]
)
def test_time_marks_are_no_transcript(tmp_path, labels):
    write(make(tmp_path, "wav/a.wav") / "lab/a.lab", labels)
    assert rows(tmp_path, "text") == {"a": None}
    assert "time marks" in read(tmp_path).notes[0]
    write(tmp_path / "wav/a.txt", "1 2 go\n")
    assert rows(tmp_path, "text") == {"a": "1 2 go"}


@pytest.mark.parametrize("suffix", ["txt", "srt"])
@pytest.mark.parametrize(
    ("audio", "elsewhere", "is_taken"),
    [
        ("ann", "cat", False),
        ("ben", "cat", False),
        ("ann/day1", "cat/day1", False),
        ("ann", "transcripts", True),
        ("ann", "ann/more", True),
    ],
)
def test_a_speaker_without_audio_lends_no_transcript(tmp_path, suffix, audio, elsewhere, is_taken):
    root, home = tmp_path / "text", audio.replace("ben", "ann")
    times = "1\n00:00:00,000 --> 00:00:02,000\n" * (suffix == "srt")
    make(root, f"{home}/1.wav", f"{audio}/2.wav")
    write(root / f"{home}/1.{suffix}", f"{times}one")
    write(root / f"{elsewhere}/2.{suffix}", f"{times}two")
    assert list(rows(root, "text").values()) == ["one", "two" if is_taken else None]
    assert read(root).transcripts_without_audio == (not is_taken)


def test_a_stray_transcript_beside_the_audio_leaves_a_sibling_folder_in_use(tmp_path):
    for number in range(20):
        write(tmp_path / f"wav/{number}.wav")
        write(tmp_path / f"{'english' if number else 'wav'}/{number}.txt", f"say {number}")
    assert rows(tmp_path, "text") == {str(number): f"say {number}" for number in range(20)}


def test_archives_that_are_left_out_are_noted_with_what_to_do(tmp_path):
    packed = ["a.7z", "b.RAR", "c.tar.bz2", "d.tar.xz", "e.tar.zst"]
    root = make(tmp_path / "c", "x.wav", "z.zip", *packed)
    assert sorted(read(root, columns="speaker=none").notes) == [
        f"Archives left out, such as {root}/a.7z: 5. Unpack them to read them.",
        f"Archives left out, such as {root}/z.zip: 1. Give them as the corpus to read them.",
    ]
    outer = shutil.make_archive(tmp_path / "outer", "tar", tmp_path, "c")
    assert (
        f"Archives left out, such as {outer}/c/a.7z: 6. "
        "Unpack them to read them; if they lie in an archive, unpack the outer one too."
    ) in read(outer).notes
