"""What --columns says: which column, if any, holds each part of an utterance."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from asrbatch.errors import UsageError

TIMES = ("start", "end", "duration")
ROLES = ("audio", "id", "text", "speaker", *TIMES, "channel")
NO_COLUMN = "none"

_UNITS = ("s", "ms", "samples")
_EXAMPLE = "such as audio=1,text=3,speaker=meta.speaker,start=onset:ms"


class Choice(NamedTuple):
    column: str  # a name, a dotted path, a number from 1, or NO_COLUMN
    unit: str | None = None
    is_typed: bool = False  # the user named it

    def __str__(self) -> str:
        return f"{self.column}:{self.unit}" if self.unit else self.column

    @property
    def folder_level(self) -> int | None:
        """For `speaker=folder`, 1: the audio's own folder. `folder:2` is the one above it."""
        found = re.fullmatch(r"folder(?::([1-9]\d?))?", self.column)
        return int(found[1] or 1) if found else None


def parse_columns(given: Any) -> dict[str, Choice]:
    """From the option's text, or from Python's dictionary of role to column."""
    if isinstance(given, Mapping):
        pairs = [f"{role}={NO_COLUMN if name is None else name}" for role, name in given.items()]
    elif isinstance(given, list | tuple):
        pairs = list(map(str, given))
    elif given is None or str(given).strip().lower() in ("", "none"):
        pairs = []
    else:  # a column's name may hold a comma
        pairs = re.split(r",(?=[^,=]*=)", str(given).strip(", "))
    chosen = {}
    for pair in pairs:
        role, _, column = (part.strip() for part in pair.partition("="))
        if (role := role.lower()) not in ROLES or not column:
            raise UsageError(
                f"--columns takes ROLE=COLUMN pairs for {', '.join(ROLES)}, {_EXAMPLE}; "
                f"not {pair!r:.80}"
            )
        if role in chosen:
            raise UsageError(f"--columns names {role} twice")
        name, colon, unit = column.rpartition(":")
        if colon and role in TIMES and unit.lower() not in _UNITS:
            raise UsageError(f"--columns takes times in s, ms or samples, not {unit!r:.40}")
        chosen[role] = Choice(name, unit.lower()) if colon and role in TIMES else Choice(column)
    return {role: chosen[role] for role in ROLES if role in chosen}
