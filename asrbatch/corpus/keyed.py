"""Lines that start with an id, as in Kaldi's files and in lists of transcripts."""

from dataclasses import dataclass

import pyarrow.compute as pc

from asrbatch.corpus.arrays import Column, flags
from asrbatch.corpus.lines import Lines, read_lines
from asrbatch.corpus.origin import Origin
from asrbatch.corpus.text import nfc


@dataclass
class Keyed:
    keys: Column
    values: Column  # empty where the id stands alone
    origin: Origin


def read_keyed(location: str, encoding: str) -> Keyed:
    return to_keyed(read_lines([location], encoding))


def to_keyed(lines: Lines, separator: str | None = None) -> Keyed:
    """Lines cut at `separator`, or else at white space, without comments."""
    (keys, values), origin = lines.cut(separator), lines.origin
    if separator:
        keys, values = pc.utf8_trim_whitespace(keys), pc.utf8_ltrim_whitespace(values)
    if pc.any(comments := pc.equal(keys, "#")).as_py():
        kept = pc.invert(comments)
        keys, values, origin = keys.filter(kept), values.filter(kept), origin[flags(kept)]
    return Keyed(nfc(keys), values.fill_null("") if values.null_count else values, origin)
