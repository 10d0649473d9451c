"""WebDataset and WeNet shards: the members with one key are the fields of one sample."""

import json
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from asrbatch.corpus import fields
from asrbatch.corpus.archives.contents import Archive, join_members, locating_columns
from asrbatch.corpus.arrays import concat, cut, flags, matches
from asrbatch.corpus.batching import Column, whole
from asrbatch.corpus.huggingface.rows import list_embedded
from asrbatch.corpus.matching import repeated
from asrbatch.corpus.options import CorpusOptions
from asrbatch.corpus.origin import Origin
from asrbatch.corpus.paths import file_name, ids_from_paths
from asrbatch.corpus.records import flatten, to_table
from asrbatch.corpus.splits import rows_of_split
from asrbatch.corpus.suffixes import AUDIO_SUFFIXES
from asrbatch.corpus.table import Listing
from asrbatch.errors import UsageError
from asrbatch.files.text import NotText, TextDecoder

# Corpora with these have rules of their own, which the readers of folders know.
_FIELDS_OF_FOLDERS = {"pcm", "lab", "normalized.txt", "phn", "srt", "vtt", "textgrid", "stm", "trn"}
_DECODER = json.JSONDecoder(strict=False)


class Samples(NamedTuple):
    archive: Archive
    keys: pa.Array  # of each member
    numbers: np.ndarray  # each member's sample
    fields: dict[str, np.ndarray]  # the members that hold each

    @property
    def total(self) -> int:
        return int(self.numbers.max()) + 1

    @property
    def audio_fields(self) -> list[str]:
        return [name for name in self.fields if f".{name}".endswith(AUDIO_SUFFIXES)]

    def paired(self) -> int:
        """How many other members share a sample with audio."""
        is_audio = np.zeros(len(self.keys), bool)
        for name in self.audio_fields:
            is_audio[self.fields[name]] = True
        return int(np.isin(self.numbers[~is_audio], self.numbers[is_audio]).sum())


def find_samples(archive: Archive) -> Samples | None:
    """None if the archive is better read as a folder."""
    names = archive.members["member"]
    if archive.has_folders or not len(names):
        return None
    # WeNet ends a key at the last dot, and WebDataset at the first.
    readings = [_samples(archive, *cut(names, ".", last=True))]
    if pc.any(matches(names, r"\.[^/]*\.[^/]*$")).as_py():
        parts = pc.extract_regex(names, r"(?s)^(?P<key>(?:.*/)?[^./]*)\.?(?P<field>[^/]*)$")
        readings.append(_samples(archive, *(pc.struct_field(parts, n) for n in (0, 1))))
    samples = max(readings, key=Samples.paired)
    others = samples.fields.keys() - samples.audio_fields
    if (
        2 * samples.paired() <= samples.total
        or samples.fields.keys() & _FIELDS_OF_FOLDERS
        or (others == {"txt"} and pc.any(pc.match_substring(names, "/")).as_py())
        or (others == {"json"} and _lists_segments(samples))
    ):
        return None
    return samples


def _samples(archive: Archive, keys: Column, suffixes: Column) -> Samples:
    keys, codes = whole(keys), pc.dictionary_encode(whole(pc.utf8_lower(suffixes.fill_null(""))))
    if pc.count_distinct(archive.members["member"]).as_py() == len(keys):
        numbers = pc.dictionary_encode(keys).indices.to_numpy()
    else:  # only its neighbours tell which sample a name that recurs belongs to
        numbers = np.cumsum(np.append(False, flags(pc.not_equal(keys[1:], keys[:-1]))))
    indices = codes.indices.to_numpy()
    rows = np.split(np.argsort(indices, kind="stable"), np.cumsum(np.bincount(indices))[:-1])
    return Samples(
        archive, keys, numbers, dict(zip(codes.dictionary.to_pylist(), rows, strict=True))
    )


def _lists_segments(samples: Samples) -> bool:
    """Whether the JSON is a long recording's label file, with a list in place of a transcript."""
    first = samples.archive.members["content"][samples.fields["json"][0]].as_py()
    record = _parse(first.decode("utf-8-sig", "replace"))
    if not isinstance(record, dict):
        return isinstance(record, list)
    has_list = any(isinstance(v, list) and v and isinstance(v[0], dict) for v in record.values())
    return has_list and "text" not in fields.roles(record)


def read_samples(shards: Sequence[Samples], options: CorpusOptions) -> Listing:
    audio, tables, problems, lone, keys = [], [], [], 0, []
    for samples in shards:
        rows = _audio_rows(samples, options)
        table, faults = _metadata(samples, rows, options)
        audio.append(samples.archive.members.drop_columns("content").take(rows))
        keys.append(samples.keys.take(rows))
        tables.append(table)
        problems += faults
        lone += samples.total - len(np.unique(samples.numbers[rows]))
    located, key = locating_columns(join_members(audio)), pa.chunked_array(keys)
    names, containers = located["member"], located["audio"]
    shard_names = _shard_names([samples.archive.location for samples in shards])
    shard = shard_names.take(np.repeat(range(len(shards)), list(map(len, keys))))
    # Ids are made as for loose files, whose suffix is what follows the last dot.
    located["member"] = concat(key, ".", cut(names, ".", last=True)[1])
    located["id"] = concat(shard, "/", key)

    def place(row: int) -> str:
        return f"{containers[row]}/{names[row]}"

    chosen = {role: str(choice) for role, choice in options.chosen.items() if role != "audio"}
    options = replace(options, columns=chosen)
    listing = list_embedded(_join(tables), located, place, shards[0].archive.location, options)
    listing.columns["member"] = names
    listing.skip(np.array(list(map(bool, problems)), bool), problems.__getitem__)
    listing.transcripts_without_audio += int(lone)
    return rows_of_split(listing, shards[0].archive.location, options)


def _shard_names(locations: list[str]) -> Column:
    """Shards of one name, as in a folder for each language, get their folders in front."""
    names = pa.array(map(file_name, locations))
    return pc.if_else(repeated(names), ids_from_paths(pa.array(locations)), names)


def _audio_rows(samples: Samples, options: CorpusOptions) -> np.ndarray:
    """Shards may mix formats. If a sample has several recordings, the user says which is meant."""
    names, choice = samples.audio_fields, options.chosen.get("audio")
    if choice:
        wanted = choice.column.lower().lstrip(".")
        names = [name for name in names if wanted in (name, name.partition(".")[0])]
    rows = np.sort(np.concatenate([np.empty(0, int), *(samples.fields[name] for name in names)]))
    rows = rows[np.argsort(samples.numbers[rows], kind="stable")]
    if not names or (len(names) > 1 and (np.diff(samples.numbers[rows]) == 0).any()):
        raise UsageError(
            f"the audio of the samples in {samples.archive.location} is "
            f"{' and '.join(samples.audio_fields)}; pick it, as with "
            f"--columns audio={samples.audio_fields[0]}"
        )
    if len(twice := rows[1:][np.diff(samples.numbers[rows]) == 0]):
        raise UsageError(f"{samples.archive.place(twice[0])} stands twice; give each its own key")
    return rows


def _metadata(
    samples: Samples, rows: np.ndarray, options: CorpusOptions
) -> tuple[dict[str, Column], list[str]]:
    """For the audio in `rows`, a column for each text field and each key of JSON; and any fault."""
    columns: dict[str, Column] = {"": pa.nulls(len(rows))}
    faults = [""] * len(rows)
    named = {choice.column for choice in options.chosen.values()}
    for field in sorted(samples.fields.keys() - {"", *samples.audio_fields}, key=_json_last):
        members = np.full(samples.numbers[-1] + 1, -1)
        members[samples.numbers[samples.fields[field]]] = samples.fields[field]
        members = members[samples.numbers[rows]]
        contents = samples.archive.members["content"].take(pa.array(members, mask=members < 0))
        if contents.null_count == len(contents):
            continue
        texts = _decode(contents, field, options.encoding, faults)
        if not field.endswith("json"):
            name = field if field in named else field.removesuffix(".txt")
            columns[name] = pc.utf8_trim(texts, "\r\n\ufeff")
            continue
        table = _json_table(texts, field, faults, samples.archive.location)
        for key in filter(None, table.column_names):
            # --columns may name it with its member in front, as json.text or meta.text.
            spellings = [key, f"{field}.{key}", f"{field.removesuffix('.json')}.{key}"]
            repeats_txt = "txt" in columns and table[key].equals(columns["txt"])
            if typed := named.intersection(spellings):
                columns[min(typed)] = table[key]
            elif not repeats_txt:
                columns[spellings[key in columns]] = table[key]
    return columns, faults


def _json_last(field: str) -> tuple[bool, str]:
    return field.endswith("json"), field


def _decode(contents: Column, field: str, encoding: str, faults: list[str]) -> Column:
    if encoding == "utf-8" and not pc.any(pc.match_substring(contents, b"\0")).as_py():
        try:
            return contents.cast(pa.string())
        except pa.ArrowInvalid:
            pass
    texts: list[str | None] = []
    for row, data in enumerate(contents.to_pylist()):
        try:
            texts.append(data and TextDecoder(field, encoding).decode(data, 1, final=True))
        except NotText:
            texts.append(None)
            faults[row] = f"unreadable transcript: its .{field} is not {encoding}; see --encoding"
    return pa.chunked_array([texts], pa.string())


def _parse(text: str) -> Any:
    try:
        return _DECODER.decode(text.lstrip("\ufeff"))
    except (ValueError, RecursionError):
        return None


def _json_table(texts: Column, field: str, faults: list[str], shard: str) -> pa.Table:
    records = []
    for row, text in enumerate(texts.to_pylist()):
        record = {} if text is None else _parse(text)
        if not isinstance(record, dict):
            record, faults[row] = {}, f"unreadable transcript: its .{field} is no JSON object"
        records.append(flatten(record))
    return to_table(records, Origin([shard], np.arange(1, len(records) + 1), unit="sample"))


def _join(shards: list[dict[str, Column]]) -> pa.Table:
    """A field that is a number in one shard and text in another becomes text."""
    joined = {}
    for name in {name: None for shard in shards for name in shard}:
        parts = [whole(shard.get(name, shard[""])) for shard in shards]
        kinds = {part.type for part in parts} - {pa.null()} or {pa.null()}
        mixed = pa.float64() if kinds == {pa.int64(), pa.float64()} else pa.string()
        kind = kinds.pop() if len(kinds) == 1 else mixed
        joined[name] = pa.chunked_array([part.cast(kind, safe=False) for part in parts], kind)
    return pa.table(joined).drop_columns("")
