"""Turns rows with embedded audio into listings: their ids, and what their times mean."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from asrbatch.corpus import fields
from asrbatch.corpus.arrays import blank_to_null, concat, flags, replace
from asrbatch.corpus.batching import Column, whole
from asrbatch.corpus.columns import list_table
from asrbatch.corpus.huggingface.schema import leaf
from asrbatch.corpus.matching import repeated
from asrbatch.corpus.options import CorpusOptions
from asrbatch.corpus.origin import Place
from asrbatch.corpus.paths import ids_from_paths
from asrbatch.corpus.table import Listing
from asrbatch.errors import UsageError

# Beside `begin_time` in MLS, GigaSpeech and AMI, these name the recording that a clip is cut from.
_SIGNS_OF_CLIPS = {"original_path", "audio_duration", "segment_id", "audio_id"}


def chosen_audio(options: CorpusOptions) -> str | None:
    choice = options.chosen.get("audio")
    return choice.column if choice else None


def list_rows(
    table: pa.Table,
    audio: str | None,
    located: dict[str, Column],
    row_names: Column,
    place: Place,
    manifest: str | None,
    options: CorpusOptions,
) -> list[Listing]:
    """A row with a `member_offset` embeds its audio. Any other names a file by its path.

    `row_names` are ids for the rows that have no other.
    """
    paths = _paths(table, audio)
    embedded = flags(located["member_offset"].is_valid())
    named = ~embedded & flags(paths.is_valid()) if audio else ~embedded
    listings = []
    if len(rows := np.flatnonzero(named)):
        rivals = fields.roles(table.column_names).get("audio", []) if audio else []
        loose = _blank(table.take(rows), [name for name in rivals if name != audio])
        listings.append(list_table(loose, _among(place, rows), options, manifest=manifest))
    if len(rows := np.flatnonzero(~named)):
        located = located | {"member": paths, "id": row_names}
        if named.any():
            table, located = table.take(rows), {k: v.take(rows) for k, v in located.items()}
        listings.append(list_embedded(table, located, _among(place, rows), manifest, options))
    return listings


def _among(place: Place, rows: np.ndarray) -> Place:
    return lambda row: place(int(rows[row]))


def _paths(table: pa.Table, audio: str | None) -> Column:
    if audio and (paths := leaf(table, f"{audio}.path")) is not None:
        return blank_to_null(paths.cast(pa.string()))
    return pa.nulls(len(table), pa.string())


def _blank(table: pa.Table, names: list[str]) -> pa.Table:
    """The other columns keep their numbers, for --columns."""
    for name in names:
        table = table.set_column(table.column_names.index(name), name, pa.nulls(len(table)))
    return table


def list_embedded(
    table: pa.Table,
    located: dict[str, Column],
    place: Place,
    manifest: str | None,
    options: CorpusOptions,
) -> Listing:
    """Rows that each hold one audio file. `located` gives ids for those without any other name."""
    source, row_names = manifest or "the dataset", located["id"]
    file_ids = _file_ids(located["member"])
    nameless = pa.array(flags(file_ids.is_null()) | repeated(file_ids))
    located["id"] = pc.if_else(nameless, row_names, file_ids)
    # Without the folders, which depend on the other shards, so that an update knows the row.
    located["member"] = pc.coalesce(located["member"], replace(row_names, ".*/", ""))
    if {"id", "raw_transcription"} <= set(table.column_names) and "id" not in options.chosen:
        # FLEURS numbers the sentence, which several speakers read.
        table = table.rename_columns({"id": "sentence_number"})
    cut = _is_cut(table.column_names, source, options)
    listing = list_table(table, place, options, manifest=manifest, located=located, already_cut=cut)
    listing.skip(located["member_offset"].is_null(), "the row holds no audio")
    ids = listing.columns["id"]
    listing.ids_from_paths = bool(flags(pc.equal(ids, located["id"])).all())
    if len(rows := np.flatnonzero(repeated(ids) & ~repeated(file_ids.fill_null(row_names)))):
        raise UsageError(
            f"the id {ids[rows[0]].as_py()!r:.200} of {place(rows[0])} stands in other rows too; "
            "to name utterances after their audio, pass --columns id=none"
        )
    return listing


def _file_ids(paths: Column) -> pa.Array:
    """The ids that the same files would have, loose."""
    if paths.null_count == len(paths):
        return whole(paths)
    return whole(ids_from_paths(concat("/", pc.utf8_ltrim(paths, "/"))))


def _is_cut(names: list[str], source: str, options: CorpusOptions) -> bool:
    """Whether times refer to a longer recording. Only a known layout, or the user, can tell."""
    roles = fields.roles(names)
    times = {role: roles[role][0] for role in ("start", "end") if role in roles}
    if not times or options.chosen.keys() & {"start", "end"}:
        return not times or all(
            choice.column == "none" for role, choice in options.chosen.items() if role in times
        )
    if "begin_time" in names and _SIGNS_OF_CLIPS & set(names):
        return True
    ignoring = ",".join(f"{role}=none" for role in times)
    cutting = ",".join(f"{role}={name}" for role, name in times.items())
    raise UsageError(
        f"{source} has audio in each row, and also {' and '.join(times.values())}; if that audio "
        f"is cut already, pass --columns {ignoring}; to cut it, pass --columns {cutting}"
    )
