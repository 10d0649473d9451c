"""Counts the words of UTF-8 text, in memory that follows the number of distinct words."""

import sys
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy import uint64

from asrbatch.compiled import compiled, helper
from asrbatch.tokenizer.intrinsics import (
    load_8_bytes,
    lowest_bit,
    prefetch,
    space_bits,
    store_8_bytes,
)
from asrbatch.tokenizer.text import may_change, normalize

SPACE = 32
_PADDING = b" " * 96  # the kernels read past the last word
_KEEP_BYTES = np.array([(1 << 8 * n) - 1 for n in range(9)], uint64)
_SPACES = uint64(0x2020202020202020)
_SCRAMBLE = uint64(0x9E3779B97F4A7C15)
_HALF, _LOW_HALF, _ONE = uint64(32), uint64(0xFFFFFFFF), uint64(1)
_NO_WEIGHTS = np.empty(0, np.int64)


class Words(NamedTuple):
    """Words and how often each occurs. The order is arbitrary, and a word may be listed twice."""

    text: bytes  # a space before each word
    counts: np.ndarray

    def as_list(self) -> list[str]:
        return self.text.decode().split(" ")[1:]


def count_words(blocks: Iterable[bytes], room: int = sys.maxsize) -> Words:
    """The normalised words of `blocks`, which end between words. May raise UnicodeDecodeError.

    Once the distinct words fill `room` bytes, the other blocks are left unread.
    """
    table = WordTable()
    for block in blocks:
        table.add(block)
        if table.used * table.arena.itemsize > room:
            break
    return _normalize(table.words())


def merge_words(parts: Sequence[Words]) -> Words:
    table = WordTable()
    for part in parts:
        table.add(part.text, part.counts)
    return table.words()


def code_points(text: str) -> np.ndarray:
    return np.frombuffer(text.encode("utf-32-le", "surrogatepass"), np.int32)


def characters_in(text: str) -> list[str]:
    present = np.zeros(sys.maxunicode + 1, bool)
    _mark(code_points(text), present)
    return list(map(chr, np.flatnonzero(present).tolist()))


def _normalize(words: Words) -> Words:
    """Normalising distinct words, and only those that need it, spares a pass over the text."""
    if words.text.isascii():
        return words
    text = words.text.decode()
    suspects = [ord(found) for found in characters_in(text) if found != " " and may_change(found)]
    if not suspects:
        return words
    codes, present = code_points(text), np.zeros(sys.maxunicode + 1, bool)
    present[suspects] = True
    starts = np.append(np.flatnonzero(codes == SPACE), len(codes))
    owners = np.searchsorted(starts, np.flatnonzero(present.take(codes))) - 1
    owners = owners[np.diff(owners, prepend=-1) > 0]
    pieces, repeats, done = [], np.ones(len(words.counts), np.int64), 0
    for owner, start, end in np.stack([owners, starts[owners], starts[owners + 1]], 1).tolist():
        normalized = normalize(text[start:end]).split()
        pieces.append(" ".join([text[done:start], *normalized]))
        repeats[owner], done = len(normalized), end
    return Words("".join([*pieces, text[done:]]).encode(), np.repeat(words.counts, repeats))


class WordTable:
    """An open-addressing hash table. A slot holds half a word's hash and its offset in the arena.

    There, an entry is the count and then the word, padded with spaces to 16, 24, ... bytes.
    """

    def __init__(self) -> None:
        self.slots = np.zeros(1 << 10, uint64)
        self.arena = np.empty(1 << 10, uint64)
        self.edges = np.empty(0, np.int64)
        self.used, self.size = 1, 0  # Offset 0 means an empty slot.

    def add(self, text: bytes, weights: np.ndarray = _NO_WEIGHTS) -> np.ndarray:
        """Each word's offset in the arena. The array holds until the next call."""
        data = np.frombuffer(text + _PADDING, np.uint8)
        room = 2 * len(weights) or len(data)
        if len(self.edges) < room:
            self.edges = np.empty(2 * room, np.int64)
        count = _find_edges(data, len(text), self.edges) // 2
        self._reserve(
            self.size + count, self.used + 3 * count + len(text) // 8 + len(_PADDING) // 8
        )
        self.used, added = _tally(
            data, self.edges, count, weights, self.slots, self.arena, self.used
        )
        self.size += added
        return self.edges[:count]

    def _reserve(self, words: int, arena: int) -> None:
        if 3 * words > 2 * len(self.slots):
            slots = np.zeros(1 << (2 * words).bit_length(), uint64)
            _move_slots(self.slots, slots)
            self.slots = slots
        if arena > len(self.arena):
            self.arena, old = np.empty(2 * arena, uint64), self.arena
            self.arena[: self.used] = old[: self.used]

    def words(self, used: int = 1, size: int = 0) -> Words:
        """In the arena's order: all, or those added since it had this `used` and `size`."""
        arena, text = self.arena[used - 1 :], np.empty(8 * (self.used - used) + 16, np.uint8)
        counts = np.empty(self.size - size, np.int64)
        length = _list_words(arena, arena.view(np.uint8), text, counts)
        return Words(text[:length].tobytes(), counts)


@compiled(_nrt=False)
def _find_edges(data: np.ndarray, length: int, edges: np.ndarray) -> int:
    """Write where each word starts and ends, and return how many numbers that makes."""
    count, before = 0, _ONE
    for start in range(0, length + 1, 64):
        spaces = space_bits(data, start)
        changes = spaces ^ (spaces << _ONE | before)
        before = spaces >> uint64(63)
        while changes:
            edges[count] = start + lowest_bit(changes)
            count += 1
            changes &= changes - _ONE
    return count


@helper(_nrt=False)
def _chunk(data: np.ndarray, start: int, end: int) -> uint64:
    """Eight bytes from `start`, with spaces from `end` on."""
    left = end - start
    keep = _KEEP_BYTES[0 if left < 0 else 8 if left > 8 else left]
    return load_8_bytes(data, start) & keep | _SPACES & ~keep


@helper(_nrt=False)
def _home(slots: np.ndarray, slot: uint64) -> Any:
    return np.int64((slot >> _HALF) * uint64(len(slots)) >> _HALF)


@compiled(_nrt=False)
def _tally(
    data: np.ndarray,
    edges: np.ndarray,
    count: int,
    weights: np.ndarray,
    slots: np.ndarray,
    arena: np.ndarray,
    used: int,
) -> tuple[int, int]:
    # Each word's start and hash share one number, so that later words' slots can be prefetched.
    for word in range(count):
        start, end = edges[2 * word], edges[2 * word + 1]
        mixed = _chunk(data, start, end) * _SCRAMBLE
        mixed = (mixed ^ mixed >> _HALF ^ _chunk(data, start + 8, end)) * _SCRAMBLE
        for rest in range(start + 16, end, 8):
            mixed = (mixed ^ mixed >> _HALF ^ _chunk(data, rest, end)) * _SCRAMBLE
        edges[2 * word] = mixed & ~_LOW_HALF | uint64(end - start)
    added = 0
    for word in range(count):
        if word + 24 < count:
            prefetch(slots, _home(slots, uint64(edges[2 * word + 48])))
            prefetch(arena, slots[_home(slots, uint64(edges[2 * word + 24]))] & _LOW_HALF)
        end = edges[2 * word + 1]
        start, tag = end - (edges[2 * word] & 0xFFFFFFFF), uint64(edges[2 * word]) & ~_LOW_HALF
        first, second = _chunk(data, start, end), _chunk(data, start + 8, end)
        chunks = (end - start) // 8 + 1
        index = _home(slots, tag)
        while True:
            offset: Any = np.int64(slots[index] & _LOW_HALF)
            if offset == 0:
                offset = used
                slots[index] = tag | uint64(offset)
                arena[offset], arena[offset + 1], arena[offset + 2] = 0, first, second
                for n in range(2, chunks):
                    arena[offset + 1 + n] = _chunk(data, start + 8 * n, end)
                used += 1 + chunks + (chunks == 1)
                added += 1
                break
            if slots[index] & ~_LOW_HALF == tag:
                same = (arena[offset + 1] == first) & (arena[offset + 2] == second)
                for n in range(2, chunks):
                    same = same and arena[offset + 1 + n] == _chunk(data, start + 8 * n, end)
                if same:
                    break
            index = (index + 1) & (len(slots) - 1)
        arena[offset] += uint64(weights[word] if len(weights) else 1)
        edges[word] = offset
    return used, added


@compiled(_nrt=False)
def _move_slots(old: np.ndarray, new: np.ndarray) -> None:
    for n in range(len(old)):
        if old[n]:
            index = _home(new, old[n])
            while new[index]:
                index = (index + 1) & (len(new) - 1)
            new[index] = old[n]


@compiled(_nrt=False)
def _list_words(arena: np.ndarray, data: np.ndarray, text: np.ndarray, counts: np.ndarray) -> int:
    offset, length = 1, 0
    for word in range(len(counts)):
        counts[word] = arena[offset]
        text[length] = SPACE
        chunks, spaces = 0, uint64(0)
        while not spaces:
            chunks += 1
            store_8_bytes(text, length + 1, arena[offset + chunks])
            spaces = space_bits(data, 8 * (offset + chunks)) & uint64(0xFF)
            length += lowest_bit(spaces | uint64(0x100))
        length += 1
        offset += 1 + chunks + (chunks == 1)
    return length


@compiled(_nrt=False)
def _mark(codes: np.ndarray, present: np.ndarray) -> None:
    for index in range(len(codes)):
        present[codes[index]] = True
