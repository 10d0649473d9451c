"""Shows a function's options to `help` and to notebooks."""

import inspect
import textwrap
from collections.abc import Callable
from functools import cache
from typing import Any

from asrbatch.public.keywords import in_keywords
from asrbatch.public.options import GROUPS, Option, options_of

_HELP_WIDTH = 92


@cache
def document(function: Callable[..., Any]) -> None:
    """Put the options in the signature and docstring, once."""
    if function.__name__ not in GROUPS:
        return
    signature, listed = inspect.signature(function), options_of(function.__name__).values()
    own = [p for p in signature.parameters.values() if p.kind is not p.VAR_KEYWORD]
    options = [one for one in listed if one.name not in signature.parameters]
    keyword = inspect.Parameter.KEYWORD_ONLY
    added = [inspect.Parameter(one.name, keyword, default=one.default) for one in options]
    function.__signature__ = signature.replace(parameters=own + added)  # type: ignore[attr-defined]
    lines = [inspect.getdoc(function) or ""]
    for group in GROUPS[function.__name__]:
        lines.append(f"\n{group[0].upper()}{group[1:]}:")
        lines += [_help_entry(one) for one in options if one.group == group]
    function.__doc__ = "\n".join(lines)


def _help_entry(option: Option) -> str:
    form = ", ".join(map(repr, option.choices)) or option.metavar
    entry = f"{option.name}{f' ({form})' if form else ''}: {in_keywords(option.help)}"
    return textwrap.fill(
        entry,
        _HELP_WIDTH,
        initial_indent=" " * 4,
        subsequent_indent=" " * 8,
        break_on_hyphens=False,
    )
