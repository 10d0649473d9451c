"""Writes the report: one page that needs no network, from the index and the statistics alone."""

import time
from importlib import resources
from typing import Any

import pyarrow as pa

from asrbatch import __version__, files
from asrbatch.calls import public_call
from asrbatch.errors import UsageError, redact
from asrbatch.phrases import spreadsheet
from asrbatch.report import sections
from asrbatch.report.markup import Markup, quoted, tag
from asrbatch.report.readable import ReadableDataset
from asrbatch.report.suspects import Sign, find_signs, generation_of, list_suspects, read_index
from asrbatch.store.generation import Generation

REPORT = "report.html"
# Only a page that starts like this is ours to replace.
_OPENING = '<!DOCTYPE html>\n<html lang="en"><head><meta name="generator" content="asrbatch">'
_HEAD = (
    '<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">'
    '<meta http-equiv="Content-Security-Policy" '
    "content=\"default-src 'none'; style-src 'unsafe-inline'; img-src data:\">"
    '<link rel="icon" href="data:,">'
)


@public_call
def write_report(
    out: files.PathLike | ReadableDataset,
    page: files.PathLike | None = None,
    *,
    suspects: files.PathLike | None = None,
    storage_options: Any = None,
) -> str:
    """Write OUT/report.html, or `page`, and return where it is. No audio or feature is read.

    `suspects` is a file for the whole list of suspects, which `run` takes as `exclude`.
    """
    generation = generation_of(out)
    location = files.join(generation.out, REPORT) if page is None else files.resolve(page)
    listing = None if suspects is None else files.resolve(suspects)
    _refuse_foreign(location, _OPENING, "--page")
    if listing:
        _refuse_foreign(listing, "id\tsign\t", "--suspects")
    index = read_index(generation)
    signs = find_signs(index, generation)
    files.write(location, render(generation, index, signs).encode(errors="replace"), tidy=True)
    if listing:
        table = list_suspects(index, signs)
        rows = zip(*table.to_pydict().values(), strict=True)
        files.write(listing, spreadsheet([table.column_names, *rows]), tidy=True)
    return location


def _refuse_foreign(location: str, opening: str, option: str) -> None:
    if files.exists(location) and (
        files.is_folder(location) or files.read(location, 0, len(opening)) != opening.encode()
    ):
        raise UsageError(
            f"{location} exists, and asrbatch did not write it; move it, or name another {option}"
        )


def render(generation: Generation, index: pa.Table, signs: list[Sign]) -> str:
    out = redact(generation.out)
    name = out.rpartition("/")[2]
    finished = time.strftime("%Y-%m-%d %H:%M", time.strptime(generation.name[:13], "%Y%m%dT%H%M"))
    body = tag(
        "main",
        tag("h1", quoted(name)),
        tag("p", quoted(out), f", as finished at {finished} UTC", class_="note"),
        sections.totals(generation, signs),
        tag("div", sections.durations(index), sections.speakers(index), class_="pair"),
        sections.suspects(generation, index, signs),
        sections.skipped(generation),
        sections.statistics(generation),
        sections.alphabet(index),
        sections.tokens(generation),
        sections.run(generation),
        tag("footer", f"Written by asrbatch {__version__}"),
    )
    style = Markup(resources.files(__package__).joinpath("page.css").read_text("utf-8"))
    title = tag("title", f"{name}: asrbatch report")
    return f"{_OPENING}{_HEAD}{title}{tag('style', style)}</head>{tag('body', body)}</html>\n"
