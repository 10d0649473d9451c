"""The characters of a corpus's transcripts. Rare ones are often typing or encoding faults."""

import sys
from typing import NamedTuple

import numpy as np
import pyarrow as pa

_BATCH_ROWS = 1 << 15


class Character(NamedTuple):
    text: str
    uses: int
    row: int  # of the first transcript that has it


def count_characters(texts: pa.ChunkedArray) -> list[Character]:
    """Rarest first."""
    counts, first_rows = np.zeros(sys.maxunicode + 1, np.int64), {}
    for start in range(0, len(texts), _BATCH_ROWS):
        batch = texts[start : start + _BATCH_ROWS].fill_null("").to_pylist()
        joined, ends = "".join(batch), np.cumsum(list(map(len, batch)))
        found = np.bincount(np.frombuffer(joined.encode("utf-32-le"), "<u4"))
        for code in np.flatnonzero((found > 0) & (counts[: len(found)] == 0)).tolist():
            first_rows[code] = start + int(ends.searchsorted(joined.index(chr(code)), "right"))
        counts[: len(found)] += found
    codes = sorted(first_rows, key=lambda code: (counts[code], code))
    return [Character(chr(code), int(counts[code]), first_rows[code]) for code in codes]
