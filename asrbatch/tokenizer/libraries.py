"""The two libraries that encode and decode, behind one interface."""

import json
from functools import cached_property
from typing import Any

from asrbatch.errors import UsageError

EACH_CHARACTER = {"Regex": r"[\s\S]"}
_JSON_ALGORITHMS = {"BPE": "bpe", "Unigram": "unigram", "WordPiece": "wordpiece"}


class HuggingFace:
    """A tokenizer.json, through tokenizers 0.22 to 1.x."""

    name, file = "Hugging Face", "tokenizer.json"

    def __init__(self, content: bytes) -> None:
        import tokenizers

        # A file keeps these from its last use. Labels must not be cut, padded or random.
        self._document = document = json.loads(content) | {"truncation": None, "padding": None}
        if document["model"].get("dropout"):
            document["model"]["dropout"] = None
        loaded = tokenizers.Tokenizer.from_str(json.dumps(document))
        self._loaded: Any = loaded.compile() if hasattr(loaded, "compile") else loaded  # 1.x

    @staticmethod
    def is_1_x() -> bool:
        import tokenizers

        return not tokenizers.__version__.startswith("0.")

    @property
    def algorithm(self) -> str:
        model = self._document["model"]
        if (self._document.get("pre_tokenizer") or {}).get("pattern") == EACH_CHARACTER:
            return "syllable"
        if "type" in model:
            return _JSON_ALGORITHMS.get(model["type"], "word")
        return "bpe" if "merges" in model else "unigram" if "unk_id" in model else "wordpiece"

    @cached_property
    def tokens(self) -> list[str]:
        vocab = self._document["model"]["vocab"]
        if isinstance(vocab, list):
            by_id = {id: token for id, (token, _) in enumerate(vocab)}
        else:
            by_id = {id: token for token, id in vocab.items()}
        by_id |= {added["id"]: added["content"] for added in self._document.get("added_tokens", ())}
        return [by_id.get(id, "") for id in range(max(by_id) + 1)]

    @property
    def unknown(self) -> str | None:
        model = self._document["model"]
        return (
            model.get("unk_token") if model.get("unk_id") is None else self.tokens[model["unk_id"]]
        )

    def encode(self, text: str) -> list[int]:
        return self._loaded.encode(text).ids

    def encode_batch(self, texts: list[str], special: bool = True) -> list[list[int]]:
        return [one.ids for one in self._loaded.encode_batch(texts, add_special_tokens=special)]

    def decode(self, ids: list[int]) -> str:
        return self._loaded.decode(ids, skip_special_tokens=True)


class SentencePiece:
    """A .model, which adds no token around a text."""

    name, file = "SentencePiece", "tokenizer.model"

    def __init__(self, content: bytes) -> None:
        try:
            import sentencepiece
        except ImportError:
            raise UsageError(
                "a SentencePiece model needs its library, on the workers too: "
                "pip install sentencepiece"
            ) from None
        self._loaded = sentencepiece.SentencePieceProcessor()
        self._loaded.load_from_serialized_proto(content)

    @property
    def algorithm(self) -> str:
        """Only BPE scores its pieces by rank. The library does not tell the model's type."""
        scores = self._loaded.get_score(list(range(len(self.tokens))))
        return "bpe" if all(score.is_integer() for score in scores) else "unigram"

    @cached_property
    def tokens(self) -> list[str]:
        return self._loaded.id_to_piece(list(range(self._loaded.get_piece_size())))

    @property
    def unknown(self) -> str | None:
        return self.tokens[self._loaded.unk_id()]

    def encode(self, text: str) -> list[int]:
        return self._loaded.encode(text)

    def encode_batch(self, texts: list[str], special: bool = True) -> list[list[int]]:
        return self._loaded.encode(texts)

    def decode(self, ids: list[int]) -> str:
        return self._loaded.decode(ids)


Library = HuggingFace | SentencePiece
