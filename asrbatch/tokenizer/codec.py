"""Encodes and decodes with a tokenizer, whether asrbatch or another program made it."""

import heapq
import json
import math
import operator
import reprlib
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

from asrbatch.errors import AsrbatchError, UsageError
from asrbatch.tokenizer import whisper
from asrbatch.tokenizer.libraries import HuggingFace, Library, SentencePiece
from asrbatch.tokenizer.options import TokenizerOptions

Files = dict[str, bytes]  # of a tokenizer's folder, by name
INFO, CONFIG = "info.json", "tokenizer_config.json"
TRAINED_NAMES = (INFO, CONFIG, "merges.txt", "tokenizer.json", "tokenizer.model", "tokens.txt")
HUGGING_FACE_NAMES = (
    *("tokenizer.json", CONFIG, "special_tokens_map.json", "added_tokens.json"),
    *("vocab.json", "merges.txt", "normalizer.json"),
)
FILE_NAMES = tuple(dict.fromkeys([*TRAINED_NAMES, *HUGGING_FACE_NAMES]))
_COMMONEST = 50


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

    @property
    def is_external(self) -> bool:
        """Whether another program made it."""
        return "library" in self.info

    @cached_property
    def options(self) -> TokenizerOptions:
        """What it was trained with. Of an external one, only the algorithm is known."""
        return TokenizerOptions(**self.info["options"])

    @cached_property
    def tokens(self) -> list[str]:
        """Every token, by id."""
        if "tokens.txt" not in self.files:
            return self.library.tokens
        lines = self.files["tokens.txt"].decode().splitlines()
        return [line.rpartition(" ")[0] for line in lines]

    @cached_property
    def library(self) -> Library:
        kind = library_for(self.files)
        try:
            if kind is SentencePiece:
                return kind(self.files[kind.file])
            config = json.loads(self.files.get(CONFIG, b"{}"))
            return HuggingFace(self.files[kind.file], bool(config.get("split_special_tokens")))
        except AsrbatchError:
            raise
        except Exception as error:
            raise AsrbatchError(f"{kind.file} is damaged ({error}); train it again") from None

    @cached_property
    def is_whisper(self) -> bool:
        return self.is_external and self.pieces("")[:1] == [whisper.START]

    def differs_only_in_prefix(self, other: "Tokenizer") -> bool:
        """Whether both are one Whisper's, for whatever language and task."""
        if not (self.is_whisper and other.is_whisper):
            return False
        ours, theirs = (one.files[HuggingFace.file] for one in (self, other))
        return whisper.without_prefix(ours) == whisper.without_prefix(theirs)

    @cached_property
    def most_text_tokens(self) -> float:
        """That its model takes for a transcript, besides the special tokens around it."""
        return whisper.MOST_LABELS + 1 - len(self.encode("")) if self.is_whisper else math.inf

    def encode(self, text: str) -> list[int]:
        """With the special tokens that the tokenizer puts around a text, as Whisper's does."""
        if not isinstance(text, str):  # The library would join a list of two into one text.
            raise UsageError("encode takes one string; for a list of them, call encode_batch")
        return self.library.encode(self._split([text])[0])

    def encode_batch(self, texts: Iterable[str]) -> list[list[int]]:
        if isinstance(texts, str):
            raise UsageError("encode_batch takes a list of texts; for one text, call encode")
        texts = texts.to_pylist() if hasattr(texts, "to_pylist") else list(texts)
        for number, text in enumerate(texts):
            if not isinstance(text, str):
                raise UsageError(f"text {number} is {reprlib.repr(text)}; give only strings")
        return self.library.encode_batch(self._split(texts))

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
        text = self.library.decode(numbers)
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
        rows = {"tokenizer": kind, "size": f"{len(self):,} tokens"}
        if self.is_external:
            rows["made with"] = info["library"]
            rows["around a text"] = " ".join(self.pieces("")) or "nothing"
        else:
            rows["symbols"] = ", ".join(f"{s}={self.tokens.index(s)}" for s in options.symbols)
        if "words" in info:
            rows |= {
                "measured on": f"{info['words']:,} words",
                "tokens per word": f"{info['tokens_per_word']:.3f}",
                "unknown rate": f"{info['unknown_rate']:.4%} of tokens",
                "commonest": " ".join(_show(token) for token, _ in info["commonest"][:10]),
            }
        return "\n".join([*(f"{name:<17}{value}" for name, value in rows.items()), *info["notes"]])


def library_for(files: Mapping[str, bytes]) -> type[Library]:
    return HuggingFace if HuggingFace.file in files else SentencePiece


def rates(uses: Mapping[str, int], words: int, unknown: str | None) -> dict[str, Any]:
    """For info.json, from how often each token occurs in a text of so many words."""
    total = sum(uses.values())
    commonest = heapq.nsmallest(_COMMONEST, [(-n, token) for token, n in uses.items() if n])
    return {
        "words": words,
        "tokens": total,
        "tokens_per_word": total / max(words, 1),
        "unknown_rate": (uses.get(unknown, 0) if unknown else 0) / max(total, 1),
        "commonest": [(token, -n) for n, token in commonest],
    }


def encode_info(info: Mapping[str, Any]) -> bytes:
    return json.dumps(info, ensure_ascii=False, indent=1).encode() + b"\n"


def _show(token: str) -> str:
    return token if token.isprintable() and len(token) <= 30 else reprlib.repr(token)
