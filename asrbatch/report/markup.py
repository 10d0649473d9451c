"""HTML in which every string is text unless it is marked as markup."""

import html
from collections.abc import Iterable, Sequence
from typing import Any

MAX_CHARACTERS = 240


class Markup(str):
    """HTML that is safe as it stands."""


def join(children: Iterable[Any]) -> Markup:
    return Markup("".join(c if isinstance(c, Markup) else html.escape(str(c)) for c in children))


def tag(name: str, *children: Any, **attributes: Any) -> Markup:
    """`class_` gives class, and `aria_label` gives aria-label."""
    pairs = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{html.escape(str(value))}"'
        for key, value in attributes.items()
    )
    return Markup(f"<{name}{pairs}>{join(children)}</{name}>")


def quoted(text: str | None, limit: int = MAX_CHARACTERS) -> Markup:
    """Shorten a user's text, and keep its writing direction from affecting what follows."""
    text = text or ""
    return tag("bdi", text if len(text) <= limit else text[:limit] + "…")


def table(head: Sequence[str], rows: Iterable[Sequence[Any]], **attributes: Any) -> Markup:
    heading = tag("tr", *(tag("th", name) for name in head))
    body = (tag("tr", *(tag("td", cell) for cell in row)) for row in rows)
    return tag("table", tag("thead", heading), tag("tbody", *body), **attributes)


def length(seconds: float) -> str:
    """A duration in hours, minutes or seconds."""
    if seconds >= 3600:
        return f"{seconds / 3600:,.1f} h"
    return f"{seconds / 60:.1f} min" if seconds >= 120 else f"{seconds:.2f} s"
