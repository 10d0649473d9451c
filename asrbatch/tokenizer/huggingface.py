"""Writes tokenizer.json, which tokenizers 0.22 to 1.x load, and its config for transformers.

Symbols and markers are ordinary entries, cut out by the pre-tokenizer. As `added_tokens` they
would restart the word after them, and the ids would differ from SentencePiece's.
"""

import json
import unicodedata
from typing import Any

from asrbatch.tokenizer.options import TokenizerOptions
from asrbatch.tokenizer.text import (
    BOUNDARY,
    CONTINUATION,
    UNKNOWN,
    UNKNOWN_CHARACTER,
    WHITE_SPACE,
    WORD_START,
    any_of,
)
from asrbatch.tokenizer.vocabulary import Learned

Step = dict[str, Any]
MAX_WORDPIECE_WORD = 1000  # Longer words are unknown: 0.23's longest match takes cubic time.
_NEVER = -10_000.0  # a unigram score that any spelling in known characters beats
_DROP_FIRST_SPACE: list[Step] = [
    {"type": "Fuse"},
    {"type": "Strip", "content": " ", "start": 1, "stop": 0},
]
_METASPACE = {
    "type": "Metaspace",
    "replacement": WORD_START,
    "prepend_scheme": "always",
    "split": True,
}
# The usual spellings of the symbols that transformers has a name for, the likeliest first.
_ROLES = {
    "pad_token": ("<pad>", "[pad]", "<blank>", "<blk>"),  # its CTC models take this as the blank
    "bos_token": ("<s>", "<bos>", "<sos>", "[bos]", "<sos/eos>"),
    "eos_token": ("</s>", "<eos>", "[eos]", "<sos/eos>"),
    "mask_token": ("<mask>", "[mask]"),
    "cls_token": ("<cls>", "[cls]"),
    "sep_token": ("<sep>", "[sep]"),
}


def to_config(options: TokenizerOptions) -> bytes:
    """tokenizer_config.json, with which AutoTokenizer loads the folder."""
    reserved, named = {symbol.lower(): symbol for symbol in options.controls}, {}
    for role, spellings in _ROLES.items():
        if found := [reserved[spelling] for spelling in spellings if spelling in reserved]:
            named[role] = found[0]
    config = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "unk_token": UNKNOWN,
        **named,
        "additional_special_tokens": [s for s in options.controls if s not in named.values()],
        "split_special_tokens": True,  # or a symbol spelled in the text would get other ids
        "clean_up_tokenization_spaces": False,
        "model_input_names": ["input_ids", "attention_mask"],
    }
    return json.dumps(config, ensure_ascii=False, indent=1).encode() + b"\n"


def to_json(tokens: list[str], learned: Learned, options: TokenizerOptions) -> bytes:
    steps = _wordpiece_steps if options.algorithm == "wordpiece" else _metaspace_steps
    normalizers, splitters, decoders = steps(learned, options)
    normalizers = [*_cleaning(options), *normalizers]
    if options.controls:
        decoders.insert(0, _replace(f"^(?:{any_of(options.controls)})$", ""))
    document: Step = {
        "version": "1.0",
        "truncation": None,
        "padding": None,
        "added_tokens": [],
        "normalizer": _sequence("normalizers", normalizers),
        "pre_tokenizer": _sequence("pretokenizers", splitters),
        "post_processor": None,
        "decoder": _sequence("decoders", decoders),
        "model": _model(tokens, learned, options),
    }
    return json.dumps(document, ensure_ascii=False, check_circular=False).encode() + b"\n"


def _sequence(name: str, steps: list[Step]) -> Step:
    return {"type": "Sequence", name: steps} if len(steps) > 1 else steps[0]


def _replace(pattern: str, content: str, kind: str = "Regex") -> Step:
    return {"type": "Replace", "pattern": {kind: pattern}, "content": content}


def _split(pattern: str, behavior: str) -> Step:
    return {"type": "Split", "pattern": {"Regex": pattern}, "behavior": behavior, "invert": False}


def _cleaning(options: TokenizerOptions) -> list[Step]:
    """`text.normalize`, and a typed <unk> as the unknown token."""
    spaces = "".join(f"\\x{{{ord(space):x}}}" for space in WHITE_SPACE if space != " ")
    return [
        {"type": "NFD" if options.algorithm == "jamo" else "NFC"},
        _replace(f"[{spaces}]", " "),
        _replace("  +", " "),
        {"type": "Strip", "strip_left": True, "strip_right": True},
        _replace(UNKNOWN, UNKNOWN_CHARACTER, "String"),
    ]


def _metaspace_steps(learned: Learned, options: TokenizerOptions) -> tuple[list[Step], ...]:
    normalizers, splitters = [], [_METASPACE]
    decoders = [_replace(WORD_START, " ", "String"), *_DROP_FIRST_SPACE]
    markers = any_of(options.whole)
    if options.algorithm == "word":
        # A marker or <unk> stands for a whole word, with its space.
        decoders.insert(0, _replace(f"^(?=(?:{any_of([UNKNOWN, *options.whole])})$)", " "))
        if markers:
            splitters.append(_split(f"^{WORD_START}(?=(?:{markers})$)", "Removed"))
    elif markers:
        if options.algorithm == "jamo":
            for marker in sorted(options.whole, key=len, reverse=True):
                normalizers.append(_replace(unicodedata.normalize("NFD", marker), marker, "String"))
        splitters.append(_split(markers, "Isolated"))
    if options.algorithm == "morpheme":
        splitters.append(_split(UNKNOWN_CHARACTER, "Isolated"))
    if options.uses_morphemes:
        splitters.append(_split(BOUNDARY, "Removed"))
    # Unigram can match any entry, and BPE any that follows a marker. Keep reserved ones out.
    known = set(learned.tokens)
    for symbol in options.controls if options.algorithm not in ("word", "morpheme") else ():
        hidden = "".join(c if c in known else UNKNOWN_CHARACTER for c in symbol)
        if hidden != symbol:
            normalizers.append(_replace(symbol, hidden, "String"))
        elif markers and options.algorithm != "unigram":
            cut = _first_token_length(symbol, learned.merges or [])
            head, tail = any_of([symbol[:cut]]), any_of([symbol[cut:]])
            splitters.append(_split(f"^{head}(?={tail}$)", "Isolated"))
    return normalizers, splitters, decoders


def _first_token_length(text: str, merges: list[tuple[str, str]]) -> int:
    spaced = "".join(f" {character} " for character in text)
    for left, right in merges:
        spaced = spaced.replace(f" {left}  {right} ", f" {left}{right} ")
    return len(spaced.split()[0])


def _wordpiece_steps(learned: Learned, options: TokenizerOptions) -> tuple[list[Step], ...]:
    """A later part of a word reaches the model as a word that starts with ##."""
    # Placeholders keep a short marker from matching inside a longer one.
    markers = sorted(options.whole, key=len, reverse=True)
    stand_ins = {marker: f"{BOUNDARY}{chr(0x100000 + n)}" for n, marker in enumerate(markers)}
    normalizers = [_replace(old, new, "String") for old, new in stand_ins.items()]
    for symbol in options.controls:
        normalizers.append(_replace(symbol, symbol[0] + BOUNDARY + symbol[1:], "String"))
    for marker, stand_in in stand_ins.items():
        normalizers.append(_replace(stand_in, BOUNDARY + marker + BOUNDARY, "String"))
    known = set(learned.tokens)
    if WORD_START in known:
        inner = [token[2] for token in known if len(token) == 3 and token[:2] == CONTINUATION]
        starts = any_of([CONTINUATION, *(c for c in inner if c not in known)])
        normalizers.append(_replace(f"(?<![^ ])(?={starts})", WORD_START))
    if markers or options.controls or options.uses_morphemes:
        normalizers += [
            _replace(f"{BOUNDARY}+", BOUNDARY),
            _replace(f"^{BOUNDARY}|{BOUNDARY}$", ""),
            _replace(f"{BOUNDARY}? {BOUNDARY}|{BOUNDARY} ", " "),
            _replace(BOUNDARY, f" {CONTINUATION}", "String"),
        ]
    decoders = [
        {"type": "WordPiece", "prefix": CONTINUATION, "cleanup": False},
        _replace(WORD_START, "", "String"),
    ]
    if options.controls:  # Each leaves the space that stood before it.
        decoders += [{"type": "Fuse"}, _replace("^ +| +$", ""), _replace("  +", " ")]
    return normalizers, [{"type": "WhitespaceSplit"}], decoders


def _model(tokens: list[str], learned: Learned, options: TokenizerOptions) -> Step:
    if options.algorithm == "unigram":
        assert learned.scores is not None
        scores = dict(zip(learned.tokens, learned.scores, strict=True))
        scores |= dict.fromkeys(options.whole, 0.0)
        return {
            "type": "Unigram",
            "unk_id": tokens.index(UNKNOWN),
            "vocab": [(token, scores.get(token, _NEVER)) for token in tokens],
            "byte_fallback": False,
        }
    ids = {"unk_token": UNKNOWN, "vocab": dict(zip(tokens, range(len(tokens)), strict=True))}
    if options.algorithm in ("word", "morpheme"):
        return {"type": "WordLevel", **ids}
    if options.algorithm == "wordpiece":
        return {
            "type": "WordPiece",
            "continuing_subword_prefix": CONTINUATION,
            "max_input_chars_per_word": MAX_WORDPIECE_WORD,
            **ids,
        }
    return {
        "type": "BPE",
        "dropout": None,
        "continuing_subword_prefix": None,
        "end_of_word_suffix": None,
        "fuse_unk": True,
        "byte_fallback": False,
        "ignore_merges": bool(options.whole),  # No merge leads to a marker.
        **ids,
        "merges": learned.merges or [],
    }
