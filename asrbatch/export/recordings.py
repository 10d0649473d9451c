"""The audio that utterances came from, as other toolkits list it."""

import shlex
from pathlib import PurePosixPath

import pyarrow as pa
import pyarrow.compute as pc

from asrbatch.export.kaldi_names import distinct, without_spaces

_SOX_SUFFIXES = (".wav", ".flac", ".aif", ".aiff")
_RAW_PCM = "-t raw -r 16000 -c 1 -e signed -b 16 -L"


def is_segment(table: pa.Table) -> pa.ChunkedArray:
    return pc.or_(pc.greater(table["start"], 0), pc.greater_equal(table["end"], 0))


def recording_ids(table: pa.Table) -> pa.Array:
    """For each row, its file's stem, with a copy for each channel and speed."""
    keys = list(
        zip(*(table[name].to_pylist() for name in ("audio", "channel", "speed")), strict=True)
    )
    numbers = {key: number for number, key in enumerate(dict.fromkeys(keys))}
    stems = [
        ("" if speed == 1 else f"sp{speed:g}-") + PurePosixPath(audio or "recording").stem
        for audio, _, speed in numbers
    ]
    return without_spaces(pa.array(distinct(stems))).take([numbers[key] for key in keys])


def wav_scp_values(table: pa.Table, rate: int) -> pa.Array:
    """For each row, a path or command that gives Kaldi its recording as we heard it."""
    audio = table["audio"].combine_chunks()
    ready = pc.ends_with(audio, ".wav", ignore_case=True)
    for name, value in (("source_rate", rate), ("source_channels", 1), ("speed", 1)):
        ready = pc.and_(ready, pc.equal(table[name].combine_chunks(), value))
    others = pc.invert(ready)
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
    effects = f"remix {channel + 1 if channel >= 0 else '-'}" + f" speed {speed:g}" * (speed != 1)
    return f"{source} -D -t wav -e signed -b 16 -r {rate} - {effects} |"
