"""Picks one of a corpus's splits, by --split."""

import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from asrbatch import files
from asrbatch.corpus.arrays import flags, replace
from asrbatch.corpus.options import CorpusOptions
from asrbatch.corpus.table import Listing
from asrbatch.corpus.tree import Tree
from asrbatch.errors import UsageError

_SYNONYMS = (
    ("train", "training"),
    ("validation", "valid", "dev", "val"),
    ("test", "testing", "eval", "evaluation"),
)


class _NoSplits(UsageError):
    """No name tells of a split."""


def pick_split(root: str, names: Sequence[str], options: CorpusOptions, remark: str = "") -> str:
    """The one of `names` that is meant. Without --split, there must be only one."""
    listed = f"{', '.join(names):.400}{remark}"
    if options.split is None:
        if len(names) == 1:
            return names[0]
        usual = next((name for name in names if name.lower() in _SYNONYMS[0]), names[0])
        raise UsageError(
            f"{root} holds several splits: {listed}; pick one, such as with --split {usual}"
        )
    wanted = options.split.lower()
    alike = next((group for group in _SYNONYMS if wanted in group), ())
    for spellings in ([wanted], alike):
        if len(found := [name for name in names if name.lower() in spellings]) == 1:
            return found[0]
    raise UsageError(f"{root} has no split named {options.split!r:.80}; --split takes {listed}")


def of_split(root: str, names: list[str], options: CorpusOptions) -> list[str]:
    """Those of these files or folders whose names hold the split; all, if none is asked for."""
    if options.split is None:
        return names
    known = {word for group in _SYNONYMS for word in group}
    words = {name: re.findall(r"[^\W_]+", name.lower()) for name in names}
    wanted = re.findall(r"[^\W_]+", options.split.lower())
    if found := [name for name in names if f" {' '.join(wanted)} " in f" {' '.join(words[name])} "]:
        return found
    offered = sorted({word for name in names for word in words[name] if word in known})
    if not offered:
        raise _NoSplits(f"{root} has no splits; leave out --split")
    split = pick_split(root, offered, options)
    return [name for name in names if split in words[name]]


def rows_of_split(listing: Listing, location: str, options: CorpusOptions) -> Listing:
    """A table's rows whose column `split` names the split."""
    if options.split is None or options.within:
        return listing
    if "split" not in listing.extras:
        listing.notes.append(f"{location} has no column named split, and was read whole.")
        return listing
    names = listing.extras["split"].cast(pa.string())
    split = pick_split(location, sorted(pc.unique(names).drop_null().to_pylist()), options)
    chosen = listing.select(np.flatnonzero(flags(pc.equal(names, split))))
    chosen.notes, chosen.speakers_named = listing.notes, listing.speakers_named
    return chosen


def narrow_to_split(root: str, tree: Tree, options: CorpusOptions) -> list[str]:
    """The manifests at the top of a folder that are named after the split, else such folders.

    None of them, if only folders further down are named so.
    """
    tops = pc.unique(replace(tree.paths, r"^/([^/]*/?).*$", r"\1")).to_pylist()
    lists = r"(?i)\.(csv|tsv|jsonl?|list|trn)(\.gz)?$"
    try:
        found = of_split(
            root, sorted(t for t in tops if t[-1] == "/" or re.search(lists, t)), options
        )
    except _NoSplits:
        return []
    found = [name for name in found if name[-1] != "/"] or found
    return [files.join(root, name.rstrip("/")) for name in found]


def audio_of_split(root: str, tree: Tree, options: CorpusOptions) -> Tree:
    """The tree without other splits' audio, where they share transcripts, as in AISHELL."""
    folders = replace(tree.paths, r"[^/]*$", "")
    names = sorted(pc.unique(folders.filter(tree.is_audio)).to_pylist())
    inside = pc.is_in(folders, pa.array(of_split(root, names, options), pa.string()))
    return Tree(
        tree.paths.filter(pc.or_(inside, pc.invert(tree.is_audio))), tree.misnamed, tree.links
    )
