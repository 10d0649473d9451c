"""Finds the transcripts that lie among audio files: in lists, or in a small file for each."""

from dataclasses import dataclass
from functools import cached_property

import pyarrow as pa
import pyarrow.compute as pc

from asrbatch.corpus.arrays import (
    Column,
    batches,
    change_where,
    concat,
    cut,
    flags,
    holds,
    matches,
    repeated,
    replace,
    take,
    unambiguous,
    unpaired,
    whole,
)
from asrbatch.corpus.keyed import Keyed, to_keyed
from asrbatch.corpus.kspon import read_trn_lines
from asrbatch.corpus.lines import read_lines, read_texts
from asrbatch.corpus.origin import refuse_repeats
from asrbatch.corpus.paths import forward_slashes, match_names, stems
from asrbatch.corpus.suffixes import AUDIO_NAME
from asrbatch.corpus.table import Listing
from asrbatch.files.text import NotText

_LISTS = r"(?i)(\.trans\.txt|/(trans|transcript(ion)?s?|text|aishell_transcript[^/]*)\.txt|/text)$"
_TRN = r"(?i)\.trn$"
_KSPON_AUDIO = r"(?i)\.pcm$|/KsponSpeech_[^/]*$"
_TIMIT_STEM = r"(?i)^s[aix]\d+$"
_SIDECARS = (r"(?i)\.lab$", r"(?i)\.normalized\.txt$", r"(?i)\.txt$")  # the first wins
_DOCUMENTS = (
    r"(?i)/(read_?me|licen[cs]e|copying|notice|changelog|speakers?|chapters|books|notes?|info)"
    r"\b[^/]*$|\.original\.txt$"
)
# HTK's and Festival's labels: two or more lines, each of two numbers and a name.
_ALIGNMENT = r"(?s)^((.*\n)?#\n)?(\s*[\d.]+[ \t]+[\d.]+[ \t]+[^\d\s][^\n]*(\n|$)){2,}\s*$"
_SAMPLE_LINES = 200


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
        return concat(cut(self.folder, "/", last=True)[1].fill_null(""), "/", self.stem)


def add_transcripts(
    listing: Listing, root: str, audio: Names, others: Column, encoding: str
) -> None:
    """Give `listing`, whose files are `audio`, the transcripts in the `others` below `root`."""
    others = others.filter(matches(others, r"(?i)(\.txt|\.lab|\.trn|/text)$"))
    if not len(others):
        return
    others = whole(others.take(pc.sort_indices(others)))
    listing.columns["raw_text"] = pa.nulls(len(listing), pa.string())
    is_list = matches(others, _LISTS)
    if matches(others, r"(?i)/(trans\w*|text)\.txt$").true_count:  # text.wav's is no list
        is_list = pc.and_not(is_list, pc.is_in(whole(Names.of(others).key), whole(audio.key)))
    if len(lists := others.filter(is_list)):
        lines = read_lines(concat(root, lists).to_pylist(), encoding)
        separator = _separator(lines.text[:_SAMPLE_LINES].to_pylist(), audio)
        _add_listed(listing, audio, to_keyed(lines, separator), lists)
    lists = others.filter(matches(others, _TRN))
    # Other corpora's .trn files are in other formats.
    if len(lists) and pc.any(matches(listing.columns["audio"], _KSPON_AUDIO)).as_py():
        keyed = read_trn_lines(concat(root, lists).to_pylist(), encoding)
        listing.marked_up |= len(keyed.keys) > 0
        _add_listed(listing, audio, keyed, lists)
    others = others.filter(pc.invert(is_list))
    for pattern in _SIDECARS:
        mask = matches(others, pattern)
        sidecars, others = others.filter(mask), others.filter(pc.invert(mask))
        if len(sidecars):
            _add_sidecars(listing, root, audio, sidecars, encoding)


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
    literal = pc.is_in(keys, value_set=whole(audio.stem))  # a file's name may hold a backslash
    keys = pc.if_else(literal, keys, forward_slashes(keys))
    paths = concat(folders, "/", replace(keys, r"^\./", ""))
    return Names(*cut(paths, "/", last=True))


def _add_listed(listing: Listing, audio: Names, keyed: Keyed, lists: Column) -> None:
    names = _listed_names(keyed.keys, cut(lists, "/", last=True)[0].take(keyed.origin.file), audio)
    refuse_repeats(names.key, keyed.origin, keyed.keys)
    found = _pair(audio, names, top_covers_all=True)
    text, more = listing.columns["raw_text"], take(keyed.values, found)
    listing.columns["raw_text"] = more if text.null_count == len(text) else pc.coalesce(text, more)
    listing.transcripts_without_audio += unpaired(found, len(keyed.keys)).true_count


def _add_sidecars(
    listing: Listing, root: str, audio: Names, sidecars: pa.Array, encoding: str
) -> None:
    names = Names.of(sidecars)
    names.stem = replace(names.stem, r"(?i)\.normalized$|" + AUDIO_NAME, "")
    found, text = _pair(audio, names), whole(listing.columns["raw_text"])
    wanted = pc.and_(pc.is_valid(found), pc.is_null(text))
    if wanted.true_count:
        kspon = pc.all(matches(listing.columns["audio"].filter(wanted), _KSPON_AUDIO)).as_py()
        listing.marked_up |= kspon
        read = _read_kspon_texts if kspon and encoding == "utf-8" else read_texts
        texts = read(concat(root, sidecars.take(found.filter(wanted))), encoding)
        if pc.all(matches(texts, _ALIGNMENT)).as_py():
            listing.notes.append(
                f"Files such as {root}{sidecars[found.filter(wanted)[0].as_py()]} hold time "
                "marks, and were not taken for transcripts."
            )
            return
        texts = _without_labels(texts, whole(audio.stem.filter(wanted)))
        listing.columns["raw_text"] = pc.replace_with_mask(text, wanted, texts)
    # Where no .txt file fits any audio, they are all something else.
    if found.null_count < len(found) or sidecars[0].as_py().lower().endswith(".lab"):
        lone = pc.and_not(unpaired(found, len(sidecars)), matches(sidecars, _DOCUMENTS))
        listing.transcripts_without_audio += lone.true_count


def _without_labels(texts: pa.Array, stem: pa.Array) -> pa.Array:
    """Drop what every file has before its words: TIMIT's sample range, or the file's own id."""
    if pc.all(matches(stem, _TIMIT_STEM)).as_py():
        return replace(texts, r"^0 \d+ ", "")
    if pc.all(matches(stem, r"\D\d")).as_py():  # an id such as `yes` or `7` may be a spoken word
        first, rest = cut(texts, None)
        if not rest.null_count and pc.all(pc.equal(replace(first, AUDIO_NAME, ""), stem)).as_py():
            return whole(rest)
    return texts


def _pair(audio: Names, transcripts: Names, top_covers_all: bool = False) -> pa.Array:
    """Each audio file's transcript: one in its folder, or one from a folder without audio."""
    found = match_names(audio.key, transcripts.key)
    if not found.null_count:
        return found
    apart = ~flags(pc.is_in(transcripts.folder, pc.unique(audio.folder)))
    if top_covers_all:
        apart |= flags(pc.equal(transcripts.folder, ""))
    for name in ("tail", "stem"):
        if found.null_count and apart.any():
            theirs = unambiguous(pc.if_else(pa.array(apart), getattr(transcripts, name), None))
            ours = getattr(audio, name)
            hits = pc.if_else(pa.array(repeated(ours)), None, match_names(ours, theirs))
            found = pc.coalesce(found, hits)
            apart &= flags(unpaired(found, len(apart)))
    return found


def _read_kspon_texts(locations: pa.Array, encoding: str) -> pa.Array:
    """KsponSpeech ships its .txt files in CP949, and many copies were converted since."""
    try:
        return read_texts(locations, encoding)
    except NotText:
        return read_texts(locations, "cp949")
