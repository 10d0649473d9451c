"""What users give as a corpus, as a flat series of locations and tables."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import pyarrow as pa

from asrbatch import files
from asrbatch.errors import UsageError
from asrbatch.files.patterns import expand
from asrbatch.files.specifiers import split_specifier

_FINAL_PATH = re.compile(r"(?:/[^/.*?[][^/*?[{]*)+")


class KaldiTable(NamedTuple):
    """A file named as Kaldi's programs take it, such as `scp,p:wav.scp`."""

    location: str
    is_ark: bool


def flatten(sources: Any, working: str) -> Iterator[Any]:
    """Locations, Kaldi's tables and tables in memory."""
    if isinstance(sources, str | bytes | os.PathLike):
        yield from _locations(os.fsdecode(sources), working)
    elif isinstance(sources, pa.Array | pa.ChunkedArray):
        yield from flatten(sources.to_pylist(), working)
    elif isinstance(sources, Mapping) or hasattr(sources, "columns") or _is_dataset(sources):
        yield sources
    elif isinstance(sources, Iterable):
        items = list(sources)
        if items and all(isinstance(item, Mapping) for item in items):
            names = dict.fromkeys(name for item in items for name in item)
            yield {name: [item.get(name) for item in items] for name in names}
            return
        for item in items:
            # A million paths are mostly final already.
            if isinstance(item, str) and _FINAL_PATH.fullmatch(item) and "_OP_" not in item:
                yield item
            else:
                yield from flatten(item, working)
    else:
        raise UsageError(f"a corpus is a path, a URL, a table or a list, not {sources!r:.60}")


def _is_dataset(source: Any) -> bool:
    return type(source).__module__.startswith("datasets.")


def _locations(typed: str, working: str) -> Iterable[str | KaldiTable]:
    flags, name = split_specifier(typed)
    if not {"ark", "scp"} & set(flags) or os.path.lexists(f"{working}/{typed}"):
        flags, name = [], typed
    if not name:
        raise UsageError("the corpus's path is empty")
    if flags and (name == "-" or name.rstrip().endswith("|")):
        raise UsageError(
            f"{typed!r:.200} is a stream, and a corpus is read more than once; save it as a file"
        )
    if {"ark", "scp"} <= set(flags):
        raise UsageError(f"{typed!r:.200} names files to write; give scp:FILE or ark:FILE")
    absolute = name.startswith(("/", "~")) or files.is_url(name)
    found = expand(files.resolve(name if absolute else f"{working}/{name}"))
    return [KaldiTable(location, "ark" in flags) for location in found] if flags else found
