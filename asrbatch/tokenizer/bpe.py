"""Byte-pair encoding (Sennrich et al., 2016): merge the commonest pair, again and again."""

import numpy as np

from asrbatch.compiled import compiled
from asrbatch.tokenizer.alphabet import Alphabet, lay_out
from asrbatch.tokenizer.counts import Counts
from asrbatch.tokenizer.merging import (
    COUNT,
    PAIRS,
    TOKENS,
    MergeState,
    learn_merges,
    merge,
    set_score,
)
from asrbatch.tokenizer.options import TokenizerOptions
from asrbatch.tokenizer.vocabulary import Learned

MAX_TOKEN_LENGTH = 1000  # bounds the vocabulary's size on disk when a text has no spaces


def train_bpe(
    counts: Counts, alphabet: Alphabet, wanted: int, options: TokenizerOptions
) -> Learned:
    # K merges cannot complete K + 1 words, so skip pairs that are rarer than word K + 1, as most
    # are. Barriers inside words can break this rule, hence the second try.
    frequencies = counts.words.counts
    rank = len(frequencies) - 1 - wanted
    floor = int(np.partition(frequencies, rank)[rank]) if rank >= 0 else 1
    while True:
        cells = lay_out(counts.words, alphabet, options)
        merged = learn_merges(counts, alphabet, cells, wanted, _advance, MAX_TOKEN_LENGTH, floor)
        if len(merged.pairs) == wanted or floor == 1:
            break
        floor = 1
    tokens, merges = list(alphabet.symbols), []
    for left, right in merged.pairs:
        merges.append((tokens[left - 1], tokens[right - 1]))
        tokens.append(tokens[left - 1] + tokens[right - 1])
    return Learned(tokens, merges=merges, uses=merged.uses.tolist())


@compiled(_nrt=False)
def _advance(state: MergeState) -> bool:
    pairs, scores, winners, sizes = state.pairs, state.scores, state.winners, state.sizes
    scored = 1
    while sizes[TOKENS] < len(state.tokens):
        if sizes[PAIRS] + 2 * len(state.tokens) > len(pairs):
            return False
        if scored < sizes[PAIRS]:
            pair = scored
            scored += 1
        else:
            pair = winners[1]
            if scores[pair] < state.floor:
                break
            if scores[pair] == pairs[pair, COUNT]:
                merge(state, pair)
        set_score(scores, winners, pairs, pair, np.float64(pairs[pair, COUNT]))
    return True
