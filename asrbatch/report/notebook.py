"""How a dataset looks as the value of a notebook's cell."""

import pyarrow.compute as pc

from asrbatch.errors import redact
from asrbatch.phrases import counted
from asrbatch.report.markup import length, quoted, table, tag
from asrbatch.report.readable import ReadableDataset

_ROWS = 5


def _at_left(content: str) -> str:
    return tag("div", content, style="text-align:left")


def dataset_html(data: ReadableDataset) -> str:
    """Its size, its features and its first utterances. Only the index is read."""
    index, where = data.utterances, redact(", ".join(data.outs))
    facts = [counted(len(index), "utterance"), length(pc.sum(index["seconds"]).as_py() or 0)]
    if speakers := pc.count_distinct(index["speaker"]).as_py():
        facts.append(counted(speakers, "speaker"))
    if skipped := data.summary["skipped"]:
        facts.append(f"{skipped:,} skipped by the run")
    rows = [
        (quoted(r["id"]), quoted(r["speaker"]), f"{r['seconds']:,.2f}", f"{r['frames']:,}")
        + (_at_left(quoted(r["text"], 100)),)
        for r in index.slice(0, _ROWS).to_pylist()
    ]
    return str(
        tag(
            "div",
            tag("div", tag("b", "asrbatch dataset"), " in ", quoted(where)),
            tag("div", ", ".join(facts), "; ", data.recipe.describe()),
            table(("id", "speaker", "seconds", "frames", _at_left("text")), rows),
            tag("div", f"and {len(index) - _ROWS:,} more") if len(index) > _ROWS else "",
            # These keep Jupyter from typesetting text between dollar signs.
            class_="tex2jax_ignore mathjax_ignore",
        )
    )
