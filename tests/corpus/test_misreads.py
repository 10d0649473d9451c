"""Tables that invite a wrong reading."""

import json

import pytest

from tests.corpus.helpers import jsonl, make, refusal, rows, silence, write
from tests.corpus.test_rule import advised


@pytest.fixture
def table(tmp_path):
    for name in "ab":
        silence(tmp_path / f"{name}.wav", 7)
    return lambda content: write(tmp_path / "m.csv", content)


@pytest.mark.parametrize(
    "content",
    [
        "a.wav,Hello, world\nb.wav,Fine\n",
        "a.wav,Hello,world\nb.wav,Fine\n",
        "a.wav,Hello, world\nb.wav,Fine, thanks\n",
        "a.wav, Hello, world\nb.wav, Fine\n",
    ],
)
def test_numbered_columns_cut_no_sentence_at_its_comma(table, content):
    assert "3 cells for 2 columns" in refusal(table(content), columns="audio=1,text=2")


def test_numbered_columns_may_leave_some_out(table):
    path = table('a.wav,"Hello, world",x\n# one, two\nb.wav,Fine,\n')
    assert rows(path, "text", columns="audio=1,text=2") == {"a": "Hello, world", "b": "Fine"}
    path = table("a.wav,Hello,anna\nb.wav,Fine\n")
    assert rows(path, "text", columns="audio=1,text=2,speaker=3") == {"a": "Hello", "b": "Fine"}


@pytest.mark.parametrize("starts", [(1.5, 5.25), (1, 5)])
def test_each_column_of_times_has_its_own_unit(table, starts):
    path = table("path,start,duration\na.wav,{},2000\nb.wav,{},1000\n".format(*starts))
    assert rows(path, "start", "end", columns=advised(path)) == {
        "a": (starts[0], starts[0] + 2),
        "b": (starts[1], starts[1] + 1),
    }
    assert ("start:ms" in refusal(path)) == (starts == (1, 5))


@pytest.mark.parametrize(
    ("names", "first", "second"),
    [
        ("inicio,fin", "1.0,2.0", "0,3.0"),
        ("time", "0:01-0:02", "0:00-0:03"),
        ("time", "1-2", "0-3"),
        ("span", '"[1.0, 2.0]"', '"[0.0, 3.0]"'),
        ("tramo", "1.0-2.0", "0.0-3.0"),
        ("cue", '"00:00:01,000 --> 00:00:02,000"', '"00:00:00,000 --> 00:00:03,000"'),
    ],
)
def test_times_are_known_by_their_values(table, names, first, second):
    path = table(f"path,text,{names}\na.wav,one,{first}\nb.wav,two,{second}\n")
    assert rows(path, "start", "end", columns=advised(path)) == {"a": (1, 2), "b": (0, 3)}
    assert rows(path, "end", columns="start=none") == {"a": -1, "b": -1}


def test_a_pair_of_times_in_json_is_known_by_its_values(table, tmp_path):
    path = jsonl(tmp_path / "m.jsonl", {"path": "a.wav", "tramo": [1.5, 2.5]})
    assert rows(path, "start", "end", columns=advised(path)) == {"a": (1.5, 2.5)}


@pytest.mark.parametrize(
    ("names", "cells"),
    [
        ("up_votes,down_votes", "1,2"),
        ("age", "20-29"),
        ("take,level", "1,2.5"),
        ("am_score,lm_score", "0.25,0.75"),
        ("low,high", "80.5,240.5"),
        ("x,y", "2.5,1.5"),
    ],
)
def test_other_numbers_are_no_times(table, names, cells):
    path = table(f"path,text,{names}\na.wav,one,{cells}\nb.wav,two,{cells}\n")
    assert rows(path, "start", "end") == {"a": (0, -1), "b": (0, -1)}


def test_a_few_repeated_words_may_be_speakers_or_speech(table):
    path = table("a.wav|Anna Smith\nb.wav|Anna Smith\n")
    assert rows(path, "text", columns=advised(path)) == {"a": "Anna Smith", "b": "Anna Smith"}
    assert "audio=1,speaker=2" in refusal(path)
    assert rows(path, "speaker", "text", columns="audio=1,speaker=2")["a"] == ("Anna Smith", None)
    said = "Ask her to bring these things"
    assert rows(table(f"a.wav|{said}\nb.wav|{said}\n"), "text") == {"a": said, "b": said}


@pytest.mark.parametrize("columns", [None, "audio=1,text=2", "audio=path"])
@pytest.mark.parametrize(("keys", "ids"), [("07", "ab"), ("uv", "uv")])
def test_json_keyed_by_column(tmp_path, columns, keys, ids):
    cells = {"path": ["a.wav", "b.wav"], "text": ["hi", "bye"]}
    document = {name: dict(zip(keys, some, strict=True)) for name, some in cells.items()}
    path = write(tmp_path / "m.json", json.dumps(document))
    assert rows(path, "text", columns=columns) == {ids[0]: "hi", ids[1]: "bye"}


def test_a_header_with_one_known_name_is_no_row(table):
    path = table("name,text\na,one\nb,two\n")
    for columns in (advised(path), "audio=1,text=2"):
        assert rows(path, "text", columns=columns) == {"a": "one", "b": "two"}
    assert rows(table("a,stop\nb,go\n"), "text") == {"a": "stop", "b": "go"}


def test_doubled_backslashes_are_single_ones(tmp_path):
    path = write(make(tmp_path, "wav/a.wav") / "m.csv", "path\nwav\\\\a.wav\nC:\\\\x\\\\b.wav\n")
    assert rows(path, "audio") == {"a": f"{tmp_path}/wav/a.wav", "b": f"{tmp_path}/C:/x/b.wav"}
