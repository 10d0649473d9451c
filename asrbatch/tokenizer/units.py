"""Vocabularies of whole words or morphemes: the commonest ones."""

import heapq
from collections import Counter

from asrbatch.tokenizer.options import TokenizerOptions
from asrbatch.tokenizer.text import BOUNDARY, UNKNOWN, UNKNOWN_CHARACTER, WORD_START
from asrbatch.tokenizer.vocabulary import Learned
from asrbatch.tokenizer.words import Words


def rank_units(
    words: Words, wanted: int, options: TokenizerOptions
) -> tuple[Learned, dict[str, int]]:
    """The vocabulary, and how often the encoded text uses <unk> and each marker."""
    markers = set(options.whole)
    units: Counter[str] = Counter()
    for word, count in zip(words.as_list(), words.counts.tolist(), strict=True):
        if options.algorithm == "word":
            units[word if word in markers else WORD_START + word] += count
            continue
        first, *rest = word.split(BOUNDARY)
        alone = first in markers or first == UNKNOWN
        for unit in [WORD_START, first, *rest] if alone else [WORD_START + first, *rest]:
            units[unit] += count
    del units[""]
    symbol_uses = {marker: units.pop(marker, 0) for marker in markers}
    controls = set(options.controls)
    ranked = [
        (-count, unit)
        for unit, count in units.items()
        if UNKNOWN not in unit and UNKNOWN_CHARACTER not in unit and unit not in controls
    ]
    usable = [unit for _, unit in heapq.nsmallest(wanted, ranked)]
    uses = [units[unit] for unit in usable]
    return Learned(usable, uses=uses), symbol_uses | {UNKNOWN: units.total() - sum(uses)}
