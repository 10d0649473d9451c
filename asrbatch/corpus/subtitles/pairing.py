"""Finds the recording that a subtitle file belongs to."""

import re
import unicodedata
from collections.abc import Iterable, Iterator, KeysView
from contextlib import suppress

import pyarrow as pa

from asrbatch import files
from asrbatch.corpus.suffixes import AUDIO_SUFFIXES
from asrbatch.corpus.transcripts import lacking_audio
from asrbatch.errors import AsrbatchError

# A language, or the audio's own suffix: talk.en-US.vtt, talk.mp3.srt.
_TAG = re.compile(r"\.([a-z]{2,3}(?:[-_][\w-]+)?|[a-z]{4,10}|mp\d|m4[ab])$")


def _split(location: str) -> tuple[str, str]:
    """The folder, and the name in the form in which names are compared."""
    folder, _, name = location.rpartition("/")
    return folder, unicodedata.normalize("NFC", name).casefold()


def names_of(subtitles: str) -> Iterator[str]:
    """What its recording may be called, the likeliest first."""
    name = _split(subtitles)[1].rpartition(".")[0]
    yield name
    while tag := _TAG.search(name):
        yield (name := name[: tag.start()])


def tags_of(subtitles: str) -> list[str]:
    """What tells it from a recording's other subtitles: its languages and its suffix."""
    shortest = list(names_of(subtitles))[-1]
    return _split(subtitles)[1][len(shortest) + 1 :].split(".")


class Recordings:
    """Audio files, to be found by name."""

    def __init__(self, locations: Iterable[str]) -> None:
        self.locations = list(locations)
        self._rows: dict[str, dict[str, list[int]]] = {}  # by name, then by folder
        self._folders = set()
        for row, location in enumerate(self.locations):
            folder, name = _split(location)
            self._folders.add(folder)
            for key in (name, name.rpartition(".")[0]):
                self._rows.setdefault(key, {}).setdefault(folder, []).append(row)
        # Each folder under its path with one name left out, and that name's depth.
        self._alike: dict[tuple[int, str], set[str]] = {}
        for folder in self._folders:
            for pattern in _without_one_name(folder):
                self._alike.setdefault(pattern, set()).add(folder)

    def find(self, subtitles: str, name: str | None = None, anywhere: bool = False) -> int | None:
        """The row of the file's recording, or of the one that it calls `name`.

        That lies beside it or, if the subtitles have a folder of their own, in a matching folder.
        """
        home = _split(subtitles)[0]
        for key in [_split(name)[1]] if name else names_of(subtitles):
            by_folder = self._rows.get(key, {})
            folders = [home] if home in by_folder else []
            if not folders and (anywhere or home not in self._folders):
                folders = self._nearest(home, by_folder.keys()) or (
                    list(by_folder) if anywhere else []
                )
            rows = [row for folder in folders for row in by_folder[folder]]
            if len(rows) > 1:
                one, other = (self.locations[row] for row in rows[:2])
                raise AsrbatchError(
                    f"{subtitles} could belong to {one} or to {other}; give the subtitles with "
                    "only one of them, or with --audio-root for its folder"
                )
            if rows:
                return rows[0]
        return None

    def orphans(self, subtitles: list[str]) -> set[str]:
        """The folders of those subtitles that are a speaker's whose audio is missing."""
        folders = [location.rpartition("/")[0] for location in subtitles]
        if not (apart := set(folders) - self._folders):
            return set()
        homes = [
            home
            for home, location in zip(folders, subtitles, strict=True)
            if home not in apart and any(home in self._rows.get(n, ()) for n in names_of(location))
        ]
        found = lacking_audio(pa.array(apart), pa.array(homes), len(self.locations))
        return set(found.to_pylist())

    def _nearest(self, home: str, among: KeysView[str]) -> list[str]:
        """The folders whose path has one name more, less or changed, as deep down as any has."""
        for depth, shorter in [(home.count("/") + 1, home), *_without_one_name(home)[::-1]]:
            alike = (self._alike.get((depth, path), set()) for path in (home, shorter))
            if found := set[str]().union(
                among & {shorter}, *(among & folders for folders in alike)
            ):
                return sorted(found)
        return []


def _without_one_name(folder: str) -> list[tuple[int, str]]:
    names = folder.split("/")
    return [(n, "/".join(names[:n] + names[n + 1 :])) for n in range(len(names))]


def files_in(folder: str, suffixes: tuple[str, ...] = AUDIO_SUFFIXES) -> list[str]:
    names = [] if files.is_web(folder) else files.names(folder or "/")  # the web has no listings
    return [f"{folder}/{n}" for n in sorted(names) if n.lower().endswith(suffixes) and n[0] != "."]


def audio_around(folder: str) -> list[str]:
    """The audio in a folder or, if it has none, in its parent, its siblings and its children."""
    if beside := files_in(folder):
        return beside
    found, parent = [], folder.rpartition("/")[0]
    with suppress(AsrbatchError):  # not every neighbour may be read
        for other in [parent, *files_in(folder, ("",)), *files_in(parent, ("",))]:
            with suppress(AsrbatchError):
                found += files_in(other) if files.is_folder(other) else []
    return found
