"""Festvox voices, as in CMU Arctic: wav/, and etc/txt.done.data with lines `( ID "WORDS" )`."""

import re

import pyarrow as pa
import pyarrow.compute as pc

from asrbatch.corpus.arrays import concat, cut, first_true, keep, matches, replace
from asrbatch.corpus.lines import read_lines
from asrbatch.corpus.matching import take
from asrbatch.corpus.options import CorpusOptions
from asrbatch.corpus.paths import ids_from_paths, parent
from asrbatch.corpus.table import Listing
from asrbatch.corpus.tree import Tree
from asrbatch.errors import AsrbatchError

_PROMPTS = "/etc/txt.done.data"
_LINE = r'^\s*\(\s*(?P<id>[^\s"]+)\s*"(?P<text>.*)"\s*\)\s*$'


def read_folder(root: str, tree: Tree, options: CorpusOptions) -> list[Listing] | None:
    """Only a folder whose audio all belongs to voices."""
    names = sorted(keep(tree.others, matches(tree.others, f"{_PROMPTS}$")).to_pylist())
    voices = [name.removesuffix(_PROMPTS) for name in names]
    audio = keep(tree.paths, tree.is_audio)
    recorded = keep(audio, matches(audio, r"/wav/[^/]*$"))  # orig/ holds them again
    within = f"^({'|'.join(map(re.escape, voices))})/"
    if options.split or not len(recorded) or not pc.all(matches(audio, within)).as_py():
        return None
    (listing,) = read_files([root.rstrip("/") + name for name in names], options)
    if (count := len(recorded) - len(listing)) > 0:
        listing.notes.append(f"Recordings in {root} left out for lack of a prompt: {count:,}.")
    return [listing]


def read_files(locations: list[str], options: CorpusOptions) -> list[Listing]:
    """One listing, since voices that read the same prompts have files of the same names."""
    lines = read_lines(locations, options.encoding)
    found = pc.extract_regex(lines.text, _LINE)
    if (row := first_true(pc.is_null(found))) is not None:
        raise AsrbatchError(f'{lines.origin(row)} must hold ( ID "WORDS" )')
    voices = take(pa.array([parent(parent(one)) for one in locations]), pa.array(lines.origin.file))
    folders = options.audio_root or concat(voices, "/wav")
    audio = concat(folders, "/", pc.struct_field(found, "id"), ".wav")
    columns = {
        "id": ids_from_paths(audio),
        "audio": audio,
        "raw_text": replace(pc.struct_field(found, "text"), r'\\(["\\])', r"\1"),
        "speaker": replace(cut(voices, "/", last=True)[1], r"^cmu_us_(.+)_arctic$", r"\1"),
    }
    return [Listing(columns, lines.origin, ids_from_paths=True)]
