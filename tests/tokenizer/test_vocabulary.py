"""The options that shape a vocabulary: its size, reserved symbols, coverage and units."""

import numpy as np
import pytest

import asrbatch
from asrbatch.errors import UsageError
from tests.tokenizer.support import ALGORITHMS, made_up_lines, train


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
