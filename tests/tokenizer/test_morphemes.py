"""Morphemes as units and as the pre-split, through the real kiwipiepy."""

import itertools
import sys

import pytest

from asrbatch.errors import UsageError
from asrbatch.tokenizer import morphemes
from asrbatch.tokenizer.text import BOUNDARY
from tests.support import need_module
from tests.tokenizer.support import through_libraries, train

LINES = [
    "나는 어제 학교에서 공부했다.",
    "😀 친구가 학교를 [noise] 좋아한다",
    "동생은[noise]밥을 먹고 <unk> 나를 도와줘",
    "hello-world 사람들이 책을 읽었습니다",
]


@pytest.fixture(autouse=True)
def _kiwipiepy():
    need_module("kiwipiepy")


def test_morpheme_units_keep_the_spelling():
    tokenizer = train(LINES, algorithm="morpheme", markers="[noise]")
    expected = ["▁나", "는", "▁어제", "▁학교", "에서", "▁공부", "했", "다", "."]
    assert tokenizer.pieces(LINES[0]) == expected
    assert tokenizer.files == train(LINES[::-1], algorithm="morpheme", markers="[noise]").files
    encoded = tokenizer.encode_batch(LINES)
    assert tokenizer.info["tokens"] == sum(map(len, encoded))
    assert list(map(tokenizer.decode, encoded)) == LINES


@pytest.mark.parametrize("algorithm", ["bpe", "unigram", "wordpiece"])
def test_no_subword_crosses_a_morpheme(algorithm):
    tokenizer = train(LINES * 3, algorithm=algorithm, pre_split="morpheme", markers="[noise]")
    assert not any("교에" in token for token in tokenizer.tokens)
    for line, marked in zip(LINES, morphemes.mark_morphemes(LINES, tokenizer.options), strict=True):
        pieces = [piece.lstrip("▁#") for piece in tokenizer.pieces(line)]
        units = marked.replace(BOUNDARY, " ").split()
        cuts, needed = (set(itertools.accumulate(map(len, parts))) for parts in (pieces, units))
        assert needed <= cuts
        assert tokenizer.decode(tokenizer.encode(line)) == line
    results = list(through_libraries(tokenizer, LINES).values())
    assert all(result == (results[0][0], LINES) for result in results)


def test_a_long_line_with_no_space_is_analysed_in_windows():
    line = "학교에서공부했다" * 1500
    tokenizer = train([line], algorithm="morpheme")
    assert len(tokenizer) < 30
    assert tokenizer.decode(tokenizer.encode(line)) == line


def test_without_kiwipiepy_the_message_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "kiwipiepy", None)
    monkeypatch.setattr(morphemes, "_analyser", morphemes._analyser.__wrapped__)
    with pytest.raises(UsageError, match=r"asrbatch\[korean\]"):
        train(LINES, algorithm="morpheme")
