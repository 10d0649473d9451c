"""Raw transcripts to the text that a tokenizer sees."""

import unicodedata
from collections.abc import Callable, Sequence
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from asrbatch.corpus.arrays import (
    Column,
    batches,
    beyond_ascii,
    change_where,
    in_python,
    map_batches,
    raw_bytes,
    whole,
)
from asrbatch.corpus.options import TextRule
from asrbatch.errors import UsageError

# Characters that are not white space and that NFC leaves alone in any company. Rows of only these
# skip Python; Arrow's own normaliser takes eight times as long as this test.
_CASELESS = (
    r"\x{2010}-\x{2027}\x{3001}-\x{3029}\x{3041}-\x{3096}\x{30a1}-\x{30ff}\x{3131}-\x{318e}"
    r"\x{4e00}-\x{9fff}\x{ac00}-\x{d7a3}\x{ff01}-\x{ff20}"
)
STABLE = r"!-~\x{a1}-\x{2ff}\x{400}-\x{482}" + _CASELESS

_NOISE_TAGS = r"(^| )(?:[blonu]/ ?)+"
_TWO_SIDES = r"\(([^()]*)\)(?: ?/ ?)?\(([^()]*)\)"

# Punctuation that belongs to a word hides behind these while the rest is removed.
_HIDDEN = {"'": "\ufdd0", "’": "\ufdd1", ".": "\ufdd2", ",": "\ufdd3", ":": "\ufdd4"}


def nfc(column: Column) -> Column:
    compose = in_python(partial(unicodedata.normalize, "NFC"))
    return change_where(column, f"[^ {STABLE}]", compose, beyond_ascii)


def tidy(column: Column) -> Column:
    """NFC, with single spaces between words."""
    change = in_python(lambda text: " ".join(unicodedata.normalize("NFC", text).split()))
    column = change_where(column, f"[^ {STABLE}]", change, beyond_ascii)
    return map_batches(column, _squeeze)


def _squeeze(batch: pa.Array) -> pa.Array:
    space = raw_bytes(batch) == ord(" ")
    if (space[1:] & space[:-1]).any():
        batch = _replace(batch, "  +", " ")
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

    changed = [change_where(batch, "", in_python(checked)) for batch in batches(text)]
    return pa.chunked_array(map(whole, changed), text.type)


def _change_case(text: pa.Array, ascii_only: Callable, general: Callable[[str], str]) -> pa.Array:
    # Arrow maps single characters, which is wrong for ß and a final sigma.
    change = in_python(lambda row: unicodedata.normalize("NFC", general(row)))
    return whole(change_where(ascii_only(text), f"[^ -~{_CASELESS}]", change, beyond_ascii))


def _replace(text: pa.Array, pattern: str, replacement: str) -> pa.Array:
    replace = partial(pc.replace_substring_regex, pattern=pattern, replacement=replacement)
    return whole(change_where(text, pattern, replace))


def _remove_punctuation(text: pa.Array) -> pa.Array:
    def hide(rows: pa.Array) -> pa.Array:
        present = raw_bytes(rows).tobytes()
        for mark, stand_in in _HIDDEN.items():
            if mark.encode() not in present:
                continue
            side = r"([\p{Latin}\p{Cyrillic}\p{Greek}])" if mark in "'’" else r"(\d)"
            for _ in range(2):  # matches cannot overlap, as those of 1.2.3 would
                rows = _replace(rows, f"{side}[{mark}]{side}", rf"\1{stand_in}\2")
        return rows

    def reveal(rows: pa.Array) -> pa.Array:
        for mark, stand_in in _HIDDEN.items():
            rows = pc.replace_substring(rows, stand_in, "'" if mark == "’" else mark)
        return rows

    text = whole(change_where(text, r"\pL['’]\pL|\d[.,:]\d", hide))
    text = _replace(text, r"""["'\p{Pi}\p{Pf}「」『』]+""", "")
    text = _replace(text, r"[^\PP%&#@]+ ?", " ")
    return whole(tidy(change_where(text, r"[\x{fdd0}-\x{fdd4}]", reveal)))


def _choose_side(text: pa.Array, side: str) -> pa.Array:
    """Resolve KsponSpeech's `(spelling)/(pronunciation)`, and drop its noise tags and marks."""

    def resolve(rows: pa.Array) -> pa.Array:
        rows = _replace(_replace(rows, _NOISE_TAGS, " "), _TWO_SIDES, side)
        rows = _replace(rows, r"([가-힣.,?!])(?:[blonu]/|[/+*]+)", r"\1")
        return _squeeze(_replace(rows, r"[/+*]+([.,?!]*(?: |$))", r"\1"))

    return whole(change_where(text, r"[/+*(]", resolve))


_RULES: dict[str, Callable[[pa.Array], pa.Array]] = {
    "lower": lambda text: _change_case(text, pc.ascii_lower, str.lower),
    "upper": lambda text: _change_case(text, pc.ascii_upper, str.upper),
    "no-punctuation": _remove_punctuation,
    "spelling": lambda text: _choose_side(text, r"\1"),
    "pronunciation": lambda text: _choose_side(text, r"\2"),
    "verbatim": lambda text: text,
}
