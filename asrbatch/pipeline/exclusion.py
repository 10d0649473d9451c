"""`--exclude`: a list of ids that a run leaves out."""

import os
import re
import unicodedata
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, NamedTuple

from asrbatch import files
from asrbatch.errors import UsageError

if TYPE_CHECKING:
    import pyarrow as pa

_HEADER = re.compile(r'(?i)"?id\b')
FROM_PYTHON = "list"  # stands in the store for ids that were given in Python
_FIRST_CELL = re.compile(r""""((?:[^"]|"")*)"|([^\t,;]*)""")


class Excluded(NamedTuple):
    rows: int = 0
    notes: tuple[str, ...] = ()


class Exclusion(NamedTuple):
    origin: str  # the file, or FROM_PYTHON
    # For each entry, the ids that it could mean. The first that the corpus has is meant.
    entries: list[tuple[str, ...]]

    def matches(
        self, ids: "pa.ChunkedArray", originals: "pa.ChunkedArray"
    ) -> tuple[Any, list[str]]:
        """Which rows are listed, themselves or by their original; and the entries that fit none."""
        import pyarrow as pa

        from asrbatch.corpus.arrays import keep
        from asrbatch.corpus.matching import is_among

        readings = pa.array([id for entry in self.entries for id in entry], pa.string())
        known = {id for c in (ids, originals) for id in keep(c, is_among(c, readings)).to_pylist()}
        meant = [next(filter(known.__contains__, entry), None) for entry in self.entries]
        listed = pa.array(list(filter(None, meant)), pa.string())
        unknown = [entry[0] for entry, id in zip(self.entries, meant, strict=True) if not id]
        mask = is_among(ids, listed) | is_among(originals, listed)
        return mask, [line for line in unknown if not _HEADER.match(line)]

    def apply(self, table: "pa.Table", originals: "pa.ChunkedArray") -> tuple["pa.Table", Excluded]:
        from asrbatch.corpus.matching import with_rows

        mask, unknown = self.matches(table["id"], originals)
        if unknown and not mask.any():
            raise UsageError(
                f"the corpus has none of the ids in --exclude, such as {unknown[0]!r:.100}; "
                f"its own look like {table['id'][0]}"
            )
        if mask.all():
            raise UsageError("--exclude lists every utterance of the corpus")
        notes = tuple(
            f"Ids in --exclude that the corpus lacks, such as {first!r:.100}: {len(unknown):,}."
            for first in unknown[:1]
        )
        return with_rows(table, (~mask).nonzero()[0]), Excluded(int(mask.sum()), notes)


def read_exclusion(given: Any, encoding: str) -> Exclusion:
    """From a file with an id at the start of each line, a table with a column `id`, or ids."""
    if not isinstance(given, str | os.PathLike):
        ids = given["id"] if hasattr(given, "columns") else given
        ids = ids.to_pylist() if hasattr(ids, "to_pylist") else ids
        if not isinstance(ids, Iterable):
            raise UsageError(f"--exclude takes a file or a list of ids, not {given!r:.60}")
        return Exclusion(FROM_PYTHON, [(unicodedata.normalize("NFC", str(id)),) for id in ids])
    from asrbatch.files.text import read_chunks

    location = files.resolve(given)
    if not files.exists(location) or files.is_folder(location):
        raise UsageError(f"--exclude {location} is not a file; check the path")
    text = b"".join(chunk for _, chunk in read_chunks(location, encoding)).decode()
    lines = filter(None, map(str.strip, re.split("[\r\n]", unicodedata.normalize("NFC", text))))
    return Exclusion(files.without_secrets(location), list(map(_readings, lines)))


def _readings(line: str) -> tuple[str, ...]:
    """The whole line, its first cell as a spreadsheet saves it, and its first word."""
    quoted, plain = _FIRST_CELL.match(line).groups()  # type: ignore[union-attr]
    cell = (plain if quoted is None else quoted.replace('""', '"')).strip()
    return line, cell, cell.removeprefix("'"), line.split()[0]
