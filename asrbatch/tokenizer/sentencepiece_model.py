"""Writes tokenizer.model, a ModelProto of SentencePiece's sentencepiece_model.proto.

The few fields are encoded here, as importing protobuf takes longer than training on 10 MB.
"""

import pkgutil
import struct
from functools import cache

from asrbatch.tokenizer.options import TokenizerOptions
from asrbatch.tokenizer.text import UNKNOWN
from asrbatch.tokenizer.vocabulary import Learned

_NORMAL, _UNKNOWN, _CONTROL, _USER_DEFINED = 1, 2, 3, 4
_MODEL_TYPES = {"unigram": 1, "bpe": 2}
_SCORE_AND_TYPE = struct.Struct("<BfBB")  # fields 2 and 3 of a piece, each after its tag


def to_model(tokens: list[str], learned: Learned, options: TokenizerOptions) -> bytes:
    # Its BPE has no merge list: the piece with the best score is formed first.
    ranks = range(0, -len(learned.tokens), -1)
    scores = dict(zip(learned.tokens, learned.scores or ranks, strict=True))
    types = dict.fromkeys(options.controls, _CONTROL) | dict.fromkeys(options.whole, _USER_DEFINED)
    types[UNKNOWN] = _UNKNOWN
    pieces = [
        _piece_start(len(text := token.encode()))
        + text
        + _SCORE_AND_TYPE.pack(0x15, scores.get(token, 0), 0x18, types.get(token, _NORMAL))
        for token in tokens
    ]
    trainer = {
        3: _MODEL_TYPES[options.algorithm],
        4: len(tokens),
        40: tokens.index(UNKNOWN),
        **{
            number: tokens.index(symbol) if symbol in options.controls else -1
            for number, symbol in ((41, "<s>"), (42, "</s>"), (43, "<pad>"))
        },
    }
    settings = [_varint(number << 3) + _varint(value) for number, value in trainer.items()]
    settings.append(_field(44, UNKNOWN.encode()))  # what the unknown piece decodes to
    # A NormalizerSpec that does what `text.normalize` does; tests/tokenizer/normalizer.py makes it.
    normalizer = pkgutil.get_data(__package__, "normalizer.bin") or b""
    return b"".join([*pieces, _field(2, b"".join(settings)), _field(3, normalizer)])


@cache
def _piece_start(size: int) -> bytes:
    """What precedes a token of `size` bytes. It is field 1 of a piece, which is field 1 too."""
    inner = _start(1, size)
    return _start(1, len(inner) + size + _SCORE_AND_TYPE.size) + inner


def _field(number: int, content: bytes) -> bytes:
    return _start(number, len(content)) + content


def _start(number: int, size: int) -> bytes:
    return _varint(number << 3 | 2) + _varint(size)


def _varint(value: int) -> bytes:
    value %= 1 << 64
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + _varint(value >> 7)
