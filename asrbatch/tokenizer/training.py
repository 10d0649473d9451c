"""From the reduced counts to a tokenizer's files."""

import dataclasses
import zlib
from collections import Counter
from collections.abc import Mapping
from typing import Any

from asrbatch.errors import UsageError
from asrbatch.tokenizer.alphabet import Alphabet, choose_alphabet
from asrbatch.tokenizer.codec import CONFIG, INFO, Files, Tokenizer, encode_info, rates
from asrbatch.tokenizer.counts import Counts
from asrbatch.tokenizer.huggingface import to_config, to_json
from asrbatch.tokenizer.options import TokenizerOptions
from asrbatch.tokenizer.sample import Sample
from asrbatch.tokenizer.sentencepiece_model import to_model
from asrbatch.tokenizer.text import UNKNOWN
from asrbatch.tokenizer.vocabulary import Learned, assign_ids, symbols_of
from asrbatch.tokenizer.words import Words

_WORDS_PER_BATCH = 20_000


def train(counts: Counts, options: TokenizerOptions) -> Files:
    """Any algorithm but unigram, whose rounds the pipeline spreads over the workers."""
    if options.algorithm in ("word", "morpheme"):
        from asrbatch.tokenizer.units import rank_units

        wanted = room_beside(0, counts.words, options)
        return write_files(*rank_units(counts.words, wanted, options), counts.sample, options)
    alphabet, wanted = prepare(counts, options)
    if options.algorithm == "bpe":
        from asrbatch.tokenizer.bpe import train_bpe

        learned = train_bpe(counts, alphabet, wanted, options)
    elif options.algorithm == "wordpiece":
        from asrbatch.tokenizer.wordpiece import train_wordpiece

        learned = train_wordpiece(counts, alphabet, wanted, options)
    else:
        learned = Learned(alphabet.symbols, uses=alphabet.counts.tolist())
    return write_files(learned, alphabet.symbol_counts, counts.sample, options)


def prepare(counts: Counts, options: TokenizerOptions) -> tuple[Alphabet, int]:
    """The alphabet, and how many longer tokens to learn."""
    alphabet = choose_alphabet(counts, options)
    return alphabet, room_beside(len(alphabet.symbols), counts.words, options)


def room_beside(alphabet_size: int, words: Words, options: TokenizerOptions) -> int:
    if not len(words.counts):
        raise UsageError("the text holds no word, so there is nothing to train a tokenizer on")
    if options.merges is not None:
        return options.merges
    if options.vocab_size is None and options.algorithm in ("syllable", "jamo"):
        return 0
    reserved = len(symbols_of(options))
    minimum = reserved + max(alphabet_size, 1)
    if options.size < minimum:
        parts = f"an alphabet of {alphabet_size}" if alphabet_size else "one unit"
        other = ", or lower --character-coverage" if alphabet_size else ""
        raise UsageError(
            f"a vocabulary of {options.size} cannot hold {parts} and {reserved} reserved; "
            f"give --vocab-size {minimum} or more{other}"
        )
    return options.size - reserved - alphabet_size


def write_files(
    learned: Learned, symbol_uses: Mapping[str, int], sample: Sample, options: TokenizerOptions
) -> Files:
    words, tokens = sample.words, assign_ids(learned.tokens, options)
    files = {
        "tokenizer.json": to_json(tokens, learned, options),
        CONFIG: to_config(options),
        "tokens.txt": "".join([f"{token} {n}\n" for n, token in enumerate(tokens)]).encode(),
    }
    if options.algorithm in ("bpe", "unigram"):
        files["tokenizer.model"] = to_model(tokens, learned, options)
    if learned.merges is not None:
        files["merges.txt"] = "".join([f"{a} {b}\n" for a, b in learned.merges]).encode()
    if learned.uses is None:
        uses = _count_tokens(Tokenizer(files), words)
    else:
        uses = {**dict(zip(learned.tokens, learned.uses, strict=True)), **symbol_uses}
    info: dict[str, Any] = {
        "asrbatch_tokenizer": 1,
        "options": dataclasses.asdict(options),
        "size": len(tokens),
        "notes": _notes(len(tokens), learned, words, options) + _sample_notes(sample),
        "checksums": {name: zlib.crc32(content) for name, content in sorted(files.items())},
    }
    return files | _with_rates(info, uses, words)


def measure(sample: Sample, files: Files) -> Files:
    """The same tokenizer, with the rates in its info.json measured on other words."""
    tokenizer = Tokenizer(files)
    info: dict[str, Any] = tokenizer.info | {"notes": _sample_notes(sample)}
    return files | _with_rates(info, _count_tokens(tokenizer, sample.words), sample.words)


def _count_tokens(tokenizer: Tokenizer, words: Words) -> dict[str, int]:
    # Words of one frequency share a line: a call for each word would cost more than encoding it.
    groups: dict[int, list[str]] = {}
    for word, count in zip(words.as_list(), words.counts.tolist(), strict=True):
        groups.setdefault(count, []).append(word)
    uses = [0] * len(tokenizer.tokens)
    for count, group in groups.items():
        for start in range(0, len(group), _WORDS_PER_BATCH):
            ids = tokenizer.library.encode(" ".join(group[start : start + _WORDS_PER_BATCH]))
            for number, times in Counter(ids).items():
                uses[number] += times * count
    return dict(zip(tokenizer.tokens, uses, strict=True))


def _with_rates(info: dict[str, Any], uses: Mapping[str, int], words: Words) -> Files:
    return {INFO: encode_info(info | rates(uses, int(words.counts.sum()), UNKNOWN))}


def _sample_notes(sample: Sample) -> list[str]:
    if sample.fraction == 1:
        return []
    return [
        f"Of the text without spaces, a sample of {sample.fraction:.1%} was used, so the counts "
        "and rates are estimates."
    ]


def _notes(size: int, learned: Learned, words: Words, options: TokenizerOptions) -> list[str]:
    notes = []
    if options.merges is not None:
        if (made := len(learned.merges or ())) < options.merges:
            notes.append(f"The text yields only {made} merges of the {options.merges} asked for.")
    elif size < options.size and options.vocab_size is not None:
        notes.append(f"The text yields only {size} tokens of the {options.size} asked for.")
    elif size < options.size and options.algorithm not in ("syllable", "jamo"):
        notes.append(f"The vocabulary is all that the text yields: {size} tokens.")
    for symbol in options.controls:
        if symbol.encode() in words.text:
            notes.append(
                f"The text spells the reserved symbol {symbol}, which is encoded as ordinary "
                "characters; to give it its id there, list it in --markers too."
            )
    return notes
