"""Numbers the symbols that training starts from, and lays the words out as those numbers."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from asrbatch.compiled import compiled
from asrbatch.errors import AsrbatchError
from asrbatch.tokenizer.counts import FIRST_MARKER, INITIAL, RIGHT, Counts, spell, sum_runs
from asrbatch.tokenizer.options import TokenizerOptions
from asrbatch.tokenizer.text import BOUNDARY, CONTINUATION, UNKNOWN, UNKNOWN_CHARACTER, WORD_START
from asrbatch.tokenizer.words import SPACE, Words

BARRIER = 0  # the number of whatever no token may hold: a marker, a boundary, a rare character
TOKEN = 0xFFFFFFFF  # A cell is weight class << 32 | token number.
_COMMON_WEIGHTS = 1 << 12
_MAX_CELLS = 2**31 - 1


class Alphabet(NamedTuple):
    symbols: list[str]  # by code point; symbols[n] has the number n + 1
    counts: np.ndarray
    numbers: np.ndarray  # by code
    starts_word: np.ndarray  # by number; also true of the barrier: neither can end a pair
    symbol_counts: dict[str, int]  # of <unk> and the markers


class Cells(NamedTuple):
    """One cell for each symbol of each distinct word, and the word's count in `weights`."""

    cells: np.ndarray
    weights: np.ndarray  # by class; few and small, so that they stay in the cache


def choose_alphabet(counts: Counts, options: TokenizerOptions) -> Alphabet:
    codes, totals = sum_runs(counts.pair_keys >> 32, counts.pair_counts)
    seen = dict(zip(codes.tolist(), totals.tolist(), strict=True))
    characters: Counter[str] = Counter()
    for code, total in seen.items():
        characters[chr(code % INITIAL)] += total
    markers = {chr(FIRST_MARKER + n): marker for n, marker in enumerate(options.whole)}
    symbol_counts = {marker: characters.pop(code, 0) for code, marker in markers.items()}
    for character in (" ", WORD_START, BOUNDARY, UNKNOWN_CHARACTER, "\0"):
        del characters[character]  # SentencePiece cannot load a piece with a NUL.
    covered = _cover(characters, options.character_coverage)
    if options.algorithm == "wordpiece":
        names = _wordpiece_forms(covered, seen, options)
    else:
        names = {SPACE if c == WORD_START else ord(c): c for c in sorted([*covered, WORD_START])}
    numbers = np.zeros(2 * INITIAL, np.int32)
    numbers[list(names)] = np.arange(1, len(names) + 1)

    unknown = np.zeros(INITIAL, bool)
    unknown[[ord(c) for c in (*characters.keys() - covered, UNKNOWN_CHARACTER, "\0")]] = True
    left, right = (counts.pair_keys >> 32) % INITIAL, (counts.pair_keys & RIGHT) % INITIAL
    # A run of unknown characters makes one <unk>.
    symbol_counts[UNKNOWN] = int(counts.pair_counts[unknown[right] & ~unknown[left]].sum())
    return Alphabet(
        list(names.values()),
        np.array([seen.get(code, 0) for code in names], np.int64),
        numbers,
        np.array([True, *(code == SPACE or code >= INITIAL for code in names)]),
        symbol_counts,
    )


def _cover(characters: Counter[str], coverage: float) -> list[str]:
    """The fewest characters that reach the character coverage, by code point."""
    kept, spare = [], (1 - coverage) * characters.total()
    for character in sorted(characters, key=lambda c: (characters[c], -ord(c))):
        spare -= characters[character]
        if spare < 0:
            kept.append(character)
    return sorted(kept)


def _wordpiece_forms(
    covered: list[str], seen: dict[int, int], options: TokenizerOptions
) -> dict[int, str]:
    """Each character as x and ##x, so that any word of known characters can be encoded.

    Where that would fill half the vocabulary, only those that start words in the text get an x.
    The others start a word as ▁ ##x.
    """
    initials = covered
    if options.merges is None and 4 * len(covered) > options.size:
        initials = [character for character in covered if ord(character) + INITIAL in seen]
    if "#" in covered or initials != covered:
        initials = sorted([*initials, WORD_START])
    names = {ord(character) + INITIAL: character for character in initials}
    return names | {ord(character): CONTINUATION + character for character in covered}


def lay_out(words: Words, alphabet: Alphabet, options: TokenizerOptions) -> Cells:
    codes = spell(words, options)
    if len(codes) > _MAX_CELLS:
        raise AsrbatchError("the distinct words pass two billion characters; train on a sample")
    rare = np.flatnonzero(words.counts >= _COMMON_WEIGHTS)
    classes = words.counts.copy()
    classes[rare] = _COMMON_WEIGHTS + np.arange(len(rare))
    cells = np.empty(len(codes), np.int64)
    _fill_cells(codes, alphabet.numbers, classes, cells)
    return Cells(cells, np.concatenate([np.arange(_COMMON_WEIGHTS), words.counts[rare]]))


@compiled(_nrt=False)
def _fill_cells(
    codes: np.ndarray, numbers: np.ndarray, classes: np.ndarray, cells: np.ndarray
) -> None:
    word = -1
    for position in range(len(codes) - 1):
        word += codes[position] == SPACE
        cells[position] = classes[word] << 32 | numbers[codes[position]]
    cells[len(codes) - 1] = BARRIER  # also what index -1 finds, before the first word
