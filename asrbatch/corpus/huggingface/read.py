"""Reads Parquet and Arrow shards, given as files or as a dataset's folder."""

from collections import defaultdict
from functools import partial
from os.path import commonprefix

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from asrbatch import files
from asrbatch.corpus import columns
from asrbatch.corpus.arrays import concat, matches, replace
from asrbatch.corpus.batching import Column
from asrbatch.corpus.huggingface import splits
from asrbatch.corpus.huggingface.rows import chosen_audio, list_rows
from asrbatch.corpus.huggingface.shards import OFFSET, SIZE, list_shard
from asrbatch.corpus.options import CorpusOptions
from asrbatch.corpus.origin import Origin
from asrbatch.corpus.paths import file_name, ids_from_paths
from asrbatch.corpus.splits import rows_of_split
from asrbatch.corpus.suffixes import AUDIO_SUFFIX
from asrbatch.corpus.table import Listing
from asrbatch.corpus.tree import Tree
from asrbatch.errors import AsrbatchError

SOURCES = {"parquet": "parquet", "arrow": "range"}  # the audio source for each format

_SHARD = r"(?i)\.(parquet|pq|arrow)$"
_DESCRIPTION = r"^/README\.md$|/state\.json$"
_OTHER_AUDIO = rf"(?i)({AUDIO_SUFFIX}|\.(tar|tgz|tar\.gz|zip))$"
_MOST_NAMED = 5


def read_folder(root: str, tree: Tree, options: CorpusOptions) -> list[Listing] | None:
    """None if the Parquet files are only manifests of other audio."""
    shards, others = (
        sorted(path[1:] for path in tree.paths.filter(matches(tree.paths, pattern)).to_pylist())
        for pattern in (_SHARD, _DESCRIPTION)
    )
    has_loose_audio = pc.any(matches(tree.paths, f"(?i){AUDIO_SUFFIX}$")).as_py()
    if has_loose_audio or not any(splits.NUMBERED.match(file_name(name)) for name in shards):
        sample = shards if has_loose_audio else list(dict.fromkeys([shards[0], shards[-1]]))
        listed = _list([files.join(root, name) for name in sample], options)
        if not any(map(_is_of_a_dataset, listed.values())):
            return None
    found = splits.find_splits(root, shards, set(others))
    chosen = _choose(root, found, options)
    if missing := sorted(set(chosen) - set(shards)):
        raise AsrbatchError(
            f"{root} lacks {', '.join(missing):.300}, which its state.json lists; copy it again"
        )
    listings = _read([files.join(root, name) for name in chosen], options)
    for listing in listings[:1]:
        listing.notes += _incomplete(root, chosen) + _left_out(root, tree, listings)
    return _rows_of_split(root, found, listings, options)


def _choose(root: str, found: splits.Splits, options: CorpusOptions) -> list[str]:
    """If there is only one split, --split is left to `_rows_of_split`."""
    return splits.choose(root, found, options) if len(found) != 1 else next(iter(found.values()))


def _rows_of_split(
    root: str, found: splits.Splits, listings: list[Listing], options: CorpusOptions
) -> list[Listing]:
    """The shards of an only split, whatever its name, may hold the real splits in a column."""
    if len(found) == 1 and any("split" in listing.extras for listing in listings):
        return [rows_of_split(listing, root, options) for listing in listings]
    splits.choose(root, found, options)  # which refuses a split that is not there
    return listings


def _left_out(root: str, tree: Tree, listings: list[Listing]) -> list[str]:
    """A dataset's folder may also hold samples, or the archives that it was made from."""
    others = concat(root.rstrip("/"), tree.paths.filter(matches(tree.paths, _OTHER_AUDIO)))
    for listing in listings if len(others) else []:
        named = pc.unique(listing.columns["audio"].cast(pa.string()))
        others = others.filter(pc.invert(pc.is_in(others, named)))
    if not len(others):
        return []
    return [
        f"Audio files and archives left out, such as {others[0]}: {len(others):,}. "
        "Give them as the corpus to read them."
    ]


def _is_of_a_dataset(listed: pa.Table) -> bool:
    if _fact(listed, "damage") or _fact(listed, "format") == "arrow":
        return True
    return OFFSET in listed.column_names and listed[OFFSET].null_count < len(listed)


def _incomplete(root: str, shards: list[str]) -> list[str]:
    """Users download part of a split on purpose, so this is no error."""
    numbered = [found for name in shards if (found := splits.NUMBERED.match(file_name(name)))]
    if len(totals := {int(found[3]) for found in numbered}) == 1 and len(numbered) < min(totals):
        return [f"{root} holds only {len(numbered)} of the split's {min(totals)} shards."]
    if any("/partial-" in f"/{name}" for name in shards):
        return [f"{root} holds only the start of the split, which the Hub converted."]
    return []


def read_files(locations: list[str], options: CorpusOptions) -> list[Listing]:
    """Files that are named are all read, unless --split picks among them."""
    root = commonprefix(list(map(files.without_query, locations))).rpartition("/")[0]
    names = {name[len(root) + 1 :]: name for name in locations}
    found = splits.by_name(root, list(names))
    if options.split:
        listings = _read([names[name] for name in _choose(root, found, options)], options)
        return _rows_of_split(root, found, listings, options)
    listings = _read(locations, options)
    if listings and len(mixed := sorted({split for _, split in found})) > 1:
        listings[0].notes.append(f"These were read as one corpus: {', '.join(mixed):.300}.")
    return listings


def _list(locations: list[str], options: CorpusOptions) -> dict[str, pa.Table]:
    tables = options.list_shards(partial(list_shard, chosen_audio(options)), locations)
    return dict(zip(locations, tables, strict=True))


def _fact(listed: pa.Table, name: str) -> str:
    return listed.schema.metadata.get(name.encode(), b"").decode()


def _read(locations: list[str], options: CorpusOptions) -> list[Listing]:
    listed = _list(sorted(set(locations)), options)
    _refuse_damaged(listed)
    listings, alike = [], defaultdict(list)
    for location, table in listed.items():
        if OFFSET not in table.column_names:
            listings.append(columns.read_parquet(location, options))
        elif len(table):
            alike[table.schema, _fact(table, "audio"), _fact(table, "format")].append(location)
    stems = replace(ids_from_paths(pa.array(list(listed))), _SHARD, "")
    shard_ids = dict(zip(listed, stems.to_pylist(), strict=True))
    for (_, audio, kind), shards in alike.items():
        counts = [len(listed[shard]) for shard in shards]
        table = pa.concat_tables([listed.pop(shard) for shard in shards])
        numbers = np.concatenate([np.arange(1, count + 1) for count in counts])
        file = np.repeat(np.arange(len(shards)), counts)
        located = {
            "source": pa.repeat(SOURCES[kind], len(table)),
            "audio": pa.chunked_array(map(pa.repeat, shards, counts)),
            "member_offset": table[OFFSET],
            "member_size": table[SIZE],
        }
        names = _row_names(pa.array([shard_ids[shard] for shard in shards]).take(file), numbers)
        table = table.drop_columns([OFFSET, SIZE]).replace_schema_metadata()
        origin = Origin(shards, numbers, file, "row")
        listings += list_rows(table, audio or None, located, names, origin, shards[0], options)
    return listings


def _row_names(shard_ids: Column, numbers: np.ndarray) -> Column:
    return concat(shard_ids, "-", pc.ascii_lpad(pa.array(numbers - 1).cast(pa.string()), 6, "0"))


def _refuse_damaged(listed: dict[str, pa.Table]) -> None:
    """Such a shard does not tell how many rows it had, so they cannot be counted as skipped."""
    if damaged := [name for name, table in listed.items() if _fact(table, "damage")]:
        causes = [
            f"{files.without_secrets(name)} ({_fact(listed[name], 'damage')})" for name in damaged
        ]
        more = f" and {len(damaged) - _MOST_NAMED} more" if len(damaged) > _MOST_NAMED else ""
        raise AsrbatchError(
            f"truncated or damaged, so that none of its rows can be used: "
            f"{', '.join(causes[:_MOST_NAMED])}{more}; fetch it again, or leave it out"
        )
