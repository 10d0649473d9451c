"""What users give as a corpus, as a flat series of locations and tables."""

import glob
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import pyarrow as pa

from asrbatch import files
from asrbatch.errors import UsageError

_FINAL_PATH = re.compile(r"(?:/[^/.*?[][^/*?[]*)+")


def flatten(sources: Any, working: str) -> Iterator[Any]:
    """Locations and tables."""
    if isinstance(sources, str | bytes | os.PathLike):
        if not (location := os.fsdecode(sources)):
            raise UsageError("the corpus's path is empty")
        absolute = location.startswith(("/", "~")) or files.is_url(location)
        yield from _expand(files.resolve(location if absolute else f"{working}/{location}"))
    elif isinstance(sources, pa.Array | pa.ChunkedArray):
        yield from flatten(sources.to_pylist(), working)
    elif isinstance(sources, Mapping) or hasattr(sources, "columns"):
        yield sources
    elif isinstance(sources, Iterable):
        items = list(sources)
        if items and all(isinstance(item, Mapping) for item in items):
            names = dict.fromkeys(name for item in items for name in item)
            yield {name: [item.get(name) for item in items] for name in names}
            return
        for item in items:
            # A million paths are mostly final already.
            if isinstance(item, str) and _FINAL_PATH.fullmatch(item):
                yield item
            else:
                yield from flatten(item, working)
    else:
        raise UsageError(f"a corpus is a path, a URL, a table or a list, not {sources!r:.60}")


def _expand(location: str) -> list[str]:
    """What a local pattern such as `data/*/*.wav` stands for, unless a file has that very name."""
    if files.is_url(location) or not re.search(r"[*?[]", location) or os.path.lexists(location):
        return [location]
    # The folders that exist are taken as they are, brackets and all.
    root = next(folder for folder in Path(location).parents if os.path.isdir(folder))
    found = glob.glob(os.path.relpath(location, root), root_dir=root, recursive=True)
    return [str(root / name) for name in sorted(found)] or [location]
