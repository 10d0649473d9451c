import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.corpus.helpers import jsonl, refusal, rows, tidy, write


def test_nemo_cuts_only_where_an_offset_is_given(tmp_path):
    write(tmp_path / "c.txt", "from a file\n")
    path = jsonl(
        tmp_path / "train.json",
        {"audio_filepath": "a.wav", "duration": 9.9, "text": "whole"},
        {"audio_filepath": "b.wav", "duration": 1, "text": "first", "speaker": 3},
        {"audio_filepath": "b.wav", "offset": 1.5, "duration": 2, "normalized_text": "second"},
        {"audio_filename": "c.wav", "offset": "0.25", "text_filepath": "c.txt", "speaker": "03"},
    )
    assert rows(path, "start", "end", "speaker", "text") == {
        "a": (0, -1, None, "whole"),
        "b-00000000-00001000": (0, 1, "3", "first"),
        "b-00001500-00003500": (1.5, 3.5, None, "second"),
        "c": (0.25, -1, "03", "from a file"),
    }


def test_wenet(tmp_path):
    record = {"key": "0012", "wav": "/a.wav", "txt": "广州", "start": 1, "end": 2.5}
    found = rows(jsonl(tmp_path / "data.list", record), "audio", "start", "end", "text")
    assert found == {"0012": ("/a.wav", 1, 2.5, "广州")}


def test_files_that_share_a_stem_get_their_paths(tmp_path):
    paths = ["/d/a/1.wav", "/d/b/1.wav", "/d/b/2.wav", "https://host.invalid/3.wav?token=a/b.c"]
    path = jsonl(tmp_path / "m.jsonl", *({"path": path} for path in paths[:3]))
    assert list(rows(path, "audio")) == ["2", "a/1.wav", "b/1.wav"]
    assert rows(jsonl(path, {"path": paths[3]}), "audio") == {"3": paths[3]}


def test_empty_text_in_every_row_means_no_transcripts(tmp_path):
    path = jsonl(tmp_path / "m.json", {"wav": "a.wav", "text": ""}, {"wav": "b.wav", "text": " "})
    assert rows(path, "text") == {"a": None, "b": None}


GOOD = '{"wav": "a.wav", "text": "x"}'


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (GOOD + '\n\n{"wav": "b.wav", "text": "say "hi""}', "line 3 is not valid JSON"),
        (GOOD + '\n{"wav": "b.wav", "te', "line 2 is not valid JSON"),
        (GOOD + "\nnull\n", "line 2 must hold one JSON object"),
        (GOOD + "\n[1]\n", "line 2 must hold one JSON object"),
        (GOOD + '\n{"wav": "b.wav", "text": ["x"]}', "line 2: text must be one string"),
        (GOOD + '\n{"wav": "b.wav", "text": "\\udc00"}', "line 2: text holds half"),
        (GOOD + '\n{"wav": "b.wav", "offset": "soon"}', "line 2: offset must be a number"),
        (GOOD + '\n{"text": ' + "[" * 100_000, "line 2 is not valid JSON"),
        (f"[\n{GOOD},\n", "cut short"),
        (f'[\n{GOOD},\n{{"wav": "b', "cut short"),
        (f"[\n{GOOD},\n7,\n{GOOD}]", "must hold one JSON object"),
        (f"[\n{GOOD},\n{GOOD}]", "line 2 and in"),
        ('{"name": "x"}', "names no audio files. Its first row is: 1 name='x'"),
        ("[]", "lists no utterances"),
        ("\n", "lists no utterances"),
    ],
)
def test_refusals(tmp_path, content, message):
    assert message in refusal(write(tmp_path / "m.json", content))


def test_trailing_commas_and_bare_tabs(tmp_path):
    path = write(tmp_path / "m.json", GOOD + ',\n{"wav": "b.wav", "text": "a\ttab"},\n')
    assert rows(path, "text") == {"a": "x", "b": "a tab"}


TEXTS = st.text(st.sampled_from('a한😀 {}[],:"\\\n\u2028'), max_size=10)
EXTRAS = st.recursive(
    st.none() | st.integers() | TEXTS,
    lambda inner: st.dictionaries(TEXTS, inner, max_size=2),
    max_leaves=3,
)


@given(
    st.lists(st.tuples(TEXTS, st.none() | st.integers() | st.just("07"), EXTRAS), max_size=8),
    st.sampled_from(["lines", "array", "indented", "indented objects"]),
    st.booleans(),
)
def test_any_json_form(small_blocks, tmp_path_factory, items, form, escaped):
    items = [("anchor", None, None), *items]
    records = [
        {"extra": extra, "wav": f"/{n}.wav", "text": text, "speaker": speaker}
        for n, (text, speaker, extra) in enumerate(items)
    ]
    style = {"ensure_ascii": escaped, "indent": 2 if "indented" in form else None}
    parts = [records] if form in ("array", "indented") else records
    content = "\n".join(json.dumps(part, **style) for part in parts)
    assert rows(write(tmp_path_factory.mktemp("j") / "m.json", content), "text", "speaker") == {
        str(n): (tidy(text), None if speaker is None else str(speaker))
        for n, (text, speaker, _) in enumerate(items)
    }


@pytest.mark.parametrize("later", [{"lang": "ko"}, {"lang": 7}, {"speaker": "s"}, {"lang": [1]}])
def test_later_lines_may_hold_other_fields(tmp_path, later):
    path = jsonl(tmp_path / "m.json", {"wav": "a.wav", "lang": "en"}, {"wav": "b.wav", **later})
    assert rows(path, "speaker") == {"a": None, "b": later.get("speaker")}


def test_a_byte_order_mark_or_padding_inside_a_field_is_no_text(tmp_path):
    path = jsonl(tmp_path / "m.json", {"wav": "a.wav", "text": "\ufeffone two \0\0"})
    assert rows(path, "text") == {"a": "one two"}
