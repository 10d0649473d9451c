"""Respells the flags in a message as Python keywords: `--max-removed 21` as `max_removed=21`.

Messages are written once, with flags. Only our own options are respelled, and never inside
quotes, a path or a shell command.
"""

import re
from functools import cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from asrbatch.public.options import Option

# Left verbatim: quoted text, and a command up to the next semicolon. A command starts with
# asrbatch, or with a path or a name like add-deltas right before a flag.
_TOKEN = re.compile(
    r"""
    (?P<verbatim>
        (?<!\w)'(?:\\.|[^'\\])*' | (?<!\w)"(?:\\.|[^"\\])*" | `[^`]*`
      | (?<!\S)
        (?: asrbatch\ (?:run|info|verify|clean|plot|report|export|nnet|tokenizer)\b
          | (?=[^\s;,=]*[-/])[\w/.~]\S*[\w/]\ --
        )
        (?:'[^']*'|[^;\n])*
    )
    | (?<![^\s(])--(?P<name>[a-z][a-z0-9]*(?:-[a-z0-9]+)*)
      (?:=(?P<value>[^\s;]*[^\s;,.:)]))?
      (?=[;,.:)?]*(?:\s|$))
    """,
    re.VERBOSE,
)
_NEXT_WORD = re.compile(r" ([^\s;]*[^\s;,.:)])")
_OTHER_VALUE = re.compile(r" \(not ([^\s()]+)\)")
_NUMBER = re.compile(r"-?[0-9]+\.?[0-9]*(e[-+]?[0-9]+)?")
_PLACEHOLDER = re.compile(r"[A-Z][A-Z_]*")
_PATH_METAVAR = re.compile(r"FILE|FOLDER|TOKENIZER|URL|DIR|OUT|PATH|ADDRESS|\.txt")
_CONSTANTS = {"true": "True", "false": "False", "none": "None"}
_PROSE = ("or", "and", "to", "takes", "picks", "is", "names")  # not a split's name
_PLAIN_PARAMETERS = (
    "page",
    "suspects",
    "audio",
    "start",
    "end",
    "storage_options",
)  # in no options class


def takes_path(option: "Option") -> bool:
    return bool(_PATH_METAVAR.search(option.metavar))


@cache
def _known() -> tuple[dict[str, "Option"], set[str]]:
    """Every option by name, and the words that are values of one."""
    # Imported late, since they need POSIX, and the error that says so passes through here.
    from asrbatch.corpus.options import TEXT_RULES
    from asrbatch.public.options import GROUPS, Option, options_of

    options = {name: Option(name, str, None, "", "", "") for name in _PLAIN_PARAMETERS}
    for function in GROUPS:
        options |= options_of(function)
    choices = {choice for option in options.values() for choice in option.choices}
    return options, {*choices, *TEXT_RULES, *_CONSTANTS}


def in_keywords(message: str) -> str:
    text, done = "", 0
    for found in _TOKEN.finditer(message):
        if found["name"] and found.start() >= done and (respelled := _respell(found)):
            text += message[done : found.start()] + respelled[0]
            done = respelled[1]
    return (text + message[done:]).replace("the command's --help", "the function's help()")


def _respell(found: re.Match[str]) -> tuple[str, int] | None:
    """The keyword for one flag, and where in the message the flag and its value end."""
    options, choices = _known()
    name, value, end = found["name"].replace("-", "_"), found["value"], found.end()
    if name not in options:
        is_mistyped = found.string.endswith("there is no option ", 0, found.start())
        return (f"{name}=", end) if is_mistyped else None
    option = options[name]
    if value is not None:
        if other := _OTHER_VALUE.match(found.string, end):
            return f"{name}={_literal(value)} (not {_literal(other[1])})", other.end()
        return f"{name}={_literal(value)}", end
    following = _NEXT_WORD.match(found.string, end)
    word = following[1] if following else ""
    if "/" in word and not takes_path(option):
        return None  # part of a path with spaces
    if option.kind is bool and word not in _CONSTANTS:
        return name + ("=" if word in ("takes", "is") else "=True"), end
    is_value = "/" in word or _NUMBER.match(word) or _PLACEHOLDER.fullmatch(word)
    is_own_word = (
        "=" in word if name == "columns" else name == "split" and word not in ("", *_PROSE)
    )
    if is_value or is_own_word or choices.issuperset(re.split("[,|]", word)):
        return f"{name}={_literal(word)}", end + 1 + len(word)
    return f"{name}=", end


def _literal(value: str) -> str:
    """A path is left unquoted, since a message does not show where one with spaces ends."""
    if "/" in value or _NUMBER.fullmatch(value) or _PLACEHOLDER.fullmatch(value):
        return value
    if "," in value and all(map(_NUMBER.fullmatch, value.split(","))):
        return f"({value.replace(',', ', ')})"
    return _CONSTANTS.get(value) or "|".join(map(repr, value.split("|")))
