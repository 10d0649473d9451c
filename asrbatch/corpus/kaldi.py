"""Kaldi data directories: wav.scp or feats.scp, with segments, text and utt2spk."""

import re
from functools import partial
from itertools import islice

import pyarrow as pa
import pyarrow.compute as pc

from asrbatch import files
from asrbatch.corpus import slices
from asrbatch.corpus.arrays import blank_to_null, cut, first_true, flags, trimmed
from asrbatch.corpus.batching import (
    Column,
    batches,
    constant,
    in_threads,
    map_batches,
    rowwise,
    whole,
)
from asrbatch.corpus.cells import to_channels, to_numbers
from asrbatch.corpus.choices import NO_COLUMN
from asrbatch.corpus.keyed import Keyed, read_keyed
from asrbatch.corpus.matching import positions, repeated, take, unpaired
from asrbatch.corpus.options import CorpusOptions
from asrbatch.corpus.origin import Origin, refuse_repeats
from asrbatch.corpus.paths import file_name, match_names, parent
from asrbatch.corpus.roots import Homes, locate
from asrbatch.corpus.spill import Spool
from asrbatch.corpus.table import Listing
from asrbatch.corpus.text import nfc
from asrbatch.corpus.time_checks import skip_rivals
from asrbatch.errors import AsrbatchError, UsageError
from asrbatch.files.text import open_decompressed
from asrbatch.kaldi_io import read_key
from asrbatch.kaldi_io.archive import list_archive

_AUDIO_ARK = re.compile(rb"\s*\S+ (RIFF|AUDIO)")
_ARK_OFFSET = re.compile(rb"\S:\d+(\[.*\])?\s*(\n|$)")


def read_files(locations: list[str], options: CorpusOptions) -> list[Listing]:
    return [read_table(one, not re.search(r"(?i)\.scp(\.gz)?$", one), options) for one in locations]


def read_table(location: str, is_ark: bool, options: CorpusOptions) -> Listing:
    """An ark, or an scp of audio or of features."""
    if not files.is_web(location) and files.is_folder(location):
        raise UsageError(f"{location} is a folder; give it without scp: or ark:")
    name = file_name(location).lower().removesuffix(".gz")
    with open_decompressed(location) as file:
        start = file.read(4096)
    if is_ark and _AUDIO_ARK.match(start):
        return _annotate(_read_audio_ark(location), location, options)
    offsets = not name.endswith("wav.scp") and _ARK_OFFSET.search(start)
    read = _read_features if is_ark or offsets or name == "feats.scp" else _read_wav_scp
    return read(location, options)


def _read_audio_ark(location: str) -> Listing:
    ids, offsets, sizes = [], [], []
    with files.open_seekable(location) as ark:
        while (key := read_key(ark)) is not None:
            position = ark.tell()
            start, size = slices.extent(ark.read(slices.HEADER_BYTES))
            if not size:
                raise AsrbatchError(f"{location} holds no audio for {key!r:.80}; give its wav.scp")
            ids.append(key)
            offsets.append(position + start)
            sizes.append(size)
            ark.seek(position + start + size)
    keys = pa.array(ids, pa.string())
    columns = {"id": keys, "member": pa.array(map(str, offsets))}
    columns |= {"member_offset": pa.array(offsets), "member_size": pa.array(sizes)}
    columns |= {"audio": pa.repeat(location, len(ids)), "source": pa.repeat("range", len(ids))}
    return Listing(columns, lambda row: f"{location} entry {row + 1}")


def _read_wav_scp(location: str, options: CorpusOptions) -> Listing:
    scp = read_keyed(location, options.encoding)
    if not len(scp.keys):
        raise AsrbatchError(f"{location} lists no utterances")
    entries = blank_to_null(trimmed(scp.values))
    command = rowwise(partial(pc.ends_with, pattern="|"), entries)
    listing = Listing({"id": scp.keys}, scp.origin)
    has_commands = pc.any(command).as_py()
    paths = rowwise(pc.if_else, command, None, entries) if has_commands else entries
    paths, parts = slices.split(paths)
    listing.columns["audio"] = locate(paths, Homes.of(location, options, working_first=True))
    if has_commands:
        commands = map_batches(entries, _without_bar)
        listing.columns["audio"] = rowwise(pc.if_else, command, commands, listing.columns["audio"])
        listing.columns["source"] = rowwise(pc.if_else, command.fill_null(False), "command", "file")
    listing.skip(pc.is_null(entries), "no audio file is named")
    if parts:
        slices.address(listing, parts, options)
    del scp, entries, paths
    if sides := _beside(location, "reco2file_and_channel"):
        _take_sides(listing, read_keyed(sides, options.encoding))
    if segments := _beside(location, "segments"):
        listing = _cut(listing, read_keyed(segments, options.encoding), location)
        if not len(listing):
            raise AsrbatchError(f"{segments} lists no utterances; remove it to read whole files")
    listing = _annotate(listing, location, options)
    if not segments and str(options.chosen.get("start")) != NO_COLUMN:
        skip_rivals(listing, listing.columns["audio"], "a segments file")
    return listing


def _take_sides(recordings: Listing, sides: Keyed) -> None:
    """Recordings that share a file are its channels. Any other has been cut out already."""
    columns = recordings.columns
    shared = repeated(columns["audio"])
    if "source" in columns:  # not commands, nor ranges of an ark
        shared = shared & flags(pc.equal(columns["source"], "file").fill_null(True))
    if shared.any():
        channels = to_channels(cut(trimmed(sides.values), None)[1], "channel", sides.origin)
        found = take(channels, positions(columns["id"], sides.keys))
        columns["channel"] = pc.if_else(shared, found, None)


def _without_bar(commands: pa.Array) -> pa.Array:
    return pc.utf8_rtrim_whitespace(pc.utf8_slice_codeunits(commands, 0, -1))


def _read_features(location: str, options: CorpusOptions) -> Listing:
    """A feats.scp or an ark."""
    entries = list_archive(
        location, options.encoding, options.audio_root or options.working_directory
    )
    parts = {name: Spool() for name in ("id", "audio", "member", "problem")}
    while some := list(islice(entries, 1 << 15)):
        for chunks, values in zip(parts.values(), zip(*some, strict=True), strict=True):
            chunks.add(pa.array(values, pa.string()))
    columns = {name: pa.chunked_array(one.chunks(), pa.string()) for name, one in parts.items()}
    columns["id"] = nfc(columns["id"])
    columns["source"] = constant("matrix", len(columns["id"]))
    listing = Listing(columns, lambda row: f"{location} entry {row + 1}")
    return _annotate(listing, location, options)


def _beside(location: str, name: str) -> str | None:
    """FunASR gives a set's files one prefix: train_wav.scp and train_text.txt."""
    prefix = file_name(location).rpartition("wav.scp")[0]
    names = [
        start + name + end for start in dict.fromkeys([prefix, ""]) for end in ("", ".gz", ".txt")
    ]
    for path in (files.join(parent(location), one) for one in names):
        if files.is_file(path):
            return path
    return None


def _cut(recordings: Listing, segments: Keyed, scp: str) -> Listing:
    refuse_repeats(recordings.columns["id"], recordings.place)
    recording, start, end, channel = _segment_fields(segments.values, segments.origin)
    found = positions(nfc(recording), recordings.columns["id"])
    columns = {name: take(column, found) for name, column in recordings.columns.items()}
    columns["id"] = segments.keys
    for name, column in (("start", start), ("end", end)):
        columns[name] = to_numbers(column, name, segments.origin)
    own = to_channels(channel, "channel", segments.origin)
    columns["channel"] = pc.coalesce(own, columns["channel"]) if "channel" in columns else own
    listing = Listing(columns, segments.origin, notes=recordings.notes)
    listing.skip(
        pc.is_null(found),
        lambda row: f"no such recording: {recording[row]} is not in {file_name(scp)}",
    )
    listing.skip(pc.is_null(pc.add(columns["start"], columns["end"])), "a time is missing")
    if (row := recordings.first_command_row()) is not None:
        listing.first_command = recordings.place(row)
    if unused := unpaired(found, len(recordings)).true_count:
        listing.notes.append(f"{scp} has recordings that no segment uses: {unused:,}.")
    return listing


def _segment_fields(values: Column, origin: Origin) -> list[Column]:
    def split(batch: pa.Array) -> tuple[pa.Array, list[pa.Array]]:
        fields = pc.utf8_split_whitespace(pc.utf8_rtrim_whitespace(batch))
        four = pc.list_slice(fields, 0, 4, return_fixed_size_list=True)
        return pc.list_value_length(fields), [pc.list_element(four, index) for index in range(4)]

    spools, done = [Spool() for _ in range(4)], 0
    for count, fields in in_threads(split, batches(values)):
        if (row := first_true(pc.or_(pc.less(count, 3), pc.greater(count, 4)))) is not None:
            raise AsrbatchError(
                f"{origin(done + row)} must hold an utterance, a recording, a start, an end and "
                "perhaps a channel"
            )
        for spool, field in zip(spools, fields, strict=True):
            spool.add(field)
        done += len(count)
    return [pa.chunked_array(spool.chunks(), pa.string()) for spool in spools]


def _read_beside(location: str, name: str, encoding: str) -> Keyed | None:
    if path := _beside(location, name):
        return read_keyed(path, encoding)
    if name != "utt2spk" or not (path := _beside(location, "spk2utt")):
        return None
    speakers = read_keyed(path, encoding)
    lists = pc.utf8_split_whitespace(whole(trimmed(speakers.values)))
    ids, lines = pc.list_flatten(lists), pc.list_parent_indices(lists).to_numpy()
    ids, lines = ids.filter(named := pc.not_equal(ids, "")), lines[flags(named)]
    return Keyed(nfc(ids), take(speakers.keys, lines), speakers.origin[lines])


def _annotate(listing: Listing, location: str, options: CorpusOptions) -> Listing:
    """Add the transcripts and speakers that stand beside `location`."""
    for name, column in (("text", "raw_text"), ("utt2spk", "speaker")):
        if keyed := _read_beside(location, name, options.encoding):
            refuse_repeats(keyed.keys, keyed.origin)
            found = match_names(listing.columns["id"], keyed.keys)
            values, unused = take(keyed.values, found), unpaired(found, len(keyed.keys)).true_count
            if name == "text":
                listing.transcripts_without_audio = unused
            else:
                values = blank_to_null(trimmed(values))
            listing.columns[column] = values
    return listing
