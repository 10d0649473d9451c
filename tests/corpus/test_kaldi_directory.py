import gzip

import pytest
from hypothesis import given
from hypothesis import strategies as st

from asrbatch.errors import UsageError
from asrbatch.files.text import MAX_LINE_BYTES
from tests.corpus.helpers import make, nfd, read, refusal, rows, tidy, write

CLEAN = {
    "wav_scp": "r2 /a/my file.wav\nr1 /a/1.wav\n",
    "segments": "b r1 0.5 -1\n007 r2 0 1.25 1\n",
    "text": "007 NA\nb 한글 말\nc lost\n",
    "utt2spk": "b 01\n007 02\n",
}
EXPECTED = {
    "007": ("/a/my file.wav", 0, 1.25, 1, "02", "NA"),
    "b": ("/a/1.wav", 0.5, -1, -1, "01", "한글 말"),
}
COLUMNS = ("audio", "start", "end", "channel", "speaker", "text")


@pytest.mark.parametrize(
    "resave",
    [
        str,
        nfd,
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r"),
        lambda text: "\n \n" + text.replace("\n", " \t\n\n  ").rstrip(),
        lambda text: "".join(line.replace(" ", "\t", 1) for line in text.splitlines(True)),
        lambda text: "# made by hand\n# today\n" + text,
    ],
)
def test_resaved_files_read_as_the_clean_ones(tmp_path, resave):
    make(tmp_path, **{name: resave(text) for name, text in CLEAN.items()})
    assert rows(tmp_path, *COLUMNS) == rows(tmp_path / "wav.scp", *COLUMNS) == EXPECTED
    assert read(tmp_path).transcripts_without_audio == 1


@pytest.mark.parametrize("encoding", ["cp949", "utf-16"])
def test_other_encodings(tmp_path, encoding):
    make(tmp_path, **{name: text.encode(encoding) for name, text in CLEAN.items()})
    assert rows(tmp_path, *COLUMNS, encoding=encoding) == EXPECTED
    place = "text line 2" if encoding == "cp949" else "wav.scp line 1"
    assert f"{tmp_path}/{place}" in refusal(tmp_path) and "--encoding" in refusal(tmp_path)


def test_the_channel_option_fills_in_for_the_manifest(tmp_path):
    assert rows(make(tmp_path, **CLEAN), "channel", channel=0) == {"007": 1, "b": 0}


def test_commands_need_permission(tmp_path):
    make(tmp_path, wav_scp="a /a.wav\nb sox b\\ c.sph -t wav - |  \n")
    with pytest.raises(UsageError, match="wav.scp line 2 .* --allow-commands"):
        read(tmp_path)
    assert rows(tmp_path, "audio", "command", allow_commands=True) == {
        "a": ("/a.wav", False),
        "b": ("sox b\\ c.sph -t wav -", True),
    }
    make(tmp_path, segments="u b 0 1\n")
    assert "wav.scp line 2" in refusal(tmp_path)


def test_bad_segments_are_skipped_with_their_causes(tmp_path):
    lines = [
        "a r 0 1",
        "b x 0 1",
        "c r 2 1",
        "d r -1 1",
        "e r 0 1 0.5",
        "f s 0 1",
        "g r 0 inf",
        "h r nan nan",
    ]
    problems = rows(make(tmp_path, wav_scp="r /r.wav\ns\n", segments="\n".join(lines)), "problem")
    assert problems["a"] is None
    assert "recording: x is not in wav.scp" in problems["b"] and "segments line 2" in problems["b"]
    assert "from 2 s to 1 s" in problems["c"]
    assert "no such channel: 0.5" in problems["e"]
    assert "no audio file" in problems["f"]
    assert problems["d"] and problems["g"] and problems["h"]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("wav_scp", "r1 /a\n\nr1 /b\n", "wav.scp line 1 and in {}/wav.scp line 3"),
        ("segments", "a r1 0 1\na r1 1 2\n", "segments line 1 and in {}/segments line 2"),
        ("text", "b x\nb y\n", "text line 1 and in {}/text line 2"),
        ("segments", "a r1 0 1\nb r1 0\n", "segments line 2 must hold"),
        ("segments", "a r1 0 1\nb r1 zero 1\n", "segments line 2: start must be a number"),
        ("segments", "", "lists no utterances"),
        ("wav_scp", "", "lists no utterances"),
        ("segments", "x" * 5000 + " r1 0 1", "limit of 4096 bytes"),
    ],
)
def test_refusals_name_the_line(tmp_path, name, content, message):
    assert message.format(tmp_path) in refusal(make(tmp_path, **CLEAN | {name: content}))


def test_an_endless_line_is_refused_at_the_limit(tmp_path):
    member = gzip.compress(b"x" * MAX_LINE_BYTES, 1)
    (tmp_path / "wav.scp.gz").write_bytes(gzip.compress(b"a /a.wav\n") + member * 100)
    assert "line 2 is longer than the limit" in refusal(tmp_path / "wav.scp.gz")


def test_a_gzip_file_that_is_cut_short_or_is_none(tmp_path):
    path = write(tmp_path / "wav.scp.gz", "".join(f"{n} /{n}.wav\n" for n in range(9999)))
    assert len(read(path).table) == 9999
    for damaged in (path.read_bytes()[:-900], b"a /a.wav\n"):
        path.write_bytes(damaged)
        assert "as a whole gzip file" in refusal(path)


def test_features_take_their_text_from_beside_them(tmp_path):
    make(tmp_path, "raw.ark", feats_scp="b raw.ark:20[0:9]\na raw.ark:2\n", text="a one\n")
    assert rows(tmp_path, "audio", "features", "text") == {
        "a": (f"{tmp_path}/raw.ark", "2", "one"),
        "b": (f"{tmp_path}/raw.ark", "20[0:9]", None),
    }
    assert list(rows(write(tmp_path / "feats.txt", "c  [\n  1 2 ]\n"), "features")) == ["c"]
    assert "not both" in refusal([tmp_path, write(tmp_path / "x/z.wav")])


WORDS = st.text(st.characters(categories=("L", "N", "P", "S")), min_size=1, max_size=6).map(tidy)
SPACE = st.text(" \t", min_size=1, max_size=3)


@given(
    st.dictionaries(
        WORDS.filter(lambda word: word != "#" and " " not in word),
        st.lists(WORDS, max_size=6),
        min_size=1,
    ),
    SPACE,
    st.sampled_from(["\n", "\r\n", "\r", "\n\n", " \r\n \r\n"]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_any_text_survives_any_block_border(
    small_blocks, tmp_path_factory, texts, gap, end, encoding
):
    texts |= {"anchor": ["word"]}
    scp = end.join(f"{key}{gap}/{number}.wav" for number, key in enumerate(texts))
    text = end.join(gap.join([key, *texts[key]]) for key in reversed(texts))
    root = make(
        tmp_path_factory.mktemp("k"), wav_scp=scp.encode(encoding), text=text.encode(encoding)
    )
    assert rows(root, "audio", "text", encoding=encoding) == {
        key: (f"/{number}.wav", tidy(" ".join(texts[key]))) for number, key in enumerate(texts)
    }


@given(
    st.integers(1, 60),
    st.sampled_from(["\n", "\r\n"]),
    st.sampled_from([b"\xb0\xa1", b"\0", b"\xed"]),
)
def test_line_numbers_hold_across_blocks(small_blocks, tmp_path_factory, line, end, fault):
    good = "".join(f"{number} /한글.wav{end}" for number in range(1, line)).encode()
    root = make(tmp_path_factory.mktemp("k"), wav_scp=good + b"x /" + fault)
    assert f"wav.scp line {line} " in refusal(root)
    make(root, wav_scp=good + f"x /x{end}x /y".encode())
    assert f"line {line} and in {root}/wav.scp line {line + 1};" in refusal(root)


@pytest.mark.parametrize("flags", ["scp", "scp,p", "s,cs,scp"])
@pytest.mark.parametrize("name", ["wav.scp", "audio list"])
def test_an_scp_of_audio_named_as_kaldi_does(tmp_path, flags, name):
    write(make(tmp_path, "a.wav", text="u one") / name, "u a.wav\n")
    found = rows(f"{flags}:{name}", "audio", "text", working_directory=str(tmp_path))
    assert found == {"u": (f"{tmp_path}/a.wav", "one")}


def test_features_named_as_kaldi_does(tmp_path):
    ark = write(tmp_path / "matrices.json", "#1 [ 1 2 ]\n")
    scp = write(tmp_path / "index", f"# a comment\n#1 {ark}:3\n")
    for source in (f"ark:{ark}", f"ark,t:{ark}", f"scp:{scp}", [f"ark:{tmp_path}/*.json"]):
        assert rows(source, "audio", "features") == {"#1": (str(ark), "3")}


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("ark:-", "save it as a file"),
        ("ark:copy-feats scp:a.scp ark:- |", "save it as a file"),
        ("ark,scp:a.ark,a.scp", "give scp:FILE or ark:FILE"),
        ("scp:typo.scp", "/typo.scp does not exist"),
        ("scp:.", "give it without scp:"),
        ("scp:", "empty"),
    ],
)
def test_kaldi_names_that_are_no_corpus(source, message):
    assert message in refusal(source)


def test_a_folder_may_be_called_like_a_kaldi_name(tmp_path):
    make(tmp_path, "scp:x/a.wav")
    assert list(rows("scp:x", "audio", working_directory=str(tmp_path))) == ["a"]


@pytest.mark.parametrize("row", range(0, 40, 3))
def test_odd_bytes_are_found_in_any_block(small_blocks, tmp_path, row):
    def folder(odd):
        lines = [f"u{n} 한글\n".encode() for n in range(40)]
        lines[row] = f"u{row} 한".encode() + odd + "글\n".encode()
        return make(tmp_path, wav_scp=f"u{row} /a.wav", text=b"".join(lines))

    assert rows(folder("\ufeff".encode()), "raw_text") == {f"u{row}": "한글"}
    for odd in ("똠".encode("cp949"), b"\0"):
        assert f"text line {row + 1} " in refusal(folder(odd))
