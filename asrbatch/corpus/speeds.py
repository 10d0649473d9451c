"""Refuses an OUT's speed copies as a corpus: they name the original's audio, at speed 1."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from asrbatch.corpus.arrays import flags, matches
from asrbatch.corpus.batching import Column
from asrbatch.corpus.matching import repeated
from asrbatch.corpus.origin import Place
from asrbatch.errors import AsrbatchError

_PREFIX = r"^sp(0\.\d+|1\.\d+|2)-"


def refuse_false_copies(columns: dict[str, Column], place: Place) -> None:
    if len(rows := np.flatnonzero(_copies(columns))):
        raise AsrbatchError(
            f"{place(rows[0])} is a speed copy that names its original's audio, and would be read "
            "at speed 1; keep only the rows at speed 1, and make the copies with --speed"
        )


def _copies(columns: dict[str, Column]) -> np.ndarray:
    if "speed" in columns:
        return flags(pc.not_equal(columns["speed"].fill_null(1.0), 1.0))
    # Without its speed, a copy shows by sharing its name and its audio with another row.
    ids = columns.get("id")
    if ids is None or "audio" not in columns or not pc.any(pc.starts_with(ids, "sp")).as_py():
        return np.zeros(0, bool)
    same = [pc.replace_substring_regex(ids, _PREFIX, ""), columns["audio"]]
    same += [columns[name].cast(pa.string()) for name in ("start", "channel") if name in columns]
    keys = pc.binary_join_element_wise(*same, "\0", null_handling="replace")
    named = flags(pc.is_valid(columns["audio"]))
    return flags(matches(ids.fill_null(""), _PREFIX)) & named & repeated(keys)
