"""Using a trained tokenizer, from Python and through the command."""

import json
import pickle
import subprocess

import pyarrow as pa
import pytest

import asrbatch
from asrbatch.errors import UsageError
from asrbatch.execution import WorkerOptions, start_workers
from asrbatch.pipeline.tokens import training
from asrbatch.tokenizer import line_encoding
from asrbatch.tokenizer.codec import Tokenizer
from asrbatch.tokenizer.options import TokenizerOptions
from tests.support import cli, command_line
from tests.tokenizer.support import ALGORITHMS, TEXT, made_up_lines, train
from tests.tokenizer.test_libraries import SYMBOLS, awkward_lines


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


@pytest.mark.parametrize("symbols", [{}, SYMBOLS], ids=["plain", "symbols"])
@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_a_long_text_is_encoded_word_by_word_to_the_same_ids(algorithm, symbols, monkeypatch):
    odd = ["\u0301", "\u0323", "\ufeff", "\ufdd0", "\ufdd1", "\u2028", "\u212b", "\x7f"]
    seen = made_up_lines() + awkward_lines(300, seed=1, extra=odd[:3])
    tokenizer = train(seen, algorithm=algorithm, vocab_size=400, **symbols)
    lines = awkward_lines(900, seed=2, extra=["☃", "\0", *odd])
    starts = range(0, len(lines), 30)
    blocks = ["".join(f"{line}\n" for line in lines[n : n + 30]).encode() for n in starts]
    for name in ("_LONG_TEXT_BYTES", "_LONG_FOR_1_X_BYTES"):
        monkeypatch.setattr(line_encoding, name, len(blocks[0]))
    monkeypatch.setattr(line_encoding, "_MOST_BYTES_KEPT", 100_000)
    names = list(map(str, range(len(tokenizer))))
    encoded = b"".join(line_encoding.encode_lines(tokenizer, names, blocks)).decode()
    expected = [" ".join(map(str, ids)) for ids in tokenizer.encode_batch(lines)]
    assert encoded.split("\n") == [*expected, ""]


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
