"""CMU Sphinx's lists, as in AN4: `<s> WORDS </s> (ID)`, with each file's path in a .fileids."""

import re
from collections.abc import Sequence

import pyarrow.compute as pc

from asrbatch import files
from asrbatch.corpus.arrays import cut, first_true, replace
from asrbatch.corpus.batching import whole
from asrbatch.corpus.keyed import Keyed
from asrbatch.corpus.lines import read_lines
from asrbatch.corpus.options import CorpusOptions
from asrbatch.corpus.paths import ids_from_paths, parent, stems
from asrbatch.corpus.roots import Homes, locate
from asrbatch.corpus.speakers import from_known_layouts
from asrbatch.corpus.table import Listing
from asrbatch.corpus.text import nfc
from asrbatch.errors import AsrbatchError

_LINE = r"^\s*(?:<s>)?\s*(?P<text>.*?)\s*(?:</s>)?\s*\(\s*(?P<id>[^()]*[^()\s])\s*\)\s*$"


def read_transcriptions(locations: Sequence[str], encoding: str) -> Keyed:
    lines = read_lines(locations, encoding)
    found = pc.extract_regex(lines.text, _LINE)
    if (row := first_true(pc.is_null(found))) is not None:
        raise AsrbatchError(f"{lines.origin(row)} must hold words, and then an id in brackets")
    return Keyed(nfc(pc.struct_field(found, "id")), pc.struct_field(found, "text"), lines.origin)


def read_files(locations: list[str], options: CorpusOptions) -> list[Listing]:
    return [_read(re.sub(r"(?i)\.fileids$", ".transcription", one), options) for one in locations]


def _read(location: str, options: CorpusOptions) -> Listing:
    keyed = read_transcriptions([location], options.encoding)
    names = keyed.keys
    if files.exists(fileids := re.sub(r"(?i)transcription$", "fileids", location)):
        paths = pc.utf8_trim_whitespace(read_lines([fileids], options.encoding).text)
        if replace(paths, r"^.*/", "").equals(whole(names)):
            names = paths
    homes = Homes.of(location, options, "..")
    if not options.audio_root and parent(location).lower().endswith("/etc"):
        homes.below = parent(parent(location))
    audio = locate(names, homes, by_name=True)
    columns = {"id": ids_from_paths(audio), "audio": audio, "raw_text": keyed.values}
    columns["speaker"] = from_known_layouts("", cut(audio, "/", last=True)[0], stems(audio))
    return Listing(columns, keyed.origin, ids_from_paths=True)
