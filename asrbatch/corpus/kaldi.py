"""Kaldi data directories: wav.scp or feats.scp, with segments, text and utt2spk."""

import re
from itertools import islice

import pyarrow as pa
import pyarrow.compute as pc

from asrbatch import files
from asrbatch.corpus.arrays import (
    Column,
    batches,
    blank_to_null,
    first_true,
    holds,
    matches,
    positions,
    take,
    unpaired,
)
from asrbatch.corpus.cells import to_numbers
from asrbatch.corpus.keyed import Keyed, read_keyed
from asrbatch.corpus.options import CorpusOptions
from asrbatch.corpus.origin import Origin, refuse_repeats
from asrbatch.corpus.paths import bases, file_name, locate, match_names, parent
from asrbatch.corpus.table import Listing
from asrbatch.corpus.text import nfc
from asrbatch.errors import AsrbatchError, UsageError
from asrbatch.files.text import open_decompressed
from asrbatch.kaldi_io.archive import list_archive

_ARK_OFFSET = re.compile(rb"\S:\d+(\[.*\])?\s*(\n|$)")


def read_table(location: str, is_ark: bool, options: CorpusOptions) -> Listing:
    """An ark, or an scp of audio or of features."""
    if not files.is_web(location) and files.is_folder(location):
        raise UsageError(f"{location} is a folder; give it without scp: or ark:")
    name = file_name(location).lower().removesuffix(".gz")
    with open_decompressed(location) as file:
        offsets = name != "wav.scp" and _ARK_OFFSET.search(file.read(4096))
    read = _read_features if is_ark or offsets or name == "feats.scp" else _read_wav_scp
    return read(location, options)


def _read_wav_scp(location: str, options: CorpusOptions) -> Listing:
    scp = read_keyed(location, options.encoding)
    if not len(scp.keys):
        raise AsrbatchError(f"{location} lists no utterances")
    entries = blank_to_null(pc.utf8_rtrim_whitespace(scp.values))
    command = pc.ends_with(entries, "|")
    listing = Listing({"id": scp.keys, "command": command}, scp.origin)
    folders = bases(location, options.working_directory, working_first=True)
    if pc.any(command).as_py():
        paths = locate(pc.if_else(command, None, entries), folders, location, listing.notes)
        commands = pc.utf8_rtrim_whitespace(pc.utf8_slice_codeunits(entries, 0, -1))
        listing.columns["audio"] = pc.if_else(command, commands, paths)
    else:
        listing.columns["audio"] = locate(entries, folders, location, listing.notes)
    listing.skip(pc.is_null(entries), "no audio file is named")
    if any(map(holds(b":"), batches(entries))):
        listing.skip(matches(entries, r"\.ark:\d+$"), "audio inside an ark cannot be read")
    del scp, entries
    if segments := _beside(location, "segments"):
        listing = _cut(listing, read_keyed(segments, options.encoding), location)
        if not len(listing):
            raise AsrbatchError(f"{segments} lists no utterances; remove it to read whole files")
    return _annotate(listing, location, options)


def _read_features(location: str, options: CorpusOptions) -> Listing:
    """A feats.scp or an ark."""
    entries = list_archive(location, options.encoding, options.working_directory)
    parts: dict[str, list[pa.Array]] = {"id": [], "audio": [], "features": [], "problem": []}
    while some := list(islice(entries, 1 << 15)):
        for chunks, values in zip(parts.values(), zip(*some, strict=True), strict=True):
            chunks.append(pa.array(values, pa.string()))
    columns = {name: pa.chunked_array(chunks, pa.string()) for name, chunks in parts.items()}
    columns["id"] = nfc(columns["id"])
    listing = Listing(columns, lambda row: f"{location} entry {row + 1}")
    return _annotate(listing, location, options)


def _beside(location: str, name: str) -> str | None:
    for path in (files.join(parent(location), name + suffix) for suffix in ("", ".gz", ".txt")):
        if files.exists(path) and not files.is_folder(path):
            return path
    return None


def _cut(recordings: Listing, segments: Keyed, scp: str) -> Listing:
    refuse_repeats(recordings.columns["id"], recordings.place)
    recording, start, end, channel = _segment_fields(segments.values, segments.origin)
    found = positions(nfc(recording), recordings.columns["id"])
    columns = {name: take(column, found) for name, column in recordings.columns.items()}
    columns["id"] = segments.keys
    for name, column in (("start", start), ("end", end), ("channel", channel)):
        columns[name] = to_numbers(column, name, segments.origin)
    listing = Listing(columns, segments.origin, notes=recordings.notes)
    listing.skip(
        pc.is_null(found),
        lambda row: f"no such recording: {recording[row]} is not in {file_name(scp)}",
    )
    listing.skip(pc.is_null(pc.add(columns["start"], columns["end"])), "a time is missing")
    if (row := first_true(recordings.columns["command"])) is not None:
        listing.first_command = recordings.place(row)
    if unused := unpaired(found, len(recordings)).true_count:
        listing.notes.append(f"{scp} has recordings that no segment uses: {unused:,}.")
    return listing


def _segment_fields(values: Column, origin: Origin) -> list[Column]:
    fields = pc.utf8_split_whitespace(pc.utf8_rtrim_whitespace(values))
    count = pc.list_value_length(fields)
    if (row := first_true(pc.or_(pc.less(count, 3), pc.greater(count, 4)))) is not None:
        raise AsrbatchError(
            f"{origin(row)} must hold an utterance, a recording, a start, an end and "
            "perhaps a channel"
        )
    fields = pc.list_slice(fields, 0, 4, return_fixed_size_list=True)
    return [pc.list_element(fields, index) for index in range(4)]


def _annotate(listing: Listing, location: str, options: CorpusOptions) -> Listing:
    """Add the transcripts and speakers that stand beside `location`."""
    for name, column in (("text", "raw_text"), ("utt2spk", "speaker")):
        if path := _beside(location, name):
            keyed = read_keyed(path, options.encoding)
            refuse_repeats(keyed.keys, keyed.origin)
            found = match_names(listing.columns["id"], keyed.keys)
            values, unused = take(keyed.values, found), unpaired(found, len(keyed.keys)).true_count
            if name == "text":
                listing.transcripts_without_audio = unused
            else:
                values = blank_to_null(pc.utf8_rtrim_whitespace(values))
            listing.columns[column] = values
    return listing
