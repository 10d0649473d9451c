"""Training on text files as users do it: options, files as saved, workers, folders."""

import bz2
import gzip
import json
import lzma
import os
import pickle
import random
import subprocess
import sys
import tarfile
import unicodedata

import fsspec
import numpy as np
import pyarrow as pa
import pytest
import zstandard
from hypothesis import given
from hypothesis import strategies as st

import asrbatch
from asrbatch import files
from asrbatch.errors import AsrbatchError, UsageError
from asrbatch.execution import WorkerOptions, start_workers
from asrbatch.pipeline.tokens import text_files, training
from asrbatch.pipeline.tokens.text_partitions import find_texts, partition_texts
from asrbatch.tokenizer.codec import Tokenizer
from asrbatch.tokenizer.options import TokenizerOptions
from tests.support import cli, command_line
from tests.tokenizer.support import ALGORITHMS, made_up_lines, train

TEXT = "\n".join(made_up_lines()).replace("é", "e") + "\n"


@pytest.fixture
def text_path(tmp_path):
    path = tmp_path / "text.txt"
    path.write_bytes(TEXT.encode())
    return path


def folder_contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def large_lines():
    """Enough text and distinct words for several shares, and several shards of the table."""
    generator = random.Random(0)
    lines = [f"{line} {generator.randrange(10**9)}" for line in made_up_lines(20_000)]
    return [unicodedata.normalize(generator.choice(["NFC", "NFD"]), line) for line in lines]


def test_files_are_the_same_for_any_workers_line_order_and_hash_seed(tmp_path):
    lines = large_lines()
    (tmp_path / "a.txt").write_text("\n".join(lines), "utf-8")
    (tmp_path / "b.txt").write_text("\n".join(reversed(lines)), "utf-8")
    script = f"""
import sys, asrbatch
from asrbatch import execution as workers
workers.usable_cores = lambda: int(sys.argv[1])
for algorithm in {ALGORITHMS}:
    asrbatch.train_tokenizer(
        sys.argv[2] + ".txt", sys.argv[2] + "/" + algorithm, algorithm=algorithm, vocab_size=900,
        reserved="<b>=0,<s>", markers="read,talk,사람", character_coverage=0.999,
    )
"""
    for threads, name in (("1", "a"), ("5", "b")):
        environment = os.environ | {"PYTHONHASHSEED": threads}
        command = [sys.executable, "-c", script, threads, name]
        subprocess.run(command, cwd=tmp_path, env=environment, check=True)
    for algorithm in ALGORITHMS:
        first, second = (folder_contents(tmp_path / name / algorithm) for name in "ab")
        assert first == second, algorithm
        assert ("tokenizer.model" in first) == (algorithm in ("bpe", "unigram"))
        assert ("merges.txt" in first) == (algorithm == "bpe")


def test_worker_processes_and_a_dask_client_give_the_same_files(tmp_path):
    from distributed import Client

    (path := tmp_path / "text.txt").write_text("\n".join(large_lines()), "utf-8")
    cluster = {"n_workers": 3, "threads_per_worker": 1, "protocol": "inproc://"}
    with Client(processes=False, dashboard_address=None, **cluster) as client:
        for algorithm in ("bpe", "unigram"):
            here, *elsewhere = (
                asrbatch.train_tokenizer(path, tmp_path / "t", algorithm=algorithm, **where).files
                for where in ({}, {"workers": 2}, {"client": client})
            )
            assert elsewhere == [here, here]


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


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"vocab_size": 100, "merges": 5}, "not both"),
        ({"algorithm": "unigram", "merges": 5}, "has no merges"),
        ({"algorithm": "jamo", "pre_split": "morpheme"}, "bpe, unigram or wordpiece"),
        ({"vocab_size": 0}, "from 1"),
        ({"character_coverage": 99.95}, "up to 1"),
        ({"reserved": "<a>=0,<b>=0"}, "id 0 twice"),
        ({"reserved": "<a>=-1,<b>=99", "vocab_size": 100}, "both <a> and <b>"),
        ({"reserved": "<a>=100", "vocab_size": 100}, "lower id"),
        ({"reserved": "[PAD]=0,[UNK]=1"}, "unknown token is always <unk>"),
        ({"markers": "[a] [b]"}, "commas"),
        ({"encoding": "klingon"}, "--encoding takes a name"),
        ({"vocabsize": 5}, "did you mean --vocab-size"),
    ],
)
def test_wrong_options_are_refused(settings, message, text_path, tmp_path):
    with pytest.raises(UsageError, match=message):
        asrbatch.train_tokenizer(text_path, tmp_path / "t", **settings)


@pytest.mark.parametrize("algorithm", ["bpe", "unigram", "wordpiece", "syllable", "jamo"])
def test_too_small_a_vocabulary_is_refused_with_the_minimum(algorithm):
    with pytest.raises(UsageError, match=r"--vocab-size \d+ or more") as refusal:
        train(made_up_lines(), algorithm=algorithm, vocab_size=5)
    minimum = int(str(refusal.value).split("--vocab-size ")[1].split()[0])
    assert len(train(made_up_lines(), algorithm=algorithm, vocab_size=minimum)) == minimum
    with pytest.raises(UsageError):
        train(made_up_lines(), algorithm=algorithm, vocab_size=minimum - 1)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_an_unreachable_size_gives_what_exists(algorithm):
    tokenizer = train(["abc abd"], algorithm=algorithm, vocab_size=500, reserved="<eos>=-1")
    assert tokenizer.tokens[-1] == "<eos>"
    assert f"only {len(tokenizer)} tokens of the 500" in tokenizer.describe()
    assert tokenizer.decode(tokenizer.encode("abd abc")) == "abd abc"


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_reserved_ids_and_markers(algorithm):
    reserved = {"<blank>": 0, "<unk>": 1, "[noise]": 7, "<sos/eos>": -1}
    lines = [*made_up_lines(), "the [noise] <unk> speech"]
    tokenizer = train(
        lines, algorithm=algorithm, vocab_size=300, reserved=reserved, markers=["[noise]"]
    )
    assert [tokenizer.tokens[number] for number in reserved.values()] == list(reserved)
    ids = tokenizer.encode(lines[-1])
    assert (ids.count(7), ids.count(1)) == (1, 1)
    assert tokenizer.decode(np.array([0, *ids, 0, len(tokenizer) - 1])) == lines[-1]
    assert not any("[" in token for token in tokenizer.tokens if "[noise]" not in token)


def test_coverage_drops_the_rarest_characters():
    lines = ["a" * 60 + "b" * 37 + "ccd"]
    for coverage, alphabet in ((1, "abcd▁"), (0.99, "abc▁"), (0.97, "ab▁"), (0.6, "a▁")):
        tokens = train(lines, algorithm="syllable", character_coverage=coverage).tokens
        assert "".join(tokens[1:]) == alphabet


def test_korean_units():
    lines = ["한글 닭 ㅋㅋ"]
    assert train(lines, algorithm="word").pieces("닭 한글") == ["▁닭", "▁한글"]
    assert train(lines, algorithm="syllable").pieces("글닭") == ["▁", "글", "닭"]
    jamo = train(lines, algorithm="jamo")
    assert jamo.pieces("단ㅋ") == ["▁", "\u1103", "\u1161", "\u11ab", "ㅋ"]
    assert jamo.decode(jamo.encode("단ㅋ 할")) == "단ㅋ 할"


def test_measuring_keeps_the_tokenizer_and_changes_the_rates():
    trained = train(["aa aa b"], merges=2)
    with start_workers(WorkerOptions(), small=True) as workers:
        texts = pa.chunked_array([["aa z"], ["aa aa"]])
        measured = Tokenizer(training.measure_texts(workers, texts, trained.files))
    assert measured.files | {"info.json": b""} == trained.files | {"info.json": b""}
    assert (measured.info["tokens_per_word"], measured.info["unknown_rate"]) == (5 / 4, 1 / 5)


def test_a_tokenizer_pickles_and_checks_ids():
    tokenizer = train(made_up_lines(), vocab_size=100)
    ids = tokenizer.encode("the speech")
    assert pickle.loads(pickle.dumps(tokenizer)).encode("the speech") == ids
    assert TokenizerOptions(**tokenizer.info["options"]) == TokenizerOptions(vocab_size=100)
    for number in (-1, 100):
        with pytest.raises(UsageError, match="0 to 99"):
            tokenizer.decode([number])


def test_a_batch_is_never_taken_for_one_text():
    tokenizer, texts = train(made_up_lines(), vocab_size=100), ["the", "speech"]
    assert tokenizer.encode_batch(pa.chunked_array([texts])) == list(map(tokenizer.encode, texts))
    for call, argument, message in [
        (tokenizer.encode, tuple(texts), "call encode_batch"),
        (tokenizer.encode_batch, [tuple(texts)], "text 0 is"),
        (tokenizer.encode_batch, ["the", None], "text 1 is None"),
        (tokenizer.decode, [[4, 5]], "one text's ids"),
        (tokenizer.decode, [4, -1], "padding"),
    ]:
        with pytest.raises(UsageError, match=message):
            call(argument)


def test_another_algorithm_leaves_no_stale_file_and_no_foreign_one_is_touched(text_path, tmp_path):
    folder = tmp_path / "t"
    asrbatch.train_tokenizer(text_path, folder)
    (folder / "notes.txt").write_text("mine")
    asrbatch.train_tokenizer(text_path, folder, algorithm="wordpiece")
    assert set(os.listdir(folder)) == {
        "info.json",
        "notes.txt",
        "tokenizer.json",
        "tokenizer_config.json",
        "tokens.txt",
    }
    for name in ("tokenizer.model", "tokens.txt", "info.json"):
        (folder / name).write_text("mine")
        before = folder_contents(folder)
        with pytest.raises(UsageError, match="did not write"):
            asrbatch.train_tokenizer(text_path, folder)
        assert folder_contents(folder) == before
        (folder / name).unlink()


@pytest.mark.parametrize("writes", range(6))
def test_an_interrupted_save_is_never_a_mix_and_can_be_repeated(writes, text_path, monkeypatch):
    folder, write, budget = text_path.with_name("t"), files.write, iter(range(writes))
    old = asrbatch.train_tokenizer(text_path, folder, vocab_size=100)

    def write_until_killed(*arguments, **settings):
        if next(budget, None) is None:
            raise KeyboardInterrupt
        write(*arguments, **settings)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(files, "write", write_until_killed)
        asrbatch.train_tokenizer(text_path, folder, vocab_size=200)
    if writes:
        with pytest.raises(AsrbatchError, match="incomplete"):
            asrbatch.open_tokenizer(folder)
    else:
        assert asrbatch.open_tokenizer(folder).files == old.files
    new = asrbatch.train_tokenizer(text_path, folder, algorithm="word")
    assert folder_contents(folder) == new.files


def test_the_command_line(text_path, tmp_path):
    folder = tmp_path / "t"
    done = cli("tokenizer", "train", "-", folder, "--merges", 50, input=TEXT)
    assert "tokens per word" in done.stderr
    assert len((folder / "merges.txt").read_text("utf-8").splitlines()) == 50
    tokenizer, lines = asrbatch.open_tokenizer(folder), ["the speech", "", "학교는 walked"]
    typed = "\ufeff" + "\r\n".join(lines)
    for flags, encode in (([], tokenizer.pieces), (["--ids"], tokenizer.encode)):
        encoded = cli("tokenizer", "encode", folder, *flags, input=typed).stdout
        assert encoded.splitlines() == [" ".join(map(str, encode(line))) for line in lines]
        assert (
            cli("tokenizer", "decode", folder, *flags, input=encoded).stdout.splitlines() == lines
        )
    assert (
        "line 2" in cli("tokenizer", "decode", folder, "--ids", input="1\n9999\n", status=2).stderr
    )
    assert "holds no tokenizer" in cli("tokenizer", "encode", tmp_path, status=2).stderr
    assert "is a file" in cli("tokenizer", "train", text_path, text_path, status=2).stderr
    command = command_line("tokenizer", "encode", folder)
    done = subprocess.run(command, input=b"a\n\xff\n", capture_output=True)
    assert done.returncode == 1 and b"line 2" in done.stderr
    assert json.loads((folder / "info.json").read_bytes())["options"]["merges"] == 50


def test_an_out_is_not_taken_for_text(tmp_path):
    (tmp_path / "out" / "features.zarr").mkdir(parents=True)
    with pytest.raises(UsageError, match="is an OUT, not text"):
        asrbatch.train_tokenizer(tmp_path / "out", tmp_path / "tokenizer")
