"""Lhotse manifests: recordings with or without supervisions, and cuts."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from asrbatch.corpus.arrays import concat, first_true, flags
from asrbatch.corpus.batching import Column, whole
from asrbatch.corpus.cells import to_names, to_numbers, to_strings
from asrbatch.corpus.matching import positions, take, unpaired
from asrbatch.corpus.options import CorpusOptions
from asrbatch.corpus.origin import Origin, Place, refuse_repeats
from asrbatch.corpus.records import Shape, read_records
from asrbatch.corpus.roots import Homes, locate
from asrbatch.corpus.table import Listing
from asrbatch.errors import AsrbatchError

_SOURCE = {"type": str, "channels": [float], "source": str}
_AUDIO = {"sources": [_SOURCE], "transforms": [{"name": str}]}
_RECORDING = {**_AUDIO, "id": str}
_SPAN = {"id": str, "start": float, "duration": float}
_SPEECH = {**_SPAN, "text": str, "speaker": str}
_SUPERVISION = {**_SPEECH, "recording_id": str, "channel": [float]}
_CUT = {**_SPAN, "channel": [float], "type": str, "recording": _AUDIO, "supervisions": [_SPEECH]}
_PLAIN_CUTS = ["MonoCut", "MultiCut", "Cut"]
_READABLE_SOURCES = ["file", "url", "command", "shar"]
_CUT_TOLERANCE_S = 1e-3  # Lhotse's own, for a supervision that reaches outside its cut

_Checks = list[tuple[pa.Array, Callable[[], Column | str]]]  # rows, and the cause to skip them


def read_cuts(location: str, options: CorpusOptions, shar: bool = False) -> Listing:
    """With `shar`, audio in a Shar set is given as shar://CUT_ID, for the caller to find."""
    table, origin = _read([location], options, _CUT, _flatten_cuts)
    return _listing(table, origin, location, options, shar)


def read_recordings(
    recordings: Sequence[str], supervisions: Sequence[str], options: CorpusOptions
) -> Listing:
    """An utterance for each supervision or, without any, for each recording."""
    sources, origin = _read(recordings, options, _RECORDING, _flatten_recordings)
    refuse_repeats(sources["id"], origin)
    notes = []
    if supervisions:
        spans, span_origin = _read(supervisions, options, _SUPERVISION, _flatten_spans)
        found = positions(spans["recording_id"], sources["id"])
        if unused := unpaired(found, len(sources)).true_count:
            notes.append(f"{recordings[0]} has recordings that no supervision uses: {unused:,}.")
        columns = _pick_channels(sources, found, spans["channels"])
        if found.null_count:
            unknown = concat(
                "no such recording: ", spans["recording_id"].fill_null(""), " is not listed"
            )
            columns["problem"] = pc.if_else(pc.is_null(found), unknown, columns["problem"])
        names = ("id", "start", "end", "raw_text", "speaker")
        table = pa.table(columns | {name: spans[name] for name in names})
        origin = span_origin
        del spans, columns
    else:
        rows = pa.array(np.arange(len(sources)))
        table = pa.table(_pick_channels(sources, rows, None) | {"id": sources["id"]})
    listing = _listing(table, origin, recordings[0], options)
    listing.notes += notes
    if (row := first_true(table["command"])) is not None:
        listing.first_command = f"the recording of {origin(row)}"
    return listing


def _read(
    locations: Sequence[str], options: CorpusOptions, shape: Shape, flatten: Callable
) -> tuple[pa.Table, Origin]:
    def convert(records: pa.Table, origin: Origin) -> Any:
        return flatten(whole(records.to_struct_array()), origin)

    tables, numbers, indices = [], [], []
    for index, location in enumerate(locations):
        for (table, rows), origin in read_records(location, options.encoding, shape, convert):
            if (row := first_true(pc.is_null(table["id"]))) is not None:
                raise AsrbatchError(f"{origin[rows](row)} has no id")
            tables.append(table)
            numbers.append(origin.numbers[rows])
            indices.append(np.full(len(table), index, np.int32))
    origin = Origin(locations, np.concatenate(numbers), np.concatenate(indices))
    return pa.concat_tables(tables), origin


def _listing(
    table: pa.Table, origin: Origin, manifest: str, options: CorpusOptions, shar: bool = False
) -> Listing:
    columns = dict(zip(table.column_names, table.columns, strict=True))
    problems, listing = columns.pop("problem"), Listing(columns, origin, corpus=manifest)
    listing.skip(pc.is_valid(problems), lambda row: problems[row].as_py())
    if pc.any(in_shar := columns.pop("shar")).as_py() and not shar:
        listing.skip(in_shar, "a Lhotse source of type shar cannot be read without its tar")
        columns["audio"] = pc.if_else(in_shar, None, columns["audio"])
    audio, command = columns["audio"], columns.pop("command")
    paths = audio
    if pc.any(command).as_py():
        paths = pc.if_else(command, None, audio)
        columns["source"] = pc.if_else(command.fill_null(False), "command", "file")
    located = locate(paths, Homes.of(manifest, options, working_first=True))
    columns["audio"] = located if paths is audio else pc.coalesce(located, audio)
    return listing


def _field(structs: pa.Array, name: str) -> pa.Array:
    return pc.struct_field(structs, name)


def _names(structs: pa.Array, place: Place, *wanted: str) -> dict[str, Column]:
    """Those of the `wanted` fields that were read."""
    read = (name for name in wanted if name in structs.type.names)
    return {name: to_names(_field(structs, name), name, place) for name in read}


def _lengths(lists: Column) -> np.ndarray:
    return whole(pc.list_value_length(lists)).fill_null(0).to_numpy()


def _lists(lengths: np.ndarray, values: pa.Array) -> pa.Array:
    return pa.ListArray.from_arrays(np.append(0, np.cumsum(lengths)).astype(np.int32), values)


def _channel_lists(column: pa.Array, place: Place) -> pa.Array:
    """Channels as lists of numbers. None at all means channel 0."""
    if pa.types.is_list(column.type):
        lengths, values = _lengths(column), column.flatten()
    else:
        lengths, values = np.ones(len(column), int), column
    owners = np.repeat(np.arange(len(column)), lengths)
    values = to_numbers(values, "channel", lambda row: place(owners[row])).fill_null(0.0)
    numbers = np.insert(values.to_numpy(), np.cumsum(lengths)[lengths == 0], 0)
    return _lists(np.maximum(lengths, 1), pa.array(np.clip(numbers, -1, 32767).astype(np.int16)))


def _flatten_recordings(recordings: pa.Array, place: Place) -> tuple[pa.Table, slice]:
    """Each recording with its channels, and for each channel the source that holds it."""
    sources = _field(recordings, "sources")
    counts, sources = _lengths(sources), sources.flatten()
    owners = np.repeat(np.arange(len(recordings)), counts)
    channels = _channel_lists(_field(sources, "channels"), lambda row: place(owners[row]))
    widths = _lengths(channels)
    source = np.repeat(np.arange(len(sources)), widths)
    kinds = to_names(_field(sources, "type"), "type", place).fill_null("file")
    tracks = pa.StructArray.from_arrays(
        [
            channels.flatten(),
            pa.array(np.arange(len(source)) - (np.cumsum(widths) - widths)[source], pa.int16()),
            pa.array(widths[source], pa.int16()),
            kinds.take(source),
            pc.if_else(
                pc.is_in(kinds, pa.array(_READABLE_SOURCES)),
                to_names(_field(sources, "source"), "source", place),
                None,
            ).take(source),
        ],
        ["channel", "position", "width", "type", "source"],
    )
    transforms = _field(recordings, "transforms")
    names = _lists(
        _lengths(transforms),
        to_names(_field(transforms.flatten(), "name"), "name", place).fill_null("?"),
    )
    table = {
        "tracks": _lists(np.bincount(owners, widths, len(recordings)).astype(int), tracks),
        "transforms": pc.binary_join(names, ", "),
    }
    return pa.table(table | _names(recordings, place, "id")), slice(None)


def _pick_channels(recordings: pa.Table, rows: Column, wanted: Column | None) -> dict[str, Column]:
    """For the recording in each of `rows`, the file and the channel in it that give `wanted`."""
    lists = whole(recordings["tracks"])
    tracks, counts = lists.flatten(), _lengths(lists)
    known, owner = flags(pc.is_valid(rows)), whole(rows).fill_null(0).to_numpy().astype(np.int64)
    starts = np.cumsum(counts) - counts
    if wanted is None:
        sizes = counts[owner]
        track = pa.array(starts[owner], mask=sizes == 0)
    else:
        sizes = _lengths(wanted)
        keys = np.repeat(np.arange(len(counts)), counts) << 16
        keys += _field(tracks, "channel").to_numpy()
        first = whole(pc.list_element(wanted, 0)).to_numpy()
        track = positions(pa.array((owner << 16) + first, mask=~known), pa.array(keys))
    chosen = take(tracks, track)
    kind, source = _field(chosen, "type"), _field(chosen, "source")
    transforms = whole(recordings["transforms"].take(rows))
    widths = _field(chosen, "width").fill_null(0).to_numpy()
    single = (sizes == 1) & (wanted is not None)
    checks: _Checks = [
        (
            pc.not_equal(transforms, ""),
            lambda: concat("Lhotse's transforms are not applied: ", transforms),
        ),
        (pc.is_null(track), lambda: "its recording has no source for that channel"),
        (
            pc.and_not(pc.is_null(source), pc.equal(kind, "shar")),
            lambda: concat("a Lhotse source of type ", kind, " cannot be read"),
        ),
        (
            pa.array(~single & (sizes != widths)),
            lambda: "its channels are neither one nor all of one file",
        ),
    ]
    return {
        "audio": source,
        "command": pc.equal(kind, "command"),
        "shar": pc.equal(kind, "shar"),
        "channel": pc.if_else(pa.array(single), _field(chosen, "position"), None),
        "problem": _first_problem(checks),
    }


def _first_problem(checks: _Checks) -> Column:
    problem = pa.nulls(len(checks[0][0]), pa.string())
    for mask, cause in checks:
        if mask.true_count:
            problem = pc.coalesce(problem, pc.if_else(mask, cause(), None))
    return problem


def _flatten_spans(spans: pa.Array, place: Place) -> tuple[pa.Table, slice]:
    """Of cuts or supervisions, with whichever fields their shape has."""
    columns, read = _names(spans, place, "id", "recording_id", "speaker"), spans.type.names
    start = columns["start"] = to_numbers(_field(spans, "start"), "start", place).fill_null(0.0)
    columns["end"] = pc.add(start, to_numbers(_field(spans, "duration"), "duration", place))
    if "channel" in read:
        columns["channels"] = _channel_lists(_field(spans, "channel"), place)
    if "text" in read:
        columns["raw_text"] = to_strings(_field(spans, "text"), "text", place)
    return pa.table(columns), slice(None)


def _flatten_cuts(cuts: pa.Array, origin: Origin) -> tuple[pa.Table, np.ndarray]:
    """A row for each supervision, and for each cut that has none."""
    lists = _field(cuts, "supervisions")
    counts = _lengths(lists)
    rows = np.repeat(np.arange(len(cuts)), np.maximum(counts, 1))
    supervised = counts[rows] > 0
    inner = _flatten_spans(lists.flatten(), origin[rows[supervised]])[0]
    outer = _flatten_spans(cuts, origin)[0]
    if (counts != 1).any():
        inner = inner.take(pa.array(np.cumsum(supervised) - 1, mask=~supervised))
        outer = outer.take(rows)
    recording = _field(cuts, "recording")
    # A cut's channel is the one that Lhotse loads, whatever its supervisions say.
    columns = _pick_channels(
        _flatten_recordings(recording, origin)[0], pa.array(rows), outer["channels"]
    )
    columns["start"] = pc.add(outer["start"], pc.max_element_wise(inner["start"], 0.0))
    columns["end"] = pc.coalesce(pc.add(outer["start"], inner["end"]), outer["end"])
    outside = pc.or_kleene(
        pc.less(inner["start"], -_CUT_TOLERANCE_S),
        pc.greater(columns["end"], pc.add(outer["end"], _CUT_TOLERANCE_S)),
    ).fill_null(False)
    columns["id"] = outer["id"]
    # In a Shar set, the source is empty, and the audio is the member named after the cut.
    if columns["shar"].true_count:
        members = concat("shar://", outer["id"])
        columns["audio"] = pc.if_else(columns["shar"], members, columns["audio"])
    if (counts > 1).any():
        shared = pc.if_else(outside, concat(outer["id"], "-", inner["id"]), inner["id"])
        columns["id"] = pc.if_else(pa.array(counts[rows] > 1), shared, outer["id"])
    kind = to_names(_field(cuts, "type"), "type", origin).fill_null("MonoCut").take(rows)
    plain = pc.is_in(kind, pa.array(_PLAIN_CUTS))
    checks: _Checks = [
        (pc.invert(plain), lambda: concat("a ", kind, " is not one recording")),
        (pc.is_null(recording).take(rows), lambda: "the cut has no recording"),
        (whole(outside), lambda: "the supervision reaches outside its cut"),
        (pc.is_valid(columns["problem"]), lambda: columns["problem"]),
    ]
    columns["problem"] = _first_problem(checks)
    return pa.table(columns | {name: inner[name] for name in ("raw_text", "speaker")}), rows
