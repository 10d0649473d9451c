"""Notices a recording that is listed twice through symbolic links."""

import os
from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from asrbatch.corpus.arrays import flags
from asrbatch.corpus.batching import Column
from asrbatch.corpus.paths import stems
from asrbatch.corpus.table import Listing


def skip_linked(listing: Listing, suspects: Column) -> None:
    """Of the rows that are one file, keep one: with a transcript if any has one, else the file.

    Only `suspects` are looked up. Links under different names to a file that is not listed
    itself are left alone, since that is done on purpose.
    """
    audio = listing.columns["audio"]
    rows = np.flatnonzero(flags(suspects))
    if not len(rows):
        return
    real_folder = cache(os.path.realpath)

    def real(path: str) -> str:
        folder, name = os.path.split(path)
        return os.path.realpath(path) if os.path.islink(path) else f"{real_folder(folder)}/{name}"

    paths = dict(zip(rows.tolist(), audio.take(rows).to_pylist(), strict=True))
    targets = {row: real(path) for row, path in paths.items() if path.startswith("/")}
    linked = [target for row, target in targets.items() if target != paths[row]]
    if not linked:
        return
    names = stems(audio)
    wanted = stems(pa.array(list(map(os.path.basename, linked)), "binary").cast("string", False))
    for row in np.flatnonzero(flags(pc.is_in(names, wanted.combine_chunks()))).tolist():
        paths[row] = audio[row].as_py()
        targets[row] = real(paths[row])
    is_itself = {row: not os.path.islink(paths[row]) for row in targets}
    listed = {target for row, target in targets.items() if is_itself[row]}
    text = listing.columns.get("raw_text", pa.nulls(len(listing)))
    has_text, kept, twins = flags(text.is_valid()), dict[tuple, int](), {}
    for row in sorted(targets, key=lambda r: (not has_text[r], targets[r] != paths[r], paths[r])):
        first = kept.setdefault((targets[row], targets[row] in listed or names[row].as_py()), row)
        if paths[first] != paths[row]:
            twins[row] = paths[first]
    mask = np.zeros(len(listing), bool)
    mask[list(twins)] = True
    listing.skip(mask, lambda row: f"listed twice through a link: it is {twins[row]}")
