"""Where utterances' bytes lie. A new kind is one file here, and one entry in the list below."""

from collections.abc import Iterable

from asrbatch.audio.sources.archives import ByteRanges, GzipRanges, ZipMembers
from asrbatch.audio.sources.base import Address, AudioSource
from asrbatch.audio.sources.command import Commands
from asrbatch.audio.sources.file import Files
from asrbatch.audio.sources.matrices import KaldiMatrices
from asrbatch.audio.sources.parquet import ParquetRows

__all__ = ["Address", "AudioSource", "audio_sources"]


def audio_sources(directory: str = ".", more: Iterable[AudioSource] = ()) -> dict[str, AudioSource]:
    """Each source under the name that the table of utterances gives it.

    Commands run in `directory`, and `more` are the user's own.
    """
    built_in = [Files(), Commands(directory), KaldiMatrices()]
    built_in += [ByteRanges(), GzipRanges(), ZipMembers(), ParquetRows()]
    return {source.name: source for source in [*built_in, *more]}
