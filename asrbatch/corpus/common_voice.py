"""A Common Voice folder: clips/ beside a list for each split."""

from asrbatch import files
from asrbatch.corpus.arrays import matches
from asrbatch.corpus.manifests import read_csv
from asrbatch.corpus.options import CorpusOptions
from asrbatch.corpus.splits import pick_split
from asrbatch.corpus.table import Listing
from asrbatch.corpus.tree import Tree

_SPLITS = ("train", "dev", "test", "validated")
_REJECTS = ("other", "invalidated")  # clips that wait, or failed


def read_folder(root: str, tree: Tree, options: CorpusOptions) -> list[Listing] | None:
    """The folder of one language, or one that holds several."""
    lists = tree.others.filter(matches(tree.others, r"\.tsv$")).to_pylist()
    listings = []
    for inner in sorted({path.rpartition("/")[0] for path in lists}):
        folder, offered = root.rstrip("/") + inner, _SPLITS + _REJECTS * bool(options.split)
        names = [name for name in offered if f"{inner}/{name}.tsv" in lists]
        if names and files.is_folder(f"{folder}/clips"):
            remark = " (which holds the others)" * (names[-1] == "validated")
            name = pick_split(folder, names, options, remark)
            listings.append(read_csv(f"{folder}/{name}.tsv", options))
            listings[-1].notes.append(f"{folder} was read through {name}.tsv.")
    return listings
