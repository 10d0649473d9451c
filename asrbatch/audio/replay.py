"""Decodes a stored utterance again, from where its row of the index says that it lies."""

from collections.abc import Generator, Mapping
from contextlib import closing
from typing import Any

import numpy as np
from xxhash import xxh3_64

from asrbatch.audio.sources import Address, audio_sources
from asrbatch.audio.spans import Piece, Span, decode_spans
from asrbatch.errors import BadAudio, UsageError
from asrbatch.features.samples import to_int16

CHANGED = "changed: these are not the samples that the run read"


def read_again(
    row: Mapping[str, Any],
    sample_rate: int,
    moved_to: str | None = None,
    pcm_rate: int | None = None,
) -> Generator[Piece, None, None]:
    """`moved_to` is an audio file that holds the recording now."""
    sources = audio_sources()
    if location := moved_to or row["audio"]:
        source, address = sources["file"], Address(location)
    elif row["container"] and row["source"] in sources:
        source = sources[row["source"]]
        position = row["member_offset"] or 0, row["member_size"] or 0
        address = Address(row["container"], row["member"], *position)
    else:
        origin = f"your own audio source {row['source']}" if row["container"] else "a command"
        raise UsageError(f"the audio came from {origin}, which an OUT does not keep")
    span = Span(row["start"], row["end"], row["channel"], row["speed"])
    with closing(source.open(address)) as reader:
        yield from decode_spans(reader, address.name, [span], sample_rate, pcm_rate)


def samples_again(row: Mapping[str, Any], sample_rate: int, moved_to: str | None) -> np.ndarray:
    """All of the utterance as float32, checked against the row's digest if it has one."""
    pieces = []
    for piece in read_again(row, sample_rate, moved_to, row["source_rate"]):
        if piece.error:
            raise BadAudio(piece.error)
        pieces.append(piece.samples.astype(np.float32))
    samples = np.concatenate(pieces)
    digest = int.from_bytes(xxh3_64(to_int16(samples).data).digest(), signed=True)
    if row["sample_digest"] and row["sample_digest"] != digest:
        raise BadAudio(CHANGED)
    return samples
