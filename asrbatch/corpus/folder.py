"""A folder of audio, with or without transcripts: LibriSpeech, Zeroth, KsponSpeech and the like."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from asrbatch import files
from asrbatch.corpus.arrays import concat, flags, keep, matches
from asrbatch.corpus.batching import Column, rowwise
from asrbatch.corpus.links import skip_linked
from asrbatch.corpus.matching import is_among, repeated
from asrbatch.corpus.paths import ids_from_paths
from asrbatch.corpus.speakers import from_known_layouts
from asrbatch.corpus.suffixes import VIDEO_NAME
from asrbatch.corpus.table import Listing
from asrbatch.corpus.transcripts import Names, add_transcripts
from asrbatch.corpus.tree import Tree, to_arrow

_MISNAMED = "the file's name is not UTF-8; rename it"
_RAW = r"(?i)\.raw$"
_UNREAD_AUDIO = r"(?i)\.(raw|shn|wv[12]|ape|gsm|vox|ul|al|dss|ds2|silk)$"


def read_folder(root: str, tree: Tree, encoding: str, raw: bool = False) -> Listing:
    """With `raw`, .raw files are audio too."""
    is_audio = pc.or_(tree.is_audio, matches(tree.paths, _RAW)) if raw else tree.is_audio
    paths = keep(tree.paths, is_audio)
    others = keep(tree.others, pc.invert(matches(tree.others, _RAW))) if raw else tree.others
    root, notes, audio = root.rstrip("/"), [], Names.of(paths)
    if (is_video := flags(matches(paths, VIDEO_NAME))).any():
        copies = is_video & is_among(audio.stem, keep(audio.stem, ~is_video))
        if copies.any():
            audio = Names.of(paths := keep(paths, ~copies))
            notes.append(f"Videos left out for audio of the same name: {copies.sum():,}.")
    if len(unread := keep(others, matches(others, _UNREAD_AUDIO))):
        notes.append(
            f"Files left out for their format, such as {root}{unread[0]}: {len(unread):,}. "
            "If they are audio, convert them to WAV, or for .raw files give --pcm-rate."
        )
    ids = audio.stem
    if (clashes := repeated(ids)).any():
        ids = rowwise(_path_where, clashes, paths, ids)
    locations = concat(root, paths)
    listing = Listing({"id": ids, "audio": locations}, lambda row: locations[row].as_py())
    listing.ids_from_paths = True
    listing.notes += notes
    if tree.misnamed:
        misnamed = pa.array(tree.misnamed)
        listing.skip(is_among(paths, misnamed), _MISNAMED)
        others = keep(others, ~is_among(others, misnamed))
    if len(listing):
        add_transcripts(listing, root, audio, others, encoding)
        listing.columns["speaker"] = from_known_layouts(root, audio.folder, audio.stem)
    if tree.links:
        skip_linked(listing, pa.array(is_among(paths, pa.array(tree.links))))
    return listing


def _path_where(clashes: np.ndarray, paths: Column, ids: Column) -> Column:
    return pc.if_else(clashes, pc.ascii_ltrim(paths, "/"), ids)


def read_audio_files(locations: list[str], encoding: str) -> Listing:
    """Audio files named one by one. Transcripts beside them count, as in a folder."""
    misnamed: list[str] = []
    audio = to_arrow(locations, misnamed)
    listing = Listing(
        {"id": ids_from_paths(audio), "audio": audio},
        lambda row: f"item {row + 1} ({audio[row]})",
        ids_from_paths=True,
    )
    listing.skip(pc.is_in(audio, pa.array(misnamed, pa.string())), _MISNAMED)
    look_beside(listing, encoding)
    skip_linked(listing, audio.is_valid())
    return listing


def look_beside(listing: Listing, encoding: str) -> None:
    """Give files that were named one by one the transcripts and speakers of their folders."""
    names = Names.of(listing.columns["audio"].fill_null("/"))
    beside = [
        f"{folder}/{name}"
        for folder in pc.unique(names.folder).to_pylist()
        if not files.is_web(folder)  # the web has no listings
        for name in files.names(folder or "/")
        if name.lower().endswith((".txt", ".lab")) and name[0] != "."
    ]
    add_transcripts(listing, "", names, to_arrow(beside, []), encoding)
    listing.columns["speaker"] = from_known_layouts("", names.folder, names.stem)
    listing.transcripts_without_audio = 0  # the other files were left out on purpose
