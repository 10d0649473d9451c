"""The two libraries that encode and decode, behind one interface."""

import json
from functools import cached_property
from typing import Any

from asrbatch.errors import UsageError
from asrbatch.tokenizer.text import BOUNDARY

EACH_CHARACTER = {"Regex": r"[\s\S]"}
_JSON_ALGORITHMS = {"BPE": "bpe", "Unigram": "unigram", "WordPiece": "wordpiece"}


class HuggingFace:
    """A tokenizer.json, through tokenizers 0.22 to 1.x."""

    name, file = "Hugging Face", "tokenizer.json"

    def __init__(self, content: bytes, spells_special: bool = False) -> None:
        """With `spells_special`, a special token's name in a text is ordinary characters."""
        # A file keeps these from its last use. Labels must not be cut, padded or random.
        self._document = document = json.loads(content) | {"truncation": None, "padding": None}
        if document["model"].get("dropout"):
            document["model"]["dropout"] = None
        self._decoder = self._encoder = _load(document)
        if spells_special and document.get("added_tokens"):
            self._encoder = _load(_without_special_names(document))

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
        return self._encoder.encode(text).ids

    def encode_batch(self, texts: list[str], special: bool = True) -> list[list[int]]:
        return [one.ids for one in self._encoder.encode_batch(texts, add_special_tokens=special)]

    def decode(self, ids: list[int]) -> str:
        return self._decoder.decode(ids, skip_special_tokens=True)


def _load(document: dict[str, Any]) -> Any:
    import tokenizers

    loaded = tokenizers.Tokenizer.from_str(json.dumps(document))
    return loaded.compile() if hasattr(loaded, "compile") else loaded  # 1.x


def _without_special_names(document: dict[str, Any]) -> dict[str, Any]:
    """Those past the model's vocabulary get names that no text holds, so that no id shifts."""
    added = [
        token | {"content": BOUNDARY + token["content"]} if token.get("special") else token
        for token in document["added_tokens"]
        if not token.get("special") or token["id"] >= len(document["model"]["vocab"])
    ]
    return document | {"added_tokens": added}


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
