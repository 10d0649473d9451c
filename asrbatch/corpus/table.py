"""The table of utterances: what each reader lists, and how the listings become one corpus."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from asrbatch.corpus.arrays import (
    Column,
    first_true,
    flags,
    is_ascending,
    map_batches,
    whole,
    widened,
)
from asrbatch.corpus.options import MARKUP_RULES, MAX_CHANNEL, CorpusOptions
from asrbatch.corpus.origin import Place, refuse_repeats
from asrbatch.corpus.text import apply_rules, nfc
from asrbatch.errors import AsrbatchError, UsageError

SCHEMA = pa.schema(
    [
        ("id", pa.string()),
        ("id_from_path", pa.bool_()),  # the corpus gave no id, so the file's name did
        ("source", pa.dictionary(pa.int8(), pa.string())),  # the name of its audio source
        ("audio", pa.string()),  # an absolute path, a URL, a command or a container
        ("member", pa.string()),  # these three for a recording within a container
        ("member_offset", pa.int64()),
        ("member_size", pa.int64()),
        ("seek_point", pa.dictionary(pa.int32(), pa.large_binary())),  # in a compressed container
        ("start", pa.float64()),  # seconds
        ("end", pa.float64()),  # -1: to the end
        ("channel", pa.int16()),  # -1: the average
        ("speaker", pa.string()),
        ("text", pa.large_string()),
        ("raw_text", pa.large_string()),
        ("problem", pa.string()),  # why the row must be skipped
    ]
)
MAX_ID_BYTES = 4096

_DEFAULTS = {"audio": "", "start": 0.0, "end": -1.0, "channel": -1}


@dataclass
class Corpus:
    table: pa.Table  # SCHEMA, sorted by id, each id once
    transcripts_without_audio: int = 0
    notes: list[str] = field(default_factory=list)

    @property
    def has_text(self) -> bool:
        return self.table["text"].null_count < len(self.table)


@dataclass
class Listing:
    """What one reader found: any of SCHEMA's columns but `text`, in the source's order.

    In place of `source`, a column `command` may mark the rows whose audio is a shell command, and
    a column `features` may give each matrix's place in the ark that `audio` names.
    """

    columns: dict[str, Column]
    place: Place
    transcripts_without_audio: int = 0
    notes: list[str] = field(default_factory=list)
    marked_up: bool = False  # transcripts in KsponSpeech's notation
    ids_from_paths: bool = False
    first_command: str | None = None  # its place, where that is not a row's
    extras: dict[str, Column] = field(default_factory=dict)  # other columns, for the index

    def __len__(self) -> int:
        return len(self.columns["id"])

    def skip(self, mask: Column, cause: str | Callable[[int], str]) -> None:
        """Give the rows in `mask` a problem, unless they have one."""
        mask = mask if isinstance(mask, np.ndarray) else flags(mask)
        if mask.any():
            problems = pa.nulls(len(self), pa.string())
            causes = [
                _with_place(cause if isinstance(cause, str) else cause(row), self.place(row))
                for row in np.flatnonzero(mask).tolist()
            ]
            added = pc.replace_with_mask(problems, pa.array(mask), pa.array(causes, pa.string()))
            self.columns["problem"] = pc.coalesce(self.columns.get("problem", problems), added)


def _with_place(cause: str, place: str) -> str:
    """A summary counts skips by what precedes the colon, so all that varies must follow it."""
    return f"{cause} ({place})" if ":" in cause else f"{cause}: {place}"


def combine(listings: Sequence[Listing], options: CorpusOptions) -> Corpus:
    """Join the listings, which this empties to save memory, into one sorted, checked table."""
    starts = np.cumsum([0, *map(len, listings)])
    marked_up = np.repeat([listing.marked_up for listing in listings], np.diff(starts))

    def place(row: int) -> str:
        index = int(np.searchsorted(starts, row, side="right")) - 1
        return listings[index].place(row - starts[index])

    for listing in listings:
        _complete(listing, options)
    columns = {
        name: pa.chunked_array(
            [chunk for listing in listings for chunk in listing.columns.pop(name).chunks], kind
        )
        for name, kind in zip(SCHEMA.names, SCHEMA.types, strict=True)
        if name != "text"
    }
    if 0 < pc.sum(pc.equal(columns["source"], "matrix"), min_count=0).as_py() < starts[-1]:
        raise UsageError("one run takes audio or Kaldi features, not both; give each its own OUT")
    release = pa.default_memory_pool().release_unused  # Arrow keeps what the readers freed
    release()
    if not is_ascending(columns["id"]):
        order = pc.sort_indices(whole(columns["id"]))
        if not is_ascending(ids := columns["id"].take(order)):
            refuse_repeats(columns["id"], place, audio=columns["audio"])
        columns["id"], marked_up = ids, marked_up[order.to_numpy()]
        for name in sorted(columns.keys() - {"id"}):
            if columns[name].null_count == len(order):
                continue
            columns[name] = widened(columns[name])  # frees the chunks before the copy is made
            release()
            columns[name] = _reordered(columns[name], order, SCHEMA.field(name).type)
            release()
    columns["text"] = _clean_text(columns["raw_text"], marked_up, options)
    table = pa.Table.from_arrays([columns[name] for name in SCHEMA.names], schema=SCHEMA)
    release()
    return Corpus(
        table,
        sum(listing.transcripts_without_audio for listing in listings),
        list(dict.fromkeys(note for listing in listings for note in listing.notes)),
    )


def _reordered(column: pa.Array, order: pa.Array, kind: pa.DataType) -> Column:
    if column.type == kind:
        return column.take(order)
    return map_batches(order, lambda rows: column.take(rows).cast(kind))


def _complete(listing: Listing, options: CorpusOptions) -> None:
    """Check the rows, and give the listing every column, chunked, in its final type."""
    columns = listing.columns
    columns["id"] = nfc(columns["id"])
    columns["id_from_path"] = pa.repeat(listing.ids_from_paths, len(listing))
    if (row := first_true(pc.greater(pc.binary_length(columns["id"]), MAX_ID_BYTES))) is not None:
        raise AsrbatchError(
            f"{listing.place(row)}: the id is longer than the limit of {MAX_ID_BYTES} bytes"
        )
    commands = columns.get("command", pa.array([], pa.bool_()))
    if not options.allow_commands and (row := first_true(commands)) is not None:
        raise UsageError(
            f"{listing.first_command or listing.place(row)} holds a shell command; "
            "nothing was run. If you trust this corpus, pass --allow-commands"
        )
    if "features" in columns:
        columns["source"], columns["member"] = (
            pa.repeat("matrix", len(listing)),
            columns["features"],
        )
    elif len(commands):
        columns["source"] = pc.if_else(commands.fill_null(False), "command", "file")
    elif "source" not in columns:
        columns["source"] = pa.DictionaryArray.from_arrays(
            np.zeros(len(listing), np.int8), ["file"]
        )
    if "speaker" in columns:
        columns["speaker"] = nfc(columns["speaker"])
    if "channel" in columns:
        channel = whole(columns["channel"]).fill_null(-1).to_numpy()
        wrong = (channel < -1) | (channel > MAX_CHANNEL) | (channel != np.floor(channel))
        listing.skip(wrong, lambda row: f"no such channel: {channel[row]:g}")
        columns["channel"] = pa.array(channel, mask=wrong | (channel == -1))
    defaults = _DEFAULTS if options.channel is None else {**_DEFAULTS, "channel": options.channel}
    if "start" in columns or "end" in columns:
        _check_spans(listing)
    for name, kind in zip(SCHEMA.names, SCHEMA.types, strict=True):
        column = columns[name].cast(kind) if name in columns else pa.nulls(len(listing), kind)
        if name in defaults and column.null_count:
            column = column.fill_null(defaults[name])
        columns[name] = (
            column if isinstance(column, pa.ChunkedArray) else pa.chunked_array([column])
        )


def _check_spans(listing: Listing) -> None:
    start, end = (
        whole(listing.columns[name]).fill_null(_DEFAULTS[name]).to_numpy()
        if name in listing.columns
        else np.full(len(listing), _DEFAULTS[name])
        for name in ("start", "end")
    )
    listing.skip(
        ~((start >= 0) & ((end > start) | (end == -1)) & np.isfinite(start) & np.isfinite(end)),
        lambda row: f"bad segment: from {start[row]:.10g} s to {end[row]:.10g} s",
    )


def _clean_text(raw: Column, marked_up: np.ndarray, options: CorpusOptions) -> Column:
    # Markup is resolved first: the other rules would destroy it.
    rules = sorted(options.text_rule, key=lambda rule: rule not in MARKUP_RULES)
    if not marked_up.any() or (rules and rules[0] in MARKUP_RULES):
        text = apply_rules(raw, rules)
    elif marked_up.all():
        text = apply_rules(raw, ["spelling", *rules])
    else:
        mask = pa.array(marked_up)
        text = pc.coalesce(
            apply_rules(pc.if_else(mask, raw, None), ["spelling", *rules]),
            apply_rules(pc.if_else(mask, None, raw), rules),
        )
    # Manifests of untranscribed speech often hold an empty text in every row.
    return text if pc.max(pc.binary_length(text)).as_py() else pa.nulls(len(text), text.type)
