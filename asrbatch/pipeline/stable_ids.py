"""Keeps stored utterances' ids where a corpus makes its ids from file names.

Such an id depends on the other files: `000` becomes `w1/000.wav` once `w2/000.wav` is listed.
"""

from collections import defaultdict
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from asrbatch import files
from asrbatch.corpus.arrays import concat, flags, positions, whole
from asrbatch.corpus.paths import stems
from asrbatch.pipeline.changes import read_held
from asrbatch.pipeline.utterances import without_speed_prefix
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
    held = read_held(previous, ["id", "audio", "container", "member", "speed", *_SPAN])
    if held is None:
        return corpus
    held = held.set_column(0, "id", without_speed_prefix(held))
    held = _with_paths(held, pc.coalesce(held["audio"], held["container"]))
    held = held.filter(held["audio"].is_valid())
    original, corpus, audio = corpus, _with_paths(corpus, corpus["audio"]), held["audio"]
    listed_audio = corpus["audio"].take(positions(held["id"], corpus["id"]))
    unsettled = listed_audio.is_null().to_numpy()
    if (elsewhere := flags(pc.not_equal(listed_audio, audio))).any():  # moved, or another file
        unsettled |= elsewhere & flags(pc.is_in(audio, whole(corpus["audio"])))
    if not unsettled.any():
        return original

    contested = pc.unique(stems(audio.filter(unsettled)))
    is_contested = pc.is_in(stems(corpus["audio"]), contested)
    rows = np.flatnonzero(flags(pc.and_(is_contested, corpus["id_from_path"])))
    listed = _utterances(corpus.take(rows))
    kept = _pair(set(_utterances(held.filter(pc.is_in(stems(audio), contested)))), listed)
    taken = set(kept.values())
    ids = [kept.get(utterance) or _free_id(utterance, taken) for utterance in listed]
    if ids == [utterance.id for utterance in listed]:
        return original
    mask = np.zeros(len(corpus), bool)
    mask[rows] = True
    renamed = pc.replace_with_mask(whole(corpus["id"]), pa.array(mask), pa.array(ids, pa.string()))
    return original.set_column(corpus.schema.get_field_index("id"), "id", renamed).sort_by("id")


def _with_paths(table: pa.Table, locations: pa.ChunkedArray) -> pa.Table:
    """`audio` becomes each recording's path, which for a member starts with its container."""
    paths = locations.cast(pa.string())
    if table["member"].null_count < len(table):
        paths = pc.coalesce(concat(paths, "/", table["member"].cast(pa.string())), paths)
    return table.set_column(table.schema.get_field_index("audio"), "audio", paths)


def _utterances(table: pa.Table) -> list[_Utterance]:
    rows = zip(*(table[name].to_pylist() for name in ("id", "audio", *_SPAN)), strict=True)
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
