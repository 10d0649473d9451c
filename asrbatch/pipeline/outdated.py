"""Which stored members an earlier version of the arithmetic gave other numbers than this one."""

import numpy as np

from asrbatch.corpus.arrays import flags, matches
from asrbatch.pipeline.utterances import UtteranceTable
from asrbatch.recipe import ARITHMETIC
from asrbatch.store.records import Record

_OPUS_RATES_BELOW_48K = (8000, 12000, 16000, 24000)
_WITH_A_CLOCK = "mp4|mov|mkv|mka|webm|m4a|m4b|3gp|flv"
_FAR_ABOVE_FULL_SCALE = 65536
_NEARLY_SILENT = 328


def is_outdated(
    record: Record, members: np.ndarray, utterances: UtteranceTable, rows: np.ndarray
) -> np.ndarray:
    """For these members of a record, which are these rows of the table of utterances."""
    if (record.arithmetic, ARITHMETIC) != (1, 2) or not len(rows):
        return np.full(len(rows), record.arithmetic != ARITHMETIC)
    # Version 2 changed how some files are decoded, and nothing else.
    rate, channels, converted, peak = (
        record.members[name][members]
        for name in ("source_rate", "source_channels", "converted", "peak")
    )
    if not converted.any() and (channels < 2).all():
        return converted
    audio, start, end, channel = utterances.take(rows, "audio", "start", "end", "channel")

    def ends_in(suffixes: str) -> np.ndarray:
        return flags(matches(audio, rf"(?i)\.({suffixes})(\?|$)"))

    is_segment = (start.to_numpy() > 0) | (end.to_numpy() >= 0)
    return (
        (ends_in("opus|ogg|oga") & np.isin(rate, _OPUS_RATES_BELOW_48K))
        | (ends_in(_WITH_A_CLOCK) & is_segment)  # whose times did not follow the file's clock
        | ends_in("wma|wmv|avi")  # which may have been cut short
        | (converted & (peak > _FAR_ABOVE_FULL_SCALE))  # floats on the int16 scale
        | ((channels > 1) & (channel.to_numpy() < 0) & (peak < _NEARLY_SILENT))
    )
