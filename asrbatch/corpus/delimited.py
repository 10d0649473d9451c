"""CSV and TSV files, as programs write them and as spreadsheets and people leave them."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from asrbatch import files
from asrbatch.corpus import fields
from asrbatch.corpus.arrays import (
    Column,
    change_where,
    concat,
    drain,
    flags,
    holds,
    in_threads,
    map_batches,
    matches,
    raw_bytes,
)
from asrbatch.corpus.lines import Lines, read_lines
from asrbatch.corpus.origin import Origin
from asrbatch.corpus.paths import parent
from asrbatch.corpus.suffixes import AUDIO_SUFFIX
from asrbatch.errors import AsrbatchError

MAX_COLUMNS = 500

_LJ_STEM = "__wav__"  # a column of stems whose files are wavs/STEM.wav
_SEPARATORS = "\t,;|"
_HEADER_WITHIN_ROWS = 50
_CELL_WITHIN_LINES = 100
_QUOTED = r'"(?:[^"]|"")*"'
_NAMES_AUDIO = re.compile(rf'({AUDIO_SUFFIX})"? *([\t,;|]|$)')
_KSS_COLUMNS = ["path", "text", "normalized_text", "jamo", "seconds", "english"]


@dataclass
class _Dialect:
    separator: str
    names: list[str]
    first_row: int
    quoting: bool = True

    def split(self, line: str) -> list[str] | None:
        """The cells of a record, or None if its quotes do not pair up."""
        if not self.quoting or '"' not in line:
            return line.split(self.separator)
        mark = re.escape(self.separator)
        cell = re.compile(rf' *(?:({_QUOTED}) *|((?![ "])[^{mark}\n]*))({mark}|\Z)')
        cells, position = [], 0
        while match := cell.match(line, position):
            cells.append(match[1][1:-1].replace('""', '"') if match[1] else match[2])
            if not match[3]:
                return cells
            position = match.end()
        return None

    def split_loosely(self, line: str) -> list[str]:
        """Like `split`, but a quote that pairs with none is part of the text."""
        mark = re.escape(self.separator)
        cells = re.findall(rf"(?: *({_QUOTED}) *|([^{mark}]*)){mark}", line + self.separator)
        return [quoted[1:-1].replace('""', '"') if quoted else plain for quoted, plain in cells]

    @property
    def regular(self) -> str:
        """Matches the lines that Arrow reads as they are."""
        mark = re.escape(self.separator)
        cell = rf'(?:{_QUOTED}| *(?:[^ "{mark}][^{mark}]*)?)' if self.quoting else f"[^{mark}]*"
        return f"^{cell}{f'{mark}{cell}' * (len(self.names) - 1)}$"


def read_delimited(
    location: str, encoding: str, audio_optional: bool = False
) -> tuple[pa.Table, Origin, list[str]]:
    """The columns that have a role, as strings; each row's line; and all the columns' names.

    With `audio_optional`, a table of ids and transcripts will do.
    """
    lines = read_lines([location], encoding)
    dialect = _find_header(lines, location, audio_optional)
    if len(dialect.names) > MAX_COLUMNS:
        raise AsrbatchError(f"{location} has more columns than the limit of {MAX_COLUMNS}")
    wanted = fields.with_roles(dialect.names, location)
    keep, repaired = _repair(lines, dialect)
    chunks, origin = lines.text.chunks, lines.origin[keep]
    del lines
    tables = list(
        in_threads(lambda part: _parse(part, dialect, wanted), _mended(chunks, keep, repaired))
    )
    if not tables:
        raise AsrbatchError(f"{location} lists no utterances")
    return pa.concat_tables(tables), origin, dialect.names


def _find_header(lines: Lines, location: str, audio_optional: bool) -> _Dialect:
    """The line that names the most known columns, an audio column among them."""
    head = lines.text[:_HEADER_WITHIN_ROWS].to_pylist()
    if not head:
        raise AsrbatchError(f"{location} lists no utterances")
    candidates: list[tuple[tuple[int, ...], _Dialect]] = []
    for row, line in enumerate(head):
        if _NAMES_AUDIO.search(line):
            if candidates:
                break
            continue
        for separator in reversed(_SEPARATORS):
            cells = _Dialect(separator, [], 0).split_loosely(line[: 100 * MAX_COLUMNS])
            names = [name.strip() for name in cells]
            found = fields.roles(names)
            if "audio" in found or (audio_optional and found.keys() >= {"id", "text"}):
                # Common Voice quotes nothing, so a quote in a sentence is the sentence's.
                literal = fields.is_common_voice(names) and separator == "\t"
                dialect = _Dialect(separator, names, row + 1, not literal or '"' in line)
                candidates.append(((len(found), len(names), -row, len(candidates)), dialect))
    return max(candidates)[1] if candidates else _without_header(head, location)


def _without_header(head: list[str], location: str) -> _Dialect:
    """A list of paths, lines of a path and a transcript, or the lists of KSS and LJ Speech."""
    if re.fullmatch(r"[^|]*\.wav(\|[^|]*){3}\|[\d.]+\|[^|]*", head[0]):
        return _Dialect("|", _KSS_COLUMNS, 0, quoting=False)
    if named := _NAMES_AUDIO.search(head[0]):
        dialect = _Dialect(named[2] or "\t", ["path", "text"] if named[2] else ["path"], 0)
        cells = dialect.split_loosely(head[0])
        texts = [cell for line in head for cell in dialect.split_loosely(line)[1:2]]
        numeric = texts and all(re.fullmatch(r"[\d\s.,]*", text) for text in texts)
        if len(cells) == len(dialect.names) and _NAMES_AUDIO.search(cells[0]) and not numeric:
            return dialect
    first = head[0].split("|")
    if len(first) in (2, 3) and files.exists(f"{parent(location)}/wavs/{first[0][:200]}.wav"):
        return _Dialect("|", [_LJ_STEM, "text", "normalized_text"][: len(first)], 0, quoting=False)
    raise AsrbatchError(
        f"{location} has no header with a column of audio files (it starts {head[0]!r:.80}); "
        + fields.NO_AUDIO_COLUMN
    )


def _repair(lines: Lines, dialect: _Dialect) -> tuple[np.ndarray, dict[int, str]]:
    """Which lines start a record, and a regular form of each record that has none."""
    keep = ~flags(matches(lines.text, rf'^([\s{re.escape(dialect.separator)}]|"")*$'))
    keep[: dialect.first_row] = False
    if dialect.first_row:  # the header again, where files were concatenated
        keep &= ~flags(pc.equal(lines.text, lines.text[dialect.first_row - 1]))
    if fields.roles(dialect.names[:1]).keys() & {"audio", "id"}:
        keep &= ~flags(pc.starts_with(lines.text, "# "))
    repaired, width = {}, len(dialect.names)
    regular = flags(map_batches(lines.text, lambda batch: matches(batch, dialect.regular)))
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


def _continue_cell(lines: Lines, row: int, dialect: _Dialect, keep: np.ndarray) -> list[str] | None:
    """The record, if its quoted cell has line breaks. A stray quote never swallows another row."""
    record = lines.text[row].as_py()
    for following in range(row + 1, min(row + _CELL_WITHIN_LINES, len(keep))):
        line = lines.text[following].as_py()
        record += "\n" + line
        if len(_NAMES_AUDIO.findall(record.replace("\n", "\t"))) > _audio_columns(dialect):
            break
        if '"' in line and (cells := dialect.split(record)):
            keep[row + 1 : following + 1] = False
            return cells
    return None


def _audio_columns(dialect: _Dialect) -> int:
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


def _parse(lines: pa.Array, dialect: _Dialect, wanted: list[str]) -> pa.Table:
    text = pa.py_buffer(raw_bytes(concat(lines, "\n")))
    table = pyarrow.csv.read_csv(
        pa.BufferReader(text),
        pyarrow.csv.ReadOptions(
            use_threads=False, column_names=dialect.names, block_size=len(text) + 1
        ),
        pyarrow.csv.ParseOptions(delimiter=dialect.separator, quote_char=dialect.quoting and '"'),
        pyarrow.csv.ConvertOptions(
            check_utf8=False,
            column_types=dict.fromkeys(wanted, pa.string()),
            include_columns=wanted,
            null_values=[""],
            strings_can_be_null=True,
        ),
    )
    if not dialect.quoting:
        table = pa.table([_unquote_saved(column) for column in table.columns], table.column_names)
    if _LJ_STEM in wanted:
        return table.set_column(0, "path", concat("wavs/", table[_LJ_STEM], ".wav"))
    return table


def _unquote_saved(cells: Column) -> Column:
    """Undo the quoting that pandas or a spreadsheet adds. Nobody writes a sentence that way."""

    def unquote(some: pa.Array) -> pa.Array:
        return pc.replace_substring(pc.utf8_slice_codeunits(some, 1, -1), '""', '"')

    return change_where(cells, r'^"([^"]*"")+[^"]*"$', unquote, holds(b'"'))
