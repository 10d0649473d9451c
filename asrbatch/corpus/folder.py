"""A folder of audio, with or without transcripts: LibriSpeech, Zeroth, KsponSpeech and the like."""

import re
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from asrbatch import files
from asrbatch.corpus import AUDIO_SUFFIXES
from asrbatch.corpus.arrays import (
    Column,
    change_where,
    concat,
    cut,
    flags,
    holds,
    map_batches,
    matches,
    positions,
    repeated,
    take,
    whole,
)
from asrbatch.corpus.kspon import read_trn_lines
from asrbatch.corpus.lines import Keyed, NotText, read_keyed, read_texts, refuse_repeats
from asrbatch.corpus.paths import ids_from_paths, stems
from asrbatch.corpus.table import Listing
from asrbatch.corpus.text import nfc
from asrbatch.corpus.tree import Tree, to_arrow

AUDIO = f"(?i)({'|'.join(map(re.escape, AUDIO_SUFFIXES))})$"

_MISNAMED = "the file's name is not UTF-8; rename it"
_LISTS = r"(?i)(\.trans\.txt|/(trans|transcripts?|transcriptions?)\.txt|/text)$"
_TRN = r"(?i)\.trn$"
_KSPON_AUDIO = r"(?i)\.pcm$|/KsponSpeech_[^/]*$"
_SIDECARS = (r"(?i)\.lab$", r"(?i)\.normalized\.txt$", r"(?i)\.txt$")  # the first wins
_DOCUMENTS = (
    r"(?i)/(read_?me|licen[cs]e|copying|notice|changelog|speakers?|chapters|books|notes?|info)"
    r"\b[^/]*$|\.original\.txt$"
)


@dataclass
class _Names:
    """Files or transcripts, by folder and stem."""

    folder: Column
    stem: Column

    @classmethod
    def of(cls, paths: Column) -> "_Names":
        return cls(cut(paths, "/", last=True)[0], stems(paths))

    @cached_property
    def key(self) -> Column:
        return concat(self.folder, "/", self.stem)


def read_folder(root: str, tree: Tree, encoding: str) -> Listing:
    is_audio = matches(tree.paths, AUDIO)
    paths, others = whole(tree.paths.filter(is_audio)), tree.paths.filter(pc.invert(is_audio))
    root = root.rstrip("/")
    audio = _Names.of(paths)
    ids = audio.stem
    if (clashes := repeated(ids)).any():
        ids = pc.if_else(pa.array(clashes), pc.ascii_ltrim(paths, "/"), ids)
    locations = map_batches(paths, lambda some: concat(root, some))
    listing = Listing({"id": ids, "audio": locations}, lambda row: locations[row].as_py())
    if tree.misnamed:
        misnamed = pa.array(tree.misnamed)
        listing.skip(pc.is_in(paths, misnamed), _MISNAMED)
        others = others.filter(pc.invert(pc.is_in(others, misnamed)))
    del paths, is_audio
    if len(listing):
        _add_transcripts(listing, root, audio, others, encoding)
        listing.columns["speaker"] = _speakers(root, audio)
    return listing


def read_audio_files(locations: list[str], encoding: str) -> Listing:
    """Audio files named one by one. Transcripts beside them count, as in a folder."""
    misnamed: list[str] = []
    audio = to_arrow(locations, misnamed)
    listing = Listing(
        {"id": ids_from_paths(audio), "audio": audio},
        lambda row: f"item {row + 1} ({audio[row]})",
    )
    listing.skip(pc.is_in(audio, pa.array(misnamed, pa.string())), _MISNAMED)
    names = _Names.of(audio)
    beside = [
        f"{folder}/{name}"
        for folder in pc.unique(names.folder).to_pylist()
        if not folder.startswith(("http://", "https://"))  # the web has no listings
        for name in files.names(folder or "/")
        if name.lower().endswith((".txt", ".lab")) and name[0] != "."
    ]
    _add_transcripts(listing, "", names, to_arrow(beside, []), encoding)
    listing.columns["speaker"] = _speakers("", names)
    listing.transcripts_without_audio = 0  # the other files were left out on purpose
    return listing


def _add_transcripts(
    listing: Listing, root: str, audio: _Names, others: Column, encoding: str
) -> None:
    text = pa.nulls(len(listing), pa.string())
    others = others.filter(matches(others, r"(?i)(\.txt|\.lab|\.trn|/text)$"))
    if not len(others):
        return
    others = whole(others.take(pc.sort_indices(others)))
    unused = []
    is_list = matches(others, _LISTS)
    if matches(others, r"(?i)/trans\w*\.txt$").true_count:  # beside transcript.wav, it is a sidecar
        is_list = pc.and_not(is_list, whole(pc.is_in(_Names.of(others).key, whole(audio.key))))
    is_trn = matches(others, _TRN)
    if is_trn.true_count:  # other corpora's .trn files are in other formats
        is_trn = pc.and_(is_trn, pc.any(matches(listing.columns["audio"], _KSPON_AUDIO)))
    for mask, read in ((is_list, read_keyed), (is_trn, read_trn_lines)):
        if len(lists := others.filter(mask)):
            keyed = read(concat(root, lists).to_pylist(), encoding)
            names = _listed_names(keyed, lists)
            found = _pair(audio, names, top_covers_all=True)
            text = _fill(text, take(keyed.values, found))
            unused.append(names.stem.filter(_unpaired(found, len(names.stem))))
            listing.marked_up |= read is read_trn_lines and len(keyed.keys) > 0
            del keyed, names
    others = others.filter(pc.invert(is_list))
    for pattern in _SIDECARS:
        mask = matches(others, pattern)
        sidecars, others = others.filter(mask), others.filter(pc.invert(mask))
        if not len(sidecars):
            continue
        names = _Names.of(sidecars)
        names.stem = _without(names.stem, r"(?i)\.normalized$|" + AUDIO)
        found = _pair(audio, names)
        wanted = pc.and_(pc.is_valid(found), pc.is_null(whole(text)))
        if wanted.true_count:
            kspon = pc.all(matches(listing.columns["audio"].filter(wanted), _KSPON_AUDIO)).as_py()
            listing.marked_up |= kspon
            read_all = _read_kspon_texts if kspon and encoding == "utf-8" else read_texts
            texts = read_all(concat(root, sidecars.take(found.filter(wanted))), encoding)
            text = pc.replace_with_mask(whole(text), wanted, texts)
        if found.null_count < len(found) or "lab" in pattern:
            lone = pc.and_not(_unpaired(found, len(sidecars)), matches(sidecars, _DOCUMENTS))
            unused.append(names.stem.filter(lone))
    listing.columns["raw_text"] = text
    listing.transcripts_without_audio = sum(map(len, unused))


def _without(column: Column, pattern: str) -> Column:
    return change_where(column, pattern, lambda rows: pc.replace_substring_regex(rows, pattern, ""))


def _fill(text: Column, more: Column) -> Column:
    return more if text.null_count == len(text) else pc.coalesce(text, more)


def _listed_names(keyed: Keyed, lists: Column) -> _Names:
    folders = cut(lists, "/", last=True)[0].take(pa.array(keyed.origin.file))
    names = _Names(folders, change_where(keyed.keys, AUDIO, stems, holds(b".")))
    refuse_repeats(names.key, keyed.origin, keyed.keys)
    return names


def _pair(audio: _Names, transcripts: _Names, top_covers_all: bool = False) -> pa.Array:
    """Each audio file's transcript: one in its folder, or one from a folder without audio."""
    found = whole(positions(audio.key, transcripts.key))
    if found.null_count:
        apart = ~flags(pc.is_in(transcripts.folder, pc.unique(audio.folder)))
        if top_covers_all:
            apart |= flags(pc.equal(transcripts.folder, ""))
        if apart.any():
            clear = pa.array(apart & ~repeated(transcripts.stem))
            elsewhere = positions(audio.stem, pc.if_else(clear, transcripts.stem, None))
            elsewhere = pc.if_else(pa.array(repeated(audio.stem)), None, elsewhere)
            found = whole(pc.coalesce(found, elsewhere))
    return found


def _unpaired(found: pa.Array, count: int) -> pa.Array:
    mask = np.ones(count, bool)
    mask[found.drop_null().to_numpy()] = False
    return pa.array(mask)


def _read_kspon_texts(locations: pa.Array, encoding: str) -> pa.Array:
    """KsponSpeech ships its .txt files in CP949, and many copies were converted since."""
    try:
        return read_texts(locations, encoding)
    except NotText:
        return read_texts(locations, "cp949")


def _speakers(root: str, audio: _Names) -> Column:
    """The speaker, where a file's name repeats its two folders as LibriSpeech or Zeroth do."""
    folders = pc.dictionary_encode(whole(audio.folder))
    pairs = [f"/{root}{name}".split("/")[-2:] for name in folders.dictionary.to_pylist()]
    outer, inner = (whole(nfc(pa.array(names))) for names in zip(*pairs, strict=True))
    speakers = pa.nulls(len(audio.stem), pa.string())
    for speaker, other, dash in ((outer, inner, "-"), (inner, outer, "_")):
        shaped = matches(audio.stem, rf"^[^{dash}]+{dash}[^{dash}]+{dash}\d+$")
        if pc.any(shaped).as_py():
            prefix = cut(pc.if_else(shaped, audio.stem, None), dash, last=True)[0]
            fits = pc.equal(prefix, concat(speaker, dash, other).take(folders.indices))
            speakers = pc.coalesce(speakers, pc.if_else(fits, speaker.take(folders.indices), None))
    return speakers
