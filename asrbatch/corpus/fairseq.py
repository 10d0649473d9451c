"""fairseq's lists for wav2vec: a root folder, then paths and lengths, and a .wrd file beside."""

import re
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from asrbatch import files
from asrbatch.corpus.arrays import cut
from asrbatch.corpus.lines import read_lines
from asrbatch.corpus.options import CorpusOptions
from asrbatch.corpus.paths import ids_from_paths
from asrbatch.corpus.roots import Homes, locate
from asrbatch.corpus.suffixes import AUDIO_SUFFIX
from asrbatch.corpus.table import Listing
from asrbatch.errors import AsrbatchError
from asrbatch.files.text import read_chunks

_START = re.compile(rf"[^\t\n]+\n[^\t\n]+{AUDIO_SUFFIX}\t\d+(\n|$)")


def takes(location: str, options: CorpusOptions) -> bool:
    start = next(read_chunks(location, options.encoding), (0, b""))[1]
    return not options.chosen.keys() & {"audio", "text"} and bool(
        _START.match(start[:8192].decode(errors="ignore"))
    )


def read_files(locations: list[str], options: CorpusOptions) -> list[Listing]:
    return [_read(location, options) for location in locations]


def _read(location: str, options: CorpusOptions) -> Listing:
    lines = read_lines([location], options.encoding)
    root, paths = lines.text[0].as_py().strip(), cut(lines.text[1:], "\t")[0]
    if not options.audio_root:
        root = locate(pa.array([root + "/"]), Homes.of(location, options))[0].as_py()
        if not files.is_folder(root):
            raise AsrbatchError(
                f"{location} starts its paths from {root}, which is not a folder here; "
                "say where the audio is with --audio-root DIR"
            )
        options = replace(options, audio_root=root)
    audio = locate(paths, Homes.of(location, options))
    listing = Listing({"id": ids_from_paths(audio), "audio": audio}, lines.origin[1:])
    listing.ids_from_paths = True
    for suffix in ("wrd", "ltr"):
        if files.exists(words := re.sub(r"(?i)tsv$", suffix, location)):
            text = _one_to_a_line(words, len(listing), options.encoding)
            if suffix == "ltr":
                text = pc.replace_substring(pc.replace_substring(text, " ", ""), "|", " ")
            listing.columns["raw_text"] = text
            break
    return listing


def _one_to_a_line(location: str, count: int, encoding: str) -> pa.Array:
    """An empty line is an empty transcript, since only their order pairs them with the audio."""
    text = b"".join(chunk for _, chunk in read_chunks(location, encoding)).decode()
    lines = text.removesuffix("\n").split("\n")
    while len(lines) > count and not lines[-1].strip():
        lines.pop()
    if len(lines) != count:
        raise AsrbatchError(
            f"{location} must have a line for each of its list's {count:,} files, in their order"
        )
    return pa.array(lines, pa.string())
