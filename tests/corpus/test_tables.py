import csv
import io
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.corpus.helpers import make, read, refusal, rows, tidy, write
from tests.support import need_module

COLUMNS = ("audio", "start", "end", "speaker", "text")
EXPECTED = {"007": ("/a.wav", 0.5, 1.25, "01", "NA"), "x y": ("/b.wav", 2, 3, None, "null")}
BODY = "007,/a.wav,0.5,1.25,01,NA\nx y,/b.wav,2,3,,null\n"
CLEAN = "id,path,start,end,speaker,text\n" + BODY
SEMICOLONS = CLEAN.replace(",", ";").replace(".5", ",5").replace(".25", ",25")


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", "|"),
        CLEAN.replace(",", " , "),
        CLEAN.replace("\n", ",,\n"),
        SEMICOLONS,
        CLEAN.replace("text\n", "text\n,,s,s,,\n") + "Total,,2.5,4.25,,\n",
        CLEAN.replace("0.5", "０．５"),
        "sep=;\n" + SEMICOLONS,
        "\ufeff" + CLEAN.replace("\n", "\r\n\r\n,,,,,\r\n").rstrip(),
        'Audio\nFile list, made 1 May\n"a ""title""",,,,,\n,,,,,\n' + CLEAN,
        "Utt ID,Audio File ,Start (s),END_TIME,Speaker-ID,Transcription\n" + BODY,
        "".join('"' + line.replace(",", '","') + '"\n' for line in CLEAN.splitlines()),
        CLEAN.replace("null\n", "null\n" + CLEAN.partition("\n")[0]),
        "".join(f"{n or ''},{line}\n" for n, line in enumerate(CLEAN.splitlines())),
        CLEAN.replace("start", "start_ms").replace("0.5", "500").replace(",2,", ",2000,"),
        CLEAN.replace("end", "duration").replace("1.25", "0.75").replace(",3,", ",1,"),
        CLEAN.replace("0.5", "00:00:00.5").replace(",3,", ",0:03,"),
    ],
)
def test_tables_as_people_save_them(tmp_path, content):
    assert rows(write(tmp_path / "list.csv", content), *COLUMNS) == EXPECTED


def test_utf16_and_gzip(tmp_path):
    path = write(tmp_path / "list.txt", CLEAN.replace(",", "\t").encode("utf-16"))
    assert "--encoding" in refusal(path)
    assert rows(path, *COLUMNS, encoding="utf-16") == EXPECTED
    assert rows(write(tmp_path / "LIST.CSV.gz", CLEAN), *COLUMNS) == EXPECTED


@pytest.mark.parametrize("separator", ",\t")
def test_a_stray_quote_swallows_no_row(tmp_path, separator):
    texts = {"a": '"He said', "b": "fine", "c": 'a 5" nail"', "d": '"Go" she said', "e": '"'}
    lines = [f"{name}.wav{separator}{text}" for name, text in texts.items()]
    path = write(tmp_path / "list.csv", "\n".join([f"path{separator}text", *lines]))
    assert rows(path, "text") == texts


def test_short_rows_and_empty_cells(tmp_path):
    path = write(tmp_path / "list.csv", "path,text\na.wav\nb.wav,\n,no file\nc.wav,ok\n")
    found = rows(path, "text", "problem")
    assert "no audio file is named" in found.pop(f"{path} line 4")[1]
    assert found == {"a": (None, None), "b": (None, None), "c": ("ok", None)}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("path,text\n\na.wav,one, two\n", "line 3 has 3 cells for 2 columns"),
        ('path,start,end\na.wav,0,"1,500"\n', "line 2: the comma in end '1,500'"),
        ("path,start\na.wav,soon\n", "line 2: start must be a number"),
        ("clip_ref,text\n17,x\n", "names no audio files"),
        ("path,text,text\na.wav,x,y\n", "could each be the text"),
        ("a.wav,1.5\nb.wav,2\n", "--columns audio=1,text=none"),
        ("path,text\n", "lists no utterances"),
        ("", "lists no utterances"),
        ("path,text\na.wav,x\n\na.wav,y\n", "line 2 and in"),
        ("path" + ",x" * 600, "limit of 500"),
    ],
)
def test_refusals(tmp_path, content, message):
    assert message in refusal(write(tmp_path / "list.csv", content))


def test_a_segment_that_lost_its_start_is_skipped(tmp_path):
    path = write(tmp_path / "l.csv", "path,start,end\na.wav,1,2\nb.wav,n/a,2\nc.wav,,\n")
    problems = rows(path, "problem")
    assert "no start" in problems.pop("b") and problems == {"a": None, "c": None}


def test_an_unknown_transcript_column_is_pointed_out(tmp_path):
    assert "spoken" in read(write(tmp_path / "l.csv", "path,spoken\na.wav,x\n")).notes[0]


def test_lists_without_a_header(tmp_path):
    assert rows(write(tmp_path / "l.txt", "/a.wav\n/b, c.wav\n"), "audio") == {
        "a": "/a.wav",
        "b, c": "/b, c.wav",
    }
    assert rows(write(tmp_path / "l.tsv", "a.wav\tone, two\n"), "text") == {"a": "one, two"}
    path = write(make(tmp_path / "lj", "wavs/LJ1.wav") / "metadata.csv", 'LJ1|"1 go"|"one go"\n')
    for source in (path, path.parent):
        assert rows(source, "audio", "text") == {"LJ1": (f"{tmp_path}/lj/wavs/LJ1.wav", '"1 go"')}


def test_common_voice(tmp_path):
    make(tmp_path, "clips/a.mp3", "clips/b.mp3", "clips/bad.mp3")
    header = "client_id\tpath\tsentence_id\tsentence\tup_votes\tsegment\n"
    body = 's1\ta.mp3\tf0\t"Quoted."\t2\t\ns2\tb.mp3\tf1\t"Open\t2\n'
    expected = {
        "a": (f"{tmp_path}/clips/a.mp3", "s1", '"Quoted."'),
        "b": (f"{tmp_path}/clips/b.mp3", "s2", '"Open'),
    }
    write(tmp_path / "invalidated.tsv", header + "s3\tbad.mp3\tf2\tWrong\t0\t\n")
    for source in (write(tmp_path / "validated.tsv", header + body), tmp_path):
        assert rows(source, "audio", "speaker", "text") == expected
    assert "validated.tsv" in read(tmp_path).notes[0]
    write(tmp_path / "dev.tsv", header + body.partition("\n")[2])
    assert "several splits: dev, validated" in refusal(tmp_path)
    assert "--split takes dev, validated" in refusal(tmp_path, split="test")
    assert list(rows(tmp_path, "text", split="validation")) == ["b"]
    assert list(rows(tmp_path, "text", split="invalidated")) == ["bad"]


TEXTS = st.text(st.sampled_from('a한 ,;|\t"\n\\'), max_size=12)


@given(
    st.lists(TEXTS, min_size=1, max_size=12),
    st.permutations(["path", "text", "votes"]),
    st.sampled_from(",;\t|"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_whatever_the_csv_module_writes(
    small_blocks, tmp_path_factory, texts, names, separator, quoting
):
    texts = ["anchor", *texts]
    writer = csv.DictWriter(content := io.StringIO(), names, delimiter=separator, quoting=quoting)
    writer.writeheader()
    writer.writerows(
        {"path": f"/{n}.wav", "text": text, "votes": n} for n, text in enumerate(texts)
    )
    path = write(tmp_path_factory.mktemp("t") / "list.csv", content.getvalue())
    assert rows(path, "text") == {
        str(n): tidy(text) if text else None for n, text in enumerate(texts)
    }


def test_parquet_and_arrow(tmp_path):
    table = pa.table(
        {
            "audio": [{"path": "/a.wav"}, {"path": "/b.wav"}],
            "ID": pa.array(["007", "x y"], pa.large_string()),
            "start": pa.array([0.5, 2], pa.float32()),
            "end": pa.array([1250, 3000], pa.duration("ms")),
            "speaker": pa.array(["01", None]).dictionary_encode(),
            "sentence": ["NA", "null"],
            "words": [["not", "text"], []],
        }
    )
    pq.write_table(table.set_column(0, "file", [["/a.wav", "/b.wav"]]), tmp_path / "t.parquet")
    for source in (
        table,
        table.to_batches()[0],
        tmp_path / "t.parquet",
        table.drop_columns("end").append_column("end", [[1.25, 3]]).to_pylist(),
    ):
        assert rows(source, *COLUMNS) == EXPECTED
    assert "truncated or damaged" in refusal(write(tmp_path / "t.parquet", "PAR1 no"))
    assert "names no audio files" in refusal(pa.table({"x": [1]}))
    assert "no utterances" in refusal(table[:0])
    assert "not 3" in refusal(3)


def test_data_frames():
    pandas = need_module("pandas")
    frame = pandas.DataFrame(
        {
            "path": [Path("a.wav"), "/b.wav", "/c.wav"],
            "speaker": [19, None, 7],
            "text": ["one", float("nan"), 3],
            "other": [object()] * 3,
        },
        index=pandas.Index([10, 20, 30], name="id"),
    )
    assert rows(frame, "audio", "speaker", "text") == {
        "10": (f"{Path.cwd()}/a.wav", "19", "one"),
        "20": ("/b.wav", None, None),
        "30": ("/c.wav", "7", "3"),
    }
    assert list(rows(frame.reset_index(drop=True)[1:], "text")) == ["b", "c"]
    assert list(rows(frame["path"], "text")) == ["a", "b", "c"]
    assert "row 0 of the table and in row 0" in refusal([frame, frame])


def test_common_voice_saved_again_by_a_csv_writer(tmp_path):
    texts = {"a": 'He said "yes" twice', "b": '"Quoted."', "c": "Plain"}
    with open(tmp_path / "mine.tsv", "w", newline="") as file:
        table = [("s", f"{name}.mp3", text) for name, text in texts.items()]
        csv.writer(file, delimiter="\t").writerows([("client_id", "path", "sentence"), *table])
    assert rows(tmp_path / "mine.tsv", "raw_text") == texts


def test_rows_are_commented_out_unless_they_start_with_text(tmp_path):
    path = write(tmp_path / "m.csv", "path,text\n# b.wav,gone\n#1.wav,kept\n")
    assert rows(path, "text") == {"#1": "kept"}
    assert rows(write(path, "text,path\n# one,a.wav\n"), "text") == {"a": "# one"}


@pytest.mark.parametrize("end", ["1 201.75", "1\xa0201,75", "1\u202f201.75"])
def test_thousands_set_off_by_spaces(tmp_path, end):
    assert rows(write(tmp_path / "m.csv", f"path;start;end\na.wav;0;{end}"), "end") == {
        "a": 1201.75
    }
