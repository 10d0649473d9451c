"""The audio that utterances came from, as other toolkits list it."""

import shlex

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from asrbatch.export.kaldi_names import made_distinct, without_spaces
from asrbatch.options import spell
from asrbatch.pipeline.wanted import speed_prefix

COLUMNS = ("audio", "start", "end", "channel", "speed", "source_rate", "source_channels")

_SOX_SUFFIXES = (".wav", ".flac", ".aif", ".aiff")
_RAW_PCM = "-t raw -r 16000 -c 1 -e signed -b 16 -L"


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
    direct = pc.and_(table["plain_wav"], pc.ends_with(audio, ".wav", ignore_case=True))
    for name, value in (("source_rate", rate), ("source_channels", 1), ("speed", 1)):
        direct = pc.and_(direct, pc.equal(table[name], value))
    others = pc.invert(direct.combine_chunks())
    rows = table.select(["audio", "channel", "speed"]).filter(others).to_pydict().values()
    commands = [_command(*row, rate) for row in zip(*rows, strict=True)]  # type: ignore[call-arg]
    return pc.replace_with_mask(audio, others, pa.array(commands, audio.type))


def _command(path: str, channel: int, speed: float, rate: int) -> str:
    quoted = shlex.quote(path)
    if path.lower().endswith(_SOX_SUFFIXES):
        source = f"sox {quoted}"
    elif path.lower().endswith(".pcm"):
        source = f"sox {_RAW_PCM} {quoted}"
    else:
        source = f"ffmpeg -nostdin -v error -i {quoted} -f wav - | sox -t wav -"
    effects = f"remix {channel + 1 if channel >= 0 else '-'}" + f" speed {spell(speed)}" * (
        speed != 1
    )
    return f"{source} -D -t wav -e signed -b 16 -r {rate} - {effects} |"
