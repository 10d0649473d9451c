"""The characters of wav2vec 2.0 and w2v-BERT, for which transformers saves no tokenizer.json."""

import json
from collections.abc import Mapping

from asrbatch.errors import UsageError
from asrbatch.tokenizer.codec import CONFIG
from asrbatch.tokenizer.libraries import EACH_CHARACTER

_CLASS = "Wav2Vec2CTCTokenizer"
_SYMBOLS = {
    "unk_token": "<unk>",
    "word_delimiter_token": "|",
    "pad_token": "<pad>",
    "bos_token": "<s>",
    "eos_token": "</s>",
}


def is_ctc(files: Mapping[str, bytes]) -> bool:
    """Older folders name no class."""
    named = json.loads(files.get(CONFIG, b"{}")).get("tokenizer_class") or _CLASS
    return named == _CLASS and "vocab.json" in files and "merges.txt" not in files


def to_json(files: Mapping[str, bytes], source: str) -> bytes:
    """A tokenizer.json that gives the ids of Wav2Vec2CTCTokenizer."""
    vocab, config, named, added = (
        json.loads(files.get(name, b"{}"))
        for name in ("vocab.json", CONFIG, "special_tokens_map.json", "added_tokens.json")
    )
    vocab = vocab[config["target_lang"]] if config.get("target_lang") else vocab
    given = (named.get(role) or config.get(role) or usual for role, usual in _SYMBOLS.items())
    unknown, space, *silent = (s["content"] if isinstance(s, dict) else s for s in given)
    if missing := [symbol for symbol in (unknown, space) if symbol not in vocab]:
        raise UsageError(
            f"the vocab.json of {source} lacks {missing[0]}; make a {_CLASS} from it that names "
            "its symbols, and give the folder that save_pretrained writes"
        )
    if config.get("do_lower_case"):
        raise UsageError(
            f"{source} has do_lower_case, with which transformers encodes in capitals; save it "
            "without, and add --text-rule upper"
        )
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    whole = {token: flags | {"id": id} for token, id in added.items()}
    for id, saved in config.get("added_tokens_decoder", {}).items():
        whole[saved["content"]] = flags | saved | {"id": int(id), "normalized": False}
    for token, id in vocab.items():
        if len(token) > 1:  # found whole in the text, without the spaces around it
            whole[token] = flags | {"id": id, "lstrip": True, "rstrip": True}
    whole.pop(space, None)
    document = {
        "version": "1.0",
        "added_tokens": [
            entry | {"content": token, "special": token in silent} for token, entry in whole.items()
        ],
        "normalizer": {"type": "Replace", "pattern": {"String": " "}, "content": space},
        "pre_tokenizer": {
            "type": "Split",
            "pattern": EACH_CHARACTER,
            "behavior": "Isolated",
            "invert": False,
        },
        "post_processor": None,
        "decoder": {
            "type": "Sequence",
            "decoders": [
                {"type": "Replace", "pattern": {"String": space}, "content": " "},
                {"type": "Fuse"},
            ],
        },
        "model": {
            "type": "WordLevel",
            "unk_token": unknown,
            "vocab": {token: entry["id"] for token, entry in whole.items()} | vocab,
        },
    }
    return json.dumps(document, ensure_ascii=False, sort_keys=True).encode()
