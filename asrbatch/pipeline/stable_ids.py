"""Keeps stored utterances' ids where a corpus makes its ids from file names.

Such an id depends on the other files: `000` becomes `w1/000.wav` once `w2/000.wav` is listed.
"""

from collections import defaultdict
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from asrbatch import files
from asrbatch.corpus.arrays import concat, flags, keep, with_column
from asrbatch.corpus.batching import Column, rowwise
from asrbatch.corpus.matching import is_among, positions, take
from asrbatch.corpus.paths import stems
from asrbatch.pipeline.changes import read_previous_index
from asrbatch.pipeline.utterances import sorted_by_id, without_speed_prefix
from asrbatch.store.generation import Generation

_SPAN = ["start", "end", "channel"]


class _Utterance(NamedTuple):
    id: str
    path: tuple[str, ...]  # the file's name, then its folders outwards
    span: tuple[float, ...]


def keep_stored_ids(corpus: pa.Table, previous: Generation | None) -> pa.Table:
    """The corpus, with each stored utterance under the id that it has in the OUT."""
    if not pc.any(corpus["id_from_path"]).as_py():
        return corpus
    held = read_previous_index(previous, ["id", "audio", "container", "member", "speed"])
    if held is None:
        return corpus
    ids = without_speed_prefix(held)
    audio, listed_audio = _paths(held, "audio", "container"), _paths(corpus, "audio")
    under_id = take(listed_audio, positions(ids, corpus["id"]))
    unsettled = flags(under_id.is_null()) & flags(audio.is_valid())
    if (elsewhere := flags(rowwise(pc.not_equal, under_id, audio))).any():  # moved, or another file
        unsettled |= elsewhere & is_among(audio, listed_audio)
    if not unsettled.any():
        return corpus

    contested = stems(keep(audio, unsettled))
    is_contested = is_among(stems(listed_audio), contested) & flags(corpus["id_from_path"])
    if not is_contested.any() or (spans := read_previous_index(previous, _SPAN)) is None:
        return corpus
    listed = _utterances(corpus["id"], listed_audio, corpus, is_contested)
    stored = _utterances(ids, audio, spans, is_among(stems(audio), contested))
    kept = _pair(set(stored), listed)
    taken = set(kept.values())
    ids = [kept.get(utterance) or _free_id(utterance, taken) for utterance in listed]
    if ids == [utterance.id for utterance in listed]:
        return corpus
    places = pa.array(np.cumsum(is_contested) - 1, mask=~is_contested)
    renamed = rowwise(pc.coalesce, pa.array(ids, pa.string()).take(places), corpus["id"])
    return sorted_by_id(with_column(corpus, "id", renamed))


def _paths(table: pa.Table, *names: str) -> Column:
    """Each recording's path, which for a member starts with its container."""
    given = [table[name] for name in names if table[name].null_count < len(table)]
    paths = rowwise(pc.coalesce, *given) if given[1:] else (given or [table[names[0]]])[0]
    if table["member"].null_count < len(table):
        paths, members = paths.cast(pa.string()), table["member"].cast(pa.string())
        paths = rowwise(pc.coalesce, concat(paths, "/", members), paths)
    return rowwise(pc.cast, paths, pa.string())


def _utterances(
    ids: Column, paths: Column, spans: pa.Table, chosen: np.ndarray
) -> list[_Utterance]:
    columns = ids, paths, *(spans[name] for name in _SPAN)
    rows = zip(*(keep(column, chosen).to_pylist() for column in columns), strict=True)
    return [
        _Utterance(id, tuple(files.without_secrets(audio).split("/")[::-1]), tuple(span))
        for id, audio, *span in rows
    ]


def _pair(held: set[_Utterance], listed: list[_Utterance]) -> dict[_Utterance, str]:
    """Stored ids for listed utterances. The longest common end of two paths makes a pair, so that
    a corpus may also have moved; but it must cover the folders that the id names."""
    kept: dict[_Utterance, str] = {}
    for depth in range(max((len(utterance.path) for utterance in listed), default=0), 0, -1):
        groups: dict[tuple, tuple[list, list]] = defaultdict(lambda: ([], []))
        for side, utterances in enumerate([held, (u for u in listed if u not in kept)]):
            for utterance in utterances:
                groups[utterance.path[:depth], utterance.span][side].append(utterance)
        for stored, candidates in groups.values():
            if len(stored) == len(candidates) == 1 and stored[0].id.count("/") < depth:
                kept[candidates[0]] = stored[0].id
                held.remove(stored[0])
    return kept


def _free_id(utterance: _Utterance, taken: set[str]) -> str:
    """Its own, or else as much of its path as makes it new."""
    id, depth = utterance.id, 1
    while id in taken and depth < len(utterance.path):
        depth += 1
        id = "/".join(utterance.path[:depth][::-1])
    taken.add(id)
    return id
