"""Raw transcripts to the text that a tokenizer sees."""

import unicodedata
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from asrbatch.corpus.arrays import (
    beyond_ascii,
    change_where,
    flags,
    holds,
    in_python,
    matches,
    raw_bytes,
    replace,
)
from asrbatch.corpus.batching import Column, batches, map_batches, whole
from asrbatch.corpus.options import TextRule
from asrbatch.corpus.spill import collect
from asrbatch.errors import UsageError

# Characters that are not white space and that NFC leaves alone in any company. Rows of only these
# skip Python; Arrow's own normaliser takes eight times as long as this test.
_CASELESS = (
    r"\x{2010}-\x{2027}\x{3001}-\x{3029}\x{3041}-\x{3096}\x{30a1}-\x{30ff}\x{3131}-\x{318e}"
    r"\x{4e00}-\x{9fff}\x{ac00}-\x{d7a3}\x{ff01}-\x{ff20}"
)
STABLE = r"!-~\x{a1}-\x{2ff}\x{400}-\x{482}" + _CASELESS
_UNSTABLE = f"[^ {STABLE}]"
_LEADING_JAMO = r"[\x{1100}-\x{1112}]"
# What Python's str.split takes for white space, but for the space itself.
_OTHER_SPACE = (
    r"[\t-\r\x1c-\x1f\x85\xa0\x{1680}\x{2000}-\x{200a}\x{2028}\x{2029}\x{202f}\x{205f}\x{3000}]"
)
_NO_TEXT = r"[\x00\x{feff}]"  # padding and byte-order marks that a script copied into a field

_NOISE_TAGS = r"(^| )(?:[blonu]/ ?)+"
_TWO_SIDES = r"\(([^()]*)\)(?: ?/ ?)?\(([^()]*)\)"

# Punctuation that belongs to a word hides behind these while the rest is removed.
_HIDDEN = {"'": "\ufdd0", "’": "\ufdd1", ".": "\ufdd2", ",": "\ufdd3", ":": "\ufdd4"}


def _compose(rows: pa.Array, then: Callable[[pa.Array], pa.Array] = whole) -> pa.Array:
    """`then` gets the rows that may hold any character."""
    # Arrow takes decomposed Hangul outside Python's lock. Python has the last word, since
    # Arrow's older releases leave text decomposed.
    rows = change_where(rows, _LEADING_JAMO, partial(pc.utf8_normalize, form="NFC"))
    normalize = in_python(partial(unicodedata.normalize, "NFC"))
    return whole(change_where(rows, _UNSTABLE, lambda some: then(normalize(some))))


def nfc(column: Column) -> Column:
    return change_where(column, _UNSTABLE, _compose, beyond_ascii)


def tidy(column: Column) -> Column:
    """NFC, with single spaces between words."""

    def normalize_rows(rows: pa.Array) -> pa.Array:
        rows = change_where(
            rows, _NO_TEXT, lambda some: replace(some, _NO_TEXT, ""), holds(b"\0\xef")
        )
        return _compose(whole(rows), lambda some: replace(some, _OTHER_SPACE, " "))

    def tidy_batch(batch: pa.Array) -> pa.Array:
        if beyond_ascii(batch) and (mask := flags(matches(_foreign(batch), _UNSTABLE))).any():
            if mask.all():
                return _squeeze(normalize_rows(batch))
            batch = pc.replace_with_mask(batch, mask, normalize_rows(batch.filter(mask)))
        return _squeeze(batch)

    return map_batches(column, tidy_batch)


def _foreign(batch: pa.Array) -> pa.Array:
    """Rows without their printable ASCII, if that is most of them, which then match sooner."""
    filled = batch.fill_null("")
    data = raw_bytes(filled)
    if 8 * np.count_nonzero((sample := data[::1009]) > 126) > len(sample):
        return batch
    kept = np.flatnonzero(data - np.uint8(32) > 126 - 32)
    ends = np.cumsum(pc.binary_length(filled).to_numpy())
    offsets = np.append(0, np.searchsorted(kept, ends))
    return pa.LargeStringArray.from_buffers(len(batch), *map(pa.py_buffer, (offsets, data[kept])))


def _squeeze(batch: pa.Array) -> pa.Array:
    space = raw_bytes(batch) == ord(" ")
    if (space[1:] & space[:-1]).any():
        batch = replace(batch, "  +", " ")
    padded = pc.starts_with(batch, " ").true_count or pc.ends_with(batch, " ").true_count
    return pc.ascii_trim(batch, " ") if padded else batch


def apply_rules(raw: Column, rules: Sequence[TextRule]) -> Column:
    text = tidy(raw)
    for rule in rules:
        text = (
            tidy(_apply_function(text, rule)) if callable(rule) else map_batches(text, _RULES[rule])
        )
    return text


def _apply_function(text: Column, function: Callable[[str], str]) -> Column:
    """In this thread alone, since many taggers and normalisers are not thread-safe."""

    def checked(transcript: str) -> str:
        result = function(transcript)
        if not isinstance(result, str):
            raise UsageError(f"text_rule must return a string, but gave {result!r:.60}")
        return result

    changed = (change_where(batch, "", in_python(checked)) for batch in batches(text))
    return collect(map(whole, changed), text.type)


def _change_case(text: pa.Array, ascii_only: Callable, general: Callable[[str], str]) -> pa.Array:
    # Arrow maps single characters, which is wrong for ß and a final sigma.
    change = in_python(lambda row: unicodedata.normalize("NFC", general(row)))
    return whole(change_where(ascii_only(text), f"[^ -~{_CASELESS}]", change, beyond_ascii))


def _remove_punctuation(text: pa.Array) -> pa.Array:
    def hide(rows: pa.Array) -> pa.Array:
        present = raw_bytes(rows).tobytes()
        for mark, stand_in in _HIDDEN.items():
            if mark.encode() not in present:
                continue
            side = r"([\p{Latin}\p{Cyrillic}\p{Greek}])" if mark in "'’" else r"(\d)"
            for _ in range(2):  # matches cannot overlap, as those of 1.2.3 would
                rows = replace(rows, f"{side}[{mark}]{side}", rf"\1{stand_in}\2")
        return rows

    def reveal(rows: pa.Array) -> pa.Array:
        for mark, stand_in in _HIDDEN.items():
            rows = pc.replace_substring(rows, stand_in, "'" if mark == "’" else mark)
        return rows

    text = whole(change_where(text, r"\pL['’]\pL|\d[.,:]\d", hide))
    text = replace(text, r"""["'\p{Pi}\p{Pf}「」『』]+""", "")
    text = replace(text, r"[^\PP%&#@]+ ?", " ")
    return whole(tidy(change_where(text, r"[\x{fdd0}-\x{fdd4}]", reveal)))


def _choose_side(text: pa.Array, side: str) -> pa.Array:
    """Resolve KsponSpeech's `(spelling)/(pronunciation)`, and drop its noise tags and marks."""

    text = _replace_marked(text, b"/", _NOISE_TAGS, " ")
    text = _replace_marked(text, b"(", _TWO_SIDES, side)
    text = _replace_marked(text, b"/+*", r"([가-힣.,?!])(?:[blonu]/|[/+*]+)", r"\1")
    return _squeeze(_replace_marked(text, b"/+*", r"[/+*]+([.,?!]*(?: |$))", r"\1"))


def _replace_marked(text: pa.Array, marks: bytes, pattern: str, replacement: str) -> pa.Array:
    """Only rows that hold one of `marks` can match, and those are found many times as fast."""
    filled = text.fill_null("")
    data, ends = raw_bytes(filled), np.cumsum(pc.binary_length(filled).to_numpy())
    mask = np.zeros(len(text), bool)
    for mark in marks:
        mask[np.searchsorted(ends, np.flatnonzero(data == mark), "right")] = True
    if not mask.any():
        return text
    changed = pc.replace_substring_regex(text.filter(mask), pattern, replacement)
    return pc.replace_with_mask(text, mask, changed)


_RULES: dict[str, Callable[[pa.Array], pa.Array]] = {
    "lower": lambda text: _change_case(text, pc.ascii_lower, str.lower),
    "upper": lambda text: _change_case(text, pc.ascii_upper, str.upper),
    "no-punctuation": _remove_punctuation,
    "spelling": lambda text: _choose_side(text, r"\1"),
    "pronunciation": lambda text: _choose_side(text, r"\2"),
    "verbatim": lambda text: text,
}
