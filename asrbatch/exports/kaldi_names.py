"""Utterance and speaker ids that a Kaldi data directory accepts.

Ids hold no white space, and sorting utterances by id must also sort them by speaker. Ids that
obey this stay as they are.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from asrbatch.errors import AsrbatchError

_UNPRINTABLE = r"\p{Z}\p{Cc}"
# Each sorts before more characters than the last, so that speaker "a" stays before "a-b" or "a+b".
_SEPARATORS = "-+!"
_ROWS_AT_ONCE = 1 << 14


class KaldiNames(NamedTuple):
    utterances: pa.Array
    speakers: pa.Array
    order: np.ndarray  # the rows, in Kaldi's order


def kaldi_names(ids: pa.Array, speakers: pa.Array) -> KaldiNames:
    """An utterance without a speaker is its own, as Kaldi advises."""
    ids = without_spaces(ids)
    speakers = without_spaces(pc.if_else(pc.equal(speakers, ""), None, speakers))
    if speakers.null_count == len(speakers):
        speakers = ids
    elif speakers.null_count:
        own = distinct(ids.filter(speakers.is_null()).to_pylist(), pc.unique(speakers).to_pylist())
        speakers = pc.replace_with_mask(speakers, speakers.is_null(), pa.array(own, speakers.type))
    if names := _if_ordered(ids, speakers):
        return names
    for separator in _SEPARATORS:
        if names := _if_ordered(_prefixed(ids, speakers, separator), speakers):
            return names
    raise AsrbatchError("speakers' names cannot be put in Kaldi's order; remove any ! from them")


def distinct(names: Iterable[str], taken: Iterable[str] = ()) -> list[str]:
    """`names`, with a number after each one that is in use already."""
    used, counts, result = set(taken), dict[str, int](), []
    for name in names:
        candidate = name
        while candidate in used:
            counts[name] = counts.get(name, 1) + 1
            candidate = f"{name}_{counts[name]}"
        used.add(candidate)
        result.append(candidate)
    return result


def made_distinct(names: pa.Array) -> pa.Array:
    if pc.count_distinct(names).as_py() == len(names):
        return names
    return pa.array(distinct(names.to_pylist()), names.type)


def without_spaces(names: pa.Array) -> pa.Array:
    """Names that differed still differ."""
    spaced = pc.match_substring_regex(names, f"[{_UNPRINTABLE}]")
    if not pc.any(spaced).as_py():
        return names
    old = pc.unique(names.filter(spaced))
    new = pc.replace_substring_regex(old, f"[{_UNPRINTABLE}]", "_").to_pylist()
    new = pa.array(distinct(new, pc.unique(names).to_pylist()), names.type)
    return pc.coalesce(new.take(pc.index_in(names, old)), names)


def _prefixed(ids: pa.Array, speakers: pa.Array, separator: str) -> pa.Array:
    def prefixed(name: str, speaker: str) -> str:
        if name == speaker or name.startswith(speaker + separator):
            return name
        if name.startswith("sp") and speaker.startswith(copy := name.partition("-")[0] + "-"):
            name = name.removeprefix(copy)  # as in sp0.9-SPEAKER-ID
        return speaker + separator + name

    batches = pa.table([ids, speakers], ["id", "speaker"]).to_batches(_ROWS_AT_ONCE)
    pieces = (map(prefixed, *batch.to_pydict().values()) for batch in batches)
    return made_distinct(pa.concat_arrays([pa.array(piece, ids.type) for piece in pieces]))


def _if_ordered(ids: pa.Array, speakers: pa.Array) -> KaldiNames | None:
    order = pc.sort_indices(ids).to_numpy()
    in_order = speakers.take(order)
    if pc.any(pc.less(in_order[1:], in_order[:-1])).as_py():
        return None
    return KaldiNames(ids, speakers, order)
