"""Turns a table of named columns into a listing. Every kind of manifest ends here."""

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from asrbatch.corpus import fields, paths, rule, slices
from asrbatch.corpus.arrays import flags, matches
from asrbatch.corpus.batching import Column, whole
from asrbatch.corpus.cells import to_channels, to_names, to_numbers, to_strings
from asrbatch.corpus.choices import TIMES, Choice
from asrbatch.corpus.links import skip_linked
from asrbatch.corpus.matching import repeated
from asrbatch.corpus.options import CorpusOptions
from asrbatch.corpus.origin import Origin, Place
from asrbatch.corpus.roots import Homes, locate
from asrbatch.corpus.rule import Manifest, Roles
from asrbatch.corpus.spans import add_spans
from asrbatch.corpus.speeds import refuse_false_copies
from asrbatch.corpus.table import INDEX_NAMES, Listing
from asrbatch.corpus.transcripts import read_transcripts
from asrbatch.errors import AsrbatchError
from asrbatch.files.text import open_decompressed

_NO_CONTENT = r"(?i)^\s*(totals?|sum|합계|`*)\s*$"
_TEXT_FILE = r"(?i)^(\S+|.*/.*)\.(txt|lab)$"


def list_table(
    table: pa.Table,
    place: Place,
    options: CorpusOptions,
    *,
    manifest: str | None = None,
    located: dict[str, Column] | None = None,
    already_cut: bool = False,
) -> Listing:
    """A row for each of the table's, by its columns' names and --columns.

    `located` is for a caller that knows where each row's audio lies: it gives the listing's
    columns for that, and an `id` for rows that the table gives none. With `already_cut`, times
    refer to a recording that the audio was cut from, and cut nothing unless --columns names them.
    """
    return list_manifest(Manifest(flattened(table), place, manifest), options, located, already_cut)


def read_parquet(location: str, options: CorpusOptions) -> Listing:
    from pyarrow.parquet import ParquetFile

    with open_decompressed(location) as file:
        try:
            parquet = ParquetFile(file)
            table = parquet.read(list(_plain_paths(parquet.schema_arrow)))
        except pa.ArrowException as error:
            raise AsrbatchError(f"{location} cannot be read as Parquet: {error}") from None
    origin = Origin([location], np.arange(1, len(table) + 1), unit="row")
    return list_table(table, origin, options, manifest=location)


def _plain_paths(columns: Iterable[pa.Field], prefix: str = "") -> Iterator[str]:
    """Lists and bytes may be huge, and are no part of a listing."""
    for column in columns:
        if pa.types.is_struct(column.type):
            yield from _plain_paths(column.type, f"{prefix}{column.name}.")
        elif not pa.types.is_nested(column.type) and (
            "binary" not in str(column.type) or (not prefix and fields.role_of(column.name))
        ):
            yield prefix + column.name


def flattened(table: pa.Table) -> pa.Table:
    """Nested fields get dotted names, and a name that stands twice is told apart."""
    while any(pa.types.is_struct(kind) for kind in table.schema.types):
        table = table.flatten()
    return table.rename_columns(distinct_names(table.column_names))


def distinct_names(names: list[str]) -> list[str]:
    distinct: dict[str, None] = {}
    for number, name in enumerate(names, 1):
        name = name or f"column_{number}"
        while name in distinct:
            name += "_"
        distinct[name] = None
    return list(distinct)


def list_manifest(
    manifest: Manifest,
    options: CorpusOptions,
    located: dict[str, Column] | None = None,
    already_cut: bool = False,
) -> Listing:
    chosen, count = options.chosen, len(manifest.table)
    nothing = pa.nulls(count, pa.string())
    listing = Listing({"id": nothing, "audio": nothing} | (located or {}), manifest.place)
    if not count:
        return listing
    roles = rule.assign(manifest, chosen, find_audio=located is None)
    if already_cut and not chosen.keys() & set(TIMES):
        roles = {role: roles[role] for role in roles.keys() - {*TIMES, "channel"}} | {"start": []}

    def names(column: Column, choice: Choice) -> Column:
        return to_names(column, choice.column, manifest.place)

    ids = rule.take(manifest, roles, "id", names)
    subfolders = ["clips"] * fields.is_common_voice(manifest.first)
    homes = Homes.of(manifest.location, options, *subfolders)
    if located is None:
        _add_audio(listing, manifest, roles, homes, rule.take(manifest, roles, "audio", names))
    for role in ("other_speaker", "speaker"):
        if (speakers := rule.take(manifest, roles, role, names)) is not None:
            listing.columns["speaker"] = speakers
            listing.speakers_named = True
    channels = rule.take(
        manifest,
        roles,
        "channel",
        lambda cells, one: to_channels(cells, one.column, manifest.place),
    )
    if channels is not None:
        listing.columns["channel"] = channels
    _add_text(listing, manifest, roles, homes, options)
    add_spans(listing, manifest, roles, options)
    if ids is None or ids.null_count:
        made = _make_ids(listing, located is None)
        listing.columns["id"] = made if ids is None else pc.coalesce(ids, made)
    else:
        listing.columns["id"] = ids
        listing.id_remedy = "remove or rename one, or add --columns id=none to use the files' names"
    _keep_others(listing, manifest, roles)
    return listing


def _add_audio(
    listing: Listing, manifest: Manifest, roles: Roles, homes: Homes, named: Column
) -> None:
    named, parts = slices.split(named)
    audio = locate(named, homes, by_name=True)
    if roles["audio"] == roles.get("id") and not paths.any_exists(audio):
        raise rule.no_audio(manifest)
    listing.columns["audio"] = audio
    listing.skip(pc.is_null(audio), "no audio file is named")
    if parts:
        slices.address(listing, parts, homes.options)
        roles["start"] = []


def _add_text(
    listing: Listing, manifest: Manifest, roles: Roles, homes: Homes, options: CorpusOptions
) -> None:
    def strings(column: Column, choice: Choice) -> Column:
        return to_strings(column, choice.column, manifest.place)

    text, text_files = (rule.take(manifest, roles, role, strings) for role in ("text", "text_file"))
    if text is not None and _names_text_files(text):
        text, text_files = None, text
    if text_files is not None:
        wanted = text_files if text is None else pc.if_else(pc.is_null(text), text_files, None)
        read = read_transcripts(listing, locate(wanted, homes), options.encoding)
        text = read if text is None else pc.coalesce(text, read)
    if text is not None:  # beside a transcript, its other forms only fill gaps
        roles["other_text"] = roles.get("other_text", [])[: text.null_count > 0]
    if (other := rule.take(manifest, roles, "other_text", strings)) is not None:
        text = other if text is None else pc.coalesce(text, other)
    if text is not None:
        listing.columns["raw_text"] = text
    elif "text" not in roles and (unknown := rule.spare(manifest, roles)):
        listing.notes.append(
            f"No transcripts were found in {manifest.name}. If one of {', '.join(unknown):.200} "
            "holds them, add --columns text=NAME."
        )


def _names_text_files(text: Column) -> bool:
    return all(pc.all(matches(rows, _TEXT_FILE)).as_py() for rows in (text[:100], text))


def _make_ids(listing: Listing, from_paths: bool) -> Column:
    """The file's stem; where a file recurs, also the span in milliseconds and the channel."""
    columns, listing.ids_from_paths = listing.columns, from_paths
    ids = paths.ids_from_paths(columns["audio"]) if from_paths else columns["id"]
    if from_paths and "member" in columns:
        ids = pc.coalesce(pc.binary_join_element_wise(ids, columns["member"], "-"), ids)
    parts = [name for name in ("start", "end", "channel") if name in columns]
    if from_paths and not parts:
        skip_linked(listing, pc.match_substring(ids, "/"))  # those whose stems clash
    if parts and (recurs := repeated(ids)).any():
        suffixes = []
        for name in parts:
            values = pc.round(pc.multiply(columns[name], 1.0 if name == "channel" else 1000.0))
            digits = pc.max_element_wise(values, 0.0).cast(pa.int64(), safe=False).cast(pa.string())
            suffixes.append(pc.ascii_lpad(digits, 1 if name == "channel" else 8, "0"))
        longer = pc.binary_join_element_wise(ids, *suffixes, "-")
        ids = pc.if_else(pa.array(recurs), longer, ids)
        if "problem" in columns:  # rows that lost their times may have lost what told them apart
            ids = pc.if_else(
                pa.array(repeated(ids) & flags(columns["problem"].is_valid())), None, ids
            )
    if ids.null_count:
        missing = flags(pc.is_null(ids))
        places = [listing.place(row) for row in np.flatnonzero(missing).tolist()]
        ids = pc.replace_with_mask(whole(ids), pa.array(missing), pa.array(places, pa.string()))
    return ids


def _keep_others(listing: Listing, manifest: Manifest, roles: Roles) -> None:
    table, columns = manifest.table, listing.columns
    names = [name for name in rule.spare(manifest, roles) if manifest.is_plain(name)]
    if fields.is_index(table.column_names):
        columns = columns | {"speed": to_numbers(table["speed"], "speed", manifest.place)}
        names = [name for name in names if name not in INDEX_NAMES]
    refuse_false_copies(columns, manifest.place)
    for name in filter(manifest.is_filled, names):
        if not pa.types.is_binary(table[name].type) and table[name].type != pa.large_binary():
            listing.extras[name] = table[name]


def is_decoration(manifest: Manifest, options: CorpusOptions) -> np.ndarray:
    """Rows of units or totals, which name no file, no transcript and no utterance."""
    table, roles = manifest.table, rule.assign(manifest, options.chosen)
    mask = np.ones(len(table), bool)
    for choice in roles["audio"]:
        mask &= flags(pc.is_null(table[choice.column]))
    for role in ("id", "text", "text_file", "other_text") if mask.any() else ():
        for choice in roles.get(role, []):
            mask &= flags(matches(table[choice.column].fill_null(""), _NO_CONTENT))
    return mask
