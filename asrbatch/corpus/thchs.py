"""THCHS-30: beside each NAME.wav, a NAME.wav.trn of its words, syllables and phones, a line each.

All the files lie in data/. In train/, dev/ and test/, a .wav is a link to one of them, and a .trn
holds the path of the real one.
"""

from posixpath import join, normpath

import pyarrow as pa
import pyarrow.compute as pc

from asrbatch.corpus.arrays import concat, cut, keep, matches
from asrbatch.corpus.choices import NO_COLUMN
from asrbatch.corpus.options import CorpusOptions
from asrbatch.corpus.paths import ids_from_paths, parent, stems
from asrbatch.corpus.table import Listing
from asrbatch.corpus.transcripts import read_transcripts
from asrbatch.corpus.tree import Tree
from asrbatch.errors import AsrbatchError


def read_folder(root: str, tree: Tree, options: CorpusOptions) -> list[Listing] | None:
    """With --split, the split's own folder comes here next."""
    names = keep(tree.paths, tree.is_audio)
    others = keep(names, pc.invert(matches(names, r"/[A-D]\d+_\d+\.wav$")))
    if options.split or len(others) == len(names):
        return None
    if len(others):
        if str(options.chosen.get("text")) == NO_COLUMN:
            return None
        raise AsrbatchError(
            f"{root} holds THCHS-30 and other audio, such as {others[0].as_py()[1:]}; give "
            "THCHS-30's own folder, such as its data/, and any others after it"
        )
    if pc.any(matches(names, r"/data/[^/]*$")).as_py():
        names = keep(names, pc.invert(matches(names, r"/(train|dev|test)/[^/]*$")))
    audio = concat(root.rstrip("/"), names)
    paths = concat(audio, ".trn").to_pylist()
    columns = {"id": ids_from_paths(audio), "audio": audio, "speaker": cut(stems(audio), "_")[0]}
    listing = Listing(columns, paths.__getitem__, ids_from_paths=True)
    texts = read_transcripts(listing, pa.array(paths), options.encoding).to_pylist()
    real = list(map(_real_path, paths, texts))
    if real != paths:
        texts = read_transcripts(listing, pa.array(real), options.encoding).to_pylist()
        lost = [
            text is None and own != one for text, own, one in zip(texts, paths, real, strict=True)
        ]
        listing.skip(pa.array(lost), lambda row: f"missing transcript: {real[row]}")
    listing.columns["raw_text"] = cut(pa.array(texts, pa.string()), "\n")[0]
    return [listing]


def _real_path(path: str, text: str | None) -> str:
    if not text or not text.rstrip().endswith(".wav.trn"):
        return path
    scheme, mark, rest = path.rpartition("://")
    return scheme + mark + normpath(join(parent(rest), text.strip()))
