"""Rewrites text word by word, and asks only once what each distinct word becomes."""

from collections.abc import Callable

import numpy as np

from asrbatch.compiled import compiled
from asrbatch.tokenizer.intrinsics import load_8_bytes, prefetch, store_8_bytes
from asrbatch.tokenizer.words import SPACE, WordTable

_LINE_END = b"\xff"  # no word of UTF-8 text
_SLACK = 8  # the kernel copies eight bytes at a time


class Spellings:
    """`spell` gets words between spaces, and gives each a text that is empty or ends in a space."""

    def __init__(self, spell: Callable[[bytes], list[bytes]]) -> None:
        self._spell, self._table = spell, WordTable()
        self._text = bytearray(_SLACK)
        self._spans = np.empty((0, 2), np.int32)  # start and length, by a word's offset
        self._keep(self._table.add(_LINE_END), [b"\n"])

    @property
    def nbytes(self) -> int:
        return len(self._text) + self._spans.nbytes + self._table.arena.nbytes

    def rewrite(self, lines: bytes) -> bytes:
        used, size = self._table.used, self._table.size
        offsets = self._table.add(lines.replace(b"\n", b" %b " % _LINE_END))
        if self._table.size > size:
            new = np.zeros(self._table.used - used, bool)
            new[offsets[offsets >= used] - used] = True
            spelled = self._spell(self._table.words(used, size).text[1:])
            self._keep(used + np.flatnonzero(new), spelled)
        spans = self._spans.take(offsets, axis=0)
        result = np.empty(spans[:, 1].sum() + _SLACK, np.uint8)
        return result[: _gather(np.frombuffer(self._text, np.uint8), spans, result)].tobytes()

    def _keep(self, offsets: np.ndarray, spelled: list[bytes]) -> None:
        if len(self._spans) < self._table.used:
            self._spans, old = np.empty((2 * self._table.used, 2), np.int32), self._spans
            self._spans[: len(old)] = old
        lengths = np.fromiter(map(len, spelled), np.int32, len(spelled))
        self._spans[offsets, 0] = len(self._text) - _SLACK + np.cumsum(lengths) - lengths
        self._spans[offsets, 1] = lengths
        self._text[-_SLACK:] = b"".join([*spelled, bytes(_SLACK)])


@compiled(_nrt=False)
def _gather(text: np.ndarray, spans: np.ndarray, result: np.ndarray) -> int:
    end = 0
    for word in range(len(spans)):
        prefetch(text, spans[min(word + 16, len(spans) - 1), 0])
        start, length = spans[word, 0], spans[word, 1]
        if start == 0 and end and result[end - 1] == SPACE:  # a line's end replaces a space
            end -= 1
        for done in range(0, length, 8):
            store_8_bytes(result, end + done, load_8_bytes(text, start + done))
        end += length
    return end
