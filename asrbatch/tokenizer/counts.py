"""What each partition of the text contributes: its words, and their adjacent pairs of symbols."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from asrbatch.compiled import compiled, helper
from asrbatch.tokenizer.options import TokenizerOptions
from asrbatch.tokenizer.sample import Sample, estimate_words, merge_samples, sample_words
from asrbatch.tokenizer.text import BOUNDARY, UNKNOWN, UNKNOWN_CHARACTER, WORD_START, any_of
from asrbatch.tokenizer.words import SPACE, Words, code_points

FIRST_MARKER = 0xD800  # Markers are coded as surrogates, which no valid text holds.
INITIAL = 1 << 21  # added to the code of a word's first character, for WordPiece
RIGHT = 0xFFFFFFFF  # A pair's key is left << 32 | right.
_SCRAMBLE = np.uint64(0x9E3779B97F4A7C15)


class Counts(NamedTuple):
    sample: Sample
    pair_keys: np.ndarray  # sorted; the space after a word makes a pair too
    pair_counts: np.ndarray

    @property
    def words(self) -> Words:
        return self.sample.words


def count(blocks: Iterable[bytes], options: TokenizerOptions) -> Counts:
    """Count UTF-8 `blocks`, which end between words."""
    sample = sample_words(blocks)
    return _with_pairs(sample, options) if sample.fraction == 1 else _without_pairs(sample)


def complete(total: Counts, options: TokenizerOptions) -> Counts:
    """What training starts from. A sample's pairs can be counted only now that it is final."""
    if total.sample.fraction == 1:
        return total
    return _with_pairs(total.sample._replace(words=estimate_words(total.sample)), options)


def _without_pairs(sample: Sample) -> Counts:
    return Counts(sample, np.empty(0, np.int64), np.empty(0, np.int64))


def _with_pairs(sample: Sample, options: TokenizerOptions) -> Counts:
    words = sample.words
    codes = spell(words, options)
    capacity = 1 << 16 if words.text.isascii() else 1 << (len(codes) // 8 + 1024).bit_length()
    while not _count_pairs(codes, words.counts, table := np.zeros((capacity, 2), np.int64)):
        capacity *= 4
    table = table[np.flatnonzero(table[:, 1])]
    order = np.argsort(table[:, 0])
    return Counts(sample, table[order, 0], table[order, 1])


def merge_counts(parts: Sequence[Counts]) -> Counts:
    sample = merge_samples([part.sample for part in parts])
    if sample.fraction < 1:
        return _without_pairs(sample)
    keys = np.concatenate([part.pair_keys for part in parts])
    counts = np.concatenate([part.pair_counts for part in parts])
    order = np.argsort(keys, kind="stable")
    return Counts(sample, *sum_runs(keys[order], counts[order]))


def sum_runs(keys: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each of the sorted `keys` once, and the sum of its `counts`."""
    starts = np.flatnonzero(np.diff(keys, prepend=-1))
    return keys[starts], np.add.reduceat(counts, starts)


def spell(words: Words, options: TokenizerOptions) -> np.ndarray:
    """The words as the trainers see them: a code for each symbol, between spaces."""
    text = words.text.decode() + " "
    text = text.replace(UNKNOWN, UNKNOWN_CHARACTER)
    if any(marker in text for marker in options.whole):
        codes_of = {marker: chr(FIRST_MARKER + n) for n, marker in enumerate(options.whole)}
        text = re.sub(any_of(options.whole), lambda found: codes_of[found[0]], text)
    for symbol in options.controls:
        # Learning it as an ordinary token would put it in the vocabulary twice.
        while symbol in text:
            text = text.replace(symbol, symbol[0] + BOUNDARY + symbol[1:])
    if options.algorithm == "jamo":
        text = unicodedata.normalize("NFD", text)
    if options.algorithm != "wordpiece":
        return code_points(text)
    # A word that starts with ## would be taken for a word's continuation.
    codes = code_points(text.replace(" ##", f" {WORD_START}##")).copy()
    codes[np.flatnonzero(codes[:-1] == SPACE) + 1] += INITIAL
    codes.flags.writeable = False  # the same type as above, so that kernels compile once
    return codes


@helper(_nrt=False)
def home_slot(key: int, slots: int) -> Any:
    """Where a pair's search starts, in a table whose size is a power of two."""
    return np.int64(np.uint64(key) * _SCRAMBLE >> np.uint64(32)) & (slots - 1)


@compiled(_nrt=False)
def _count_pairs(codes: np.ndarray, weights: np.ndarray, table: np.ndarray) -> bool:
    """Fill the rows (key, count) of a hash table, unless it is too small."""
    word, room = -1, len(table) * 2 // 3
    for position in range(len(codes) - 1):
        word += codes[position] == SPACE
        key = np.int64(codes[position]) << 32 | codes[position + 1]
        slot = home_slot(key, len(table))
        while table[slot, 0] != key:
            if table[slot, 1] == 0:
                table[slot, 0] = key
                room -= 1
                if room == 0:
                    return False
            else:
                slot = (slot + 1) & (len(table) - 1)
        table[slot, 1] += weights[word]
    return True
