"""KsponSpeech's .trn lists, whose lines are `path :: transcript`."""

from collections.abc import Sequence

import pyarrow.compute as pc

from asrbatch import files
from asrbatch.corpus.arrays import first_true, trimmed
from asrbatch.corpus.batching import map_batches
from asrbatch.corpus.keyed import Keyed
from asrbatch.corpus.lines import read_lines
from asrbatch.corpus.options import CorpusOptions
from asrbatch.corpus.paths import forward_slashes, ids_from_paths
from asrbatch.corpus.roots import Homes, locate
from asrbatch.corpus.table import Listing
from asrbatch.errors import AsrbatchError

_EVALUATION = "KsponSpeech_eval/"  # named in the lists, but often absent on disk


def read_trn_lines(locations: Sequence[str], encoding: str) -> Keyed:
    lines = read_lines(locations, encoding)
    (paths, texts), origin = lines.cut("::"), lines.origin
    if (row := first_true(pc.is_null(texts))) is not None:
        raise AsrbatchError(f"{origin(row)} must hold an audio file, ' :: ' and a transcript")
    paths = forward_slashes(trimmed(paths))
    return Keyed(paths, map_batches(texts, pc.utf8_ltrim_whitespace), origin)


def read_files(locations: list[str], options: CorpusOptions) -> list[Listing]:
    return [_read(location, options) for location in locations]


def _read(location: str, options: CorpusOptions) -> Listing:
    keyed = read_trn_lines([location], options.encoding)
    homes, paths = Homes.of(location, options, ".."), keyed.keys
    if pc.any(pc.starts_with(paths, _EVALUATION)).as_py():
        near = homes.likely + ([] if files.is_url(location) else homes.others)
        if not any(files.is_folder(files.join(folder, _EVALUATION)) for folder in near):
            paths = pc.replace_substring_regex(paths, "^" + _EVALUATION, "")
    audio = locate(paths, homes)
    columns = {"id": ids_from_paths(audio), "audio": audio, "raw_text": keyed.values}
    return Listing(columns, keyed.origin, marked_up=True, ids_from_paths=True)
