"""The one meaning of normalised text, which training, both model files and the codec share."""

import re
import unicodedata
from collections.abc import Iterable

UNKNOWN = "<unk>"
WORD_START = "▁"
CONTINUATION = "##"

# What `str.split` splits on. A typed ▁ counts too, since no decoder could tell the two apart.
WHITE_SPACE = (
    "\t\n\v\f\r\x1c\x1d\x1e\x1f \x85\xa0\u1680\u2000\u2001\u2002\u2003\u2004\u2005\u2006\u2007"
    f"\u2008\u2009\u200a\u2028\u2029\u202f\u205f\u3000{WORD_START}"
)

# Two noncharacters, which Unicode reserves for a program's internal use.
UNKNOWN_CHARACTER = "\ufdd0"  # in no alphabet, so every library encodes it as <unk>
BOUNDARY = "\ufdd1"  # inside a word, where no token may cross


def normalize(text: str) -> str:
    """NFC, with one space between words."""
    return " ".join(unicodedata.normalize("NFC", text).replace(WORD_START, " ").split())


def may_change(character: str) -> bool:
    """Whether `normalize` can alter a word because it holds this character."""
    return (
        character in WHITE_SPACE
        or unicodedata.category(character).startswith("M")
        or "\u1161" <= character <= "\u11c2"  # vowel and final jamo, which join a syllable
        or not unicodedata.is_normalized("NFC", character)
    )


def any_of(strings: Iterable[str]) -> str:
    """A regular expression, for Python and tokenizers alike, that prefers the longest string."""
    ordered = sorted(strings, key=lambda string: (-len(string), string))
    # tokenizers 0.23 tries alternatives one by one, and an alphabet may have thousands.
    letters = "".join(one for one in ordered if len(one) == 1 and not one.isascii())
    others = (one for one in ordered if len(one) != 1 or one.isascii())
    escaped = [re.sub(r"[\\^$.|?*+()\[\]{}]", r"\\\g<0>", string) for string in others]
    return "|".join(escaped + [f"[{letters}]"] * bool(letters))
