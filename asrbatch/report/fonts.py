"""Finds fonts for users' text, and spells out what no installed font can draw."""

import unicodedata
from collections.abc import Iterator
from contextlib import suppress

import matplotlib
from matplotlib import font_manager
from matplotlib.ft2font import FT2Font

_BASE = "DejaVu Sans"  # comes with matplotlib
_PREFERRED = ("Noto Sans CJK", "Noto Sans KR", "NanumGothic", "Apple SD Gothic", "Malgun Gothic")


def choose_fonts(text: str) -> tuple[list[str], set[str]]:
    """Font families that draw `text` between them, and the characters that none of them has."""
    base = font_manager.findfont(font_manager.FontProperties(family=[_BASE]))
    families, missing = [_BASE], _lacking(base, set(filter(str.isprintable, text)))
    for font in _installed() if missing else ():
        if (rest := _lacking(font.fname, missing)) != missing:
            families.append(font.name)
            if not (missing := rest):
                break
    return families, missing


def _lacking(path: str, characters: set[str]) -> set[str]:
    try:
        font = FT2Font(str(path))
    except (OSError, RuntimeError):  # removed since matplotlib listed it
        return characters
    return {character for character in characters if not font.get_char_index(ord(character))}


def _installed() -> Iterator[font_manager.FontEntry]:
    """The system's regular fonts, with the preferred ones first."""
    manager = font_manager.fontManager
    # Matplotlib lists the fonts once, and never notices those installed later.
    for path in set(font_manager.findSystemFonts()) - {font.fname for font in manager.ttflist}:
        with suppress(OSError, RuntimeError):
            manager.addfont(path)
    for font in sorted(manager.ttflist, key=lambda f: (not f.name.startswith(_PREFERRED), f.name)):
        # A font of last resort draws a box for every character.
        unusable = font.fname.startswith(matplotlib.get_data_path()) or "Resort" in font.name
        if not unusable and font.style == "normal" and font.weight == 400:
            yield font


def spell_out(text: str, missing: set[str]) -> str:
    """Missing Hangul in Latin letters; anything else that cannot be seen as its code point."""
    return "".join(_spelled(c) if c in missing or not c.isprintable() else c for c in text)


def _spelled(character: str) -> str:
    _, hangul, sound = unicodedata.name(character, "").partition("HANGUL SYLLABLE ")
    return sound.lower() if hangul else f"<U+{ord(character):04X}>"
