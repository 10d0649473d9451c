"""Each trainer against an independent reference: tokenizers 0.23, or brute force."""

import json
import math
import random
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from asrbatch.tokenizer import training, unigram
from asrbatch.tokenizer.codec import Tokenizer
from asrbatch.tokenizer.counts import Counts, count, merge_counts
from asrbatch.tokenizer.lattice import expected_counts
from asrbatch.tokenizer.options import TokenizerOptions
from asrbatch.tokenizer.sample import Sample
from asrbatch.tokenizer.text import normalize
from asrbatch.tokenizer.words import Words
from tests.tokenizer.support import ALGORITHMS, made_up_lines, old_merges, real_lines, train

corpora = st.lists(
    st.tuples(st.text("abc가", min_size=1, max_size=9), st.integers(1, 9)), min_size=1, max_size=12
).map(lambda rows: [word for word, times in rows for _ in range(times)])


def test_bpe_equals_tokenizers_on_all_the_real_text():
    jobs = [(real_lines("en"), 16_000), (real_lines("ko"), 16_000)]
    for (lines, size), expected in zip(jobs, old_merges(jobs), strict=True):
        assert train(lines, vocab_size=size).files["merges.txt"].decode() == expected


def test_bpe_equals_tokenizers_where_ties_and_overlaps_abound():
    generator, jobs = random.Random(0), [(made_up_lines(), 400), (made_up_lines(), 50_000)]
    for _ in range(60):
        letters = generator.choice(["a", "ab", "abc가☃"])
        words = ["".join(generator.choices(letters, k=generator.randint(1, 20))) for _ in range(30)]
        jobs.append((generator.choices(words, k=200), generator.randint(8, 150)))
    for (lines, size), expected in zip(jobs, old_merges(jobs), strict=True):
        assert train(lines, vocab_size=size).files["merges.txt"].decode() == expected


def test_bpe_by_hand():
    tokenizer = train(["low low low lower newest newest"], merges=3)
    assert tokenizer.files["merges.txt"].decode() == "l o\n▁ lo\n▁lo w\n"
    assert tokenizer.pieces("lower") == ["▁low", "e", "r"]


def join_pair(word, left, right):
    joined = []
    for token in word:
        if joined and (joined[-1], token) == (left, right):
            joined[-1] = left + right[2:]
        else:
            joined.append(token)
    return joined


def likelihood(words):
    counts = Counter(token for word in words for token in word)
    return sum(count * math.log(count / counts.total()) for count in counts.values())


@given(corpora)
def test_each_wordpiece_merge_raises_the_likelihood_most(corpus):
    tokens = train(corpus, algorithm="wordpiece", merges=25).tokens
    learned = [token for token in tokens[1:] if len(token.removeprefix("##")) > 1]
    words = [[word[0], *(f"##{character}" for character in word[1:])] for word in corpus]
    for token in learned:
        pairs = {pair for word in words for pair in zip(word, word[1:], strict=False)}
        outcomes = {a + b[2:]: [join_pair(word, a, b) for word in words] for a, b in pairs}
        words = outcomes[token]
        assert likelihood(words) == pytest.approx(max(map(likelihood, outcomes.values())), abs=1e-9)
    assert len(learned) == 25 or all(len(word) == 1 for word in words)


def test_wordpiece_is_neither_frequency_nor_the_bare_ratio():
    # ab is the commonest pair and xy has the best ratio; pq is both common and exclusive.
    corpus = ["ab"] * 10 + ["ac"] * 9 + ["db"] * 8 + ["pq"] * 6 + ["xy"]
    assert train(corpus, algorithm="wordpiece", merges=1).tokens[-1] == "pq"


def test_wordpiece_encodes_by_longest_match():
    tokenizer = train(made_up_lines(), algorithm="wordpiece", vocab_size=300)
    known = set(tokenizer.tokens)
    for word in " ".join(made_up_lines(50, seed=1)).split():
        expected, rest, mark = [], word, ""
        while rest:
            length = max(n for n in range(1, len(rest) + 1) if mark + rest[:n] in known)
            expected.append(mark + rest[:length])
            rest, mark = rest[length:], "##"
        assert tokenizer.pieces(word) == expected


def segmentations(word, pieces):
    if not word:
        yield []
    for end in range(1, len(word) + 1):
        if word[:end] in pieces:
            yield from ([word[:end], *rest] for rest in segmentations(word[end:], pieces))


def seeded(corpus, size):
    options = TokenizerOptions(algorithm="unigram", vocab_size=size)
    counts = count([" ".join(corpus).encode()], options)
    model, lattice = unigram.seed(counts.sample, *training.prepare(counts, options), options)
    return model, lattice, unigram.spell_pieces(model)[1:]


@given(corpora, st.integers(1, 4))
def test_one_em_step_equals_brute_force(corpus, shards):
    model, lattice, names = seeded(corpus, 12)
    chances = dict(zip(names, model.pieces.probabilities[1:], strict=True))
    expected = dict.fromkeys(names, 0.0)
    for word, times in Counter(corpus).items():
        paths = list(segmentations(f"▁{word}", chances))
        weights = [math.prod(map(chances.get, path)) for path in paths]
        for path, weight in zip(paths, weights, strict=True):
            for piece in path:
                expected[piece] += times * weight / sum(weights)
    total = sum(expected_counts(model.pieces, model.scale, part) for part in lattice.split(shards))
    np.testing.assert_allclose(total[1:] / model.scale, list(expected.values()), atol=1e-8)
    floored = np.maximum(list(expected.values()), unigram.LEAST_COUNT)
    stepped = unigram.maximize(model.pieces, model.scale, total)
    np.testing.assert_allclose(stepped.probabilities[1:], floored / floored.sum(), atol=1e-8)


def test_the_e_step_does_not_underflow_in_a_long_word():
    word = "".join(random.Random(0).choices("abcdefghijklmnop", k=10_000))
    model, lattice, names = seeded([word], 200)
    counts = expected_counts(model.pieces, model.scale, lattice)[1:] / model.scale
    assert counts @ list(map(len, names)) == pytest.approx(len(word) + 1)


@given(st.lists(st.text("ab가e\u0301\u1161\u1100 \t\n\xa0\x1f▁", max_size=60), max_size=6))
def test_counts_equal_a_plain_count_however_the_text_is_shared(texts):
    options = TokenizerOptions()
    counts = merge_counts([count([text.encode()], options) for text in ["", *texts]])
    words = Counter(normalize(" ".join(texts)).split())
    assert dict(zip(counts.words.as_list(), counts.words.counts, strict=True)) == words
    pairs = Counter()
    for word, times in words.items():
        for left, right in zip(f" {word}", f"{word} ", strict=True):
            pairs[ord(left) << 32 | ord(right)] += times
    assert dict(zip(counts.pair_keys, counts.pair_counts, strict=True)) == pairs


def test_counting_many_long_and_similar_words():
    words = [
        f"{'x' * (n % 40)}{chr(0xAC00 + n % 997)}{chr(0x4E00 + n // 997)}" for n in range(60_000)
    ]
    blocks = [" ".join(words[start:][:5000] * 2).encode() for start in range(0, len(words), 5000)]
    counted = count(blocks, TokenizerOptions()).words
    assert dict(zip(counted.as_list(), counted.counts, strict=True)) == dict.fromkeys(words, 2)


@pytest.mark.parametrize("algorithm", ["bpe", "wordpiece", "word", "syllable"])
def test_counts_above_32_bits_stay_right(algorithm):
    options = TokenizerOptions(algorithm=algorithm, vocab_size=300)
    small = count(["\n".join(made_up_lines()).encode()], options)
    half = Counts(
        Sample(Words(small.words.text, small.words.counts << 32)),
        small.pair_keys,
        small.pair_counts << 32,
    )
    plain, huge = (Tokenizer(training.train(c, options)) for c in (small, merge_counts([half] * 2)))
    assert huge.tokens == plain.tokens
    assert huge.info["tokens"] == plain.info["tokens"] << 33


def test_expected_counts_above_32_bits_stay_right():
    options = TokenizerOptions(algorithm="unigram", vocab_size=20)
    small = count([b"abc abcabc bca"], options)
    words = Words(small.words.text, small.words.counts << 36)
    huge = Counts(Sample(words), small.pair_keys, small.pair_counts << 36)
    model, lattice = unigram.seed(huge.sample, *training.prepare(huge, options), options)
    counts = expected_counts(model.pieces, model.scale, lattice)[1:] / model.scale
    lengths = list(map(len, unigram.spell_pieces(model)[1:]))
    assert counts @ lengths == pytest.approx(15 << 36, rel=1e-4)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_rates_from_training_equal_those_from_encoding(algorithm):
    lines = [*made_up_lines(), "a [noise] <unk> x[noise]y ☃☂ the☃"]
    settings = {"vocab_size": 250, "markers": "[noise]", "character_coverage": 0.9995}
    tokenizer = train(lines, algorithm=algorithm, **settings)
    uses = Counter(piece for line in lines for piece in tokenizer.pieces(line))
    info = json.loads(tokenizer.files["info.json"])
    assert info["tokens_per_word"] == uses.total() / len(" ".join(lines).split())
    assert info["unknown_rate"] == uses["<unk>"] / uses.total() > 0
    assert all(uses[token] == times for token, times in info["commonest"])
    assert info["commonest"][0][1] == max(uses.values())


@pytest.mark.parametrize("letters", ["a", "abcdefghijklmnopqrstuvwxyz"])
@pytest.mark.parametrize("algorithm", ["bpe", "unigram", "wordpiece"])
def test_a_megabyte_with_no_space(algorithm, letters):
    line = "".join(random.Random(0).choices(letters, k=1_000_000))
    tokenizer = train([line], algorithm=algorithm, vocab_size=2000)
    word = line[:1000] if algorithm == "wordpiece" else line  # its limit on a word's length
    assert tokenizer.decode(tokenizer.encode(word)) == word
    assert sum(map(len, tokenizer.files.values())) < 3_000_000
