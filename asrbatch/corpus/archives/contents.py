"""What each archive holds, by the workers' listings."""

from collections.abc import Iterable
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from asrbatch import files
from asrbatch.corpus.archives.members import Settings, list_members
from asrbatch.corpus.options import CorpusOptions
from asrbatch.errors import AsrbatchError
from asrbatch.files.archives.blocks import FIRST_PART, parts_of

_SEEK_POINTS = 256  # of 32 kB each, which a run's gzip files share
_FAULTS_SHOWN = 10


class Archive(NamedTuple):
    location: str
    # `content` (null but for text), and a listing's columns that say where a member lies
    members: pa.Table
    has_folders: bool  # it was packed from a folder, and not written sample by sample

    def place(self, row: int) -> str:
        return f"{self.location}/{self.members['member'][row]}"


def list_archives(locations: list[str], options: CorpusOptions) -> list[Archive]:
    """Refuses any that is not whole, since nothing else can tell how much of it is missing."""
    split = [name for name in locations if name.endswith(FIRST_PART)]
    later_parts = [part for name in split for part in parts_of(name)[1:]]
    tables: dict[str, pa.Table] = {}
    for group, stamps in (
        (sorted(set(locations) - set(split)), ()),
        (split, tuple(files.stamps(later_parts))),
    ):
        settings = Settings(options.encoding, stamps, max(1, _SEEK_POINTS // len(locations)))
        listed = options.list_shards(partial(list_members, settings), group) if group else []
        tables |= dict(zip(group, listed, strict=True))
    facts = {location: table.schema.metadata for location, table in tables.items()}
    if faults := [f"{n}: {f[b'fault'].decode()}" for n, f in facts.items() if b"fault" in f]:
        more = f" (and {len(faults) - _FAULTS_SHOWN} more)" if len(faults) > _FAULTS_SHOWN else ""
        raise AsrbatchError(
            f"{'. '.join(faults[:_FAULTS_SHOWN])}{more}; get a sound copy, or leave it out"
        )
    return [
        Archive(name, _located(name, tables[name]), b"folders" in facts[name]) for name in locations
    ]


def _located(location: str, table: pa.Table) -> pa.Table:
    zeros = pa.array(np.zeros(len(table), np.int8))
    source = pa.DictionaryArray.from_arrays(zeros, [table.schema.metadata[b"source"].decode()])
    table = table.set_column(0, "member", table["member"].cast(pa.string()))
    table = table.append_column("source", source).replace_schema_metadata()
    return table.append_column("audio", pa.repeat(location, len(table)))


def locating_columns(members: pa.Table) -> dict[str, pa.ChunkedArray]:
    """The columns of a listing that say where these members lie."""
    return {name: members[name] for name in members.column_names if name != "content"}


def join_members(tables: Iterable[pa.Table]) -> pa.Table:
    """Dictionaries are joined once, here; Arrow would do it again for each `take`."""
    return pa.concat_tables(tables).unify_dictionaries()
