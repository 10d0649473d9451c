"""Columns of paths: their names, their stems, and the ids that come of them."""

import os
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from asrbatch import files
from asrbatch.corpus.arrays import change_where, cut, flags, holds, in_python, keep, replace
from asrbatch.corpus.batching import Column, map_batches, rowwise, whole
from asrbatch.corpus.matching import (
    extremes,
    is_first,
    numbered,
    positions,
    repeated,
    take,
    unambiguous,
    unpaired,
)
from asrbatch.corpus.suffixes import AUDIO_SUFFIX
from asrbatch.corpus.text import nfc

_LOCAL_SAMPLE, _REMOTE_SAMPLE = 200, 6


def parent(location: str) -> str:
    return location.rpartition("/")[0] or "/"


def file_name(location: str) -> str:
    """The last part of a location, without a URL's query."""
    return files.without_query(location).rpartition("/")[2]


def forward_slashes(paths: Column) -> Column:
    turn = partial(pc.replace_substring, pattern="\\", replacement="/")
    return change_where(paths, r"\\", turn, holds(b"\\"))


def sample_of(column: Column, mask: Column, near: str) -> list[str]:
    """Some of the rows in `mask`, evenly spread; few if `near` is remote."""
    rows = np.flatnonzero(flags(mask))
    size = min(len(rows), _REMOTE_SAMPLE if files.is_url(near) else _LOCAL_SAMPLE)
    chosen = rows[np.linspace(0, len(rows) - 1, size).astype(int)]
    return list(dict.fromkeys(take(column, chosen).to_pylist()))


def any_exists(paths: Column) -> bool:
    known = keep(paths, paths.is_valid())
    near = known[0].as_py() if len(known) else "/"
    return any(map(files.exists, sample_of(known, known.is_valid(), near)))


def stems(paths: Column) -> Column:
    """File names without folder or suffix, in NFC."""

    def cut_names(batch: pa.Array) -> pa.Array:
        before, name = cut(_without_queries(batch), "/", last=True)
        name = pc.coalesce(name, before) if name.null_count else name
        return whole(nfc(cut(name, ".", last=True)[0]))

    return map_batches(paths, cut_names)


def _without_queries(paths: Column) -> Column:
    return change_where(paths, r"://.*\?", in_python(files.without_query), holds(b"?"))


def ids_from_paths(paths: Column) -> Column:
    """Each file's stem, or where different files share one, the path below their common folder."""
    ids = stems(paths)
    if not repeated(ids).any():
        return ids
    numbers = numbered(paths)
    paths, ids = (keep(column, is_first(numbers)) for column in (paths, ids))
    paths = _without_queries(paths)
    paths = change_where(paths, r"://.*@", in_python(files.without_secrets), holds(b"@"))
    root = os.path.commonprefix(extremes(paths)).rpartition("/")[0]

    def choose(clashes: np.ndarray, paths: Column, ids: Column) -> Column:
        below = pc.utf8_slice_codeunits(paths, len(files.without_secrets(root).rstrip("/")) + 1)
        below = pc.replace_substring_regex(below, r"\?[^/]*=.*", "")  # wget saves it in the name
        return pc.if_else(clashes, below, ids)

    return take(rowwise(choose, repeated(ids), paths, ids), numbers)


def match_names(names: Column, among: Column) -> pa.Array:
    """Each name's row in `among`, or null.

    Names that are left over on both sides also match in another case, with or without an audio
    suffix, and without the number that VCTK gives to its microphones.
    """

    def loose(column: Column) -> Column:
        ending = rf"(_mic\d)?{AUDIO_SUFFIX}$|_mic\d$"
        return map_batches(column, lambda some: replace(pc.utf8_lower(some), ending, ""))

    found = whole(positions(names, among))
    if not found.null_count or not (spare := unpaired(found, len(among))).true_count:
        return found
    lone = pc.is_null(found)
    hits = whole(positions(loose(keep(names, lone)), unambiguous(loose(keep(among, spare)))))
    return pc.replace_with_mask(found, lone, pc.indices_nonzero(spare).take(hits).cast(found.type))
