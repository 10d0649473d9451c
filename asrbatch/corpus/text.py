"""Raw transcripts to the text that a tokenizer sees."""

import unicodedata
from collections.abc import Callable, Sequence
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from asrbatch.corpus.arrays import Column, change_where, in_python, map_batches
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
    return change_where(column, f"[^ {STABLE}]", in_python(partial(unicodedata.normalize, "NFC")))


def tidy(column: Column) -> Column:
    """NFC, with single spaces between words."""
    change = in_python(lambda text: " ".join(unicodedata.normalize("NFC", text).split()))
    return change_where(column, f"[^ {STABLE}]|  |^ | $", change)


def apply_rules(raw: Column, rules: Sequence[TextRule]) -> Column:
    def apply(batch: pa.Array) -> pa.Array:
        text = tidy(batch)
        for rule in rules:
            text = tidy(_apply_function(text, rule) if callable(rule) else _RULES[rule](text))
        return text.chunk(0)

    return map_batches(raw, apply)


def _apply_function(text: Column, function: Callable[[str], str]) -> Column:
    def checked(transcript: str) -> str:
        result = function(transcript)
        if not isinstance(result, str):
            raise UsageError(f"text_rule must return a string, but gave {result!r:.60}")
        return result

    return change_where(text, "", in_python(checked))


def _change_case(text: Column, ascii_only: Callable, general: Callable[[str], str]) -> Column:
    # Arrow maps single characters, which is wrong for ß and a final sigma.
    return change_where(ascii_only(text), f"[^ -~{_CASELESS}]", in_python(general))


def _replace(text: Column, pattern: str, replacement: str) -> Column:
    return change_where(
        text, pattern, lambda rows: pc.replace_substring_regex(rows, pattern, replacement)
    )


def _squeeze(text: Column) -> Column:
    return pc.ascii_trim(_replace(text, "  +", " "), " ")


def _remove_punctuation(text: Column) -> Column:
    def around_words(rows: pa.Array) -> pa.Array:
        for mark, stand_in in _HIDDEN.items():
            side = r"([\p{Latin}\p{Cyrillic}\p{Greek}])" if mark in "'’" else r"(\d)"
            for _ in range(2):  # matches cannot overlap, as those of 1.2.3 would
                rows = _replace(rows, f"{side}[{mark}]{side}", rf"\1{stand_in}\2")
        return rows.chunk(0)

    text = change_where(text, r"\pL['’]\pL|\d[.,:]\d", around_words)
    text = _replace(text, r"""["'\p{Pi}\p{Pf}「」『』]+""", "")
    text = _replace(text, r"[^\PP%&#@]+ ?", " ")
    for mark, stand_in in _HIDDEN.items():
        text = _replace(text, stand_in, "'" if mark == "’" else mark)
    return _squeeze(text)


def _choose_side(text: Column, side: str) -> Column:
    """Resolve KsponSpeech's `(spelling)/(pronunciation)`, and drop its noise tags and marks."""
    text = _replace(_replace(text, _NOISE_TAGS, " "), _TWO_SIDES, side)
    text = _replace(text, r"([가-힣.,?!])(?:[blonu]/|[/+*]+)", r"\1")
    return _squeeze(_replace(text, r"[/+*]+([.,?!]*(?: |$))", r"\1"))


_RULES: dict[str, Callable[[Column], Column]] = {
    "lower": lambda text: _change_case(text, pc.ascii_lower, str.lower),
    "upper": lambda text: _change_case(text, pc.ascii_upper, str.upper),
    "no-punctuation": _remove_punctuation,
    "spelling": lambda text: _choose_side(text, r"\1"),
    "pronunciation": lambda text: _choose_side(text, r"\2"),
    "verbatim": lambda text: text,
}
