"""Which part of its recording each row of a table means, in seconds."""

from contextlib import closing
from functools import cache, partial

import pyarrow as pa
import pyarrow.compute as pc

from asrbatch.corpus import rule
from asrbatch.corpus.arrays import flags
from asrbatch.corpus.batching import Column, whole
from asrbatch.corpus.cells import to_numbers
from asrbatch.corpus.choices import TIMES, Choice
from asrbatch.corpus.lines import for_each_file
from asrbatch.corpus.matching import positions
from asrbatch.corpus.options import CorpusOptions
from asrbatch.corpus.rule import Manifest, Roles
from asrbatch.corpus.table import Listing
from asrbatch.corpus.time_checks import (
    half_of_range,
    refuse_other_units,
    refuse_unread_times,
    skip_rivals,
)
from asrbatch.errors import AsrbatchError, BadAudio, UsageError

_UNKNOWN_RATE = 16000  # for a file that will be skipped when it is read


def add_spans(listing: Listing, manifest: Manifest, roles: Roles, options: CorpusOptions) -> None:
    """Give the listing its `start` and `end`, or for whole files its `declared_seconds`."""
    refuse_unread_times(listing, manifest, roles, options)
    if not roles.get("start") and not roles.get("end"):
        if "start" not in roles and roles.get("id"):  # without ids, such rows are refused
            skip_rivals(listing, listing.columns["audio"])
        try:
            duration = _seconds(listing, manifest, roles, options)["duration"]
        except AsrbatchError:
            if not roles["duration"][0].is_typed:  # it cuts nothing, so it may be in any form
                return
            raise
        return _declare(listing, duration)
    times = _seconds(listing, manifest, roles, options)
    if _is_speechbrains(roles, times):
        for role in ("start", "end"):
            roles[role] = [roles[role][0]._replace(unit="samples")]
        times = _seconds(listing, manifest, roles, options)
    start, end, duration = (times[role] for role in TIMES)
    if start.null_count and roles.get("start"):
        start = _settle_missing_starts(listing, manifest, roles["start"][0], times)
    elif not roles.get("start"):
        start = pc.max_element_wise(pc.subtract(end, duration), 0.0, skip_nulls=False)
    if end.null_count:
        end = pc.coalesce(end, pc.if_else(pc.equal(duration, -1), -1.0, pc.add(start, duration)))
        _declare(listing, pc.if_else(pc.is_null(end), duration, None))
    if roles.get("end") and end.null_count:
        unreadable = pc.and_(end.is_null(), manifest.table[roles["end"][0].column].is_valid())
        listing.skip(pc.and_(start.is_valid(), unreadable), "it has a start but no end")
    if end.null_count > start.null_count and "member" not in listing.columns:
        _skip_endless(listing, start, end)
    if end.null_count:
        is_whole = pc.and_(end.is_null(), pc.equal(start.fill_null(0), 0))
        skip_rivals(listing, pc.if_else(is_whole, listing.columns["audio"], None))
    listing.columns |= {"start": start, "end": end}
    refuse_other_units(listing, manifest, roles, times, options)


def _declare(listing: Listing, duration: Column) -> None:
    if duration.null_count < len(duration):
        listing.columns["declared_seconds"] = pc.if_else(pc.greater(duration, 0), duration, None)


def _seconds(
    listing: Listing, manifest: Manifest, roles: Roles, options: CorpusOptions
) -> dict[str, Column]:
    rates = cache(lambda: sample_rates(_own_files(listing), options))

    starts, ends = ({one.column for one in roles.get(role, [])} for role in ("start", "end"))

    def convert(role: str, column: Column, choice: Choice) -> Column:
        if choice.column in starts & ends:
            column = half_of_range(column, role, choice.column, manifest.place)
        numbers = to_numbers(column, choice.column, manifest.place)
        if choice.unit in (None, "s"):
            return numbers
        seconds = pc.divide(numbers, 1000.0 if choice.unit == "ms" else rates())
        return pc.if_else(pc.equal(numbers, -1), numbers, seconds)

    times = {role: rule.take(manifest, roles, role, partial(convert, role)) for role in TIMES}
    nothing = pa.nulls(len(manifest.table), pa.float64())
    return {role: nothing if column is None else column for role, column in times.items()}


def _is_speechbrains(roles: Roles, times: dict[str, Column]) -> bool:
    """Its tables give `start` and `stop` in samples, beside a `duration` in seconds."""
    if [roles.get(role) for role in TIMES] != [[Choice(n)] for n in ("start", "stop", "duration")]:
        return False
    ratios = pc.divide(pc.subtract(times["end"], times["start"]), times["duration"])
    return (pc.approximate_median(ratios).as_py() or 0) > 1500


def _settle_missing_starts(
    listing: Listing, manifest: Manifest, choice: Choice, times: dict[str, Column]
) -> Column:
    """A row without a start is its whole file, unless other rows cut that file."""
    start = times["start"]
    missing = flags(pc.is_null(start))
    listing.skip(missing & flags(pc.is_valid(times["end"])), "it has an end but no start")
    if "member" in listing.columns or missing.all():
        return start
    audio = listing.columns["audio"]
    lost = missing & flags(pc.is_in(audio, whole(audio.filter(pc.is_valid(start)))))
    if manifest.is_json and choice.column == "offset":  # NeMo leaves out an offset of 0
        zero = lost & flags(pc.is_null(manifest.table["offset"]))
        start, lost = pc.if_else(pa.array(zero), 0.0, start), lost & ~zero
    listing.skip(lost, "it has no start, though other rows cut its file")
    return start


def _skip_endless(listing: Listing, start: Column, end: Column) -> None:
    """Only a file's last segment may run to its end without saying so."""
    audio = listing.columns["audio"]
    latest = (
        pa.table({"audio": audio, "start": start}).group_by("audio").aggregate([("start", "max")])
    )
    last = latest["start_max"].take(positions(audio, latest["audio"]))
    listing.skip(
        pc.and_(end.is_null(), pc.less(start, last)), "it has no end, though others follow it"
    )


def _own_files(listing: Listing) -> Column:
    if "source" in listing.columns:
        raise UsageError("--columns takes times in samples only for audio in files of its own")
    return listing.columns["audio"]


def sample_rates(audio: Column, options: CorpusOptions) -> Column:
    """Each row's sample rate, from its file's header."""
    from asrbatch.audio.byte_reader import open_file
    from asrbatch.audio.formats import open_audio

    def rate(location: str) -> int:
        try:
            with closing(open_file(location)) as reader:
                return open_audio(reader, location, options.pcm_rate).rate
        except BadAudio:
            return _UNKNOWN_RATE

    distinct = pc.dictionary_encode(whole(audio))
    rates = pa.array(for_each_file(rate, distinct.dictionary.to_pylist()), pa.float64())
    return rates.take(distinct.indices)
