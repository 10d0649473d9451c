"""The incremental merge loop that BPE and WordPiece share. They differ in how they score a pair.

A token's number is stored in its first and its last cell, so both neighbours are one step away.
A pair lists the cells where it starts. A merge visits only those, and every pair that it creates
holds the new token, so lists are written once and counts only fall.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from asrbatch.compiled import compiled, helper
from asrbatch.tokenizer.alphabet import BARRIER, TOKEN, Alphabet, Cells
from asrbatch.tokenizer.counts import RIGHT, Counts, home_slot
from asrbatch.tokenizer.intrinsics import prefetch

KEY, COUNT, FIRST, END = 0, 1, 2, 3  # columns of `pairs`; FIRST and END delimit its `positions`
LENGTH, USES, STARTS_WORD, PARTS = 0, 1, 2, 3  # columns of `tokens`; PARTS is the merged key
TOKENS, PAIRS, PLACES = 0, 1, 2  # entries of `sizes`
NO_PAIR = 0  # a row that never wins, and an empty slot
_WEIGHT, _HITS, _MADE = 0, 1, 2  # columns of `neighbours`


class MergeState(NamedTuple):
    cells: np.ndarray
    weights: np.ndarray
    tokens: np.ndarray
    pairs: np.ndarray
    positions: np.ndarray
    sizes: np.ndarray
    slots: np.ndarray  # a hash table of pairs
    floor: int  # rarer pairs are not kept
    longest: int  # pairs that would make a longer token are not kept
    scores: np.ndarray  # by pair, at least its true score
    winners: np.ndarray  # a tournament tree over `scores`; winners[1] is the best pair
    neighbours: np.ndarray  # scratch, by 2 * token + side
    touched: np.ndarray  # scratch: the rows of `neighbours` in use
    found: np.ndarray  # scratch: the two neighbours of each merged position


class Merged(NamedTuple):
    pairs: list[tuple[int, int]]  # token numbers, in order
    uses: np.ndarray  # of each token but the barrier, once all merges are made


def learn_merges(
    counts: Counts,
    alphabet: Alphabet,
    cells: Cells,
    wanted: int,
    advance: Callable[[MergeState], bool],
    longest: int,
    floor: int = 1,
) -> Merged:
    """Call `advance(state)`, which merges until it is done (True) or needs room.

    At each call no pair has a score yet. `cells` is overwritten.
    """
    state = _start(counts, alphabet, cells, min(wanted, len(cells.cells)), floor, longest)
    while not advance(state):
        state = _with_room(state, 2 * len(state.pairs))
    tokens = state.tokens[: state.sizes[TOKENS]]
    keys = tokens[len(alphabet.starts_word) :, PARTS].tolist()
    return Merged([(key >> 32, key & RIGHT) for key in keys], tokens[1:, USES])


def _start(
    counts: Counts, alphabet: Alphabet, cells: Cells, wanted: int, floor: int, longest: int
) -> MergeState:
    known = len(alphabet.starts_word)
    tokens = np.zeros((known + wanted, 4), np.int64)
    tokens[:known, LENGTH] = 1
    tokens[1:known, USES] = alphabet.counts
    tokens[:known, STARTS_WORD] = alphabet.starts_word

    left = alphabet.numbers[counts.pair_keys >> 32].astype(np.int64)
    right = alphabet.numbers[counts.pair_keys & RIGHT]
    kept = (left != BARRIER) & ~alphabet.starts_word[right] & (counts.pair_counts >= floor)
    pairs = np.zeros((1 + np.count_nonzero(kept), 4), np.int64)
    pairs[1:, KEY], pairs[1:, COUNT] = (left << 32 | right)[kept], counts.pair_counts[kept]

    # Each merged position frees a cell and lists at most two more. Unused pages cost no memory.
    positions = np.empty(3 * len(cells.cells), np.int32)
    nothing = np.empty(0, np.int32)
    state = MergeState(
        *cells,
        tokens,
        pairs,
        positions,
        sizes=np.array([known, len(pairs), 0]),
        floor=floor,
        longest=longest,
        slots=nothing,
        scores=nothing,
        winners=nothing,
        neighbours=np.zeros((2 * len(tokens), 3), np.int64),
        touched=np.empty(2 * len(tokens), np.int32),
        found=np.empty(len(cells.cells) + 2, np.int32),
    )
    state = _with_room(state, 1 << (len(pairs) + 8 * len(tokens)).bit_length())
    _list_positions(state.cells, state.pairs, state.slots, state.sizes, positions, state.found)
    return state


def _with_room(state: MergeState, capacity: int) -> MergeState:
    pairs = np.zeros((capacity, 4), np.int64)
    pairs[: state.sizes[PAIRS]] = state.pairs[: state.sizes[PAIRS]]
    slots = np.zeros(2 * capacity, np.int32)
    _fill_slots(pairs, state.sizes[PAIRS], slots)
    scores, winners = np.full(capacity, -np.inf), np.zeros(2 * capacity, np.int32)
    return state._replace(pairs=pairs, slots=slots, scores=scores, winners=winners)


@helper(_nrt=False)
def _slot_of(pairs: np.ndarray, slots: np.ndarray, key: int) -> int:
    slot = home_slot(key, len(slots))
    while slots[slot] != NO_PAIR and pairs[slots[slot], KEY] != key:
        slot = (slot + 1) & (len(slots) - 1)
    return slot


@compiled(_nrt=False)
def _fill_slots(pairs: np.ndarray, count: int, slots: np.ndarray) -> None:
    for pair in range(1, count):
        slots[_slot_of(pairs, slots, pairs[pair, KEY])] = pair


@compiled(_nrt=False)
def _list_positions(
    cells: np.ndarray,
    pairs: np.ndarray,
    slots: np.ndarray,
    sizes: np.ndarray,
    positions: np.ndarray,
    pair_at: np.ndarray,
) -> None:
    for position in range(len(cells) - 1):
        pair = slots[_slot_of(pairs, slots, cells[position] << 32 | cells[position + 1] & TOKEN)]
        pair_at[position] = pair
        pairs[pair, END] += 1
    for pair in range(1, sizes[PAIRS]):
        pairs[pair, FIRST] = sizes[PLACES]
        sizes[PLACES] += pairs[pair, END]
        pairs[pair, END] = pairs[pair, FIRST]
    for position in range(len(cells) - 1):
        pair = pair_at[position]
        if pair != NO_PAIR:
            positions[pairs[pair, END]] = position
            pairs[pair, END] += 1


@helper(_nrt=False)
def set_score(
    scores: np.ndarray, winners: np.ndarray, pairs: np.ndarray, pair: int, score: float
) -> None:
    """Update the tournament tree. Ties go to the smallest (left number, right number)."""
    scores[pair] = score
    node, best = len(scores) + pair, pair
    winners[node] = pair
    while node > 1:
        rival = winners[node ^ 1]
        if scores[rival] > scores[best] or (
            scores[rival] == scores[best] and pairs[rival, KEY] < pairs[best, KEY]
        ):
            best = rival
        node >>= 1
        if winners[node] == best and best != pair:
            break
        winners[node] = best


@helper(_nrt=False)
def merge(state: MergeState, pair: int) -> None:
    """Make a token of `pair`, from left to right in each word. New pairs get no score here."""
    cells, weights, tokens, pairs, positions, sizes, slots, floor, longest = state[:9]
    neighbours, touched, found = state.neighbours, state.touched, state.found
    left, right, new = pairs[pair, KEY] >> 32, pairs[pair, KEY] & RIGHT, sizes[TOKENS]
    left_length = tokens[left, LENGTH]
    length = left_length + tokens[right, LENGTH]
    tokens[new, LENGTH], tokens[new, STARTS_WORD] = length, tokens[left, STARTS_WORD]
    tokens[new, PARTS] = pairs[pair, KEY]
    sizes[TOKENS] += 1

    first, end = pairs[pair, FIRST], pairs[pair, END]
    merged = rows = uses = 0
    for index in range(first, end):
        prefetch(cells, positions[index + 16 if index + 16 < end else index])
        position = positions[index]
        cell = cells[position]
        if cell & TOKEN != left or cells[position + left_length] & TOKEN != right:
            continue
        weight = weights[cell >> 32]
        uses += weight
        cell += new - left
        cells[position] = cells[position + left_length] = cells[position + length - 1] = cell
        positions[first + merged] = position
        for side in range(2):
            row = 2 * (cells[position + length if side else position - 1] & TOKEN) + side
            found[2 * merged + side] = touched[rows] = row
            rows += neighbours[row, _HITS] == 0
            neighbours[row, _HITS] += 1
            neighbours[row, _WEIGHT] += weight
        merged += 1
    tokens[new, USES] = uses
    tokens[left, USES] -= uses
    tokens[right, USES] -= uses

    # In "a b a b" the first merge makes the pair (ab, a) and the second takes it away again,
    # so all pairs are made before any count falls.
    for falling in range(2):
        for index in range(rows):
            row = touched[index]
            other, weight = np.int64(row >> 1), neighbours[row, _WEIGHT]
            apart = other == BARRIER or tokens[other if row & 1 else new, STARTS_WORD] != 0
            if falling:
                if not apart:
                    key = right << 32 | other if row & 1 else other << 32 | left
                    pairs[slots[_slot_of(pairs, slots, key)], COUNT] -= weight
                neighbours[row, _WEIGHT] = neighbours[row, _HITS] = 0
            elif apart or weight < floor or length + tokens[other, LENGTH] > longest:
                neighbours[row, _MADE] = NO_PAIR
            else:
                made = neighbours[row, _MADE] = sizes[PAIRS]
                key = new << 32 | other if row & 1 else other << 32 | new
                slots[_slot_of(pairs, slots, key)] = made
                pairs[made, KEY], pairs[made, COUNT] = key, weight
                pairs[made, FIRST] = pairs[made, END] = sizes[PLACES]
                sizes[PAIRS] += 1
                sizes[PLACES] += neighbours[row, _HITS]
    pairs[pair, COUNT] = 0

    for index in range(2 * merged):
        row = found[index]
        made = neighbours[row, _MADE]
        if made != NO_PAIR:
            shift = 0 if row & 1 else tokens[row >> 1, LENGTH]
            positions[pairs[made, END]] = positions[first + (index >> 1)] - shift
            pairs[made, END] += 1
