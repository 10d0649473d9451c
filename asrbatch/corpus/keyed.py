"""Lines that start with an id, as in Kaldi's files and in lists of transcripts."""

from dataclasses import dataclass

import pyarrow.compute as pc

from asrbatch.corpus.arrays import flags, keep
from asrbatch.corpus.batching import Column, rowwise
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
        keys = rowwise(pc.utf8_trim_whitespace, keys)
        values = rowwise(pc.utf8_ltrim_whitespace, values)
    if pc.any(comments := rowwise(pc.equal, keys, "#")).as_py():
        kept = pc.invert(comments)
        keys, values, origin = keep(keys, kept), keep(values, kept), origin[flags(kept)]
    if values.null_count:
        values = rowwise(pc.fill_null, values, "")
    return Keyed(nfc(keys), values, origin)
