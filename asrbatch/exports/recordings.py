"""The audio that utterances came from, as other toolkits list it."""

import os
import re
import shlex
from functools import cache
from itertools import filterfalse

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from asrbatch import files
from asrbatch.audio import ogg, wav
from asrbatch.exports.kaldi_names import made_distinct, without_spaces
from asrbatch.options import spell
from asrbatch.phrases import counted
from asrbatch.pipeline.utterances import speed_prefix

COLUMNS = ("audio", "start", "end", "channel", "speed", "source_rate", "source_channels")

# No shell, and no script of Kaldi's, takes any of these for more than a part of a name.
PLAIN_PATH = r"^[_./@+,=%:\-\pL\pM\pN]*$"

_SOX_MAGICS = (b"RIFF", b"RIFX", b"NIST", b"fLaC", b"FORM")
_OTHER_MAGICS = (*wav.MAGICS, ogg.MAGIC)  # which count even in a file named .pcm


def vanished(audio: pa.Array | pa.ChunkedArray) -> list[str]:
    """The local files among these that are no longer there."""
    paths = pc.unique(audio.filter(pc.starts_with(audio, "/")))
    return list(filterfalse(os.path.isfile, paths.to_pylist()))


def describe_vanished(paths: list[str]) -> str:
    return (
        f"{counted(len(paths), 'audio file')} cannot be found, such as {paths[0]}; mount the "
        "corpus, or update the OUT from where it is now, and export again"
    )


def is_segment(table: pa.Table) -> pa.ChunkedArray:
    return pc.or_(pc.greater(table["start"], 0), pc.greater_equal(table["end"], 0))


def recording_ids(table: pa.Table) -> pa.Array:
    """For each row, its file's stem, with a copy for each channel and speed."""
    numbers = np.zeros(len(table), np.int64)
    for name in ("audio", "channel", "speed"):
        codes = table[name].combine_chunks().dictionary_encode("encode")
        numbers = numbers * len(codes.dictionary) + codes.indices.to_numpy()
    _, firsts, numbers = np.unique(numbers, return_index=True, return_inverse=True)
    stems = pc.replace_substring_regex(table["audio"].take(firsts), r"(?s)^.*/|\.[^./]*$", "")
    stems = stems.combine_chunks().cast(pa.string()).fill_null("recording")
    speeds = table["speed"].take(firsts).combine_chunks().dictionary_encode()
    prefixes = pa.array([speed_prefix(speed) for speed in speeds.dictionary.to_pylist()])
    names = pc.binary_join_element_wise(prefixes.take(speeds.indices), stems, "")
    return without_spaces(made_distinct(names)).take(numbers)


def wav_scp_values(table: pa.Table, rate: int) -> pa.Array:
    """For each row, its path if Kaldi hears there what we heard, or else a command."""
    audio = table["audio"].combine_chunks()
    # Kaldi takes some other endings for a pipe or an offset.
    as_it_is = pc.and_(table["plain_wav"], pc.ends_with(audio, ".wav", ignore_case=True))
    for name, value in (("source_rate", rate), ("source_channels", 1), ("speed", 1)):
        as_it_is = pc.and_(as_it_is, pc.equal(table[name], value))
    others = pc.invert(pc.and_(as_it_is, pc.match_substring_regex(audio, PLAIN_PATH)))
    others, decoder = others.combine_chunks(), cache(_decoder)
    rows = table.append_column("as_it_is", as_it_is).filter(others).to_pylist()

    def command(row: dict) -> str:
        if row["as_it_is"]:
            return f"cat {_quoted(row['audio'])} |"
        effects = f"remix {row['channel'] + 1 if row['channel'] >= 0 else '-'}"
        if row["speed"] != 1:
            effects += f" speed {spell(row['speed'])}"
        source = decoder(row["audio"], row["source_rate"])
        return f"{source} -D -t wav -e signed -b 16 -r {rate} - {effects} |"

    return pc.replace_with_mask(audio, others, pa.array(map(command, rows), audio.type))


def _decoder(path: str, source_rate: int) -> str:
    """A sox command up to its input. As in a run, the first bytes tell the format.

    sox never sees the name, since it expands wildcards, and takes some names for playlists.
    """
    magic, quoted = files.read(path, 0, 4), _quoted(path)
    if magic in _SOX_MAGICS:
        return f"sox - <{quoted}"
    if path.lower().endswith(".pcm") and magic not in _OTHER_MAGICS:
        return f"sox -t raw -r {source_rate} -c 1 -e signed -b 16 -L - <{quoted}"
    # Left to itself, ffmpeg takes the track with the most channels.
    return f"ffmpeg -nostdin -v error -i {quoted} -map 0:a:0 -f wav - | sox -t wav -"


def _quoted(path: str) -> str:
    """With no two spaces in a row, since Kaldi's scripts split a line and join it again."""
    return re.sub(" (?= )", " ''", shlex.quote(path))
