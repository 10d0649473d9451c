"""A tokenizer that another program made: its own files, and an info.json that describes them."""

import json
import zlib
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from asrbatch.errors import AsrbatchError, UsageError
from asrbatch.phrases import counted
from asrbatch.tokenizer import wav2vec2, whisper
from asrbatch.tokenizer.codec import CONFIG, INFO, Files, Tokenizer, encode_info, rates
from asrbatch.tokenizer.libraries import HuggingFace, SentencePiece


class Uses(NamedTuple):
    words: int
    ids: Counter[int]
    too_long: int  # lines with more tokens than the model takes


def adopt(files: Files, settings: Mapping[str, str], source: str) -> Tokenizer:
    """`files` are a Hugging Face folder's, or a tokenizer.model. `settings` are Whisper's."""
    kind = SentencePiece if SentencePiece.file in files and len(files) == 1 else HuggingFace
    try:
        if kind.file not in files:
            files = files | {kind.file: _converted(files, source)}
        library = kind(files[kind.file])
        size, config = len(library.tokens), json.loads(files.get(CONFIG, b"{}")) | dict(settings)
    except AsrbatchError:
        raise
    except Exception as error:  # both libraries raise bare exceptions
        raise UsageError(
            f"{source} is no {kind.name} tokenizer, or is damaged ({error}); give a "
            "tokenizer.json, a SentencePiece .model, or a folder that holds one"
        ) from None
    is_whisper = kind is HuggingFace and whisper.recognize(library.tokens, config)
    if settings and not is_whisper:
        raise UsageError(f"{source} is not Whisper's tokenizer, so it takes no language or task")
    if is_whisper and (settings or CONFIG in files):
        files = files | {kind.file: whisper.with_prefix(files[kind.file], config)}
    if settings:
        files = files | {CONFIG: json.dumps(config, ensure_ascii=False, indent=2).encode()}
    info = {
        "asrbatch_tokenizer": 1,
        "library": kind.name,
        "options": {"algorithm": library.algorithm},
        "size": size,
        "notes": [],
        "checksums": {name: zlib.crc32(content) for name, content in sorted(files.items())},
    }
    return Tokenizer(files | {INFO: encode_info(info)})


def _converted(files: Files, source: str) -> bytes:
    if not wav2vec2.is_ctc(files):  # Its class decides the ids, and may shift those of a .model.
        raise UsageError(
            f"{source} has no tokenizer.json, so only transformers knows its ids; load it with "
            "AutoTokenizer.from_pretrained, and give the folder that save_pretrained writes"
        )
    return wav2vec2.to_json(files, source)


def count_uses(tokenizer: Tokenizer, blocks: Iterable[bytes]) -> Uses:
    """By whole lines, since its tokens may hold or cross a space."""
    words, uses, too_long = 0, Counter[int](), 0
    for block in blocks:
        lines = block.decode().split("\n")
        words += sum(len(line.split()) for line in lines)
        for ids in tokenizer.library.encode_batch(lines, special=False):
            uses.update(ids)
            too_long += len(ids) > tokenizer.most_text_tokens
    return Uses(words, uses, too_long)


def merge_uses(parts: list[Uses]) -> Uses:
    words, uses, too_long = zip(*parts, strict=True)
    return Uses(sum(words), sum(uses, Counter[int]()), sum(too_long))


def measured(tokenizer: Tokenizer, total: Uses) -> Files:
    """The same files, with these rates in info.json."""
    words, uses, too_long = total
    by_token = {tokenizer.tokens[id]: count for id, count in uses.items()}
    note = (
        f"Whisper takes {whisper.MOST_LABELS} labels, and training fails on "
        f"{counted(too_long, 'transcript')} with more; 'asrbatch report OUT --suspects FILE' "
        "lists such utterances, for --exclude"
    )
    info = tokenizer.info | rates(by_token, words, tokenizer.library.unknown)
    info["notes"] = [note] if too_long else []
    return tokenizer.files | {INFO: encode_info(info)}
