"""KsponSpeech's .trn lists, whose lines are `path :: transcript`."""

from collections.abc import Sequence

import pyarrow.compute as pc

from asrbatch import files
from asrbatch.corpus.arrays import change_where, first_true, map_batches
from asrbatch.corpus.lines import Keyed, read_lines
from asrbatch.corpus.paths import bases, ids_from_paths, locate
from asrbatch.corpus.table import Listing
from asrbatch.errors import AsrbatchError

_EVALUATION = "KsponSpeech_eval/"  # named in the lists, but often absent on disk


def read_trn_lines(locations: Sequence[str], encoding: str) -> Keyed:
    lines = read_lines(locations, encoding)
    parts = pc.split_pattern(lines.text, "::", max_splits=1)
    if (row := first_true(pc.less(pc.list_value_length(parts), 2))) is not None:
        raise AsrbatchError(f"{lines.origin(row)} must hold an audio file, ' :: ' and a transcript")
    origin = lines.origin
    del lines
    paths = pc.utf8_trim_whitespace(pc.list_element(parts, 0))
    paths = change_where(paths, r"\\", lambda rows: pc.replace_substring(rows, "\\", "/"))
    texts = pc.list_element(parts, 1)
    del parts
    return Keyed(paths, map_batches(texts, pc.utf8_ltrim_whitespace), origin)


def read_trn(location: str, encoding: str) -> Listing:
    keyed = read_trn_lines([location], encoding)
    folders, paths = bases(location), keyed.keys
    if pc.any(pc.starts_with(paths, _EVALUATION)).as_py():
        near = folders[:2] if files.is_url(location) else folders
        if not any(files.is_folder(files.join(folder, _EVALUATION)) for folder in near):
            paths = pc.replace_substring_regex(paths, "^" + _EVALUATION, "")
    listing = Listing({"raw_text": keyed.values}, keyed.origin, marked_up=True)
    listing.columns["audio"] = locate(paths, folders, location, listing.notes)
    listing.columns["id"] = ids_from_paths(listing.columns["audio"])
    return listing
