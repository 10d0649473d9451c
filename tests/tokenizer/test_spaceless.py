"""Text without spaces is sampled past a limit, which these tests lower."""

import pickle
import random

import pyarrow as pa
import pytest

from asrbatch.errors import UsageError
from asrbatch.pipeline.tokens.training import Transcripts
from asrbatch.tokenizer import sample, unigram
from tests.tokenizer.support import made_up_lines, train

LIMIT = 20_000
RARE = [chr(0x5000 + number) for number in range(100)]


@pytest.fixture(autouse=True)
def low_limit(monkeypatch):
    monkeypatch.setattr(sample, "MOST_BYTES", LIMIT)


def chinese_lines(count=3000):
    generator = random.Random(0)
    alphabet = [chr(0x4E00 + number) for number in range(60)]
    words = ["".join(generator.choices(alphabet, k=2)) for _ in range(80)]
    lines = ["".join(generator.choices(words, k=generator.randint(4, 12))) for _ in range(count)]
    return lines + [line + rare for line, rare in zip(lines, RARE, strict=False)]


def table(words):
    return sorted(zip(words.as_list(), words.counts.tolist(), strict=True))


def test_the_sample_is_bounded_and_the_same_however_the_text_is_divided():
    lines = [line.encode() for line in chinese_lines() * 2 + ["ordinary 말씀하셨습니다 中国"] * 7]
    whole = sample.sample_words([b"\n".join(lines)])
    assert 0.99 * LIMIT < len(whole.words.text) < 1.01 * LIMIT
    assert {("ordinary", 7), ("말씀하셨습니다", 7), ("中国", 7)} <= set(table(whole.words))
    for count in (1, 3, 40):
        random.Random(count).shuffle(lines)
        parts = [sample.sample_words(lines[start::count]) for start in range(count)]
        merged = sample.merge_samples(parts)
        assert (table(merged.words), *merged[1:]) == (table(whole.words), *whole[1:])


@pytest.mark.parametrize("algorithm", ["bpe", "unigram", "wordpiece", "syllable"])
def test_a_sample_keeps_every_character_and_estimates_the_rates(algorithm):
    lines = chinese_lines()
    tokenizer = train(lines, algorithm=algorithm, vocab_size=450)
    ids = tokenizer.encode_batch(lines)
    assert [tokenizer.decode(line) for line in ids] == lines
    assert tokenizer.info["words"] == pytest.approx(len(lines), rel=0.15)
    assert tokenizer.info["tokens"] == pytest.approx(sum(map(len, ids)), rel=0.15)
    assert "a sample of" in tokenizer.describe()


def test_text_with_spaces_is_never_sampled(monkeypatch):
    expected = train(made_up_lines(), vocab_size=300).files
    monkeypatch.setattr(sample, "MOST_BYTES", 100)
    assert train(made_up_lines(), vocab_size=300).files == expected


def test_repeated_lines_do_not_make_every_substring_a_seed(monkeypatch):
    sizes, find = [], unigram.find_substrings

    def recording(*arguments):
        found = find(*arguments)
        sizes.append(len(found.lengths))
        return found

    monkeypatch.setattr(unigram, "find_substrings", recording)
    monkeypatch.setattr(unigram, "_MOST_SUBSTRINGS", 6000)
    assert len(train(chinese_lines(200) * 2, algorithm="unigram", vocab_size=260)) == 260
    assert max(sizes) < 6200


def test_a_huge_line_is_refused_with_the_way_out():
    with pytest.raises(UsageError, match="each sentence on its own line"):
        train(["中国" * 200_000])


def test_a_partition_of_transcripts_travels_without_its_column():
    column = pa.chunked_array([[f"line {n}" for n in range(10_000)]], pa.large_string())
    sent = pickle.dumps(Transcripts(column.slice(5, 2)))
    assert len(sent) < 1000
    assert b"".join(pickle.loads(sent).blocks(b"\n")) == b"line 5\nline 6"
