"""Finds the boundaries between Korean morphemes, with kiwipiepy."""

import re
import threading
from collections.abc import Iterable
from functools import cache
from typing import Any

from asrbatch.errors import UsageError
from asrbatch.tokenizer.options import TokenizerOptions
from asrbatch.tokenizer.text import BOUNDARY, UNKNOWN, any_of, normalize

# The analyser slows down on long input, so it sees whole words up to this length at a time.
_WINDOW = re.compile(r".{1,500}(?: |$)|.{500}")
_ONE_AT_A_TIME = threading.Lock()


@cache
def _analyser() -> Any:
    try:
        from kiwipiepy import Kiwi
    except ImportError:
        raise UsageError("morphemes need kiwipiepy: pip install 'asrbatch[korean]'") from None
    # Names of several words are no use where no token crosses a space, and slow to load.
    return Kiwi(num_workers=1, load_multi_dict=False)


def mark_morphemes(lines: Iterable[str], options: TokenizerOptions) -> list[str]:
    """Each line normalised, with BOUNDARY between the morphemes of a word.

    The spelling is kept, so that decoding restores it: morphemes that share a syllable, like
    하 and 었 in 했, stay together.
    """
    symbols = re.compile(any_of([UNKNOWN, *options.whole]))
    with _ONE_AT_A_TIME:
        return [_mark_line(normalize(line), symbols) for line in lines]


def mark_block(block: bytes, options: TokenizerOptions) -> bytes:
    return "\n".join(mark_morphemes(re.split("[\r\n]", block.decode()), options)).encode()


def _mark_line(line: str, symbols: re.Pattern[str]) -> str:
    cuts = {edge for found in symbols.finditer(line) for edge in found.span()}
    for window in _WINDOW.finditer(symbols.sub(lambda found: " " * len(found[0]), line)):
        reached = 0
        for morpheme in _analyser().tokenize(window[0]):
            if morpheme.start >= reached:
                cuts.add(window.start() + morpheme.start)
            reached = max(reached, morpheme.end)
    inner = sorted(
        cut for cut in cuts if 0 < cut < len(line) and " " not in line[cut - 1 : cut + 1]
    )
    return BOUNDARY.join(line[a:b] for a, b in zip([0, *inner], [*inner, None], strict=True))
