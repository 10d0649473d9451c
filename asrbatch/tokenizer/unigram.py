"""The unigram model (Kudo, 2018): start from many pieces, then alternate EM and pruning.

The E step is `lattice.expected_counts`, which the pipeline sums over shards of the word table.
"""

import math
from typing import NamedTuple

import numpy as np

from asrbatch.tokenizer.alphabet import TOKEN, Alphabet, lay_out
from asrbatch.tokenizer.lattice import (
    LENGTH,
    MAX_SPAN,
    NO_PIECE,
    SHORTER,
    Lattice,
    Pieces,
    best_paths,
)
from asrbatch.tokenizer.options import TokenizerOptions
from asrbatch.tokenizer.sample import Sample
from asrbatch.tokenizer.substrings import Substrings, find_substrings
from asrbatch.tokenizer.vocabulary import Learned
from asrbatch.tokenizer.words import SPACE, merge_words

SEEDS_PER_PIECE = 7
_MOST_SUBSTRINGS = 4_000_000  # In a repeated line without spaces, every substring is frequent.
KEPT_PER_ROUND = 0.75
LEAST_COUNT = 0.1  # so that no piece becomes impossible
# Sums of multiples of this are exact even in SentencePiece's float32, so both libraries see the
# same ties.
_SCORE_STEP = 1 / 128


class Model(NamedTuple):
    pieces: Pieces
    alphabet: list[str]
    size: int  # of `pieces` at the end, with the barrier
    scale: int  # of expected counts
    marks: np.ndarray  # by piece, to settle ties
    symbols: np.ndarray  # of each piece in turn
    seeds: np.ndarray  # the lattice of each piece in turn


def seed(
    sample: Sample, alphabet: Alphabet, wanted: int, options: TokenizerOptions
) -> tuple[Model, Lattice]:
    """A model of the most promising substrings, and the word table's lattice."""
    words = merge_words([sample.words])  # Merge duplicate words, which would change the floor.
    cells = lay_out(words, alphabet, options)
    # Substrings much rarer than the word of this rank would be pruned before that word.
    rank = len(words.counts) - 1 - wanted
    twice = math.ceil(1 / sample.fraction) + 1  # more than one sampled line counts for
    floor = max(twice, int(np.partition(words.counts, rank)[rank]) // 2) if rank >= 0 else twice
    for least in (floor, 1):
        found = find_substrings(cells, alphabet, least, max(_MOST_SUBSTRINGS, 50 * wanted))
        candidates = _candidates(found)
        if len(candidates) >= wanted:
            break
    else:
        candidates = np.flatnonzero(found.lengths > 1)
    promise = found.counts * found.lengths
    kept = found.lengths == 1
    kept[_greatest(candidates, promise, found.marks, SEEDS_PER_PIECE * wanted)] = True

    links = np.stack([found.lengths, np.where(found.lengths > 1, found.prefixes, NO_PIECE)], 1)
    everything = Pieces(np.arange(len(kept)), links.astype(np.int32), promise)
    pieces = _keep(everything, kept)
    lengths = found.lengths[kept]
    inside = np.arange(lengths.sum()) + np.repeat(
        found.positions[kept] - _bounds(lengths)[:-1], lengths
    )
    # From here on the seeds are the pieces that were kept.
    longest = pieces.of_seed[found.longest]
    pieces = pieces._replace(
        of_seed=np.arange(len(lengths), dtype=np.int32),
        probabilities=_normalize(pieces.probabilities),
    )
    model = Model(
        pieces,
        alphabet.symbols,
        size=min(len(alphabet.starts_word) + wanted, len(lengths)),
        scale=1 << min(40, 60 - int(alphabet.counts.sum()).bit_length()),
        marks=found.marks[kept],
        symbols=(cells.cells[inside] & TOKEN).astype(np.int32),
        seeds=longest[inside],
    )
    starts = np.flatnonzero(cells.cells & TOKEN == alphabet.numbers[SPACE])
    return model, _word_lattice(longest[:-1], starts, words.counts)


def _candidates(found: Substrings) -> np.ndarray:
    """Substrings of several symbols, except those always followed by the same symbol."""
    useful = found.lengths > 1
    useful[found.prefixes[found.counts == found.counts[found.prefixes]]] = False
    return np.flatnonzero(useful)


def _greatest(among: np.ndarray, values: np.ndarray, marks: np.ndarray, count: int) -> np.ndarray:
    if not 0 < count < len(among):
        return among[:count]
    values = values[among]
    least = np.partition(values, -count)[-count]
    above, tied = among[values > least], among[values == least]
    return np.concatenate([above, tied[np.argsort(marks[tied])[: count - len(above)]]])


def _word_lattice(longest: np.ndarray, starts: np.ndarray, counts: np.ndarray) -> Lattice:
    spans = -(-np.diff(starts, append=len(longest)) // MAX_SPAN)
    within = np.arange(spans.sum()) - np.repeat(_bounds(spans)[:-1], spans)
    bounds = np.append(np.repeat(starts, spans) + within * MAX_SPAN, len(longest))
    return Lattice(longest, bounds, np.repeat(counts, spans))


def _bounds(lengths: np.ndarray) -> np.ndarray:
    return np.concatenate([[0], np.cumsum(lengths)])


def _normalize(counts: np.ndarray, scale: int = 1) -> np.ndarray:
    # The total is of whole numbers, so it does not depend on the pieces' order.
    counts = np.maximum(counts, int(LEAST_COUNT * scale))
    probabilities = counts / counts[1:].sum()
    probabilities[0] = 1
    return probabilities


def _keep(pieces: Pieces, kept: np.ndarray) -> Pieces:
    heirs = np.where(kept, np.arange(len(kept)), pieces.links[:, SHORTER])
    while not kept[heirs].all():
        heirs = heirs[heirs]
    renumbered = np.append((np.cumsum(kept) - 1)[heirs], NO_PIECE).astype(np.int32)
    links = pieces.links[kept]
    links[:, SHORTER] = renumbered[links[:, SHORTER]]
    return Pieces(renumbered[pieces.of_seed], links, pieces.probabilities[kept])


def maximize(pieces: Pieces, scale: int, expected: np.ndarray) -> Pieces:
    """The M step."""
    return pieces._replace(probabilities=_normalize(expected, scale))


def prune(model: Model) -> Model:
    """Drop the pieces whose replacement by their next best spelling loses least likelihood."""
    pieces, lengths = model.pieces, model.pieces.links[:, LENGTH]
    scores = np.log(pieces.probabilities)
    spellings = Lattice(model.seeds, _bounds(lengths), np.zeros(len(lengths), np.int64))
    without, _ = best_paths(pieces, scores, spellings, in_parts=True)
    loss = pieces.probabilities * (scores - without)
    fixed = len(model.alphabet) + 1
    count = max(model.size - fixed, int((len(lengths) - fixed) * KEPT_PER_ROUND))
    kept = lengths == 1
    kept[_greatest(np.arange(fixed, len(lengths)), loss, model.marks, count)] = True
    inside = np.repeat(kept, lengths)
    return model._replace(
        pieces=_keep(pieces, kept),
        marks=model.marks[kept],
        symbols=model.symbols[inside],
        seeds=model.seeds[inside],
    )


def final_scores(pieces: Pieces) -> np.ndarray:
    return np.round(np.log(pieces.probabilities) / _SCORE_STEP) * _SCORE_STEP + 0.0


def count_uses(pieces: Pieces, lattice: Lattice) -> np.ndarray:
    return best_paths(pieces, final_scores(pieces), lattice)[1]


def spell_pieces(model: Model) -> list[str]:
    names = ["?", *model.alphabet]
    text = "".join([names[number] for number in model.symbols.tolist()])
    bounds = _bounds(model.pieces.links[:, LENGTH]).tolist()
    return [text[start:end] for start, end in zip(bounds[:-1], bounds[1:], strict=True)]


def to_learned(model: Model, uses: np.ndarray) -> Learned:
    """The pieces from the likeliest down."""
    costs = (-final_scores(model.pieces)).tolist()
    rows = sorted(zip(costs[1:], spell_pieces(model)[1:], uses[1:].tolist(), strict=True))
    return Learned(
        [token for _, token, _ in rows],
        scores=[-cost for cost, _, _ in rows],
        uses=[count for _, _, count in rows],
    )
