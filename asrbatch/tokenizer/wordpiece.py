"""WordPiece (Schuster and Nakajima, 2012): merge the pair that raises the likelihood most.

The likelihood is the text's under a unigram model of its tokens: sum c log c - N log N.
A pair's gain rises when either of its tokens gets rarer, so after a merge the other pairs of both
tokens need new scores. To keep those few, a pair starts inactive, scored by an upper bound that
holds whatever its tokens' counts. It is activated and scored exactly once that bound is the best.
"""

from functools import partial
from math import log, log1p

import numpy as np

from asrbatch.compiled import compiled, helper
from asrbatch.tokenizer.alphabet import TOKEN, Alphabet, lay_out
from asrbatch.tokenizer.counts import RIGHT, Counts
from asrbatch.tokenizer.merging import (
    COUNT,
    END,
    FIRST,
    KEY,
    LENGTH,
    PAIRS,
    TOKENS,
    USES,
    MergeState,
    learn_merges,
    merge,
    set_score,
)
from asrbatch.tokenizer.options import TokenizerOptions
from asrbatch.tokenizer.text import CONTINUATION
from asrbatch.tokenizer.vocabulary import Learned

MAX_TOKEN_LENGTH = 100  # tokenizers 1.x is slow to load longer ones


def train_wordpiece(
    counts: Counts, alphabet: Alphabet, wanted: int, options: TokenizerOptions
) -> Learned:
    cells = lay_out(counts.words, alphabet, options)
    merged = learn_merges(counts, alphabet, cells, wanted, _advance, MAX_TOKEN_LENGTH)
    tokens = list(alphabet.symbols)
    for left, right in merged.pairs:
        tokens.append(tokens[left - 1] + tokens[right - 1].removeprefix(CONTINUATION))
    return Learned(tokens)


def _advance(state: MergeState) -> bool:
    zeros = partial(np.zeros, dtype=np.int32)
    lists = zeros(len(state.tokens)), zeros(2 * len(state.pairs)), zeros(len(state.pairs))
    return _merge_while_room(state, *lists)


@helper(_nrt=False)
def _drop(count: int, taken: int) -> float:
    """How much c log c falls when `taken` are taken from it, without cancellation."""
    if taken == count:
        return count * log(count)
    return taken * log(count) - (count - taken) * log1p(-taken / count)


@helper(_nrt=False)
def _bound(count: int, total: int) -> float:
    """The gain if the pair's tokens occur nowhere else."""
    merged = count if 2 * count < total else total // 2
    return _drop(total, merged) - _drop(merged, merged)


@helper(_nrt=False)
def _gain(merged: int, left: int, right: int, total: int) -> float:
    """`left` and `right` count the two tokens; `right` is 0 if they are the same."""
    lost = _drop(left, merged) + _drop(right, merged) if right else _drop(left, 2 * merged)
    return _drop(total, merged) + _drop(merged, merged) - lost


@helper(_nrt=False)
def _count_apart(state: MergeState, pair: int) -> int:
    """How often a token follows itself without overlap: once in "a a a"."""
    token = state.pairs[pair, KEY] & RIGHT
    length, count, free = state.tokens[token, LENGTH], 0, 0
    for index in range(state.pairs[pair, FIRST], state.pairs[pair, END]):
        position = state.positions[index]
        cell = state.cells[position]
        if position >= free and cell & TOKEN == token and state.cells[position + length] == cell:
            count += state.weights[cell >> 32]
            free = position + 2 * length
    return count


@compiled(_nrt=False)
def _merge_while_room(
    state: MergeState, heads: np.ndarray, links: np.ndarray, scored_at: np.ndarray
) -> bool:
    """`heads` and `links` chain each token's active pairs, as 2 * pair + side."""
    tokens, pairs, sizes = state.tokens, state.pairs, state.sizes
    scores, winners = state.scores, state.winners
    total, bounded = 0, 1
    for token in range(sizes[TOKENS]):
        total += tokens[token, USES]
    while sizes[TOKENS] < len(tokens):
        if sizes[PAIRS] + 2 * len(tokens) > len(pairs):
            return False
        for pair in range(bounded, sizes[PAIRS]):
            if pairs[pair, COUNT] > 0:
                set_score(scores, winners, pairs, pair, _bound(pairs[pair, COUNT], total))
        bounded = sizes[PAIRS]
        pair = winners[1]
        if scores[pair] == -np.inf:
            break
        left, right, count = pairs[pair, KEY] >> 32, pairs[pair, KEY] & RIGHT, pairs[pair, COUNT]
        if count == 0:
            score = -np.inf
        elif scored_at[pair] == 0 and _bound(count, total) < scores[pair]:
            score = _bound(count, total)
        elif scored_at[pair] != sizes[TOKENS]:
            # The total falls with every merge and the gain with it, so old scores are too high.
            if scored_at[pair] == 0:
                links[2 * pair], heads[left] = heads[left], 2 * pair
                links[2 * pair + 1], heads[right] = heads[right], 2 * pair + 1
            scored_at[pair] = sizes[TOKENS]
            if left == right:
                score = _gain(_count_apart(state, pair), tokens[left, USES], np.int64(0), total)
            else:
                score = _gain(count, tokens[left, USES], tokens[right, USES], total)
        else:
            merge(state, pair)
            total -= tokens[sizes[TOKENS] - 1, USES]
            _rescore(state, heads[left], links, total)
            _rescore(state, heads[right], links, total)
            continue
        set_score(scores, winners, pairs, pair, score)
    return True


@helper(_nrt=False)
def _rescore(state: MergeState, link: int, links: np.ndarray, total: int) -> None:
    tokens, pairs = state.tokens, state.pairs
    while link:
        pair, link = np.int64(link >> 1), links[link]
        left, right, count = pairs[pair, KEY] >> 32, pairs[pair, KEY] & RIGHT, pairs[pair, COUNT]
        if count == 0:
            score = -np.inf
        elif left == right:
            score = _bound(count, total)
        else:
            score = _gain(count, tokens[left, USES], tokens[right, USES], total)
        set_score(state.scores, state.winners, pairs, pair, score)
