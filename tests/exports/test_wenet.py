"""WeNet is not on PyPI, so `labels` follows the rules of its BpeTokenizer and CharTokenizer."""

import json
from itertools import groupby

import pyarrow as pa
import pytest

import asrbatch
from tests.exports.common import read_list, write_audio
from tests.support import need_module

TEXTS = ["the cat sat on the mat", "Straße [noise] café", "你好 你好 it's 你好吗 ok", "안녕 하세요"]


def run(folder, **options):
    audio = [write_audio(folder / f"{n}.wav", 0.3) for n in range(len(TEXTS))]
    table = pa.table({"id": ["a 1", "a_1", "b", "c"], "audio": audio, "text": TEXTS})
    return asrbatch.run(table, folder / "out", preset="wenet", **options)


def labels(dest, text):
    if (dest / "bpe.model").exists():
        model = need_module("sentencepiece").SentencePieceProcessor(str(dest / "bpe.model"))
        pieces = []
        for chinese, stretch in groupby(text.upper(), lambda x: "\u4e00" <= x <= "\u9fff"):
            part = "".join(stretch)
            pieces += list(part) if chinese else model.encode(part, out_type=str)
    else:
        pieces = list(text.replace(" ", "▁"))
    units = read_list(dest / "units.txt")
    return [int(units.get(piece, units["<unk>"])) for piece in pieces]


@pytest.mark.parametrize(
    "options",
    [
        {"text_rule": "upper", "markers": "[NOISE]"},
        {"text_rule": "upper", "algorithm": "unigram"},
        {"text_rule": "lower", "algorithm": "syllable"},
    ],
)
def test_wenets_labels_spell_the_transcripts(tmp_path, options):
    data, dest = run(tmp_path, **options), tmp_path / "dest"
    asrbatch.export(data, "wenet", dest)
    lines = list(map(json.loads, (dest / "data.list").read_text("utf-8").splitlines()))
    assert [line["key"] for line in lines] == ["a_1_2", "a_1", "b", "c"]
    for line in lines:
        spelled = data.tokenizer.decode(labels(dest, line["txt"]))
        assert spelled.replace(" ", "") == line["txt"].replace(" ", "")


@pytest.mark.parametrize(
    "options, message",
    [
        ({"text_rule": "lower"}, "--text-rule upper"),
        ({"text_rule": "lower,no-punctuation", "algorithm": "unigram"}, "--text-rule upper"),
        ({"markers": "[你好]"}, "cut the marker"),
        ({"markers": "[NOISE]", "algorithm": "syllable"}, "cut the marker"),
        ({"algorithm": "word"}, "our word units"),
        ({"algorithm": "wordpiece"}, "our wordpiece units"),
        ({"algorithm": "jamo"}, "our jamo units"),
    ],
)
def test_a_tokenizer_that_wenet_would_misread_is_refused(tmp_path, options, message):
    data = run(tmp_path, **{"text_rule": "upper"} | options)
    with pytest.raises(asrbatch.UsageError, match=message):
        asrbatch.export(data, "wenet", tmp_path / "dest", any_front_end=True)
    assert not (tmp_path / "dest").exists()
