"""Gives each learned token and each reserved symbol its id."""

from typing import NamedTuple

from asrbatch.errors import UsageError
from asrbatch.tokenizer.options import TokenizerOptions


class Learned(NamedTuple):
    """What an algorithm found. Each list but `merges` follows `tokens`."""

    tokens: list[str]
    merges: list[tuple[str, str]] | None = None
    scores: list[float] | None = None
    uses: list[int] | None = None  # in the encoded text, where training tells that for free


def symbols_of(options: TokenizerOptions) -> dict[str, int | None]:
    """The reserved symbols and markers, each with the id chosen for it or None."""
    symbols = options.symbols
    if options.algorithm == "wordpiece":
        symbols |= {f"##{marker}": None for marker in options.whole}
    return symbols


def assign_ids(learned: list[str], options: TokenizerOptions) -> list[str]:
    """All tokens by id: symbols where the user put them, then other symbols, then `learned`."""
    symbols = symbols_of(options)
    size = len(symbols) + len(learned)
    placed: dict[int, str] = {}
    for symbol, id in symbols.items():
        if id is None:
            continue
        if not -size <= id < size:
            raise UsageError(
                f"--reserved puts {symbol} at id {id}, but this text yields only {size} "
                "tokens; choose a lower id, or -1 for the last"
            )
        if placed.setdefault(id % size, symbol) != symbol:
            raise UsageError(
                f"--reserved puts both {placed[id % size]} and {symbol} at id {id % size}; move one"
            )
    tokens = [symbol for symbol, id in symbols.items() if id is None] + learned
    for id in sorted(placed):
        tokens.insert(id, placed[id])
    return tokens
