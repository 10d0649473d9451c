"""KsponSpeech's .trn lists, whose lines are `path :: transcript`."""

from collections.abc import Sequence

import pyarrow.compute as pc

from asrbatch import files
from asrbatch.corpus.arrays import first_true
from asrbatch.corpus.keyed import Keyed
from asrbatch.corpus.lines import read_lines
from asrbatch.corpus.options import CorpusOptions
from asrbatch.corpus.paths import bases, forward_slashes, ids_from_paths, locate
from asrbatch.corpus.table import Listing
from asrbatch.errors import AsrbatchError

_EVALUATION = "KsponSpeech_eval/"  # named in the lists, but often absent on disk


def read_trn_lines(locations: Sequence[str], encoding: str) -> Keyed:
    lines = read_lines(locations, encoding)
    (paths, texts), origin = lines.cut("::"), lines.origin
    if (row := first_true(pc.is_null(texts))) is not None:
        raise AsrbatchError(f"{origin(row)} must hold an audio file, ' :: ' and a transcript")
    paths = forward_slashes(pc.utf8_trim_whitespace(paths))
    return Keyed(paths, pc.utf8_ltrim_whitespace(texts), origin)


def read_trn(location: str, options: CorpusOptions) -> Listing:
    keyed = read_trn_lines([location], options.encoding)
    folders, paths = bases(location, options.working_directory), keyed.keys
    if pc.any(pc.starts_with(paths, _EVALUATION)).as_py():
        near = folders[:2] if files.is_url(location) else folders
        if not any(files.is_folder(files.join(folder, _EVALUATION)) for folder in near):
            paths = pc.replace_substring_regex(paths, "^" + _EVALUATION, "")
    listing = Listing({"raw_text": keyed.values}, keyed.origin, marked_up=True)
    listing.columns["audio"] = locate(paths, folders, location, listing.notes)
    listing.ids_from_paths = True
    listing.columns["id"] = ids_from_paths(listing.columns["audio"])
    return listing
