"""The one rule for tables: a column gets a role only if no other reading is likely.

Otherwise the table is refused, with its first row and the --columns to type.
"""

import re
import shlex
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from asrbatch.corpus import fields
from asrbatch.corpus.arrays import first_true
from asrbatch.corpus.batching import Column
from asrbatch.corpus.choices import NO_COLUMN, TIMES, Choice, parse_columns
from asrbatch.corpus.origin import Place
from asrbatch.corpus.suffixes import AUDIO_NAME
from asrbatch.errors import AsrbatchError, redact

# For each role, the columns that could fill it. An empty list says that none does.
Roles = dict[str, list[Choice]]

_SAMPLE_ROWS = 50
_MOST_COLUMNS_SHOWN = 40
_WORDS = re.compile(r"[^\W\d]\W*\s\W*[^\W\d]|[\u0e00-\u0e7f\u3040-\u9fff]{4}")
_STAND_INS = {"text": ("text_file", "other_text"), "speaker": ("other_speaker",)}


class Unclear(AsrbatchError):
    """A table has several readings, or none, until --columns says which is meant."""

    cells: tuple[str, ...] = ()  # its first row
    is_about_times = False


@dataclass
class Manifest:
    """A table of utterances, with nested fields under dotted names."""

    table: pa.Table
    place: Place
    location: str | None = None
    # The first row, with any fields that the table leaves out, such as lists.
    first: dict[str, Any] = field(default_factory=dict)
    has_header: bool = True
    is_json: bool = False
    lists: tuple[str, ...] = ()  # the nested lists whose items became rows, outermost first
    chosen: dict[str, Choice] = field(default_factory=dict)  # what --columns says so far

    def __post_init__(self) -> None:
        names = self.table.column_names
        self.first = self.first | {name: self.first.get(name) for name in names}
        if len(self.table):
            for name in filter(self.is_plain, names):
                self.first[name] = self.table[name][0].as_py()

    @property
    def name(self) -> str:
        return self.location or "the table"

    def is_plain(self, name: str) -> bool:
        return name in self.table.column_names and not pa.types.is_nested(self.table[name].type)

    def is_filled(self, name: str) -> bool:
        return name in self.table.column_names and self.table[name].null_count < len(self.table)

    def sample(self, name: str) -> list[str]:
        """Some of a column's values, as text."""
        if not self.is_plain(name):
            return [str(self.first[name])] if self.first.get(name) else []
        column = self.table[name]
        some = column[:_SAMPLE_ROWS].drop_null() or column.drop_null()[:_SAMPLE_ROWS]
        return [str(value).strip() for value in some.to_pylist()]

    def mostly(self, name: str, pattern: str | re.Pattern) -> bool:
        values = self.sample(name)
        return 2 * sum(bool(re.search(pattern, value[:1000])) for value in values) > len(values)

    def handle(self, name: str) -> str:
        """What to call a column in --columns."""
        plain = self.has_header and re.fullmatch(r"[^\W\d][\w.-]*", name)
        return name if plain else str(list(self.first).index(name) + 1)

    def unclear(self, cause: str, *readings: dict[str, str]) -> Unclear:
        """`readings` are values of --columns, to be typed as they are."""
        cells = [
            f"{number} {name + '=' if self.has_header else ''}{_shown(value)}"
            for number, (name, value) in enumerate(self.first.items(), 1)
        ]
        given = {role: str(choice) for role, choice in self.chosen.items()}
        typed = (",".join(map("=".join, (given | reading).items())) for reading in readings)
        flags = " or ".join(f"--columns {_quoted(columns)}" for columns in typed)
        error = Unclear(
            f"{self.name} {cause}. Its first row is: {', '.join(cells[:_MOST_COLUMNS_SHOWN])}. "
            f"Say which column is which, such as {flags}"
        )
        error.cells = tuple(
            value.strip() for value in self.first.values() if isinstance(value, str)
        )
        error.is_about_times = not readings[0].keys().isdisjoint(TIMES)
        return error


def _quoted(word: str) -> str:
    return word if re.fullmatch(r"[\w.,:=-]+", word) else shlex.quote(word)


def _shown(value: Any) -> str:
    text = redact("" if value is None else str(value)[:1000])
    return repr(text if len(text) <= 40 else f"{text[:22]}…{text[-17:]}")


def find_column(wanted: str, names: Iterable[str]) -> str | None:
    """The column that a name, a dotted path or a number from 1 stands for."""
    names = list(names)
    if wanted in names:
        return wanted
    if wanted.isdecimal():
        return names[int(wanted) - 1] if 0 < int(wanted) <= len(names) else None
    for spelling in (wanted, f"{wanted}.path"):
        if (
            len(alike := [name for name in names if fields.fold(name) == fields.fold(spelling)])
            == 1
        ):
            return alike[0]
    return None


def assign(manifest: Manifest, chosen: dict[str, Choice], find_audio: bool = True) -> Roles:
    """Each role's columns: by --columns, else by a known layout, else by name."""
    roles, manifest.chosen = _by_name(manifest), chosen
    for needed, columns in fields.LAYOUTS.values():
        if all(manifest.is_plain(name) for name in needed.split()):
            for role, choice in parse_columns(columns).items():
                usable = choice.column == NO_COLUMN or manifest.is_plain(choice.column)
                if usable and (role not in roles or choice.unit):
                    roles[role] = [] if choice.column == NO_COLUMN else [choice]
    for role, choice in chosen.items():
        if role != "audio" or find_audio:
            _choose(manifest, roles, role, choice)
    if not find_audio:
        roles.pop("audio", None)
    elif not roles.get("audio"):
        _find_audio(manifest, roles)
    elif len(roles["audio"]) > 1:  # a `file` of numbers is no rival for a `path` of files
        named = [one for one in roles["audio"] if manifest.mostly(one.column, AUDIO_NAME)]
        roles["audio"] = named or roles["audio"]
    if not roles.keys() & {"text", *_STAND_INS["text"]}:
        _refuse_unread_text(manifest, roles)
    return roles


def _by_name(manifest: Manifest) -> Roles:
    names = [name for name in manifest.table.column_names if manifest.is_filled(name)]
    if fields.is_index(manifest.table.column_names):  # its `offset` is a row of the store
        names = [name for name in names if name != "offset"]
    roles: Roles = {}
    for prefix in ("", *(f"{name}." for name in manifest.lists)):  # an item's field comes first
        inner = [name.removeprefix(prefix) for name in names if name.startswith(prefix)]
        roles.pop("id", None)
        for role, some in fields.roles(inner).items():
            roles[role] = [Choice(prefix + name, fields.unit_of(name)) for name in some]
    if manifest.lists and "id" in roles and manifest.mostly(roles["id"][0].column, r"^\d{1,4}$"):
        audio = roles.get("audio", [Choice("")])[0].column
        if not audio.startswith(manifest.lists[-1]):  # it only counts a recording's segments
            del roles["id"]
    return roles


def _choose(manifest: Manifest, roles: Roles, role: str, choice: Choice) -> None:
    for stand_in in _STAND_INS.get(role, ()):
        roles.pop(stand_in, None)
    name = find_column(choice.column, manifest.first)
    if choice.column == NO_COLUMN or (role == "speaker" and choice.folder_level and not name):
        roles[role] = []
        return
    if not name or name not in manifest.table.column_names:
        cause = f"has no column {choice.column!r:.80} with one value in each row"
        raise manifest.unclear(cause, {role: "NAME"}, {role: "NUMBER"})
    for other, choices in list(roles.items()):
        roles[other] = [one for one in choices if one.column != name or one.is_typed]
        if choices and not roles[other]:
            del roles[other]
    unit = choice.unit or fields.unit_of(name.rpartition(".")[2])
    roles[role] = [Choice(name, unit, is_typed=True)]


def spare(manifest: Manifest, roles: Roles) -> list[str]:
    """The columns that have no role."""
    taken = {choice.column for choices in roles.values() for choice in choices}
    return [name for name in manifest.first if name not in taken]


def _find_audio(manifest: Manifest, roles: Roles) -> None:
    """The one column of audio files' names; or else the ids, as the names of files to look for."""
    ids = [choice.column for choice in roles.get("id", [])]
    named = [name for name in ids if manifest.mostly(name, AUDIO_NAME)]
    others = [
        name
        for name in spare(manifest, roles)
        if manifest.is_plain(name) and manifest.mostly(name, AUDIO_NAME)
    ]
    if len(others) > 1:
        readings = [{"audio": manifest.handle(name)} for name in others[:3]]
        raise manifest.unclear("has several columns of audio files", *readings)
    if not (found := others or named or ids):
        if manifest.has_header and roles and len(left := spare(manifest, roles)) == 1:
            raise manifest.unclear("names no audio files", {"audio": manifest.handle(left[0])})
        raise no_audio(manifest)
    roles["audio"] = [Choice(found[0])]
    if named and not others and not roles["id"][0].is_typed:
        del roles["id"]


def no_audio(manifest: Manifest) -> Unclear:
    if manifest.has_header or len(names := list(manifest.first)) < 2:
        return manifest.unclear("names no audio files", {"audio": "NAME", "text": "NAME"})
    text = manifest.handle(_wordiest(manifest, names[1:]))
    readings = [{"audio": audio, "text": text} for audio in ("1", "2") if audio != text]
    return manifest.unclear("has no header, and no column of audio files", *readings)


def _wordiest(manifest: Manifest, names: list[str]) -> str:
    """Repeats do not count. Of equals, the last: speakers and languages usually come first."""
    return max(names[::-1], key=lambda name: _letters([*{*manifest.sample(name)}]))


def _refuse_unread_text(manifest: Manifest, roles: Roles) -> None:
    """A column may be the transcript if it has no name, or if it holds sentences."""
    likely = [
        name
        for name in spare(manifest, roles)
        if manifest.is_plain(name)
        and manifest.is_filled(name)
        and (not manifest.has_header or manifest.mostly(name, _WORDS))
        and not manifest.mostly(name, AUDIO_NAME)
    ]
    if likely:
        best = _wordiest(manifest, likely)
        is_named = manifest.has_header or "audio" not in roles
        given = {} if is_named else {"audio": manifest.handle(roles["audio"][0].column)}
        cause = "does not say which column is the transcript"
        readings = [given | {"text": manifest.handle(best)}, given | {"text": NO_COLUMN}]
        values = manifest.sample(best)
        if len(likely) == 1 and "speaker" not in roles and len({*values}) < len(values):
            readings.append(given | {"speaker": manifest.handle(best)})
        raise manifest.unclear(cause, *readings[not _letters(values) :])


def _letters(values: list[str]) -> int:
    return sum(map(str.isalpha, "".join(values)))


def take(
    manifest: Manifest, roles: Roles, role: str, convert: Callable[[Column, Choice], Column]
) -> Column | None:
    """The role's values. Columns that share a role fill each other's gaps, and must agree."""
    merged, choices = None, roles.get(role, [])
    for choice in choices:
        column = convert(manifest.table[choice.column], choice)
        if merged is not None and (row := first_true(_differ(merged, column, role))) is not None:
            option = role.removeprefix("other_").removesuffix("_file")
            names = " and ".join(repr(one.column) for one in choices)
            cause = f"has {names}, which could each be the {option}, and differ in row {row + 1}"
            readings = [{option: manifest.handle(one.column)} for one in choices]
            raise manifest.unclear(cause, *readings)
        merged = column if merged is None else pc.coalesce(merged, column)
    return merged


def _differ(ours: Column, theirs: Column, role: str) -> Column:
    if role in fields.NUMERIC:
        return pc.greater(pc.abs(pc.subtract(ours, theirs)), 0.01)
    differ = pc.not_equal(ours, theirs)
    if role != "audio" or not pc.any(differ).as_py():
        return differ
    # A path and its own last part name one file.
    names = [pc.replace_substring_regex(paths, r"^.*[/\\]", "") for paths in (ours, theirs)]
    return pc.and_(differ, pc.and_(pc.not_equal(names[0], theirs), pc.not_equal(ours, names[1])))
