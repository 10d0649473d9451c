"""Well-known corpora, rebuilt small."""

import json

import pytest

import asrbatch
from asrbatch.corpus.options import CorpusOptions
from asrbatch.corpus.splits import pick_split
from asrbatch.errors import AsrbatchError
from tests.corpus.helpers import jsonl, make, read, refusal, rows, silence, write


def label(path, content):
    return write(path, "\ufeff" + json.dumps(content, ensure_ascii=False, indent=1))


def test_an4(tmp_path):
    train = ["an4_clstk/fash/an251-fash-b", "an4_clstk/mwhw/cen8-mwhw-b"]
    test = "an4test_clstk/fcaw/an406-fcaw-b"
    make(tmp_path, *(f"wav/{name}.sph" for name in [*train, test]), "README", "LICENSE")
    make(tmp_path / "etc", "an4.dic", "an4.filler", "an4.phone", "an4.ug.lm", "an4.ug.lm.DMP")
    write(tmp_path / "etc/an4_train.fileids", "\n".join(train))
    write(tmp_path / "etc/an4_test.fileids", test)
    lines = "<s> YES </s> (an251-fash-b)\n<s> MAY (THE) FIRST </s> (cen8-mwhw-b)\n"
    write(tmp_path / "etc/an4_train.transcription", lines)
    write(tmp_path / "etc/an4_test.transcription", "RUBOUT G M E (an406-fcaw-b)\n")
    assert rows(tmp_path, "text", "speaker") == {
        "an251-fash-b": ("YES", "fash"),
        "cen8-mwhw-b": ("MAY (THE) FIRST", "mwhw"),
        "an406-fcaw-b": ("RUBOUT G M E", "fcaw"),
    }
    assert not read(tmp_path).notes
    expected = {"an406-fcaw-b": (f"{tmp_path}/wav/{test}.sph", "RUBOUT G M E", "fcaw")}
    for name in ("an4_test.transcription", "an4_test.fileids"):
        assert rows(tmp_path / "etc" / name, "audio", "text", "speaker") == expected


def test_ai_hub_with_a_label_for_each_clip(tmp_path):
    for split, letter, name in [("Training", "T", "a"), ("Validation", "V", "b")]:
        make(tmp_path / split, f"원천데이터/{letter}S_01/{name}.wav")
        content = {"발화정보": {"stt": f"말 {name}", "fileNm": f"{name}.wavp"}}
        content["녹음자정보"] = {"recorderId": letter, "age": 30}
        label(tmp_path / split / f"라벨링데이터/{letter}L_01/{name}.json", content)
    assert rows(tmp_path, "text", "speaker", "녹음자정보.age") == {
        "a": ("말 a", "T", 30),
        "b": ("말 b", "V", 30),
    }
    assert list(rows(tmp_path, "text", split="dev")) == ["b"]
    make(tmp_path / "Training/원천데이터/TS_01", "c.wav", "d.wav")
    write(tmp_path / "Training/라벨링데이터/TL_01/c.json", '{"발화정보": ')
    found = rows(tmp_path / "Training", "text", "problem", columns="text=녹음자정보.age")
    assert found["a"] == ("30", None) and found["d"] == (None, None)
    assert "c.json line 1 is not valid JSON" in found["c"][1]


def test_labels_of_an_unknown_schema_are_named(tmp_path):
    label(make(tmp_path, "a.wav") / "a.json", {"script": {"read": "좋은 아침"}, "who": {"no": 3}})
    assert "1 script.read='좋은 아침'" in read(tmp_path).notes[0]
    columns = "text=script.read,speaker=who.no"
    for source in (tmp_path, tmp_path / "a.json"):
        assert rows(source, "text", "speaker", columns=columns) == {"a": ("좋은 아침", "3")}
    assert "has no column 'script.red'" in refusal(tmp_path, columns="text=script.red")


@pytest.mark.parametrize("columns", [None, "text=utterance[].form,start=utterance.start"])
def test_ai_hub_with_utterances_in_each_label(tmp_path, columns):
    for name in "ab":
        said = [
            {"id": f"{name}.1.{n}", "form": f"말 {n}", "start": n, "end": n + 0.5, "speaker_id": n}
            for n in (1, 2)
        ]
        content = {"id": name, "speaker": [{"id": 1}, {"id": 2}], "utterance": said}
        label(make(tmp_path, f"원천/{name}.wav") / f"라벨/{name}.json", content)
    assert rows(tmp_path, "audio", "start", "end", "speaker", "text", columns=columns) == {
        f"{name}.1.{n}": (f"{tmp_path}/원천/{name}.wav", n, n + 0.5, str(n), f"말 {n}")
        for name in "ab"
        for n in (1, 2)
    }


def test_ai_hub_call_centres(tmp_path):
    for call in "ab":
        write(make(tmp_path, f"D1/{call}/1.wav") / f"D1/{call}/1.txt", f"네 {call}")
        turn = {"speaker": call, "audioPath": f"D1/{call}/1.wav", "textPath": f"D1/{call}/1.txt"}
        label(tmp_path / f"D1/{call}/{call}.json", {"dataSet": {"dialogs": [turn]}})
    assert rows(tmp_path, "text", "speaker", columns="audio=dataSet.dialogs.audioPath") == {
        "a/1.wav": ("네 a", "a"),
        "b/1.wav": ("네 b", "b"),
    }


def test_gigaspeech(tmp_path):
    parts = [{"sid": f"S{n}", "begin_time": n, "end_time": n + 1, "text_tn": "A B"} for n in (0, 2)]
    path = label(tmp_path / "G.json", {"audios": [{"path": "p.opus", "segments": parts}]})
    columns = "id=audios.segments.sid,text=audios.segments.text_tn"
    assert rows(path, "audio", "end", "text", columns=columns) == {
        "S0": (f"{tmp_path}/p.opus", 1, "A B"),
        "S2": (f"{tmp_path}/p.opus", 3, "A B"),
    }


def test_segments_within_json_lines(tmp_path):
    parts = [{"id": n, "start": n, "end": n + 1, "text": "x"} for n in (0, 1)]
    path = jsonl(tmp_path / "m.jsonl", *({"wav": f"{n}.wav", "segments": parts} for n in "ab"))
    assert list(rows(path, "text")) == [
        f"{name}-0000{n}000-0000{n + 1}000" for name in "ab" for n in (0, 1)
    ]


def test_magicdata(tmp_path):
    make(tmp_path, "14_3466/14_3466_001.wav")
    content = "UtteranceID\tSpeakerID\tTranscription\n14_3466_001.wav\t14_3466\t天气很好\n"
    for source in (write(tmp_path / "TRANS.txt", content), tmp_path):
        assert rows(source, "audio", "speaker", "text") == {
            "14_3466_001": (f"{tmp_path}/14_3466/14_3466_001.wav", "14_3466", "天气很好")
        }


def test_fleurs(tmp_path):
    make(tmp_path, "audio/dev/1.wav", "audio/dev/2.wav", "audio/test/3.wav")
    line = '15\t{}.wav\t"Hi, you.\thi you\th i | y o u |\t16000\tMALE\n'
    write(tmp_path / "dev.tsv", line.format(1) + line.format(2))
    write(tmp_path / "test.tsv", line.format(3))
    assert rows(tmp_path, "text") == dict.fromkeys("123", "hi you")
    assert list(rows(tmp_path, "text", split="test")) == ["3"]
    assert rows(tmp_path / "dev.tsv", "text", columns="text=3") == dict.fromkeys("12", '"Hi, you.')


def test_speechbrain(tmp_path):
    audio = silence(tmp_path / "data/t.wav", 3, 8000)
    expected = {"u1": (str(audio), 0, 1, "ONE"), "u2": (str(audio), 1, 3, "TWO")}
    table = "ID,duration,wav,start,stop,wrd\nu1,1.0,@,0,8000,ONE\nu2,2.0,@,8000,24000,TWO\n"
    keyed = {
        id: {"wav": {"file": "{data_root}/t.wav", "start": a * 8000, "stop": b * 8000}, "words": t}
        for id, (_, a, b, t) in expected.items()
    }
    for path in (
        write(tmp_path / "lists/m.csv", table.replace("@", "$data_root/t.wav")),
        label(tmp_path / "lists/m.json", keyed),
    ):
        assert "--audio-root" in refusal(path)
        assert rows(path, "audio", "start", "end", "text", audio_root=audio.parent) == expected
    path = write(tmp_path / "n.json", '{"u1": {"wav": "a.wav", "wrd": "A"},\n"u2": {"wav": "b"}}')
    assert rows(path, "text") == {"u1": "A", "u2": None}


def test_funasr(tmp_path):
    record = {"key": "u1", "source": "/a.wav", "source_len": 100, "target": "你好", "target_len": 2}
    write(tmp_path / "dev_text.txt", "u1 再见\n")
    write(tmp_path / "train_text.txt", "u1 你好\n")
    for path in (
        jsonl(tmp_path / "train.jsonl", record),
        write(tmp_path / "train_wav.scp", "u1 /a.wav\n"),
    ):
        assert rows(path, "audio", "text") == {"u1": ("/a.wav", "你好")}


def test_fairseq_wav2vec(tmp_path):
    root = make(tmp_path / "audio", "a/1.flac", "a/2.flac")
    path = write(tmp_path / "man/train.tsv", f"{root}\na/1.flac\t16000\na/2.flac\t32000\n")
    assert rows(path, "audio", "text") == {n: (f"{root}/a/{n}.flac", None) for n in "12"}
    write(tmp_path / "man/train.ltr", "O N E |\nT O | B E |\n")
    assert rows(path, "text") == {"1": "ONE", "2": "TO BE"}
    write(tmp_path / "man/train.wrd", "\nTWO\n")
    assert rows(path, "text") == {"1": "", "2": "TWO"}
    write(tmp_path / "man/train.wrd", "ONE\n")
    assert "a line for each" in refusal(path)
    path = write(tmp_path / "moved.tsv", "/gone\na/1.flac\t16000\n")
    assert "not a folder here" in refusal(path)
    assert rows(path, "audio", audio_root=root) == {"1": f"{root}/a/1.flac"}


def test_fairseq_speech_to_text(tmp_path):
    silence(tmp_path / "t.wav", 3, 8000)
    content = 'id\taudio\tn_frames\ttgt_text\tspeaker\nu\tt.wav:8000:4000\t48\t"Hi"\ts\n'
    path = write(tmp_path / "train_asr.tsv", content)
    assert rows(path, "start", "end", "text", "speaker") == {"u": (1, 1.5, '"Hi"', "s")}
    write(path, content.replace("speaker", "src_text"))
    assert rows(path, "text") == {"u": "s"}


@pytest.mark.parametrize(
    ("path", "speaker"),
    [
        ("84/121123/84_121123_000007_000001.wav", "84"),
        ("audio/10/20/10_20_000000.flac", "10"),
        ("wav48/p225/p225_001_mic1.flac", "p225"),
        ("wav/train/S0002/BAC009S0002W0122.wav", "S0002"),
        ("wav/SSB0005/SSB00050001.wav", "SSB0005"),
        ("TRAIN/DR1/FCJF0/SA1.WAV", "FCJF0"),
        ("wav48/p226/p225_001.wav", None),
    ],
)
def test_speakers_of_known_layouts(tmp_path, path, speaker):
    assert list(rows(make(tmp_path, path), "speaker").values()) == [speaker]


def test_speakers_from_a_folder_level(tmp_path):
    make(tmp_path, "ann/day1/1.wav")
    assert "No speakers" in read(tmp_path).notes[0]
    assert rows(tmp_path, "speaker", columns="speaker=folder") == {"1": "day1"}
    path = write(tmp_path / "m.csv", "path\nann/day1/1.wav\n")
    assert rows(path, "speaker", columns="speaker=folder:2") == {"1": "ann"}


def test_another_speakers_transcript_is_named_and_not_taken(tmp_path):
    make(tmp_path, "wav/ann/1.wav", "wav/cat/2.wav")
    write(tmp_path / "txt/ann/1.txt", "one")
    write(tmp_path / "txt/ann/2.txt", "two")
    assert rows(tmp_path, "text") == {"1": "one", "2": None}
    assert "were not read: txt/ann/2.txt." in read(tmp_path).notes[0]


def test_one_transcript_that_does_not_decode_is_a_skip(tmp_path):
    write(make(tmp_path, "a.wav", "b.wav") / "a.lab", "hello")
    write(tmp_path / "b.txt", b"caf\xe9")
    found = rows(tmp_path, "text", "problem")
    assert found["a"] == ("hello", None) and "b.txt line 1 is not utf-8" in found["b"][1]


def test_a_recording_listed_twice_through_links_counts_once(tmp_path):
    make(tmp_path, "real/a.wav")
    (tmp_path / "real/b.wav").symlink_to("a.wav")
    problems = rows(tmp_path, "problem")
    assert problems["a"] is None and "listed twice" in problems["b"]
    (tmp_path / "link").symlink_to("real")
    path = write(tmp_path / "m.csv", "path,text\nlink/a.wav,x\nreal/a.wav,x\n")
    for source in (path, f"{tmp_path}/*/a.wav"):
        problems = rows(source, "problem")
        assert problems["real/a.wav"] is None and "listed twice" in problems["link/a.wav"]


def test_two_folders_that_share_names_are_sent_to_their_parent(tmp_path):
    make(tmp_path, "a/1.wav", "b/1.wav")
    assert "give the parent folder" in refusal([tmp_path / "a", tmp_path / "b"])
    assert list(rows(tmp_path, "id")) == ["a/1.wav", "b/1.wav"]


def test_a_nul_character_is_named(tmp_path):
    assert "NUL" in refusal(write(tmp_path / "m.csv", "path,text\na.wav,hello\0there\n"))


def run(corpus, out, **options):
    return asrbatch.run(corpus, out, tokenizer="none", workers=1, quiet=True, **options)


def test_audio_inside_an_ark(tmp_path):
    wav, flac = (silence(tmp_path / name, 1).read_bytes() for name in ("a.wav", "a.flac"))
    ark = write(
        tmp_path / "wav.ark",
        b"u1 " + wav + b"u2 AUDIO\2%s" % len(flac).to_bytes(2, "little") + flac,
    )
    write(tmp_path / "d/wav.scp", f"u1 {ark}:3\nu2 {ark}:{len(wav) + 6}\n")
    for number, source in enumerate([tmp_path / "d", ark]):
        data = run(source, tmp_path / f"out{number}")
        assert {id: len(data[id]) for id in data} == {"u1": 98, "u2": 98}


def test_a_duration_far_from_the_files_is_a_skip(tmp_path):
    for name in "abc":
        silence(tmp_path / f"{name}.wav", 4)
    content = "path,offset,duration,lang\na.wav,n/a,1,en\nb.wav,,4.1,ko\nc.wav,1,2,fr\n"
    with pytest.warns(asrbatch.SkippedWarning):
        data = run(write(tmp_path / "m.csv", content), tmp_path / "out")
    assert {id: len(data[id]) for id in data} == {"b": 398, "c": 198}
    assert data.utterances["lang"].to_pylist() == ["ko", "fr"]
    assert "says 1 s" in (tmp_path / "out/skipped.tsv").read_text()


def test_headerless_audio_at_another_rate(tmp_path):
    for name in ("a.pcm", "b.raw"):
        write(tmp_path / "c" / name, bytes(32000))
    data = run(tmp_path / "c", tmp_path / "out", pcm_rate=8000, sample_frequency=8000)
    assert {id: len(data[id]) for id in data} == {"a": 198, "b": 198}


@pytest.mark.parametrize(
    "content",
    [
        "[00:00.000 --> 00:02.000]  one\n",
        "1\n00:00:01,000 --> 00:00:02,000\none\n",
        "1.000000\t2.000000\tone\n",
        "[00:01] one\n[00:05] two\n",
    ],
)
def test_a_text_file_with_times_is_no_transcript(tmp_path, content):
    write(make(tmp_path, "a.wav", "b.wav") / "a.txt", content)
    write(tmp_path / "b.txt", "10:30 is late")
    assert rows(tmp_path, "text") == {"a": None, "b": "10:30 is late"}
    assert "a.txt hold time marks" in read(tmp_path).notes[0]


def test_splits_that_share_their_transcripts(tmp_path):
    make(tmp_path, "wav/train/S0002/a.wav", "wav/dev/S0724/b.wav")
    write(tmp_path / "transcript/aishell_transcript_v0.8.txt", "a one\nb two\n")
    assert rows(tmp_path, "text", split="validation") == {"b": "two"}
    assert not read(tmp_path, split="dev").transcripts_without_audio
    assert "no split named" in refusal(tmp_path, split="test")
    assert "has no splits" in refusal(tmp_path / "wav/dev", split="dev")


def test_jsut(tmp_path):
    write(make(tmp_path, "basic/wav/B_0001.wav") / "basic/transcript_utf8.txt", "B_0001:水を\n")
    assert rows(tmp_path, "text") == {"B_0001": "水を"}


def test_audio_one_folder_down_is_pointed_out(tmp_path):
    path = write(make(tmp_path, "kss/1/a.wav", "LICENSE") / "m.csv", "path,text\n1/a.wav,one\n")
    assert f"{tmp_path}/kss are meant" in refusal(path)
    path.rename(tmp_path / "metadata.csv")
    assert rows(tmp_path, "text") == {"a": "one"}


def test_yt_dlps_description_of_a_video_is_no_manifest(tmp_path):
    write(make(tmp_path, "a.wav") / "a.info.json", '{"id": "x", "title": "My talk"}')
    assert not any("info.json" in note for note in read(tmp_path).notes)


def test_the_split_that_is_suggested_is_train():
    with pytest.raises(AsrbatchError, match=r"split.{1,2}train"):
        pick_split("corpus", ["test", "train"], CorpusOptions())
