"""Encodes and decodes with a trained tokenizer, through the tokenizers library."""

import json
import operator
import reprlib
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

from asrbatch.errors import AsrbatchError, UsageError
from asrbatch.tokenizer.options import TokenizerOptions

Files = dict[str, bytes]  # of a tokenizer's folder, by name
INFO = "info.json"
FILE_NAMES = (INFO, "merges.txt", "tokenizer.json", "tokenizer.model", "tokens.txt")


class Tokenizer:
    """Text to token ids and back. `files` maps the names in a tokenizer folder to their bytes."""

    def __init__(self, files: Mapping[str, bytes]) -> None:
        self.files = dict(files)

    def __reduce__(self) -> tuple[type, tuple[Files]]:
        return Tokenizer, (self.files,)

    def __len__(self) -> int:
        return self.info["size"]

    def __repr__(self) -> str:
        return f"<asrbatch tokenizer: {self.options.algorithm}, {len(self):,} tokens>"

    @cached_property
    def info(self) -> dict[str, Any]:
        """The options, the size, and what was measured on the text."""
        return json.loads(self.files[INFO])

    @cached_property
    def options(self) -> TokenizerOptions:
        return TokenizerOptions(**self.info["options"])

    @cached_property
    def tokens(self) -> list[str]:
        """Every token, by id."""
        lines = self.files["tokens.txt"].decode().splitlines()
        return [line.rpartition(" ")[0] for line in lines]

    @cached_property
    def _library(self) -> Any:
        import tokenizers

        try:
            loaded = tokenizers.Tokenizer.from_str(self.files["tokenizer.json"].decode())
            return loaded.compile() if hasattr(loaded, "compile") else loaded  # 1.x, or 0.23
        except Exception as error:
            raise AsrbatchError(f"tokenizer.json is damaged ({error}); train it again") from None

    def encode(self, text: str) -> list[int]:
        if not isinstance(text, str):  # The library would join a list of two into one text.
            raise UsageError("encode takes one string; for a list of them, call encode_batch")
        return self._library.encode(self._split([text])[0]).ids

    def encode_batch(self, texts: Iterable[str]) -> list[list[int]]:
        if isinstance(texts, str):
            raise UsageError("encode_batch takes a list of texts; for one text, call encode")
        texts = texts.to_pylist() if hasattr(texts, "to_pylist") else list(texts)
        for number, text in enumerate(texts):
            if not isinstance(text, str):
                raise UsageError(f"text {number} is {reprlib.repr(text)}; give only strings")
        return self.encode_split(self._split(texts))

    def encode_split(self, texts: list[str]) -> list[list[int]]:
        """For texts whose morpheme boundaries, if this tokenizer uses any, are marked already."""
        return [encoding.ids for encoding in self._library.encode_batch(texts)]

    def pieces(self, text: str) -> list[str]:
        return [self.tokens[number] for number in self.encode(text)]

    def decode(self, ids: Sequence[int]) -> str:
        """The normalised text. Reserved symbols, such as CTC's blank, are dropped."""
        try:
            numbers = list(map(operator.index, ids.tolist() if hasattr(ids, "tolist") else ids))
        except TypeError:
            raise UsageError(f"decode takes one text's ids, not {reprlib.repr(ids)}") from None
        if numbers and (min(numbers) < 0 or max(numbers) >= len(self)):
            wrong = next(number for number in numbers if not 0 <= number < len(self))
            hint = ", so cut a batch's padding off at its token_lengths" * (wrong == -1)
            raise UsageError(f"there is no token {wrong}; ids run from 0 to {len(self) - 1}{hint}")
        if self._silent:
            numbers = [number for number in numbers if number not in self._silent]
        text = self._library.decode(numbers)
        # The library has no decoder that joins jamo into syllables.
        return unicodedata.normalize("NFC", text) if self.options.algorithm == "jamo" else text

    @cached_property
    def _silent(self) -> set[int]:
        return set(map(self.tokens.index, self.options.controls))

    def _split(self, texts: list[str]) -> list[str]:
        if not self.options.uses_morphemes:
            return texts
        from asrbatch.tokenizer.morphemes import mark_morphemes

        return mark_morphemes(texts, self.options)

    def describe(self) -> str:
        info, options = self.info, self.options
        kind = options.algorithm + (" within morphemes" if options.pre_split == "morpheme" else "")
        rows = {
            "tokenizer": kind,
            "size": f"{len(self):,} tokens",
            "symbols": ", ".join(f"{name}={self.tokens.index(name)}" for name in options.symbols),
            "measured on": f"{info['words']:,} words",
            "tokens per word": f"{info['tokens_per_word']:.3f}",
            "unknown rate": f"{info['unknown_rate']:.4%} of tokens",
            "commonest": " ".join(_show(token) for token, _ in info["commonest"][:10]),
        }
        return "\n".join([*(f"{name:<17}{value}" for name, value in rows.items()), *info["notes"]])


def _show(token: str) -> str:
    return token if token.isprintable() and len(token) <= 30 else reprlib.repr(token)
