"""Uncompressed samples, as WAV, SPHERE and `.pcm` files hold them."""

import io
from functools import cache
from typing import NamedTuple

import numpy as np

from asrbatch.audio import tags
from asrbatch.audio.byte_reader import ByteReader
from asrbatch.audio.decoded import (
    FULL_SCALE,
    MAX_SHORTFALL_S,
    Blocks,
    DecodedAudio,
    block_samples,
    missing_audio,
    second_file,
)
from asrbatch.errors import BadAudio

# Bytes per sample, under libsndfile's names.
_WIDTHS = {
    **dict.fromkeys(["PCM_U8", "PCM_S8", "ULAW", "ALAW"], 1),
    **{"PCM_16": 2, "PCM_24": 3, "PCM_32": 4, "FLOAT": 4, "DOUBLE": 8},
    "PCM_24_LOW": 4,  # in the low three bytes of four, as ALSA's S24_LE
}
_NUMPY_TYPES = {"PCM_32": "i4", "FLOAT": "f4", "DOUBLE": "f8"}
_MAX_PADDING_BYTES = 4096
HEADERLESS_RATE = 16000  # KsponSpeech's


class Layout(NamedTuple):
    rate: int
    channels: int
    coding: str
    order: str  # "<" or ">"
    block_align: int  # bytes in one sample of every channel
    block_bytes: int


def make_layout(rate: int, channels: int, coding: str, order: str) -> Layout:
    block_align = channels * _WIDTHS[coding]
    block_bytes = block_align * block_samples(rate, channels)
    return Layout(rate, channels, coding, order, block_align, block_bytes)


def open_pcm(
    source: ByteReader,
    layout: Layout,
    start: int,
    declared_bytes: int | None,
    plain_wav: bool = False,
) -> DecodedAudio:
    """The samples from `start`. Without `declared_bytes`, they run to the end or to its tags."""
    present = source.size - start
    blocks: Blocks
    if present == declared_bytes and present <= layout.block_bytes:
        blocks = [(_convert(source.read(start, present), layout), True)]
    else:
        blocks = _blocks(source, layout, start, declared_bytes)
        present = max(0, min(present, declared_bytes or present))
    missing = 0 if source.lengths_are_guesses else (declared_bytes or 0) - present
    cut_short = 1 <= missing / layout.block_align <= MAX_SHORTFALL_S * layout.rate
    length, converted = present // layout.block_align, layout.coding != "PCM_16"
    return DecodedAudio(
        layout.rate, layout.channels, length, blocks, converted, plain_wav, cut_short
    )


def align_24_in_32(source: ByteReader, layout: Layout, start: int, declared: int | None) -> Layout:
    """No header says which end of four bytes is spare, so the first block's top bytes decide."""
    data = source.read(start, min(declared or layout.block_bytes, layout.block_bytes))
    data = data if declared else data[: tags.end_before_chunks(data, layout.order)]
    numbers = np.frombuffer(data, layout.order + "i4", len(data) // 4)
    return layout if _fit_24_bits(numbers) else layout._replace(coding="PCM_32")


def _fit_24_bits(numbers: np.ndarray) -> bool:
    """The spare byte holds the sign, or 0."""
    return bool(((numbers >= -(2**23)) & (numbers < 2**24)).all())


def _blocks(source: ByteReader, layout: Layout, start: int, declared: int | None) -> Blocks:
    position, step = start, layout.block_bytes
    end = None if declared is None else start + declared
    while True:
        # Look ahead only near the end, or where the end is unknown.
        wanted = step if end and end > position + step else step + tags.MAX_TRAILER_BYTES
        data = source.read(position, wanted)
        if end and end - position <= min(step, len(data)):
            if not _is_more_audio(data[end - position :], layout, start - end):
                source.finish()
                yield _convert(data[: end - position], layout), True
                return
            end = None
            continue
        if len(data) < wanted:
            data = data[: tags.end_before_chunks(data, layout.order)]
            if len(data) <= step:
                break
        yield _convert(data[:step], layout), False
        position += step
    fault = None
    if declared and not source.lengths_are_guesses:
        present = position + len(data) - start
        fault = missing_audio(present, declared, layout.rate * layout.block_align)
    yield _convert(data, layout), not fault
    if fault:
        raise fault


def _is_more_audio(rest: memoryview, layout: Layout, audio_start: int) -> bool:
    """Whether audio follows the declared end, as when a recorder crashed before updating it.

    `audio_start` is where the audio starts, counted from `rest`, which may begin within a sample.
    """
    if len(rest) < 12:
        return False
    for pad in (0, 1):
        head = bytes(rest[pad : pad + 12])
        if head.startswith(b"NIST_1A") or (head[:4], head[8:]) == (b"RIFF", b"WAVE"):
            raise second_file()
        size = min(int.from_bytes(head[4:8], "little"), int.from_bytes(head[4:8], "big"))
        is_chunk = tags.CHUNK_NAME.match(head) and size < 1 << 24
        if is_chunk or head.startswith((b"ID3", b"TAG", b"APETAGEX")):
            return False
    rest = rest[audio_start % layout.block_align : tags.end_before_chunks(rest, layout.order)]
    if len(bytes(rest).rstrip(b"\0")) <= _MAX_PADDING_BYTES:
        return False
    # Text and random bytes, taken for samples, are louder than any speech.
    with np.errstate(invalid="ignore"):
        loudness = np.abs(_convert(rest, layout), dtype=np.float64).mean()
    return bool(loudness < FULL_SCALE / 4)


def _convert(data: memoryview, layout: Layout) -> np.ndarray:
    _, channels, coding, order, block_align, _ = layout
    count = len(data) // block_align * channels
    if coding == "PCM_16":
        samples = np.frombuffer(data, order + "i2", count)
        return samples if count and order == "<" and samples.flags.aligned else samples.astype("i2")
    if _WIDTHS[coding] == 1:
        return _byte_values(coding).take(np.frombuffer(data, np.uint8, count))
    if coding == "PCM_24":
        # Read each sample with one spare byte, as the top of a 32-bit number.
        padded = b"".join([b"\0", data, b"\0"])
        numbers = (
            np.ndarray(count, order + "i4", padded, offset=int(order == ">"), strides=3) & -256
        )
    elif coding == "PCM_24_LOW":
        if not _fit_24_bits(numbers := np.frombuffer(data, order + "i4", count)):
            raise BadAudio("unsupported format: 24-bit WAV in 32-bit words, aligned either way")
        numbers = numbers << 8
    else:
        numbers = np.frombuffer(data, order + _NUMPY_TYPES[coding], count)
    with np.errstate(over="ignore", invalid="ignore"):  # these are refused when they are cut
        scale = FULL_SCALE if numbers.dtype.kind == "f" else FULL_SCALE / 2**31
        return np.multiply(numbers, scale, dtype=np.float32)


@cache
def _byte_values(coding: str) -> np.ndarray:
    """The sample that each byte stands for, according to libsndfile."""
    import soundfile

    every_byte = io.BytesIO(bytes(range(256)))
    raw = {"format": "RAW", "subtype": coding, "samplerate": 8000, "channels": 1}
    return soundfile.read(every_byte, dtype="int16", **raw)[0]
