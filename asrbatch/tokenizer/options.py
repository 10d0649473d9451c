"""What decides a tokenizer, apart from its text."""

import re
import unicodedata
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

from asrbatch.errors import UsageError
from asrbatch.options import convert_fields, option
from asrbatch.tokenizer.text import CONTINUATION, UNKNOWN, WORD_START

Algorithm = Literal["bpe", "unigram", "wordpiece", "word", "syllable", "char", "jamo", "morpheme"]
SUBWORD_ALGORITHMS = ("bpe", "unigram", "wordpiece")
DEFAULT_VOCAB_SIZE = 8000
MAX_VOCAB_SIZE = 10_000_000
MAX_SYMBOLS = 2000

_PLACED = re.compile(r"(.+?)\s*=\s*(-?[0-9]+)")


@dataclass(frozen=True, kw_only=True)
class TokenizerOptions:
    algorithm: Algorithm = option("bpe", "how text is cut into tokens")
    vocab_size: int | None = option(
        None,
        "tokens in all, reserved symbols included "
        f"(default: {DEFAULT_VOCAB_SIZE} or as many as the text yields; every syllable or jamo)",
    )
    merges: int | None = option(None, "merges to learn, in place of --vocab-size (bpe, wordpiece)")
    pre_split: Literal["word", "morpheme"] = option(
        "word", "the unit that no bpe, unigram or wordpiece token crosses"
    )
    reserved: tuple[str, ...] = option(
        (),
        "symbols and their ids, as in '<blank>=0,<unk>=1,<sos/eos>=-1'; -1 is the last id, and a "
        f"symbol without an id, like {UNKNOWN} by default, takes the first free one",
        "SYMBOL=ID,...",
    )
    markers: tuple[str, ...] = option(
        (), "strings in the text that stay one token, as in '[noise],[laughter]'", "MARKER,..."
    )
    character_coverage: float = option(
        1.0, f"the share of the text that the alphabet covers; rarer characters become {UNKNOWN}"
    )

    def __post_init__(self) -> None:
        if isinstance(self.reserved, Mapping):
            entries = [f"{symbol}={id}" for symbol, id in self.reserved.items()]
            object.__setattr__(self, "reserved", entries)
        convert_fields(self)
        if self.algorithm == "char":
            object.__setattr__(self, "algorithm", "syllable")
        for name in ("reserved", "markers"):
            entries = [unicodedata.normalize("NFC", entry) for entry in getattr(self, name)]
            object.__setattr__(self, name, tuple(entries))
        object.__setattr__(self, "markers", tuple(sorted(set(self.markers))))
        self._check_size()
        self._check_symbols()
        if self.pre_split == "morpheme" and self.algorithm not in SUBWORD_ALGORITHMS:
            raise UsageError("--pre-split morpheme goes with bpe, unigram or wordpiece only")
        if not 0 < self.character_coverage <= 1:
            raise UsageError("--character-coverage is a share above 0 and up to 1, such as 0.9995")

    def _check_size(self) -> None:
        if self.merges is not None:
            if self.vocab_size is not None:
                raise UsageError("give --vocab-size or --merges, not both")
            if self.algorithm not in ("bpe", "wordpiece"):
                raise UsageError(f"{self.algorithm} has no merges; give --vocab-size instead")
            if not 0 <= self.merges <= MAX_VOCAB_SIZE:
                raise UsageError(f"--merges takes a number from 0 to {MAX_VOCAB_SIZE:,}")
        if self.vocab_size is not None and not 1 <= self.vocab_size <= MAX_VOCAB_SIZE:
            raise UsageError(f"--vocab-size takes a number from 1 to {MAX_VOCAB_SIZE:,}")

    def _check_symbols(self) -> None:
        if len(self.reserved) + len(self.markers) > MAX_SYMBOLS:
            raise UsageError(f"give at most {MAX_SYMBOLS} reserved symbols and markers")
        entries = [_split_entry(entry) for entry in self.reserved]
        symbols = [symbol for symbol, _ in entries]
        ids = [id for _, id in entries if id is not None]
        for kind, values in (("symbol", Counter(symbols)), ("id", Counter(map(str, ids)))):
            for value, times in values.items():
                if times > 1:
                    raise UsageError(f"--reserved gives the {kind} {value} twice; keep one")
        for symbol in (*symbols, *self.markers):
            if symbol.split() != [symbol] or WORD_START in symbol:
                raise UsageError(
                    f"{symbol!r} cannot be a symbol or marker: drop its white space and "
                    f"{WORD_START}, and put commas between entries"
                )
            if self.algorithm == "wordpiece" and symbol.startswith(CONTINUATION):
                raise UsageError(f"wordpiece reads {symbol} as the rest of a word; rename it")
        for symbol in self.controls if UNKNOWN not in symbols else ():
            if symbol.strip("<>[]").lower() == "unk":  # as BERT and Kaldi spell it
                raise UsageError(
                    f"the unknown token is always {UNKNOWN}, so nothing would be encoded as "
                    f"{symbol}; reserve {UNKNOWN} in its place, or beside it"
                )

    @property
    def size(self) -> int:
        return self.vocab_size or DEFAULT_VOCAB_SIZE

    def has(self, **options: Any) -> bool:
        """Whether these options would change nothing."""
        changed = replace(self, **options)
        same_symbols = changed.placed.items() <= self.placed.items()
        return same_symbols and replace(changed, reserved=self.reserved) == self

    @property
    def placed(self) -> dict[str, int | None]:
        """The symbols of `reserved`, each with the id chosen for it or None."""
        return dict(map(_split_entry, self.reserved))

    @property
    def symbols(self) -> dict[str, int | None]:
        """Each reserved symbol and marker, with the id chosen for it or None."""
        symbols = self.placed
        for symbol in (UNKNOWN, *self.markers):
            symbols.setdefault(symbol, None)
        return symbols

    @property
    def whole(self) -> list[str]:
        """The symbols that text can spell: markers, and those that are one character anyway."""
        symbols = [symbol for symbol in self.symbols if symbol != UNKNOWN]
        return [symbol for symbol in symbols if symbol in self.markers or len(symbol) == 1]

    @property
    def controls(self) -> list[str]:
        """The symbols that no text is encoded to, and that decode to nothing."""
        spelled = {UNKNOWN, *self.whole}
        return [symbol for symbol in self.symbols if symbol not in spelled]

    @property
    def uses_morphemes(self) -> bool:
        return "morpheme" in (self.algorithm, self.pre_split)


def _split_entry(entry: str) -> tuple[str, int | None]:
    placed = _PLACED.fullmatch(entry)
    return (placed[1], int(placed[2])) if placed else (entry, None)
