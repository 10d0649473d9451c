"""Writes the report: one page that needs no network, from the index and the statistics alone."""

import time
from importlib import resources
from typing import Any

from asrbatch import __version__, files
from asrbatch.calls import public_call
from asrbatch.errors import UsageError, redact
from asrbatch.report import sections
from asrbatch.report.markup import Markup, quoted, tag
from asrbatch.report.readable import ReadableDataset
from asrbatch.report.suspects import find_signs, generation_of, read_index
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
    storage_options: Any = None,
) -> str:
    """Write OUT/report.html, or `page`, and return where it is. No audio or feature is read."""
    generation = generation_of(out)
    location = files.join(generation.out, REPORT) if page is None else files.resolve(page)
    if files.exists(location) and not _is_ours(location):
        raise UsageError(
            f"{location} exists, and asrbatch did not write it; move it, or name another --page"
        )
    files.write(location, render(generation).encode(errors="replace"), tidy=True)
    return location


def _is_ours(location: str) -> bool:
    if files.is_folder(location):
        return False
    opening = _OPENING.encode()
    with files.open_read(location) as file:
        return file.read(len(opening)) == opening


def render(generation: Generation) -> str:
    index = read_index(generation)
    signs = find_signs(index, generation.recipe)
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
        sections.tokens(generation),
        sections.run(generation),
        tag("footer", f"Written by asrbatch {__version__}"),
    )
    style = Markup(resources.files(__package__).joinpath("page.css").read_text("utf-8"))
    title = tag("title", f"{name}: asrbatch report")
    return f"{_OPENING}{_HEAD}{title}{tag('style', style)}</head>{tag('body', body)}</html>\n"
