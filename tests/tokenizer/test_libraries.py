"""Real tokenizers (0.23 and 1.x) and SentencePiece load our files, and agree."""

import io
import random
import sys
import unicodedata

import pytest

from asrbatch.tokenizer import text
from asrbatch.tokenizer.text import normalize
from tests.support import need_module
from tests.tokenizer import normalizer
from tests.tokenizer.support import (
    ALGORITHMS,
    made_up_lines,
    real_lines,
    sentencepiece_of,
    through_libraries,
    train,
)

SYMBOLS = {"reserved": "<blank>=0,<unk>=1,<sos/eos>=-1", "markers": "[noise],[noise]2,(웃음)"}
AWKWARD = [
    *["the", "speech", "학교는", "a", "#", "##", "###", "...", "000", "ㅋㅋㅋ", "walk" * 40],
    *["[noise]", "[noise]2", "(웃음)", "[", "noise", "<unk>", "<blank>", "<sos/eos>", "<"],
    *[" ", " ", " ", " ", "  ", "\t", "\xa0", "\u3000", "\x1c", "\x85", "▁", "\r"],
    *[unicodedata.normalize("NFD", word) for word in ("사람", "café")],
]


def awkward_lines(count, seed, extra=()):
    generator = random.Random(seed)
    parts = [*AWKWARD, *extra]
    return ["".join(generator.choices(parts, k=generator.randint(0, 8))) for _ in range(count)]


def assert_libraries_agree(tokenizer, lines, restorable):
    ids = tokenizer.encode_batch(lines)
    form = "NFD" if tokenizer.options.algorithm == "jamo" else "NFC"
    for name, (their_ids, decoded) in through_libraries(tokenizer, lines).items():
        for line, ours, theirs, back in zip(lines, ids, their_ids, decoded, strict=True):
            assert theirs == ours, (name, line)
            if restorable(line):
                expected = unicodedata.normalize(form, normalize(line))
                assert unicodedata.normalize(form, back) == expected, name
                assert form == "NFD" or back == expected, name
    for line, ours in zip(lines, ids, strict=True):
        assert not restorable(line) or tokenizer.decode(ours) == normalize(line)


@pytest.mark.parametrize("algorithm", ["bpe", "unigram", "wordpiece"])
@pytest.mark.parametrize("language", ["en", "ko"])
def test_unseen_real_lines(algorithm, language):
    lines = real_lines(language)
    seen, unseen = lines[::8], lines[1::60]
    tokenizer = train(seen, algorithm=algorithm)
    assert len(tokenizer) == len(set(tokenizer.tokens)) == 8000
    alphabet = set("".join(seen))
    assert sum(map(alphabet.issuperset, unseen)) > 0.9 * len(unseen)
    assert_libraries_agree(tokenizer, unseen, alphabet.issuperset)


@pytest.mark.parametrize("symbols", [{}, SYMBOLS], ids=["plain", "symbols"])
@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_awkward_text(algorithm, symbols):
    seen = made_up_lines() + awkward_lines(300, seed=1)
    size = 5000 if algorithm == "word" else 400
    tokenizer = train(seen, algorithm=algorithm, vocab_size=size, **symbols)
    assert len(set(tokenizer.tokens)) == len(tokenizer)
    words = set(normalize(" ".join(seen)).split())

    def restorable(line):
        parts = normalize(line).split()
        if algorithm in ("word", "wordpiece") and any("<unk>" in w != "<unk>" for w in parts):
            return False  # These two know a word whole or not at all.
        if algorithm == "word":
            return words.issuperset(parts)
        return "☃" not in line and "<unk><unk>" not in line

    lines = awkward_lines(1500, seed=2, extra=["☃"])
    assert_libraries_agree(tokenizer, lines, restorable)
    for symbol in tokenizer.options.controls:
        assert not any(symbol in tokenizer.pieces(line) for line in lines)


@pytest.mark.parametrize("algorithm", ["bpe", "unigram", "wordpiece"])
def test_a_reserved_symbol_spelled_in_unknown_characters_is_not_produced(algorithm):
    tokenizer = train(made_up_lines(), algorithm=algorithm, vocab_size=300, **SYMBOLS)
    lines = ["the <blank> a", "<sos/eos>", "[noise]<blank>"]
    assert_libraries_agree(tokenizer, lines, lambda line: False)
    assert not {0, 299} & {number for ids in tokenizer.encode_batch(lines) for number in ids}


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_the_library_decodes_reserved_symbols_to_nothing(algorithm):
    tokenizer = train(["ab ba"], algorithm=algorithm, **SYMBOLS)
    library = need_module("tokenizers").Tokenizer.from_str(
        tokenizer.files["tokenizer.json"].decode()
    )
    library = library.compile() if hasattr(library, "compile") else library
    last = len(tokenizer) - 1
    ids = [last, 0, *tokenizer.encode("ab"), 0, *tokenizer.encode("ba"), last]
    assert library.decode(ids) == tokenizer.decode(ids) == "ab ba"


def test_sentencepiece_knows_the_reserved_symbols():
    tokenizer = train(made_up_lines(), vocab_size=200, reserved="<pad>=0,<s>=1,</s>=2,<unk>=3")
    model = sentencepiece_of(tokenizer)
    assert (model.pad_id(), model.bos_id(), model.eos_id(), model.unk_id()) == (0, 1, 2, 3)
    assert [model.id_to_piece(number) for number in range(200)] == tokenizer.tokens
    ids = model.encode("the speech", add_bos=True, add_eos=True)
    for decode in (model.decode, tokenizer.decode):
        assert decode(ids) == "the speech"


@pytest.mark.parametrize(("language", "size"), [("en", 500), ("en", 4000), ("ko", 5000)])
def test_unigram_is_as_compact_as_sentencepiece(language, size):
    module, lines = need_module("sentencepiece"), real_lines(language)
    seen, unseen, model = lines[::16], lines[1::40], io.BytesIO()
    module.SentencePieceTrainer.train(
        sentence_iterator=iter(seen),
        model_writer=model,
        vocab_size=size,
        character_coverage=1.0,
        normalization_rule_name="identity",
        num_threads=1,
        minloglevel=2,
    )
    theirs = module.SentencePieceProcessor(model_proto=model.getvalue()).encode(unseen)
    ours = train(seen, algorithm="unigram", vocab_size=size).encode_batch(unseen)
    assert sum(map(len, ours)) <= 1.01 * sum(map(len, theirs))


def test_the_stored_normalizer_follows_our_rules():
    module = need_module("sentencepiece")
    tokenizer = train(["a"])
    compiled = module.SentencePieceNormalizer(model_proto=tokenizer.files["tokenizer.model"])
    old = unicodedata.ucd_3_2_0  # Later Pythons know more characters than the file does.
    rules = [rule for rule in normalizer.rules() if old.category(rule[1][0]) != "Cn"]
    assert len(rules) > 20_000
    for source, target in rules:
        expected = f"▁x{target}x".replace(" ", "▁")
        assert compiled.normalize(f"x{source}x") == expected or unicodedata.combining(target[0])


def test_white_space_is_what_python_splits_on():
    everything = map(chr, range(sys.maxunicode + 1))
    assert set(text.WHITE_SPACE) == {c for c in everything if not c.split()} | {"▁"}


def test_may_change_flags_every_character_that_composes():
    for character in map(chr, range(0x30000)):
        parts = unicodedata.normalize("NFD", character)
        if parts != character and unicodedata.normalize("NFC", parts) == character:
            assert all(map(text.may_change, parts[1:])), character
