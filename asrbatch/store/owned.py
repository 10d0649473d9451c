"""Keeps other commands from writing where an OUT keeps its own files."""

import os

from asrbatch import files
from asrbatch.store import layout

_FOLDERS = (
    *(layout.ZARR, layout.RECORDS, layout.GENERATIONS),
    *(layout.LISTINGS, layout.LEASES, layout.TOKENIZER),
)
_FILES = (layout.POINTER, layout.INDEX, layout.STATS, layout.TRANSFORM, layout.SKIPPED)
_OWNED = {name.rstrip("/") for name in (*_FOLDERS, *_FILES)}


def owning_out(location: str) -> str | None:
    """The OUT that `location` is, or among whose own files it lies, also through a link."""
    for path in [location] if files.is_url(location) else [location, os.path.realpath(location)]:
        names = path.split("/")
        # In any case, as macOS takes Tokenizer for tokenizer.
        depths = [depth for depth, name in enumerate(names) if name.lower() in _OWNED]
        for out in ("/".join(names[:depth]) for depth in [*depths, len(names)]):
            if not out.endswith(":/") and files.exists(files.join(out, layout.ROOT)):
                return out
    return None
