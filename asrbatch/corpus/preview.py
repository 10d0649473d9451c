"""Shows a corpus's first rows as they were understood."""

from asrbatch.corpus.table import SCHEMA, Corpus
from asrbatch.errors import redact

_ROWS, _CHARACTERS = 3, 80


def first_rows(corpus: Corpus) -> list[str]:
    """A line for each, in the order of their ids."""
    lines = []
    for row in corpus.table.slice(0, _ROWS).to_pylist():
        audio = "a command" if row["source"] == "command" else row["audio"]
        parts = [f"audio={audio}" + (f" ({row['member']})" if row["member"] else "")]
        if row["start"] or row["end"] >= 0:
            parts.append(f"start={row['start']:.10g} s")
        if row["end"] >= 0:
            parts.append(f"end={row['end']:.10g} s")
        if row["channel"] >= 0:
            parts.append(f"channel={row['channel']}")
        names = ["speaker", "text", *(name for name in row if name not in SCHEMA.names), "problem"]
        parts += [f"{name}={_shortened(row[name])}" for name in names if row[name] is not None]
        lines.append(redact(f"{row['id']}: {', '.join(parts)}"))
    return lines


def _shortened(value: object) -> str:
    text = repr(value)
    return text if len(text) <= _CHARACTERS else f"{text[: _CHARACTERS - 4]}...{text[-1]}"
