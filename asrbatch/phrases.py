"""Counts, durations, sizes and labelled lines, as messages give them."""

import csv
import io
from collections.abc import Iterable

_FORMULA_STARTS = ("=", "+", "-", "@")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def duration(seconds: float) -> str:
    hours = f"{seconds / 3600:,.2f} hours"
    return hours if seconds >= 360 else f"{hours} ({seconds:.1f} s)"


def size(count: float) -> str:
    for unit, scale in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6)):
        if count >= scale:
            return f"{count / scale:,.1f} {unit}"
    return f"{count / 1e3:.0f} kB"


def table(rows: list[tuple[str, str]]) -> str:
    return "\n".join(f"{label:<12}{text}" for label, text in rows)


def spreadsheet(rows: Iterable[Iterable[object]]) -> bytes:
    """Tab-separated. A leading apostrophe stops a spreadsheet from running a cell as a formula."""
    text = io.StringIO()
    writer = csv.writer(text, delimiter="\t", lineterminator="\n")
    for row in rows:
        writer.writerow(
            f"'{c}" if isinstance(c, str) and c.startswith(_FORMULA_STARTS) else c for c in row
        )
    return text.getvalue().encode()
