"""Finds the transcripts that lie among audio files: in lists, or in a small file for each."""

import os
import re
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from asrbatch.corpus.arrays import change_where, concat, cut, flags, holds, keep, matches, replace
from asrbatch.corpus.batching import Column, batches, constant, rowwise, whole
from asrbatch.corpus.headers import WITHIN_ROWS, find_header
from asrbatch.corpus.keyed import Keyed, to_keyed
from asrbatch.corpus.kspon import read_trn_lines
from asrbatch.corpus.lines import Lines, read_lines, read_texts
from asrbatch.corpus.matching import (
    distinct,
    extremes,
    is_among,
    is_ascending,
    repeated,
    sort_order,
    take,
    unambiguous,
    unpaired,
)
from asrbatch.corpus.origin import refuse_repeats
from asrbatch.corpus.paths import forward_slashes, match_names, stems
from asrbatch.corpus.sphinx import read_transcriptions
from asrbatch.corpus.suffixes import AUDIO_NAME
from asrbatch.corpus.table import Listing

_LISTS = (
    r"(?i)(\.trans\.txt|/(trans|transcript(ion)?s?(_utf8)?|text|aishell_transcript[^/]*)\.txt"
    r"|/text)$"
)
_SPHINX = r"(?i)\.transcription$"
_TRN = r"(?i)\.trn$"
_KSPON_AUDIO = r"(?i)\.pcm$|/KsponSpeech_[^/]*$"
_TIMIT_STEM = r"(?i)^s[aix]\d+$"
_SIDECARS = (r"(?i)\.lab$", r"(?i)\.normalized\.txt$", r"(?i)\.txt$")  # the first wins
DOCUMENTS = (
    r"(?i)/(read_?me|licen[cs]e|copying|notice|changelog|speakers?|chapters|books|notes?|info)"
    r"\b[^/]*$|\.(original\.txt|info\.json)$"
)
_TIME_MARKS = (
    # HTK's and Festival's labels: two or more lines, each of two numbers and a name.
    r"(?s)^((.*\n)?#\n)?(\s*[\d.]+[ \t]+[\d.]+[ \t]+[^\d\s][^\n]*(\n|$)){2,}\s*$"
    r"|^\d+\.\d+\t\d+\.\d+\t"  # Audacity's
    r"|\d:\d\d[.,]\d+ *--> *\d"  # subtitles, and what Whisper prints
    r"|^\s*[\[(]?\d+(:\d\d)+\b.*\n[\[(]?\d+(:\d\d)+\b"  # lines that start with their time
)
_FOR_TRANSCRIPTS = (
    r"(?i)[^a-z](txt|text|lab|label|trans|transcri[a-z]*|script|prompt|annotation|ref|reference"
    r"|subs|subtitle|caption|srt|vtt|stm|tsv|json|textgrid|align[a-z]*)s?([^a-z]|$)|라벨|전사|자막"
)
_STRAY_SHARE = 0.1  # of the audio; fewer transcripts beside it say nothing of the layout
_SAMPLE_LINES = 200
# In a sentence, a space follows a comma or a semicolon.
_THIRD_CELL = re.compile(
    r"[^\t]*\t+[^\t]+\t\s*\S|[^|\s]*\s?\|[^|]*\|\s*\S|[^\s,;]*([,;])[^\s,;]*\1\S"
)


@dataclass
class Names:
    """Files or transcripts, by folder and stem."""

    folder: Column
    stem: Column

    @classmethod
    def of(cls, paths: Column) -> "Names":
        return cls(cut(paths, "/", last=True)[0], stems(paths))

    @cached_property
    def key(self) -> Column:
        return concat(self.folder, "/", self.stem)

    @property
    def tail(self) -> Column:
        """The stem with its own folder, such as a speaker's."""
        own = cut(self.folder, "/", last=True)[1]
        return concat(rowwise(pc.fill_null, own, ""), "/", self.stem)


def add_transcripts(
    listing: Listing, root: str, audio: Names, others: Column, encoding: str
) -> None:
    """Give `listing`, whose files are `audio`, the transcripts in the `others` below `root`."""
    is_text = matches(others, r"(?i)(\.txt|\.lab|\.trn|\.transcription|/text)$")
    listing.unread, others = keep(others, pc.invert(is_text)), keep(others, is_text)
    if not len(others):
        return
    if not is_ascending(others):
        others = take(others, sort_order(others))
    listing.columns["raw_text"] = constant(None, len(listing), pa.string())
    is_list = flags(matches(others, _LISTS))
    if pc.any(matches(others, r"(?i)/(trans\w*|text)\.txt$")).as_py():  # text.wav's is no list
        is_list = is_list & ~is_among(Names.of(others).key, audio.key)
    if len(lists := whole(keep(others, is_list))):
        _add_lists(listing, root, audio, lists, encoding)
    others = keep(others, ~is_list)
    # Other corpora's .trn files are in other formats.
    is_kspon = pc.any(matches(others, _TRN)).as_py()
    is_kspon = is_kspon and pc.any(matches(listing.columns["audio"], _KSPON_AUDIO)).as_py()
    for pattern, read in ((_SPHINX, read_transcriptions), (_TRN, is_kspon and read_trn_lines)):
        if read and len(lists := keep(others, mask := matches(others, pattern))):
            keyed = read(concat(root, lists).to_pylist(), encoding)
            listing.marked_up |= pattern == _TRN and len(keyed.keys) > 0
            _add_listed(listing, audio, keyed, lists)
            others = keep(others, pc.invert(mask))
    unread = [listing.unread]
    for pattern in _SIDECARS:
        mask = matches(others, pattern)
        sidecars, others = keep(others, mask), keep(others, pc.invert(mask))
        if len(sidecars):
            unread.append(_add_sidecars(listing, root, audio, sidecars, encoding))
    chunks = [batch for column in (*unread, others) for batch in batches(column)]
    listing.unread = pa.chunked_array(chunks, pa.string())


def _add_lists(listing: Listing, root: str, audio: Names, lists: pa.Array, encoding: str) -> None:
    """Lists of an id and its words. Any with a header or more columns are left as `tables`."""
    lines = read_lines(concat(root, lists).to_pylist(), encoding)
    assert lines.origin.file is not None
    starts = np.searchsorted(lines.origin.file, np.arange(len(lists) + 1))
    kept = np.ones(len(lines.text), bool)
    for file in np.flatnonzero(~flags(pc.ends_with(lists, ".trans.txt"))).tolist():
        rows = slice(starts[file], starts[file + 1])
        if _is_table(lines.text[rows][:WITHIN_ROWS].to_pylist()):
            listing.tables.append(lists[file].as_py())
            kept[rows] = False
    if listing.tables:
        lines = Lines(keep(lines.text, kept), lines.origin[kept])
    if len(lines.text):
        separator = _separator(lines.text[:_SAMPLE_LINES].to_pylist(), audio)
        _add_listed(listing, audio, to_keyed(lines, separator), lists)


def _is_table(head: list[str]) -> bool:
    head = [line for line in head if not line.startswith("# ")]
    wide = sum(bool(_THIRD_CELL.match(line[:10_000])) for line in head)
    return 2 * wide > len(head) or find_header(head[:3], {}) is not None


def _separator(lines: list[str], audio: Names) -> str | None:
    """What ends the ids in a list: white space, unless a mark leaves more names of files."""

    def named(mark: str | None) -> int:
        keys = pa.array([line.split(mark, 1)[0].strip() for line in lines], pa.string())
        return pc.count(match_names(_listed_names(keys, "", audio).stem, audio.stem)).as_py()

    lines = [line for line in lines if not line.startswith("# ")]
    marks = [mark for mark in "\t|,;:" if lines and all(mark in line for line in lines)]
    return max([None, *marks], key=named) if marks else None


def _listed_names(keys: Column, folders: Column | str, audio: Names) -> Names:
    """The ids of lists in these folders. An id may be a path, and may have its suffix."""
    keys = change_where(keys, AUDIO_NAME, lambda some: replace(some, AUDIO_NAME, ""), holds(b"."))
    if not any(map(holds(b"/\\"), batches(keys))):
        return Names(folders, keys)
    literal = is_among(keys, audio.stem)  # a file's name may hold a backslash
    keys = rowwise(pc.if_else, literal, keys, forward_slashes(keys))
    paths = concat(folders, "/", rowwise(replace, keys, r"^\./", ""))
    return Names(*cut(paths, "/", last=True))


def _add_listed(listing: Listing, audio: Names, keyed: Keyed, lists: Column) -> None:
    folders = take(cut(lists, "/", last=True)[0], keyed.origin.file)
    names = _listed_names(keyed.keys, folders, audio)
    refuse_repeats(names.key, keyed.origin, keyed.keys)
    found = pair(audio, names, top_covers_all=True)
    text, more = listing.columns["raw_text"], take(keyed.values, found)
    has_none = text.null_count == len(text)
    listing.columns["raw_text"] = more if has_none else rowwise(pc.coalesce, text, more)
    listing.transcripts_without_audio += unpaired(found, len(keyed.keys)).true_count


def _add_sidecars(
    listing: Listing, root: str, audio: Names, sidecars: Column, encoding: str
) -> Column:
    """Returns those that belong to no audio."""
    names = Names.of(sidecars)
    names.stem = rowwise(replace, names.stem, r"(?i)\.normalized$|" + AUDIO_NAME, "")
    found, text = pair(audio, names), listing.columns["raw_text"]
    wanted = flags(found.is_valid()) & flags(text.is_null())
    if wanted.any():
        kspon = pc.all(keep(matches(listing.columns["audio"], _KSPON_AUDIO), wanted)).as_py()
        listing.marked_up |= kspon
        # KsponSpeech ships its .txt files in CP949, and many copies were converted since.
        encodings = [encoding] + ["cp949"] * (kspon and encoding == "utf-8")
        paths = concat(root, take(sidecars, pc.if_else(wanted, found, None)))
        texts = read_transcripts(listing, paths, *encodings)
        if (timed := flags(matches(texts, _TIME_MARKS))).any():
            listing.notes.append(
                f"Files such as {paths[int(timed.argmax())]} hold time marks, and "
                "were not taken for transcripts."
            )
            if timed.sum() == wanted.sum():
                return sidecars[:0]
            texts = rowwise(pc.if_else, timed, None, texts)
        texts = _without_labels(texts, audio.stem, wanted)
        listing.columns["raw_text"] = rowwise(pc.coalesce, text, texts)
    lone = flags(unpaired(found, len(sidecars))) & ~flags(matches(sidecars, DOCUMENTS))
    # Where no .txt file fits any audio, they are all something else.
    if found.null_count < len(found) or sidecars[0].as_py().lower().endswith(".lab"):
        listing.transcripts_without_audio += int(lone.sum())
    return keep(sidecars, lone)


def read_transcripts(listing: Listing, paths: Column, *encodings: str) -> Column:
    """The text in each row's file, if it has one. A row whose file does not decode is skipped."""
    named = flags(paths.is_valid())
    paths = keep(paths, named)
    texts, faults = read_texts(paths, encodings[0])
    if faults and encodings[1:]:  # the other encoding is for all the files, or for none
        second = read_texts(paths, encodings[1])
        texts, faults = min((texts, faults), second, key=lambda read: len(read[1]))
    if faults and len(faults) == len(listing):
        raise faults[0]
    rows = np.flatnonzero(named)
    causes = {rows[number]: f"unreadable transcript: {fault}" for number, fault in faults.items()}
    listing.skip(np.isin(np.arange(len(listing)), list(causes)), lambda row: causes[row])
    return take(texts, pa.array(np.cumsum(named) - 1, mask=~named))


def _without_labels(texts: Column, stem: Column, read: np.ndarray) -> Column:
    """Drop what every file has before its words: TIMIT's sample range, or the file's own id."""

    def every_stem(pattern: str) -> bool:
        return bool(flags(matches(stem, pattern))[read].all())

    def are_named(some: Column, stems: Column) -> Column:
        first, rest = cut(some, None)
        return pc.and_(pc.equal(replace(first, AUDIO_NAME, ""), stems), rest.is_valid())

    if every_stem(_TIMIT_STEM):
        return rowwise(replace, texts, r"^0 \d+ ", "")
    has_text = flags(texts.is_valid())
    # An id such as `yes` or `7` may be a spoken word.
    if every_stem(r"\D\d") and flags(rowwise(are_named, texts, stem))[has_text].all():
        return cut(texts, None)[1]
    return texts


def pair(audio: Names, transcripts: Names, top_covers_all: bool = False) -> pa.Array:
    """Each audio file's transcript: one in its folder, or one from a folder without audio."""
    found = match_names(audio.key, transcripts.key)
    if not found.null_count:
        return found
    apart = ~is_among(transcripts.folder, distinct(audio.folder))
    if apart.any() and found.null_count < len(found):
        homes, others = keep(audio.folder, found.is_valid()), keep(transcripts.folder, apart)
        if len(orphans := lacking_audio(others, homes, len(found))):
            apart &= ~is_among(transcripts.folder, orphans)
    is_top = flags(rowwise(pc.equal, transcripts.folder, "")) & top_covers_all
    apart |= is_top
    if not apart.any():
        return found
    mirrored = _mirrored(audio, keep(transcripts.folder, apart))
    for name, allowed in (("tail", True), ("stem", ~mirrored), ("stem", True)):
        if found.null_count and apart.any():
            theirs = unambiguous(rowwise(pc.if_else, apart, getattr(transcripts, name), None))
            ours = getattr(audio, name)
            hits = pc.if_else(pa.array(~repeated(ours) & allowed), match_names(ours, theirs), None)
            found = pc.coalesce(found, hits)
            apart &= flags(unpaired(found, len(apart))) & (is_top | (name == "tail"))
    return found


def lacking_audio(folders: Column, homes: Column, recordings: int) -> Column:
    """Which `folders` of transcripts alone are those of speakers whose audio is missing.

    `homes` has the folder of each of the `recordings` whose transcript lies beside it. A folder
    as deep as those is one of their kind, unless its path says that it is for transcripts.
    """
    if not len(homes) or len(homes) < _STRAY_SHARE * recordings:
        return pa.array([], pa.string())
    folders, homes = distinct(folders), distinct(homes)
    top = os.path.commonprefix([*extremes(folders), *extremes(homes)]).rpartition("/")[0]
    is_peer = is_among(pc.count_substring(folders, "/"), pc.count_substring(homes, "/"))
    is_named = flags(matches(pc.utf8_slice_codeunits(folders, len(top)), _FOR_TRANSCRIPTS))
    return keep(folders, is_peer & ~is_named)


def _mirrored(audio: Names, folders: Column) -> np.ndarray:
    """Which files lie in a tree whose folders, such as speakers', the transcripts' tree repeats.

    There a transcript in a folder of another name is another speaker's.
    """
    above, own = cut(audio.folder, "/", last=True)
    theirs = cut(distinct(folders), "/", last=True)[1]
    return is_among(above, distinct(keep(above, is_among(own, theirs))))
