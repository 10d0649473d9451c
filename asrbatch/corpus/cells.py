"""A manifest's cells as strings or numbers, whatever wrote them and however they were typed."""

import re
import unicodedata
from contextlib import suppress

import pyarrow as pa
import pyarrow.compute as pc

from asrbatch.corpus.arrays import blank_to_null, first_true, matches, trimmed
from asrbatch.corpus.batching import Column, rowwise
from asrbatch.corpus.fields import role_of
from asrbatch.corpus.origin import Place
from asrbatch.errors import AsrbatchError

_ABSENT = {"", "na", "n/a", "#n/a", "nan", "none", "null", "-", "average"}
_GROUPED = r"^[1-9]\d{0,2}(,\d{3})+"
_GROUPING_SPACE = re.compile(r"(?<=\d) (?=\d{3}\b)")
_CLOCK = re.compile(r"(?:(\d+):)?(\d+):([0-5]\d(?:\.\d*)?)")


def to_strings(column: Column, name: str, place: Place) -> Column:
    if pa.types.is_floating(column.type):  # pandas' column of whole numbers with a gap
        column = pc.if_else(pc.is_nan(column), None, column)
        with suppress(pa.ArrowInvalid):
            column = column.cast(pa.int64())
    try:
        return column.cast(pa.string())
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        raise AsrbatchError(f"{place(0)}: {name} must hold text, not {column.type}") from None


def to_names(column: Column, name: str, place: Place) -> Column:
    """Ids, paths or speakers: space around them means nothing."""
    return blank_to_null(trimmed(to_strings(column, name, place)))


def to_numbers(column: Column, name: str, place: Place) -> Column:
    """The column as float64, null where a cell is empty."""
    if pa.types.is_duration(column.type):
        return pc.divide(column.cast(pa.duration("ns")).cast(pa.int64()), 1e9)
    if not (pa.types.is_floating(column.type) or pa.types.is_integer(column.type)):
        column = to_strings(column, name, place)
        try:  # most are plain numbers, which need no cleaning
            column = rowwise(lambda cells: cells.cast(pa.float64()), column)
        except pa.ArrowInvalid:
            column = _settle_commas(to_names(column, name, place), name, place)
    try:
        numbers = column.cast(pa.float64(), safe=False)
    except pa.ArrowInvalid:
        cells = enumerate(column.to_pylist())
        numbers = pa.array([_parse(cell, name, place, row) for row, cell in cells], pa.float64())
    return pc.if_else(pc.is_nan(numbers), None, numbers)


def to_channels(column: Column, name: str, place: Place) -> Column:
    """Numbers from 0, or the sides of a telephone call."""
    if not pa.types.is_primitive(column.type):
        column = to_names(column, name, place)
        side = pc.index_in(pc.ascii_lower(column), pa.array(["a", "b", "left", "right"]))
        if side.null_count < len(side):
            column = pc.coalesce(pc.bit_wise_and(side, 1).cast(pa.string()), column)
    return to_numbers(column, name, place)


def _settle_commas(column: Column, name: str, place: Place) -> Column:
    commas = pc.match_substring(column, ",")
    if (row := first_true(commas)) is None:
        return column
    if pc.any(pc.and_not(commas, matches(column, _GROUPED + r"(\.\d*)?$"))).as_py():
        return pc.replace_substring(
            pc.replace_substring_regex(column, r"\.(\d{3},)", r"\1"), ",", "."
        )
    if pc.any(matches(column, _GROUPED + r"\.")).as_py():
        return pc.replace_substring(column, ",", "")
    raise AsrbatchError(
        f"{place(row)}: the comma in {name} {column[row].as_py()!r} could mark decimals or "
        "thousands; write it with a decimal point and no comma"
    )


def _parse(cell: object, name: str, place: Place, row: int) -> float | None:
    text = unicodedata.normalize("NFKC", str(cell)).lower()
    if text in _ABSENT:
        return None
    if clock := _CLOCK.fullmatch(text):
        return int(clock[1] or 0) * 3600 + int(clock[2]) * 60 + float(clock[3])
    try:
        return float(_GROUPING_SPACE.sub("", text).removesuffix("s"))
    except ValueError:
        raise AsrbatchError(
            f"{place(row)}: {name} must be a number, not {cell!r:.60}; "
            "fix it, or if the column means something else, add "
            f"--columns {role_of(name) or 'ROLE'}=none"
        ) from None
