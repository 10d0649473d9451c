"""Catches a table's times that would be misread: under other names, in other units, or absent."""

import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from asrbatch.corpus import fields, rule
from asrbatch.corpus.arrays import concat, flags
from asrbatch.corpus.batching import Column, whole
from asrbatch.corpus.cells import to_names, to_numbers
from asrbatch.corpus.choices import NO_COLUMN, TIMES
from asrbatch.corpus.matching import repeated
from asrbatch.corpus.options import CorpusOptions
from asrbatch.corpus.origin import Place
from asrbatch.corpus.rule import Manifest, Roles
from asrbatch.corpus.table import Listing
from asrbatch.errors import AsrbatchError, BadAudio

_TIME_LIKE = r"^(?!\d{4}-\d\d-)[\[({]?[\d\s.,:>-]*\d[\d\s.,:>-]*(m?s)?[\])}]?$"
_CLOCK = r"^\d+(:\d\d){1,2}([.,]\d+)?$"
_DECIMAL = r"^\d+[.,]\d+$"
_TIME = r"(\d+(?::\d\d){1,2}(?:[.,]\d+)?|\d+(?:\.\d+)?)s?"
_RANGE = rf"^[\[({{]? *{_TIME} *(?:-+>?|[, ]) *{_TIME} *[\])}}]?$"  # both times in one cell
_TIME_WORDS = {
    "start": r"start|begin|onset|offset|시작|[开開]始|^in$|\b(from|beg|st|t ?0|[tx] ?min)\b",
    "end": r"\b(end|ends|to|until|finish|stop|t ?1|[tx] ?max)\b|endtime|종료|结束|終了|^out$",
    "duration": r"\b(len|length|dur|duration)\b",
}
_BOTH_TIMES = r"\b(timestamps?|span|interval|times)\b"
_MEASURES = (
    r"score|prob|conf|vote|rating|quality|mos\b|loss|weight|pitch|energy|"
    r"\b(age|snr|[wcp]er|pesq|stoi|rms|peak|gain|speed|rate|ratio|mean|std|len|length)\b"
)
_ROWS_COMPARED = 200
_SUSPECT_SECONDS = 100  # few utterances are so long, and few are under 100 ms
_FILES_PROBED = 7


def half_of_range(column: Column, role: str, name: str, place: Place) -> Column:
    """The start or the end, of cells that hold both."""
    half = r"\1" if role == "start" else r"\2"
    return pc.replace_substring_regex(to_names(column, name, place), _RANGE, half)


def refuse_unread_times(
    listing: Listing, manifest: Manifest, roles: Roles, options: CorpusOptions
) -> None:
    """Columns of numbers may be times if their names say so, or if rows would be the same audio."""
    lacking = [role for role in ("start", "end") if role not in roles]
    if roles.get("start") == [] or not lacking or (roles.get("start") and "duration" in roles):
        return
    if fields.is_index(manifest.first):
        return
    numeric = [name for name in rule.spare(manifest, roles) if manifest.mostly(name, _TIME_LIKE)]
    words = {name: _words(name) for name in numeric}
    named = {}
    for role in lacking + ["duration"] * bool(roles.get("start")):
        if found := [name for name in numeric if re.search(_TIME_WORDS[role], words[name])]:
            named[role] = found[0]
    if len(pair := [name for name in numeric if re.search(_BOTH_TIMES, words[name])]) == 2:
        named = dict(zip(("start", "end"), pair, strict=True))
    if not named and len(lacking) == 2:
        named = dict(zip(lacking, _rising_pair(listing, manifest, numeric, options), strict=False))
    if named:
        shown = " and ".join(map(repr, dict.fromkeys(named.values())))
        cause = f"has {shown}, which may say where to cut"
    elif numeric and (varying := _varying_within_files(listing, manifest, numeric)):
        cause = "names a file in several rows, and not where each is cut"
        named = dict(zip(lacking, varying, strict=False))
    else:
        return
    reading = {role: manifest.handle(name) for role, name in named.items()}
    raise manifest.unclear(cause, reading, {lacking[0]: NO_COLUMN})


def _rising_pair(
    listing: Listing, manifest: Manifest, names: list[str], options: CorpusOptions
) -> tuple[str, ...]:
    """The columns of two times that look like a start and an end, whatever they are called."""
    for pair, cells in _pairs(manifest, names):
        with suppress(AsrbatchError):
            start, end = (to_numbers(some, pair[0], manifest.place) for some in cells)
            if (pc.mean(pc.less(start, end)).as_py() or 0) <= 0.9:
                continue
            words = _words(" ".join(pair))
            texts = [str(cell).strip() for some in cells for cell in some.drop_null().to_pylist()]
            if 2 * sum(bool(re.match(_CLOCK, text)) for text in texts) > len(texts):
                return pair
            if pair[0] == pair[1] and re.search(rf"{_BOTH_TIMES}|\b(time|segment)\b", words):
                return pair
            # Counts and ages are whole, and other measures pay no heed to a file's length.
            if (
                any(re.match(_DECIMAL, text) for text in texts)
                and not re.search(_MEASURES, words)
                and (not manifest.has_header or _within_files(listing, end, options))
            ):
                return pair
    return ()


def _pairs(manifest: Manifest, names: list[str]) -> Iterator[tuple[tuple[str, str], list[Column]]]:
    """The first rows of each column of ranges, as halves; then of neighbouring columns."""
    singles = {}
    for name in names:
        if manifest.is_plain(name):
            cells = manifest.table[name][:_ROWS_COMPARED]
        else:
            cells = pa.array([str(manifest.first[name])])
        if manifest.mostly(name, rf"{_CLOCK}|{_DECIMAL}|^\d+$"):
            singles[name] = cells
        elif manifest.mostly(name, _RANGE):
            yield (
                (name, name),
                [half_of_range(cells, role, name, manifest.place) for role in TIMES[:2]],
            )
    # A column of counts may stand between a start and an end.
    fractional = [name for name in singles if not manifest.mostly(name, r"^\d+$")]
    for pair in dict.fromkeys([*pairwise(fractional), *pairwise(singles)]):
        count = min(len(singles[name]) for name in pair)
        if all(name in fractional or _could_be_cut(singles[name]) for name in pair):
            yield pair, [singles[name][:count] for name in pair]


def _could_be_cut(cells: Column) -> bool:
    """Whether mostly whole numbers are zeros or have fractions among them, unlike counts."""
    texts = {str(cell).strip() for cell in cells.drop_null().to_pylist()}
    return texts == {"0"} or any(re.match(_DECIMAL, text) for text in texts)


def _within_files(listing: Listing, ends: Column, options: CorpusOptions) -> bool:
    """Whether the latest of the first rows' ends lie within their files."""
    seconds = whole(ends).fill_null(0).to_numpy()
    rows = np.argsort(seconds)[-_FILES_PROBED:]
    probed = [(row, _length(listing.columns["audio"][row].as_py(), options)) for row in rows]
    fits = [seconds[row] <= length + 0.1 for row, length in probed if length]
    return 2 * sum(fits) > len(fits)


def _words(name: str) -> str:
    return re.sub(r"[\W_]+|(?<=[a-z])(?=[A-Z])", " ", name).lower()


def _varying_within_files(listing: Listing, manifest: Manifest, names: list[str]) -> list[str]:
    audio, shared = _shared_audio(listing, listing.columns["audio"])
    if not shared.any():
        return []
    same = manifest.table.filter(pc.equal(audio, audio[shared.argmax()]))
    return [name for name in names if not manifest.is_plain(name) or len(same[name].unique()) > 1]


def _shared_audio(listing: Listing, audio: Column) -> tuple[Column, np.ndarray]:
    """Each row's audio, and which rows share theirs, unless they share their transcript too."""
    for name in listing.columns.keys() & {"member", "member_offset", "channel"}:
        audio = concat(audio, "\0", listing.columns[name].cast(pa.string()).fill_null(""))
    shared = repeated(audio) & flags(pc.is_valid(audio))
    if shared.any() and "raw_text" in listing.columns:
        rows = pa.table({"audio": audio, "text": listing.columns["raw_text"]}).filter(shared)
        texts = rows.group_by("audio").aggregate([("text", "count_distinct")])
        rivalled = texts["audio"].filter(pc.greater(texts["text_count_distinct"], 1))
        shared = flags(pc.is_in(audio, whole(rivalled)))
    return audio, shared


def skip_rivals(listing: Listing, audio: Column, times: str = "columns of times") -> None:
    """Rows with different transcripts cannot each be the whole of one file."""
    if "raw_text" in listing.columns:
        listing.skip(
            _shared_audio(listing, audio)[1],
            f"another row gives its file another transcript: add {times}, or "
            "--columns start=none if each row is the whole file",
        )


def refuse_other_units(
    listing: Listing,
    manifest: Manifest,
    roles: Roles,
    times: dict[str, Column],
    options: CorpusOptions,
) -> None:
    """Times without a unit are seconds, unless they then lie far past their files' ends."""
    bare = {role: roles[role][0] for role in TIMES if roles.get(role) and not roles[role][0].unit}
    if roles.get("end"):
        bare.pop("duration", None)
    if not bare or "source" in listing.columns:
        return
    start, end = (whole(listing.columns[name]).fill_null(0).to_numpy() for name in ("start", "end"))
    last = np.maximum(start, end)
    timed = np.flatnonzero(last > 0)
    lengths = np.where(end > 0, end - np.nan_to_num(start), start)[timed]
    if not len(timed) or np.median(lengths) < _SUSPECT_SECONDS:
        return
    timed = timed[np.argsort(last[timed])]
    rows = np.unique(timed[np.linspace(len(timed) // 2, len(timed) - 1, _FILES_PROBED).astype(int)])
    probed = [(row, _length(listing.columns["audio"][row].as_py(), options)) for row in rows]
    probed = [(row, seconds) for row, seconds in probed if seconds]
    past = [(row, seconds) for row, seconds in probed if last[row] > 2 * seconds]
    if 2 * len(past) > len(probed):
        row, seconds = max(past, key=lambda item: last[item[0]] / item[1])
        units = ("ms", "samples") if last[row] / 1000 < seconds + 1 else ("samples",)
        cause = f"has times that are not seconds: {last[row]:.10g} in a file of {seconds:.1f} s"
        readings = [
            {
                role: f"{manifest.handle(choice.column)}:{'s' if role in kept else unit}"
                for role, choice in bare.items()
            }
            for kept in _in_seconds({role: times[role] for role in bare}, probed)
            for unit in units
        ]
        raise manifest.unclear(cause, *readings)


def _in_seconds(times: dict[str, Column], probed: list[tuple[int, float]]) -> list[set[str]]:
    """Columns that fit their files may be seconds after all, and are if they have fractions."""
    fitting = {
        role
        for role, column in times.items()
        if pc.any(pc.greater(column, 0)).as_py()
        and all((column[row].as_py() or 0) <= seconds + 1 for row, seconds in probed)
    }
    if fitting == times.keys():
        return [set()]
    sure = {r for r in fitting if pc.any(pc.not_equal(times[r], pc.floor(times[r]))).as_py()}
    return [fitting] if sure == fitting else [fitting, sure]


def _length(location: str | None, options: CorpusOptions) -> float:
    """Or 0, if the file cannot be read."""
    from asrbatch.audio.formats import probe_seconds

    try:
        return probe_seconds(location, options.pcm_rate) if location else 0
    except (BadAudio, AsrbatchError):
        return 0
