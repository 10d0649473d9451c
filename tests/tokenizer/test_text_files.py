"""Training text as users save it and name it."""

import bz2
import gzip
import lzma
import tarfile
import unicodedata

import fsspec
import pytest
import zstandard
from hypothesis import given
from hypothesis import strategies as st

import asrbatch
from asrbatch import files
from asrbatch.errors import AsrbatchError, UsageError
from asrbatch.pipeline.tokens import text_files, training
from asrbatch.pipeline.tokens.text_partitions import find_texts, partition_texts
from tests.tokenizer.support import TEXT, train

SAVED = {
    "bom.txt": b"\xef\xbb\xbf" + TEXT.encode(),
    "crlf.txt": TEXT.replace("\n", "\r\n").encode(),
    "cr.txt": TEXT.replace("\n", "\r").encode(),
    "loose.txt": ("\n \n" + TEXT.replace(" ", " \t\xa0").replace("\n", " \n\n")).rstrip().encode(),
    "metaspace.txt": TEXT.replace(" ", "▁").encode(),
    "nfd.txt": unicodedata.normalize("NFD", TEXT).encode(),
    "cp949.txt": TEXT.encode("cp949"),
    "utf-16.txt": TEXT.encode("utf-16"),
    "bom.TXT.GZ": gzip.compress(b"\xef\xbb\xbf" + TEXT.encode()),
    "text.bz2": bz2.compress(TEXT.encode()),
    "text.xz": lzma.compress(TEXT.encode()),
    "frames.zst": zstandard.compress(TEXT[:99].encode()) + zstandard.compress(TEXT[99:].encode()),
}


@pytest.mark.parametrize("name", SAVED)
def test_text_as_users_save_it(name, tmp_path):
    (tmp_path / name).write_bytes(SAVED[name])
    encoding = name[:-4] if name[:-4] in ("cp949", "utf-16") else "UTF8"
    tokenizer = asrbatch.train_tokenizer(tmp_path / name, tmp_path / "t", encoding=encoding)
    assert tokenizer.files == train(TEXT.splitlines()).files


def test_euc_kr_takes_in_its_superset_as_for_a_corpus(tmp_path):
    (tmp_path / "a.txt").write_bytes("똠방 각하".encode("cp949"))
    tokenizer = asrbatch.train_tokenizer(tmp_path / "a.txt", tmp_path / "t", encoding="euc-kr")
    assert tokenizer.decode(tokenizer.encode("똠방")) == "똠방"


def test_urls_folders_and_several_files(tmp_path):
    lines, memory = TEXT.splitlines(), fsspec.filesystem("memory")
    root = f"memory://{tmp_path.name}"
    memory.pipe(f"{root}/in/a.txt", "\n".join(lines[:100]).encode())
    memory.pipe(f"{root}/in/more/b.gz", gzip.compress("\n".join(lines[100:300]).encode()))
    memory.pipe(f"{root}/in/.DS_Store", b"\0\xff")
    (tmp_path / "c.txt").write_text("\n".join(lines[300:]), "utf-8")
    (tmp_path / "empty.txt").touch()
    paths = [f"{root}/in", tmp_path / "c.txt", tmp_path / "empty.txt"]
    asrbatch.train_tokenizer(paths, f"{root}/out")
    assert asrbatch.open_tokenizer(f"{root}/out").files == train(lines).files


@pytest.mark.parametrize(("name", "pack"), [("a.txt", bytes), ("a.gz", gzip.compress)])
def test_concatenated_files_train_without_their_byte_order_marks(tmp_path, name, pack):
    lines = TEXT.splitlines()
    (tmp_path / name).write_bytes(pack("".join(f"\ufeff{line}\n" for line in lines).encode()))
    assert asrbatch.train_tokenizer(tmp_path / name, tmp_path / "t").files == train(lines).files


def test_a_tokenizer_inside_the_text_folder_is_not_read_as_text(text_path, tmp_path):
    first, second = (asrbatch.train_tokenizer(tmp_path, tmp_path / "t") for _ in range(2))
    assert first.files == second.files


def test_a_file_on_s3_is_read_in_ranges(s3_server, monkeypatch):
    monkeypatch.setattr(training, "_PARTITION_BYTES", (1000, 10_000))
    root = s3_server.folder()
    files.write(f"{root}/text.txt", TEXT.encode())
    asrbatch.train_tokenizer(f"{root}/text.txt", f"{root}/t", algorithm="unigram")
    asrbatch.train_tokenizer(f"{root}/text.txt", f"{root}/t", algorithm="word")
    expected = train(TEXT.splitlines(), algorithm="word").files
    assert asrbatch.open_tokenizer(f"{root}/t").files == expected
    assert files.names(f"{root}/t") == sorted(expected)


@given(st.lists(st.text("ab가 \n", max_size=40), min_size=1, max_size=3), st.integers(1, 9))
def test_partitions_hold_each_word_once(tmp_path_factory, texts, count):
    folder = tmp_path_factory.mktemp("shares")
    for number, text in enumerate(texts):
        (folder / f"{number}.txt").write_bytes(text.encode())
    shares = partition_texts(find_texts([folder], "utf-8"), count)
    stretches = [stretch for share in shares for stretch in share]
    blocks = [b for s in stretches for b in text_files.read_blocks(s, text_files.BETWEEN_WORDS)]
    assert sorted(b" ".join(blocks).decode().split()) == sorted(" ".join(texts).split())
    assert len(shares) <= count


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.txt", b"one\ntwo\n" + "한글".encode("cp949"), r"a\.txt line 3 .*--encoding"),
        ("b.txt", b"fine\n" * 300_000 + b"caf\xe9\n", r"b\.txt line 300001 .*--encoding"),
        ("c.txt", "one".encode("utf-16-le"), r"c\.txt line 1 .*--encoding"),
        ("d.gz", gzip.compress(b"one\n\xff"), r"d\.gz line 2 .*--encoding"),
        ("e.xz", lzma.compress(TEXT.encode())[:-40], r"cannot read .*e\.xz"),
        ("f.zst", zstandard.compress(TEXT.encode())[:-40], r"cannot read .*f\.zst"),
        ("g.txt", b" \n\n", "holds no word"),
        ("h.txt", gzip.compress(b"one"), "compressed under another name"),
        ("i.tar.gz", gzip.compress(tarfile.TarInfo("a.txt").tobuf()), "is an archive"),
    ],
    ids=range(9),
)
def test_bad_text_is_named(name, content, message, tmp_path):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(AsrbatchError, match=message):
        asrbatch.train_tokenizer(tmp_path / name, tmp_path / "t")
    assert not (tmp_path / "t").exists()


def test_an_out_is_not_taken_for_text(tmp_path):
    (tmp_path / "out" / "features.zarr").mkdir(parents=True)
    with pytest.raises(UsageError, match="is an OUT, not text"):
        asrbatch.train_tokenizer(tmp_path / "out", tmp_path / "tokenizer")
