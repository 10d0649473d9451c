"""A table is read as it was meant, or refused with the --columns that reads it."""

import csv
import io
import json
import random
import re

import pyarrow as pa
import pytest

from asrbatch.corpus.preview import first_rows
from asrbatch.corpus.table import INDEX_NAMES
from asrbatch.errors import AsrbatchError
from asrbatch.store import index
from tests.corpus.helpers import jsonl, make, read, refusal, rows, silence, write

SPANS = {"u1": (1, 2, "one"), "u2": (4, 6, "two")}


def advised(source, **options):
    """The first --columns that the refusal gives."""
    message = refusal(source, **options)
    assert "Its first row is: 1 " in message
    return re.search(r"""such as (?:--columns |columns= ?)['"]?([^\s'"]+)""", message)[1]


@pytest.mark.parametrize(
    "content",
    [
        "a|p225|First words.\nb|p226|And more.\n",
        "wavs/a.wav|male1|First words.\nwavs/b.wav|male1|And more.\n",
        "wavs/a.wav|anna|EN|First words.\nwavs/b.wav|anna|EN|And more.\n",
        "wavs/a.wav|7|First words.\nwavs/b.wav|8|And more.\n",
        "wavs/a.wav\tanna\tFirst words.\nwavs/b.wav\tben\tAnd more.\n",
        "wavs/a.wav\tFirst words.\t5 9 3\nwavs/b.wav\tAnd more.\t21\n",
        "x1,wavs/a.wav,First words.\nx2,wavs/b.wav,And more.\n",
        "Take two\nclip;by;spoken\nwavs/a.wav;x;First words.\nwavs/b.wav;y;And more.\n",
    ],
)
@pytest.mark.parametrize("name", ["metadata.csv", "transcripts.txt"])
def test_no_column_is_taken_for_the_transcript_by_its_place(tmp_path, content, name):
    path = write(make(tmp_path, "wavs/a.wav", "wavs/b.wav") / name, content)
    for source in (path, tmp_path):
        found = rows(source, "text", columns=advised(source))
        assert found == {"a": "First words.", "b": "And more."}


@pytest.mark.parametrize("cells", [("p225", "p226"), ("anna", "anna"), ("7", "8")])
def test_a_second_column_of_names_is_no_transcript(tmp_path, cells):
    path = write(tmp_path / "m.txt", "a.wav|{}\nb.wav|{}\n".format(*cells))
    assert "does not say which column" in refusal(path)
    assert rows(path, "speaker", "text", columns="speaker=2") == {
        "a": (cells[0], None),
        "b": (cells[1], None),
    }


def test_a_list_divided_by_spaces(tmp_path):
    path = write(tmp_path / "m.txt", "a.wav s1  one, two\nb.wav s2 three\n")
    assert rows(path, "speaker", "text", columns={"audio": 1, "speaker": 2, "text": 3}) == {
        "a": ("s1", "one, two"),
        "b": ("s2", "three"),
    }


@pytest.mark.parametrize(
    "names", ["segment_start,segment_end", "from,to", "t0,t1", "a,b", "start,finish", "BeginSec,to"]
)
def test_times_under_other_names_are_asked_for(tmp_path, names):
    path = write(tmp_path / "m.csv", f"id,path,{names},text\nu1,t.wav,1,2,one\nu2,t.wav,4,6,two\n")
    assert rows(path, "start", "end", "text", columns=advised(path)) == SPANS


def test_one_segment_of_each_file_is_asked_for_too(tmp_path):
    path = write(tmp_path / "m.csv", "path,clip_start,clip_end\na.wav,1,2\nb.wav,4,6\n")
    assert rows(path, "end", columns=advised(path)) == {"a": 2, "b": 6}
    assert rows(path, "end", columns="start=none") == {"a": -1, "b": -1}
    path = write(path, "path,start,length\na.wav,1,2\n")
    assert rows(path, "end", columns=advised(path)) == {"a": 3}


@pytest.mark.parametrize(
    ("names", "scale"), [("onset,offset", 1), ("start_sample,end_sample", 8000)]
)
def test_times_whose_names_say_what_they_are(tmp_path, names, scale):
    silence(tmp_path / "t.wav", 7, 8000)
    body = f"u1,t.wav,{scale},{2 * scale},one\nu2,t.wav,{4 * scale},{6 * scale},two\n"
    path = write(tmp_path / "m.csv", f"id,path,{names},text\n{body}")
    assert rows(path, "start", "end", "text") == SPANS


@pytest.mark.parametrize("scale", [1000, 8000])
def test_times_that_are_not_seconds_are_refused_with_their_unit(tmp_path, scale):
    silence(tmp_path / "t.wav", 7, 8000)
    body = f"u1,t.wav,{scale},{2 * scale},one\nu2,t.wav,{4 * scale},{6 * scale},two\n"
    path = write(tmp_path / "m.csv", f"id,path,start,end,text\n{body}")
    assert rows(path, "start", "end", "text", columns=advised(path)) == SPANS


def test_nested_times(tmp_path):
    def records(times):
        return ({"id": id, "text": text, **times(a, b)} for id, (a, b, text) in SPANS.items())

    path = tmp_path / "m.jsonl"
    jsonl(path, *records(lambda a, b: {"audio": {"path": "t.wav", "start_time": a, "end_time": b}}))
    assert rows(path, "start", "end", "text") == SPANS
    jsonl(path, *records(lambda a, b: {"wav": "t.wav", "span": {"from": a, "to": b}}))
    assert rows(path, "start", "end", "text", columns=advised(path)) == SPANS
    jsonl(path, *records(lambda a, b: {"wav": "t.wav", "timestamp": [a, b]}))
    assert rows(path, "start", "end", "text", columns=advised(path)) == SPANS


@pytest.mark.parametrize("lost", ["NaN", "null", '"n/a"'])
def test_a_lost_offset_is_not_zero(tmp_path, lost):
    line = '{{"id": "{}", "audio_filepath": "t.wav", "offset": {}, "duration": 1.0}}\n'
    path = write(tmp_path / "m.json", line.format("u1", lost) + line.format("u2", 4))
    problems = rows(path, "problem")
    assert "no start" in problems["u1"] and problems["u2"] is None


def test_only_the_last_segment_may_lack_its_end(tmp_path):
    path = write(tmp_path / "m.csv", "id,path,start,end\nu1,t.wav,1,\nu2,t.wav,3,4\nu3,t.wav,5,\n")
    problems = rows(path, "problem")
    assert "no end" in problems.pop("u1") and problems == {"u2": None, "u3": None}


def test_a_split_is_picked_by_its_column(tmp_path):
    path = write(tmp_path / "m.csv", "path,split\na.wav,train\nb.wav,dev\n")
    assert list(rows(path, "id")) == ["a", "b"]
    assert list(rows(path, "id", split="valid")) == ["b"]
    assert "no split named 'test'" in refusal(path, split="test")


def test_columns_that_could_each_be_the_audio_or_the_text(tmp_path):
    path = write(tmp_path / "m.csv", "wav,audio_path,text,transcription\na.wav,b.wav,one,two\n")
    assert "could each be the audio" in refusal(path)
    assert advised(path, columns="audio=wav") == "audio=wav,text=text"
    assert rows(path, "text", columns="audio=1,text=Transcription") == {"a": "two"}
    write(path, "path,file_name,text,sentence\nx/a.wav,a.wav,one,one\nx/b.wav,b.wav,,two\n")
    assert rows(path, "text") == {"a": "one", "b": "two"}
    assert "several columns of audio" in refusal(write(path, "clean,noisy\na.wav,b.wav\n"))


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ("txet=1", "ROLE=COLUMN"),
        ("text", "ROLE=COLUMN"),
        ("text=1,text=2", "twice"),
        ("start=1:min", "s, ms or samples"),
        ("text=words", "has no column 'words'"),
        ("text=3", "has no column '3'"),
    ],
)
def test_wrong_columns(tmp_path, columns, message):
    assert message in refusal(write(tmp_path / "m.csv", "path,text\na.wav,x\n"), columns=columns)


def test_channels_may_be_letters(tmp_path):
    path = write(tmp_path / "m.csv", "id,wav,channel\nu1,t.wav,A\nu2,t.wav,b\nu3,t.wav,1\n")
    assert rows(path, "channel") == {"u1": 0, "u2": 1, "u3": 1}


def test_other_columns_are_kept_with_the_corpus(tmp_path):
    first = write(tmp_path / "a/m.csv", "path,lang,part,speaker\nx.wav,ko,007,1\n")
    record = {"wav": "b.wav", "speaker": 1, "meta": {"snr": 3.5}, "url": "https://h.invalid/?k=v"}
    second = jsonl(tmp_path / "b/m.csv.jsonl", record, {"wav": "c.wav", "lang": "en"})
    assert rows([first, second], "corpus", "lang", "manifest_part", "meta.snr", "url") == {
        "x": ("m.csv", "ko", "007", None, None),
        "b": ("m.csv.jsonl", None, None, 3.5, "https://h.invalid/"),
        "c": ("m.csv.jsonl", "en", None, None, None),
    }
    assert set(index.SCHEMA.names) <= INDEX_NAMES


def test_equal_speakers_in_two_corpora_are_pointed_out(tmp_path):
    both = [write(tmp_path / f"{n}/m.csv", f"path,speaker\n{n}.wav,1\n") for n in "ab"]
    assert "such as '1' in a/m.csv and b/m.csv" in read(both).notes[-1]
    assert rows(both, "speaker", separate_speakers=True) == {"a": "a/m.csv/1", "b": "b/m.csv/1"}


def test_first_rows_show_what_was_understood():
    table = pa.table({"path": ["/a.wav"], "end_ms": [1500], "text": ["hi"], "lang": ["en"]})
    assert first_rows(read(table)) == [
        "a: audio=/a.wav, start=0 s, end=1.5 s, text='hi', corpus='table', lang='en'"
    ]


SYNONYMS = {
    "id": ["id", "utt_id", "Utterance ID", "key"],
    "audio": ["audio_filepath", "wav", "audio", "Path", "file_name", "파일"],
    "text": ["text", "sentence", "Transcript", "transcription", "wrd", "전사"],
    "speaker": ["speaker", "spk_id", "client_id", "화자"],
    "start": ["start", "offset", "start_time", "begin", "onset"],
    "end": ["end", "end_time", "stop"],
}
# Columns that real tables also have, some of them under a role's own name.
OTHERS = {
    "lang": lambda n: "en",
    "snr": lambda n: n + 0.5,
    "votes": lambda n: n,
    "comment": lambda n: f"checked by ear, take {n}",
    "noisy": lambda n: f"/noisy/{n}.wav",
    "normalized_text": lambda n: f"spoken {n}",
    "speaker_name": lambda n: f"name {n}",
    "txt": lambda n: f"other {n}",
    "file": lambda n: f"/other/{n}.wav",
    "spk": lambda n: "other",
    "begin_time": lambda n: n + 0.125,
}


def test_columns_in_any_order_under_any_synonym_never_give_other_rows(tmp_path):
    truth = [
        {"id": f"u{n}", "audio": f"/{n // 2}.wav", "text": f"say, {n}", "speaker": f"s{n % 2}"}
        | {"start": n + 0.5, "end": n + 1.25}
        for n in range(4)
    ]
    expected, taken = {row["id"]: tuple(row.values()) for row in truth}, 0
    for seed in range(120):
        rng = random.Random(seed)
        names = {role: rng.choice(some) for role, some in SYNONYMS.items()}
        others = rng.sample(list(OTHERS), rng.randint(0, 3))
        header = rng.sample([*names.values(), *others], len(names) + len(others))
        table = [
            {names[role]: row[role] for role in row} | {name: OTHERS[name](n) for name in others}
            for n, row in enumerate(truth)
        ]
        if seed % 2:
            lines = (json.dumps({name: row[name] for name in header}) for row in table)
            path = write(tmp_path / "m.jsonl", "\n".join(lines))
        else:
            writer = csv.DictWriter(content := io.StringIO(), header, delimiter=rng.choice(",;\t"))
            writer.writeheader()
            writer.writerows(table)
            path = write(tmp_path / "m.csv", content.getvalue())
        try:
            assert rows(path, *SYNONYMS) == expected, seed
            taken += 1
        except AsrbatchError as error:
            assert "could each be" in str(error), seed
            assert rows(path, *SYNONYMS, columns=names) == expected, seed
    assert taken > 50


def test_rows_with_different_transcripts_are_not_each_the_whole_file(tmp_path):
    body = "u1,t.wav,one\nu2,t.wav,two\nu3,a.wav,same\nu4,a.wav,same\nu5,b.wav,alone\n"
    path = write(tmp_path / "m.csv", f"id,path,text\n{body}")
    skipped = {id: problem for id, problem in rows(path, "problem").items() if problem}
    assert list(skipped) == ["u1", "u2"]
    assert "--columns start=none" in skipped["u1"]
    assert not any(rows(path, "problem", columns="start=none").values())
    write(
        path, "id,path,start,end,text\nu1,t.wav,,,a\nu2,t.wav,0,,b\nu3,a.wav,0,1,c\nu4,b.wav,,,d\n"
    )
    assert [bool(problem) for problem in rows(path, "problem").values()] == [1, 1, 0, 0]
    write(path, "id,path,offset,text\nu1,t.wav,0,a\nu2,t.wav,0,b\n")
    assert all(rows(path, "problem").values())


@pytest.mark.parametrize(
    "content",
    [
        "path,in,out,text\na.wav,1,2,one\nb.wav,4,6,two\n",
        "path,von,bis,text\na.wav,0:00:01,0:00:02,one\nb.wav,0:00:04,0:00:06,two\n",
        "path,开始时间,结束时间,text\na.wav,1,2,one\nb.wav,4,6,two\n",
        "a.wav 1.0 2.0 one\nb.wav 4.0 6.0 two\n",
    ],
)
def test_times_are_noticed_where_each_file_has_one_row(tmp_path, content):
    path = write(tmp_path / "m.txt", content)
    columns = advised(path)
    if "start" not in columns:
        columns = advised(path, columns=columns)
    found = rows(path, "start", "end", "text", columns=columns)
    assert found == {"a": (1, 2, "one"), "b": (4, 6, "two")}


@pytest.mark.parametrize("line", ["{0}.wav p225 {1}", "u1{0} {0}.wav 2000.0 {1}", "{0}.wav {1}"])
def test_the_advice_for_a_list_divided_by_spaces_leaves_codes_out(tmp_path, line):
    texts = {"a": "take 1 more", "b": "2 words"}
    path = write(tmp_path / "m.lst", "\n".join(line.format(*item) for item in texts.items()))
    assert rows(path, "text", columns=advised(path)) == texts


def test_no_advice_cuts_a_sentence_at_its_comma(tmp_path):
    path = write(tmp_path / "m.csv", "a.wav,hello, there\nb.wav,bye now\n")
    assert "put double quotes around" in refusal(path)


def test_a_folders_list_whose_second_column_names_the_files(tmp_path):
    write(make(tmp_path, "x_1.wav") / "line_index.csv", "EN1, x_1, Hello there\n")
    assert "audio=2,text=3" in refusal(tmp_path)
    assert rows(tmp_path, "text", columns="audio=2,text=3") == {"x_1": "Hello there"}


def test_first_rows_mark_a_text_that_they_shorten():
    (line,) = first_rows(read({"audio": ["/a.wav"], "text": ["word " * 40]}))
    assert "word ...', corpus=" in line
