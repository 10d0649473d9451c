"""Finds speakers in the names of folders."""

import re
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from asrbatch.corpus.arrays import cut
from asrbatch.corpus.batching import Column, rowwise, whole
from asrbatch.corpus.text import nfc

# Corpora whose files' names repeat their folders': a pattern for the last two folders, what the
# file's name must then hold, and where in that name it stands.
_LAYOUTS = {
    "LibriSpeech": (r"(?P<speaker>[^-]+)/([^-]+)", r"\1-\2", r"^(?P<part>[^-]+-[^-]+)-\d+$"),
    "LibriTTS, MLS": (r"(?P<speaker>\d+)/(\d+)", r"\1_\2", r"^(?P<part>\d+_\d+)(?:_\d+){1,2}$"),
    "Zeroth": (r"([^_]+)/(?P<speaker>[^_]+)", r"\2_\1", r"^(?P<part>[^_]+_[^_]+)_\d+$"),
    "VCTK": (r".*/(?P<speaker>[ps]\d+)", r"\1", r"^(?P<part>[ps]\d+)_\d+(?:_mic\d)?$"),
    "AISHELL-1, 2": (r".*/(?P<speaker>[A-Z]\d{4})", r"\1", r"(?P<part>[A-Z]\d{4})W\d{4}$"),
    "AISHELL-3": (r".*/(?P<speaker>SSB\d{4})", r"\1", r"^(?P<part>SSB\d{4})\d{4}$"),
    "TIMIT": (r"(?i)dr\d/(?P<speaker>[fm][a-z]{3}\d)", "", r"(?i)^(?P<part>)s[aix]\d+(?:\.wav)?$"),
    "AN4": (r".*/(?P<speaker>[fm][a-z]{2,3}\d?)", r"\1", r"^(?:an|cen)\d+-(?P<part>\w+)-b$"),
}


def from_known_layouts(root: str, folders: Column, stems: Column) -> Column:
    return rowwise(partial(_from_known_layouts, root), folders, stems)


def _from_known_layouts(root: str, folders: Column, stems: Column) -> Column:
    distinct = pc.dictionary_encode(whole(folders))
    names = whole(nfc(distinct.dictionary)).to_pylist()
    pairs = ["/".join(f"/{root}{name}".split("/")[-2:]) for name in names]
    speakers = pa.nulls(len(stems), pa.string())
    for folder_pattern, template, name_pattern in _LAYOUTS.values():
        if not speakers.null_count:
            break
        found = list(map(re.compile(folder_pattern).fullmatch, pairs))
        if not any(found):
            continue
        expected = pa.array([one and one.expand(template) for one in found], pa.string())
        speaker = pa.array([one and one["speaker"] for one in found], pa.string())
        parts = pc.struct_field(pc.extract_regex(stems, name_pattern), "part")
        fits = pc.equal(parts, expected.take(distinct.indices))
        speakers = pc.coalesce(speakers, pc.if_else(fits, speaker.take(distinct.indices), None))
    return speakers


def from_folder_level(paths: Column, level: int) -> Column:
    """The name of each file's own folder, at level 1, or of one above it."""
    for _ in range(level):
        paths, name = cut(paths, "/", last=True)
        paths = pc.if_else(name.is_valid(), paths, None)
    above, name = cut(paths, "/", last=True)
    name = pc.coalesce(name, above)
    return pc.if_else(pc.equal(name, ""), None, name)
