"""Joins the readers' listings into one sorted, checked table."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from asrbatch import files
from asrbatch.corpus.arrays import change_where, concat, first_true, holds, in_python, stacked
from asrbatch.corpus.batching import Column, batches, constant, rowwise, whole
from asrbatch.corpus.choices import NO_COLUMN
from asrbatch.corpus.matching import distinct, is_ascending, sort_order, take
from asrbatch.corpus.options import MARKUP_RULES, MAX_CHANNEL, CorpusOptions
from asrbatch.corpus.origin import refuse_repeats
from asrbatch.corpus.speakers import from_folder_level
from asrbatch.corpus.table import INDEX_NAMES, SCHEMA, Corpus, Listing
from asrbatch.corpus.text import apply_rules, nfc
from asrbatch.errors import AsrbatchError, UsageError

MAX_ID_BYTES = 4096

_DEFAULTS = {"source": "file", "audio": "", "start": 0.0, "end": -1.0, "channel": -1}
_WHERE = ("audio", "member", "member_offset", "start")


def combine(listings: Sequence[Listing], options: CorpusOptions) -> Corpus:
    """Join the listings, which this empties to save memory, into one sorted, checked table."""
    starts = np.cumsum([0, *map(len, listings)])
    marked_up = np.repeat([listing.marked_up for listing in listings], np.diff(starts))

    def owner(row: int) -> int:
        return int(np.searchsorted(starts, row, side="right")) - 1

    def place(row: int) -> str:
        return listings[owner(row)].place(row - starts[owner(row)])

    def remedy(first: int, second: int) -> str | None:
        one, other = listings[owner(first)], listings[owner(second)]
        if all(columns[name][first] == columns[name][second] for name in _WHERE):
            return "both name the same audio, so list it once, and give no corpora that overlap"
        if one is not other and one.ids_from_paths and other.ids_from_paths:
            return (
                "their files share names. For folders, give the parent folder of both, and such "
                "files get their paths as ids; for manifests, add a column of ids"
            )
        return one.id_remedy if one is other else None

    names = _corpus_names([listing.corpus for listing in listings])
    # A column that is one value throughout needs no reordering.
    given = {name for listing in listings for name in (*listing.columns, *listing.extras)}
    uniform = {"source", "start", "end", "channel"} - given
    uniform |= set() if listings[1:] else {"id_from_path", "corpus"} - given
    for listing, name in zip(listings, names, strict=True):
        _settle_speakers(listing, name, options)
        _complete(listing, options)
    notes = [note for listing in listings for note in listing.notes]
    notes += _shared_speakers(listings, names)
    extras = _extras(listings, names)
    columns = {
        name: pa.chunked_array(
            [chunk for listing in listings for chunk in listing.columns.pop(name).chunks], kind
        )
        for name, kind in zip(SCHEMA.names, SCHEMA.types, strict=True)
        if name != "text"
    }
    columns |= extras
    others = list(extras)
    del extras
    if 0 < pc.sum(rowwise(pc.equal, columns["source"], "matrix")).as_py() < starts[-1]:
        raise UsageError("one run takes audio or Kaldi features, not both; give each its own OUT")
    release = pa.default_memory_pool().release_unused  # Arrow keeps what the readers freed
    release()
    if not is_ascending(columns["id"]):
        order = sort_order(columns["id"])
        if not is_ascending(ids := take(columns["id"], order)):
            refuse_repeats(columns["id"], place, remedy=remedy)
        columns["id"], marked_up = ids, marked_up[order.to_numpy()]
        for name in sorted(columns.keys() - {"id"} - uniform):
            if columns[name].null_count < len(order):
                release()
                columns[name] = take(columns[name], order)
    columns["text"] = _clean_text(columns["raw_text"], marked_up, options)
    table = pa.Table.from_arrays([columns[name] for name in SCHEMA.names], schema=SCHEMA)
    for name in others:
        kind = columns[name].type
        plain = kind.value_type if pa.types.is_dictionary(kind) else kind
        table = table.append_column(name, _cast(columns[name], plain))
    release()
    lone = sum(listing.transcripts_without_audio for listing in listings)
    return Corpus(table, lone, list(dict.fromkeys(notes)))


def _corpus_names(locations: list[str]) -> list[str]:
    """The last part of each location, or as many as tell it from the others."""
    parts = {
        one: files.without_secrets(files.without_query(one)).rstrip("/").split("/")
        for one in locations
    }
    names: dict[str, str] = {}
    for depth in range(1, max(map(len, parts.values())) + 1):
        tails = {one: "/".join(parts[one][-depth:]) for one in parts if one not in names}
        counts = Counter(tails.values())
        names |= {one: tail for one, tail in tails.items() if counts[tail] == 1}
    return [names.get(one) or "/".join(parts[one]) for one in locations]


def _settle_speakers(listing: Listing, corpus: str, options: CorpusOptions) -> None:
    columns, choice = listing.columns, options.chosen.get("speaker")
    if choice and choice.column == NO_COLUMN:
        columns.pop("speaker", None)
    elif choice and choice.folder_level and not listing.speakers_named:
        paths = rowwise(pc.coalesce, columns.get("member", columns["audio"]), columns["audio"])
        columns["speaker"] = rowwise(from_folder_level, paths, choice.folder_level)
    if "speaker" in columns:
        speakers = nfc(columns["speaker"].cast(pa.string()))
        columns["speaker"] = (
            concat(f"{corpus}/", speakers) if options.separate_speakers else speakers
        )


def _shared_speakers(listings: Sequence[Listing], names: list[str]) -> list[str]:
    corpora: dict[str, str] = {}
    shared: dict[str, tuple[str, str]] = {}
    for listing, name in zip(listings, names, strict=True) if len(set(names)) > 1 else ():
        for speaker in distinct(listing.columns["speaker"]).drop_null().to_pylist():
            if corpora.setdefault(speaker, name) != name:
                shared.setdefault(speaker, (corpora[speaker], name))
    return [
        f"Speakers in several corpora, such as {speaker!r} in {one} and {other}: {len(shared):,}. "
        "Each counts as one person; if they are different people, add --separate-speakers."
        for speaker, (one, other) in list(shared.items())[:1]
    ]


def _extras(listings: Sequence[Listing], names: list[str]) -> dict[str, Column]:
    """Each row's corpus, unless its manifest names one, and the manifests' other columns."""
    sizes = list(map(len, listings))
    extras = {"corpus": stacked(list(map(constant, names, sizes)), sizes)}
    for name in dict.fromkeys(name for listing in listings for name in listing.extras):
        column = stacked([listing.extras.pop(name, None) for listing in listings], sizes)
        if column.type in (pa.string(), pa.large_string()):  # a signed URL holds a secret
            column = change_where(
                column, r"^\w+://\S*[?@]\S*$", in_python(files.without_secrets), holds(b"?@")
            )
        if name == "corpus":
            column = rowwise(pc.coalesce, column.cast(pa.string()), extras[name])
        extras[f"manifest_{name}" if name in INDEX_NAMES else name] = column
    return extras


def _cast(column: Column, kind: pa.DataType) -> pa.ChunkedArray:
    column = column if isinstance(column, pa.ChunkedArray) else pa.chunked_array([column])
    return column if column.type == kind else rowwise(pc.cast, column, kind)


def _complete(listing: Listing, options: CorpusOptions) -> None:
    """Check the rows, and give the listing every column, chunked, in its final type."""
    columns = listing.columns
    columns["id"] = nfc(columns["id"])
    columns["id_from_path"] = constant(listing.ids_from_paths, len(listing))
    lengths = rowwise(pc.binary_length, columns["id"])
    if (row := first_true(pc.greater(lengths, MAX_ID_BYTES))) is not None:
        raise AsrbatchError(
            f"{listing.place(row)}: the id is longer than the limit of {MAX_ID_BYTES} bytes"
        )
    if not options.allow_commands and (row := listing.first_command_row()) is not None:
        raise UsageError(
            f"{listing.first_command or listing.place(row)} holds a shell command; "
            "nothing was run. If you trust this corpus, pass --allow-commands"
        )
    if "channel" in columns:
        channel = whole(columns["channel"]).fill_null(-1).to_numpy()
        wrong = (channel < -1) | (channel > MAX_CHANNEL) | (channel != np.floor(channel))
        listing.skip(wrong, lambda row: f"no such channel: {channel[row]:g}")
        columns["channel"] = pa.array(channel, mask=wrong | (channel == -1))
    defaults = _DEFAULTS | ({} if options.channel is None else {"channel": options.channel})
    if "start" in columns or "end" in columns:
        _check_spans(listing)
    for name, kind in zip(SCHEMA.names, SCHEMA.types, strict=True):
        column = columns.get(name)
        if column is None or column.null_count == len(column):
            column = constant(defaults.get(name), len(listing), kind)
        elif name in defaults and column.null_count:
            column = rowwise(pc.fill_null, column, defaults[name])
        columns[name] = _cast(column, kind)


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
    has_words = any(pc.max(pc.binary_length(batch)).as_py() for batch in batches(text))
    return text if has_words else constant(None, len(text), text.type)
