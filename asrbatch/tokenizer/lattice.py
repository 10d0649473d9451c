"""Sums over, and picks the best of, all the ways to cut words into a unigram model's pieces.

The pieces that match at a cell are all prefixes of the longest one. So a lattice stores one
number per cell, and each piece names the next shorter.
"""

from typing import NamedTuple

import numpy as np

from asrbatch.compiled import compiled
from asrbatch.tokenizer.substrings import MAX_PIECE_LENGTH

MAX_SPAN = 4096  # longer words are cut, which bounds the scratch memory
NO_PIECE = -1
LENGTH, SHORTER = 0, 1  # columns of `Pieces.links`


class Lattice(NamedTuple):
    longest: np.ndarray  # by cell: the longest seed that starts there
    bounds: np.ndarray  # span n runs from cell bounds[n] to bounds[n + 1]
    counts: np.ndarray  # by span

    def split(self, parts: int) -> list["Lattice"]:
        """Shards of whole spans, with about as many cells each."""
        cuts = np.searchsorted(self.bounds, np.linspace(0, self.bounds[-1], parts + 1))
        return [
            Lattice(
                self.longest[self.bounds[first] : self.bounds[end]],
                self.bounds[first : end + 1] - self.bounds[first],
                self.counts[first:end],
            )
            for first, end in zip(cuts[:-1], cuts[1:], strict=True)
        ]


class Pieces(NamedTuple):
    """Piece 0 is the barrier, with probability 1. The alphabet follows."""

    of_seed: np.ndarray  # the longest piece that is a prefix of each seed
    links: np.ndarray
    probabilities: np.ndarray


def expected_counts(pieces: Pieces, scale: int, lattice: Lattice) -> np.ndarray:
    """The E step, in whole multiples of 1 / `scale`, so that sums do not depend on the order."""
    expected = np.zeros(len(pieces.links), np.int64)
    edges = np.empty(MAX_SPAN * MAX_PIECE_LENGTH, np.int32)
    scratch = np.empty(len(edges)), np.empty(MAX_SPAN + 1), np.empty(MAX_SPAN + 1, np.int32)
    _expect(*lattice, *pieces, float(scale), expected, edges, *scratch)
    return expected


def best_paths(
    pieces: Pieces, scores: np.ndarray, lattice: Lattice, in_parts: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """Each span's best sum of `scores`, and how often those paths use each piece.

    With `in_parts`, no span of several cells may be one piece.
    """
    totals, uses = np.empty(len(lattice.counts)), np.zeros(len(scores), np.int64)
    scratch = np.empty(MAX_SPAN + 1), np.empty(MAX_SPAN + 1, np.int32)
    _viterbi(*lattice, pieces.of_seed, pieces.links, scores, in_parts, totals, uses, *scratch)
    return totals, uses


@compiled(_nrt=False)
def _expect(
    longest: np.ndarray,
    bounds: np.ndarray,
    counts: np.ndarray,
    of_seed: np.ndarray,
    links: np.ndarray,
    probabilities: np.ndarray,
    scale: float,
    expected: np.ndarray,
    edges: np.ndarray,
    shares: np.ndarray,
    mass: np.ndarray,
    first_edge: np.ndarray,
) -> None:
    for span in range(len(counts)):
        start, size = bounds[span], bounds[span + 1] - bounds[span]
        # Backwards, `mass` is the probability of the rest of the word, and each edge gets its
        # share of the mass at its start.
        mass[size], edge = 1.0, 0
        for cell in range(size - 1, -1, -1):
            first_edge[cell], total = edge, 0.0
            piece = of_seed[longest[start + cell]]
            while piece != NO_PIECE:
                end = cell + links[piece, LENGTH]
                if end <= size:
                    edges[edge], shares[edge] = piece, probabilities[piece] * mass[end]
                    total += shares[edge]
                    edge += 1
                piece = links[piece, SHORTER]
            mass[cell], inverse = total, 1 / total
            for index in range(first_edge[cell], edge):
                shares[index] *= inverse
            if total < 1e-30:  # Only ratios matter, so long words need not underflow.
                for later in range(cell, size + 1):
                    if later == cell + MAX_PIECE_LENGTH:
                        break
                    mass[later] *= inverse
        # Forwards, it is the chance that a piece starts at this cell.
        for cell in range(size + 1):
            mass[cell] = 0.0
        mass[0] = scale
        for cell in range(size):
            for index in range(first_edge[cell], edge):
                piece, flow = edges[index], mass[cell] * shares[index]
                mass[cell + links[piece, LENGTH]] += flow
                expected[piece] += np.int64(flow + 0.5) * counts[span]
            edge = first_edge[cell]


@compiled(_nrt=False)
def _viterbi(
    longest: np.ndarray,
    bounds: np.ndarray,
    counts: np.ndarray,
    of_seed: np.ndarray,
    links: np.ndarray,
    scores: np.ndarray,
    in_parts: bool,
    totals: np.ndarray,
    uses: np.ndarray,
    best: np.ndarray,
    last: np.ndarray,
) -> None:
    for span in range(len(counts)):
        start, size = bounds[span], bounds[span + 1] - bounds[span]
        for cell in range(size + 1):
            best[cell] = -np.inf if cell else 0.0
        for cell in range(size):
            piece = of_seed[longest[start + cell]]
            limit = size - 1 if in_parts and cell == 0 and size > 1 else size
            while piece != NO_PIECE:
                end = cell + links[piece, LENGTH]
                if end <= limit and best[cell] + scores[piece] > best[end]:
                    best[end], last[end] = best[cell] + scores[piece], piece
                piece = links[piece, SHORTER]
        totals[span] = best[size]
        while size:
            uses[last[size]] += counts[span]
            size -= links[last[size], LENGTH]
