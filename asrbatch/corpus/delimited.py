"""CSV and TSV files, as programs write them and as spreadsheets and people leave them."""

import re
from collections.abc import Iterator
from functools import partial
from itertools import takewhile

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from asrbatch.corpus import fields
from asrbatch.corpus.arrays import (
    change_where,
    concat,
    flags,
    holds,
    matches,
    opens_with,
    raw_bytes,
)
from asrbatch.corpus.batching import Column, drain, in_threads, map_batches
from asrbatch.corpus.choices import Choice
from asrbatch.corpus.columns import distinct_names
from asrbatch.corpus.headers import (
    CODE,
    MAX_COLUMNS,
    NAMES_AUDIO,
    QUOTED,
    WITHIN_ROWS,
    Dialect,
    find_dialect,
)
from asrbatch.corpus.lines import Lines, read_lines
from asrbatch.corpus.origin import Origin
from asrbatch.corpus.spill import collect_tables
from asrbatch.errors import AsrbatchError

_CELL_WITHIN_LINES = 100


def read_delimited(
    location: str, encoding: str, chosen: dict[str, Choice]
) -> tuple[pa.Table, Origin, bool]:
    """The columns, as strings; each row's line; and whether the columns have names."""
    lines = read_lines([location], encoding)
    if not len(lines.text):
        raise AsrbatchError(f"{location} lists no utterances")
    dialect = find_dialect(lines.text[:WITHIN_ROWS].to_pylist(), chosen)
    if dialect.separator == " ":
        _space_to_tabs(lines, dialect, chosen)
    if len(dialect.names) > MAX_COLUMNS:
        raise AsrbatchError(f"{location} has more columns than the limit of {MAX_COLUMNS}")
    has_names, dialect.names = any(dialect.names), distinct_names(dialect.names)
    keep, repaired = _repair(lines, dialect)
    chunks, origin = lines.text.chunks, lines.origin[keep]
    del lines
    parts = _mended(chunks, keep, repaired)
    tables = collect_tables(in_threads(lambda part: _parse(part, dialect), parts))
    if not tables:
        raise AsrbatchError(f"{location} lists no utterances")
    return pa.concat_tables(tables), origin, has_names


def _space_to_tabs(lines: Lines, dialect: Dialect, chosen: dict[str, Choice]) -> None:
    """Where only spaces divide the cells, a transcript in the last column takes the rest."""
    numbers = {role: int(one.column) for role, one in chosen.items() if one.column.isdecimal()}
    last = min(max(numbers.values(), default=0) or _first_word(lines), MAX_COLUMNS)
    width = last + (numbers.get("text", 0) < last and bool(numbers))
    trimmed = pc.utf8_trim_whitespace(pc.replace_substring(lines.text, "\t", " "))
    lines.text = pc.binary_join(pc.utf8_split_whitespace(trimmed, max_splits=width - 1), "\t")
    dialect.separator, dialect.names, dialect.quoting = "\t", [""] * width, False


def _first_word(lines: Lines) -> int:
    """The first column, from the second on, that holds more than numbers, codes and files."""
    rows = [line.split(None, MAX_COLUMNS)[1:] for line in lines.text[:WITHIN_ROWS].to_pylist()]
    coded = (
        all(re.fullmatch(CODE, cell[:200]) or NAMES_AUDIO.search(cell) for cell in column)
        for column in list(zip(*rows, strict=False))[:-1]
    )
    return 2 + sum(takewhile(bool, coded))


def _repair(lines: Lines, dialect: Dialect) -> tuple[np.ndarray, dict[int, str]]:
    """Which lines start a record, and a regular form of each record that has none."""
    keep = ~flags(map_batches(lines.text, partial(_is_blank, separator=dialect.separator)))
    keep[: dialect.first_row] = False
    if dialect.first_row:  # the header again, where files were concatenated
        keep &= ~flags(pc.equal(lines.text, lines.text[dialect.first_row - 1]))
    if fields.role_of(dialect.names[0]) in ("audio", "id") or dialect.names[0] == "column_1":
        keep &= ~flags(pc.starts_with(lines.text, "# "))
    repaired, width = {}, len(dialect.names)
    regular = flags(map_batches(lines.text, partial(_is_regular, dialect=dialect)))
    for row in np.flatnonzero(keep & ~regular).tolist():
        if not keep[row]:
            continue
        line = lines.text[row].as_py()
        cells = dialect.split(line) or _continue_cell(lines, row, dialect, keep)
        cells = cells or dialect.split_loosely(line)
        if any(cell.strip() for cell in cells[width:]):
            remedy = "put double quotes around" if dialect.quoting else "fix"
            raise AsrbatchError(
                f"{lines.origin(row)} has {len(cells)} cells for {width} columns; "
                f"{remedy} a cell that holds {dialect.separator!r}"
            )
        cells = (cells + [""] * width)[:width]
        if dialect.quoting:
            cells = ['"' + cell.replace('"', '""') + '"' for cell in cells]
        repaired[row] = dialect.separator.join(cells)
    return keep, repaired


def _is_blank(lines: pa.Array, separator: str) -> pa.Array:
    if not opens_with(b' \t\f"' + separator.encode())(lines):
        return pa.repeat(False, len(lines))
    return matches(lines, rf'^([\s{re.escape(separator)}]|"")*$')


def _is_regular(lines: pa.Array, dialect: Dialect) -> pa.Array:
    """Which lines Arrow reads as they are."""
    data, mark = raw_bytes(lines), re.escape(dialect.separator)
    if dialect.quoting and ord('"') in data:
        cell = rf'(?:{QUOTED}| *(?:[^ "{mark}][^{mark}]*)?)'
        return matches(lines, f"^{cell}{f'{mark}{cell}' * (len(dialect.names) - 1)}$")
    ends = np.cumsum(pc.binary_length(lines).to_numpy())
    marks = np.searchsorted(np.flatnonzero(data == ord(dialect.separator)), ends)
    return pa.array(np.diff(marks, prepend=0) == len(dialect.names) - 1)


def _continue_cell(lines: Lines, row: int, dialect: Dialect, keep: np.ndarray) -> list[str] | None:
    """The record, if its quoted cell has line breaks. A stray quote never swallows another row."""
    record = lines.text[row].as_py()
    for following in range(row + 1, min(row + _CELL_WITHIN_LINES, len(keep))):
        line = lines.text[following].as_py()
        record += "\n" + line
        if len(NAMES_AUDIO.findall(record.replace("\n", "\t"))) > _audio_columns(dialect):
            break
        if '"' in line and (cells := dialect.split(record)):
            keep[row + 1 : following + 1] = False
            return cells
    return None


def _audio_columns(dialect: Dialect) -> int:
    return len(fields.roles(dialect.names).get("audio", ["id"]))


def _mended(
    chunks: list[pa.Array], keep: np.ndarray, repaired: dict[int, str]
) -> Iterator[pa.Array]:
    changed = np.zeros(len(keep), bool)
    changed[list(repaired)] = True
    start = 0
    for chunk in drain(chunks):
        rows = slice(start, start + len(chunk))
        if changed[rows].any():
            lines = [repaired[start + row] for row in np.flatnonzero(changed[rows]).tolist()]
            chunk = pc.replace_with_mask(chunk, pa.array(changed[rows]), pa.array(lines))
        if keep[rows].any():
            yield chunk if keep[rows].all() else chunk.filter(pa.array(keep[rows]))
        start = rows.stop


def _parse(lines: pa.Array, dialect: Dialect) -> pa.Table:
    text = pa.py_buffer(raw_bytes(concat(lines, "\n")))
    table = pyarrow.csv.read_csv(
        pa.BufferReader(text),
        pyarrow.csv.ReadOptions(
            use_threads=False, column_names=dialect.names, block_size=len(text) + 1
        ),
        pyarrow.csv.ParseOptions(delimiter=dialect.separator, quote_char=dialect.quoting and '"'),
        pyarrow.csv.ConvertOptions(
            check_utf8=False,
            column_types=dict.fromkeys(dialect.names, pa.string()),
            null_values=[""],
            strings_can_be_null=True,
        ),
    )
    if not dialect.quoting:
        table = pa.table([_unquote_saved(column) for column in table.columns], table.column_names)
    return table


def _unquote_saved(cells: Column) -> Column:
    """Undo the quoting that pandas or a spreadsheet adds. Nobody writes a sentence that way."""

    def unquote(some: pa.Array) -> pa.Array:
        return pc.replace_substring(pc.utf8_slice_codeunits(some, 1, -1), '""', '"')

    return change_where(cells, r'^"([^"]*"")+[^"]*"$', unquote, holds(b'"'))
