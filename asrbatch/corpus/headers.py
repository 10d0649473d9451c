"""How a delimited file starts: its separator, its header and its first row."""

import re
from dataclasses import dataclass
from difflib import SequenceMatcher
from statistics import median

from asrbatch.corpus import fields
from asrbatch.corpus.choices import Choice
from asrbatch.corpus.rule import find_column
from asrbatch.corpus.suffixes import AUDIO_SUFFIX

MAX_COLUMNS = 500
WITHIN_ROWS = 50
QUOTED = r'"(?:[^"]|"")*"'
NAMES_AUDIO = re.compile(rf'({AUDIO_SUFFIX})"? *([\t,;|]|$)')

_SEPARATORS = "\t,;|"
_WORDS_IN_NAME = 5
# Lists without a header that are known by their first row: the pattern, separator and columns.
_HEADERLESS = {
    "KSS": (
        r"[^|]*\.wav(\|[^|]*){3}\|[\d.]+\|[^|]*",
        "|",
        "path text normalized_text jamo length english",
    ),
    "FLEURS": (
        r"\d+\t[^\t]+\.wav(\t[^\t]*){3}\t\d+\t(MALE|FEMALE|OTHER)",
        "\t",
        "sentence_number path raw_transcription transcription letters num_samples gender",
    ),
}
CODE = r"[\d\s.,]*|[!-~]*[\d_][!-~]*(?<![.?!])"  # a number, or a name such as p225


@dataclass
class Dialect:
    separator: str
    names: list[str]  # empty where the file gives none
    first_row: int
    quoting: bool = True

    def split(self, line: str) -> list[str] | None:
        """The cells of a record, or None if its quotes do not pair up."""
        if not self.quoting or '"' not in line:
            return line.split(self.separator)
        mark = re.escape(self.separator)
        cell = re.compile(rf' *(?:({QUOTED}) *|((?![ "])[^{mark}\n]*))({mark}|\Z)')
        cells, position = [], 0
        while match := cell.match(line, position):
            cells.append(match[1][1:-1].replace('""', '"') if match[1] else match[2])
            if not match[3]:
                return cells
            position = match.end()
        return None

    def split_loosely(self, line: str) -> list[str]:
        """Like `split`, but a quote that pairs with none is part of the text."""
        if not self.quoting:
            return line.split(self.separator)
        mark = re.escape(self.separator)
        cells = re.findall(rf"(?: *({QUOTED}) *|([^{mark}]*)){mark}", line + self.separator)
        return [quoted[1:-1].replace('""', '"') if quoted else plain for quoted, plain in cells]


def find_dialect(head: list[str], chosen: dict[str, Choice]) -> Dialect:
    head = [line[: 200 * MAX_COLUMNS] for line in head]
    return find_header(head, chosen) or _by_content(head, chosen)


def find_header(head: list[str], chosen: dict[str, Choice]) -> Dialect | None:
    """The line that names the most columns that are known, or that --columns names."""
    typed = [choice.column for choice in chosen.values() if not choice.column.isdecimal()]
    candidates: list[tuple[tuple[int, ...], Dialect]] = []
    for row, line in enumerate(head):
        if NAMES_AUDIO.search(line):
            if candidates:
                break
            continue
        for separator in reversed(_SEPARATORS):
            names = [name.strip() for name in Dialect(separator, [], 0).split_loosely(line)]
            found = fields.roles(names[: MAX_COLUMNS + 1])
            named = sum(bool(find_column(name, names[: MAX_COLUMNS + 1])) for name in typed)
            if "audio" in found or named or len(found) > 1:
                # These quote nothing, so a quote in a sentence is the sentence's.
                literal = separator == "\t" and (
                    fields.is_common_voice(names) or "n_frames" in names
                )
                dialect = Dialect(separator, names, row + 1, not literal or '"' in line)
                score = (len(found) + named, len(names), -row, len(candidates))
                candidates.append((score, dialect))
    return max(candidates)[1] if candidates else None


def _by_content(head: list[str], chosen: dict[str, Choice]) -> Dialect:
    """The dialect of the first line that names an audio file, or else of the first line."""
    start = next((row for row, line in enumerate(head) if NAMES_AUDIO.search(line)), 0)
    line = head[start]
    for pattern, separator, names in _HEADERLESS.values():
        if re.fullmatch(pattern, line):
            return Dialect(separator, names.split(), start, quoting=False)
    separator = _separator(head[start:])
    dialect = Dialect(separator, [], start, separator in ",;" or line.startswith('"'))
    rows = [cells for line in head[start:] if any(cells := _trimmed(dialect.split_loosely(line)))]
    width = len(rows[0]) if rows else 1
    if separator in "\t|":  # a text seldom holds these, so they all divide cells
        width = max(map(len, rows), default=1)
    numbered = [int(one.column) for one in chosen.values() if one.column.isdecimal()]
    if separator in ",;" and width > 2 and not numbered:
        width = _before_sentence(rows[0])
    if separator != " " and rows and _is_header(rows[0]):
        dialect.names, dialect.first_row = [name.strip() for name in rows[0]], start + 1
        return dialect
    while dialect.first_row and len(above := dialect.split_loosely(head[dialect.first_row - 1])):
        if len(_trimmed(above)) != width:
            break
        if not any(re.search(r"\w/\w|\w\.\w{2,4}$", cell) for cell in above):
            dialect.names = [name.strip() for name in above] if width > 1 else []
            break
        dialect.first_row -= 1  # a file with a suffix that is not known
    if not dialect.names and numbered and separator in ",;":
        width = max(_fewest_cells(head[start:], dialect) or width, min(max(numbered), width))
    if not dialect.names:
        dialect.names = [""] * width if numbered else _evident_names(rows, width)
    dialect.quoting |= dialect.names == ["path", "text"]
    return dialect


def _is_header(cells: list[str]) -> bool:
    """One known name is enough where no cell could be a file or a code; `stop` may be speech."""
    is_data = any(re.fullmatch(CODE, cell[:200]) or NAMES_AUDIO.search(cell) for cell in cells)
    return len(cells) > 1 and not is_data and bool(fields.roles(cells).keys() - {*fields.NUMERIC})


def _before_sentence(cells: list[str]) -> int:
    """How many cells are columns: where a space follows only a later comma, it is a sentence's."""
    spaced = [n for n, cell in enumerate(cells) if n and cell.startswith(" ") and cell.strip()]
    return spaced[0] if spaced and spaced[0] > 1 else len(cells)


def _fewest_cells(lines: list[str], dialect: Dialect) -> int:
    """The columns that every row has. Further cells may be the pieces of a sentence."""
    lines = [line for line in lines if NAMES_AUDIO.search(line)] or lines
    rows = (dialect.split(line) for line in lines if not line.startswith("# "))
    return min((_before_sentence(cells) for cells in rows if cells and cells[1:]), default=0)


def _separator(lines: list[str]) -> str:
    if named := NAMES_AUDIO.search(lines[0]):
        # A file's name may hold a comma or a semicolon.
        before = [mark for mark in "\t|" if mark in lines[0]]
        before += [m for m in ",;" if all(re.match(rf"[^{m}/]*{m}\S", line) for line in lines)]
        return named[2] or next(iter(before), "\t")
    return next((mark for mark in "\t|;," if all(mark in line for line in lines[:5])), " ")


def _trimmed(cells: list[str]) -> list[str]:
    while len(cells) > 1 and not cells[-1].strip():
        cells.pop()
    return cells


def _evident_names(rows: list[list[str]], width: int) -> list[str]:
    """Names for the lists that have one reading: paths, paths and transcripts, and LJ Speech's."""
    first = "path" if rows and NAMES_AUDIO.search(rows[0][0]) else "id"
    if width == 1:
        return [first]
    texts = [cells[1].strip() for cells in rows if len(cells) > 1]
    is_short = all(len(text.split()) <= _WORDS_IN_NAME for text in texts)
    is_label = is_short and 2 * len(set(texts)) <= len(texts)
    if is_label or all(re.fullmatch(CODE, text) or NAMES_AUDIO.search(text) for text in texts):
        return [""] * width
    pairs = [(cells[1][:200], cells[2][:200]) for cells in rows if len(cells) == 3 and cells[2]]
    alike = width == 3 and median(SequenceMatcher(None, *pair).ratio() for pair in pairs) > 0.6
    return [first, "text", "normalized_text"][:width] if width == 2 or alike else [""] * width
