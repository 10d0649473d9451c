"""Finds the frequent substrings of the word table, which seed the unigram model."""

from typing import NamedTuple

import numpy as np

from asrbatch.compiled import compiled
from asrbatch.tokenizer.alphabet import BARRIER, TOKEN, Alphabet, Cells
from asrbatch.tokenizer.intrinsics import prefetch

MAX_PIECE_LENGTH = 16
PREFIX, COUNT, POSITION, END = 0, 1, 2, 3  # a level's columns; END ends a row's positions


class Substrings(NamedTuple):
    """One row each for the barrier, the alphabet in its order, then substrings by length."""

    lengths: np.ndarray
    prefixes: np.ndarray  # the substring without its last symbol; 0 for a single symbol
    counts: np.ndarray
    positions: np.ndarray  # one cell where it starts
    marks: np.ndarray  # a hash of its symbols, which settles ties whatever the words' order
    longest: np.ndarray  # by cell: the longest substring that starts there


def find_substrings(cells: Cells, alphabet: Alphabet, floor: int, most: int) -> Substrings:
    """Substrings that occur `floor` times or more. It doubles while over `most` do."""
    while not (found := _find(cells, alphabet, floor, most)):
        floor *= 2
    return found


def _find(cells: Cells, alphabet: Alphabet, floor: int, most: int) -> Substrings | None:
    """One length (a level) at a time."""
    symbols = len(alphabet.starts_word)
    longest = (cells.cells & TOKEN).astype(np.int32)
    positions = np.argsort(longest.astype(np.min_scalar_type(symbols)), kind="stable")
    positions = positions.astype(np.int32)
    level = np.zeros((symbols, 4), np.int64)
    level[1:, COUNT] = alphabet.counts
    level[:, END] = np.cumsum(np.bincount(longest, minlength=symbols))
    level[1:, POSITION] = positions[level[:-1, END]]
    levels, marks = [level], [np.arange(symbols, dtype=np.uint64)]
    first, spare = 0, np.empty_like(positions)
    scratch = np.zeros((symbols, 3), np.int64)
    while len(level) and len(levels) < MAX_PIECE_LENGTH:
        rows = np.empty((level[-1, END], 4), np.int64)
        stops = alphabet.starts_word
        count = _extend(
            *cells,
            stops,
            floor,
            len(levels),
            first,
            level,
            positions,
            rows,
            spare,
            longest,
            scratch,
        )
        if first + len(level) + count > symbols + most:
            return None
        rows = rows[:count].copy()
        last = (cells.cells[rows[:, POSITION] + len(levels)] & TOKEN).astype(np.uint64)
        marks.append(marks[-1][rows[:, PREFIX] - first] * np.uint64(0x9E3779B97F4A7C15) + last)
        first, level, positions, spare = first + len(level), rows, spare, positions
        levels.append(level)
    table = np.concatenate(levels)
    lengths = np.repeat(np.arange(1, len(levels) + 1), [len(level) for level in levels])
    prefixes, counts, examples, _ = table.T
    return Substrings(lengths, prefixes, counts, examples, np.concatenate(marks), longest)


@compiled(_nrt=False)
def _extend(
    cells: np.ndarray,
    weights: np.ndarray,
    stops: np.ndarray,
    floor: int,
    length: int,
    first: int,
    level: np.ndarray,
    positions: np.ndarray,
    rows: np.ndarray,
    new_positions: np.ndarray,
    longest: np.ndarray,
    scratch: np.ndarray,
) -> int:
    """Group each substring's positions by the next symbol. `level` is numbered from `first`."""
    totals, hits, row_of = scratch[:, 0], scratch[:, 1], scratch[:, 2]
    count = used = 0
    for parent in range(len(level)):
        if first + parent == BARRIER:
            continue
        start, end = level[parent - 1, END] if parent else 0, level[parent, END]
        for index in range(start, end):
            prefetch(
                cells, positions[index + 16 if index + 16 < len(positions) else index] + length
            )
            cell = cells[positions[index] + length]
            totals[cell & TOKEN] += weights[cell >> 32]
            hits[cell & TOKEN] += 1
        for index in range(start, end):
            position = positions[index]
            symbol = cells[position + length] & TOKEN
            if hits[symbol]:  # its first position
                row_of[symbol] = -1
                if totals[symbol] >= floor and not stops[symbol]:
                    row_of[symbol] = count
                    rows[count, PREFIX], rows[count, COUNT] = first + parent, totals[symbol]
                    rows[count, POSITION], rows[count, END] = position, used
                    count += 1
                    used += hits[symbol]
                totals[symbol] = hits[symbol] = 0
            row = row_of[symbol]
            if row >= 0:
                new_positions[rows[row, END]] = position
                rows[row, END] += 1
                longest[position] = first + len(level) + row
    return count
