"""Bounds the word table of text without spaces, where nearly every line is a distinct word.

Of such runs of text, those with the smallest hashes are kept, so the sample is the same however
the text is ordered or divided. Ordinary words are all kept, and so is every character.
"""

from collections.abc import Iterable, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np
from xxhash import xxh3_64_intdigest

from asrbatch.errors import UsageError
from asrbatch.tokenizer.words import SPACE, Words, characters_in, count_words, merge_words

MOST_BYTES = 25_000_000  # of distinct runs
_LONGEST_RUN = 1_000_000  # bytes; longer ones would leave a sample of a few
_LONGEST_SPACELESS_WORD, _LONGEST_WORD = 12, 100  # bytes; what is longer is a run
_ALL = 1 << 63
# By the first two bytes in UTF-8: kana and Han; Thai, Lao and Tibetan; Burmese; Khmer.
_SPACELESS = np.zeros((256, 256), bool)
_SPACELESS[0xE3, 0x81:0x84] = _SPACELESS[0xE4:0xEA] = True
_SPACELESS[0xE0, 0xB8:] = _SPACELESS[0xE1, [0x80, 0x81, 0x9E, 0x9F]] = True


class Sample(NamedTuple):
    words: Words
    limit: int = _ALL  # runs whose hash is this or more were dropped
    characters: frozenset[str] = frozenset()  # of the dropped runs

    @property
    def fraction(self) -> float:
        return self.limit / _ALL


def sample_words(blocks: Iterable[bytes]) -> Sample:
    """The words of UTF-8 `blocks`, thinned each time that the table has grown large."""
    blocks = iter(blocks)
    sample = _thin(Sample(count_words(blocks, 2 * MOST_BYTES)))
    for block in blocks:
        room = max(MOST_BYTES, 2 * len(sample.words.text) * (sample.limit == _ALL))
        sample = merge_samples([sample, Sample(count_words(chain([block], blocks), room))])
    return sample


def merge_samples(parts: Sequence[Sample]) -> Sample:
    words = merge_words([part.words for part in parts])
    characters = frozenset[str]().union(*(part.characters for part in parts))
    return _thin(Sample(words, min(part.limit for part in parts), characters))


def estimate_words(sample: Sample) -> Words:
    """Each kept run also counts for the dropped ones, and a character that none has is a word."""
    words = sample.words
    _, runs, hashes = _find_runs(words)
    counts = words.counts.copy()
    counts[runs] = counts[runs] / sample.fraction + hashes % 1024 / 1024  # rounded without bias
    missing = sorted(sample.characters.difference(characters_in(words.text.decode()), " "))
    text = words.text + "".join(f" {character}" for character in missing).encode()
    return Words(text, np.append(counts, np.ones(len(missing), np.int64)))


def _thin(sample: Sample) -> Sample:
    if sample.limit == _ALL and len(sample.words.text) <= MOST_BYTES:
        return sample
    sizes, runs, hashes = _find_runs(sample.words)
    distinct, first = np.unique(hashes, return_index=True)
    beyond = distinct[np.cumsum(sizes[runs[first]]) > MOST_BYTES]
    limit = min([sample.limit, *beyond[:1].tolist()])
    if limit == _ALL:
        return sample
    if sizes.max(initial=0) > _LONGEST_RUN:
        raise UsageError(
            "the text has a run of over 1 MB without a space or a line break; "
            "put each sentence on its own line"
        )
    kept = np.ones(len(sizes), bool)
    kept[runs[hashes >= limit]] = False
    data, inside = np.frombuffer(sample.words.text, np.uint8), np.repeat(kept, sizes)
    dropped = characters_in(data[~inside].tobytes().decode())
    words = merge_words([Words(data[inside].tobytes(), sample.words.counts[kept])])
    return Sample(words, limit, sample.characters.union(dropped))


def _find_runs(words: Words) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each word's size with its space, which words are runs, and the hashes of those."""
    data = np.frombuffer(words.text + b" ", np.uint8)
    edges = np.flatnonzero(data == SPACE)
    starts, sizes = edges[:-1], np.diff(edges)
    spaceless = np.logical_or.reduceat(_SPACELESS[data[:-1], data[1:]], starts)
    runs = np.flatnonzero(sizes - 1 > np.where(spaceless, _LONGEST_SPACELESS_WORD, _LONGEST_WORD))
    spans = zip(edges[runs].tolist(), edges[runs + 1].tolist(), strict=True)
    hashes = (xxh3_64_intdigest(words.text[start:end]) >> 1 for start, end in spans)
    return sizes, runs, np.fromiter(hashes, np.int64, len(runs))
