"""Picks one of a corpus's splits, by --split."""

from collections.abc import Sequence

from asrbatch.corpus.options import CorpusOptions
from asrbatch.errors import UsageError

_SYNONYMS = (
    ("train", "training"),
    ("validation", "valid", "dev", "val"),
    ("test", "testing", "eval", "evaluation"),
)


def pick_split(root: str, names: Sequence[str], options: CorpusOptions, remark: str = "") -> str:
    """The one of `names` that is meant. Without --split, there must be only one."""
    listed = f"{', '.join(names):.400}{remark}"
    if options.split is None:
        if len(names) == 1:
            return names[0]
        raise UsageError(
            f"{root} holds several splits: {listed}; pick one, such as with --split {names[0]}"
        )
    wanted = options.split.lower()
    alike = next((group for group in _SYNONYMS if wanted in group), ())
    for spellings in ([wanted], alike):
        if len(found := [name for name in names if name.lower() in spellings]) == 1:
            return found[0]
    raise UsageError(f"{root} has no split named {options.split!r:.80}; --split takes {listed}")
