"""FLAC, with dr_flac (from miniaudio) where it can be trusted, and otherwise FFmpeg.

dr_flac takes half the time, but silently drops a damaged frame. So it decodes one block of frames
at a time, and the result counts only if it has exactly the expected length.
"""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from asrbatch.audio import ffmpeg, tags
from asrbatch.audio.byte_reader import ByteReader
from asrbatch.audio.decoded import FULL_SCALE, Blocks, DecodedAudio, block_samples
from asrbatch.errors import BadAudio

MAGIC = b"fLaC"
_HEAD_BYTES = 42  # the magic and STREAMINFO
_LENGTH_BITS = 36
_LAST_METADATA = 0x80
_MAX_METADATA_BLOCKS = 1000
_MAX_FRAME_NUMBER = 0x10FFFF  # numbers are coded as in UTF-8, and Python's ends here


class _Stream(NamedTuple):
    head: bytes  # without the length, so that a decoder takes all there is
    start: int  # of the first FLAC frame
    channels: int
    bits: int
    rate: int
    length: int  # samples per channel, or 0 if unknown


def open_flac(source: ByteReader, start: int) -> DecodedAudio:
    head = bytes(source.read(start, _HEAD_BYTES))
    audio_start = _skip_metadata(source, start + len(MAGIC))
    if audio_start < start + _HEAD_BYTES:
        raise BadAudio("damaged: the FLAC header cannot be read")
    fields, length = divmod(int.from_bytes(head[18:26], "big"), 1 << _LENGTH_BITS)
    rate, channels, bits = fields >> 8, (fields >> 5 & 7) + 1, (fields & 31) + 1
    no_length = (fields << _LENGTH_BITS).to_bytes(8, "big")
    head = b"".join([MAGIC, b"\x80\0\0\x22", head[8:18], no_length, head[26:]])
    stream = _Stream(head, audio_start, channels, bits, rate, length)
    blocks = _blocks(source, start, stream, block_samples(rate, channels))
    return DecodedAudio(rate, channels, length or None, blocks, bits != 16)


def _skip_metadata(source: ByteReader, position: int) -> int:
    for _ in range(_MAX_METADATA_BLOCKS):
        header = source.read(position, 4)
        position += 4 + int.from_bytes(header[1:], "big")
        if position > source.size:
            raise BadAudio("truncated: the FLAC file ends before its audio starts")
        if header[0] & _LAST_METADATA:
            return position
    return 0


def _blocks(source: ByteReader, start: int, stream: _Stream, size: int) -> Blocks:
    done = 0
    for data, length, last in _split(source, stream, size):
        samples = _decode_exactly(stream, data, length)
        if samples is None:
            break
        yield samples, last
        if last:
            return
        done += len(samples)
    # FFmpeg reads the unusual files too, and tells what is wrong with the others.
    tail = source.read(max(stream.start, source.size - 256), 256)
    end = source.size - len(tail) + tags.end_before_tags(tail)
    decoder = ffmpeg.Decoder(source, start, end, "flac")
    decoder.declared_s = stream.length / stream.rate
    for samples, last in ffmpeg.open_frames(decoder, _without_gaps(decoder, stream)).blocks:
        if len(samples) > done or last:
            yield samples[done:], last
        done = max(0, done - len(samples))


def _without_gaps(decoder: ffmpeg.Decoder, stream: _Stream) -> Iterator[Any]:
    """FFmpeg skips bytes that are no frame, but each frame states its position."""
    position = 0 if stream.length else None  # a capture of a live stream can start anywhere
    for frame in decoder.frames():
        if position is not None and frame.pts != position:
            raise BadAudio(f"damaged: FLAC frames are missing at {position / stream.rate:.2f} s")
        position = (frame.pts or 0) + frame.samples
        yield frame


def _split(source: ByteReader, stream: _Stream, size: int) -> Iterator[tuple[bytes, int, bool]]:
    """Cut the stream into small FLAC files. Yields each, its length, and whether it is last."""
    if not stream.length or stream.bits not in (8, 16, 24):
        return
    most_bytes = min(size, stream.length) * stream.channels * stream.bits // 7 + (1 << 16)
    per_frame = int.from_bytes(stream.head[10:12], "big") or size + 1
    step = size // per_frame
    position, number, left = stream.start, 0, stream.length
    while left > size:
        number += step
        data = source.read(position, most_bytes)
        if not step or number > _MAX_FRAME_NUMBER or data[:2] != b"\xff\xf8":  # fixed-size frames
            return
        coded_number = chr(number).encode(errors="surrogatepass")
        header = re.escape(bytes(data[:3])) + b"(?s:.)" + re.escape(coded_number)
        if not (found := re.search(header, data)):
            return
        yield stream.head + data[: found.start()], step * per_frame, False
        position, left = position + found.start(), left - step * per_frame
    if source.size - position <= most_bytes:
        yield stream.head + source.read(position, most_bytes), left, True


def _decode_exactly(stream: _Stream, data: bytes, length: int) -> np.ndarray | None:
    from miniaudio import ffi, lib

    width, c_type = (16, "short[]") if stream.bits <= 16 else (32, "int[]")
    samples = np.empty((length + 1) * stream.channels, f"int{width}")  # room to notice excess
    decoder = lib.ma_dr_flac_open_memory(data, len(data), ffi.NULL)
    if not decoder:
        return None
    try:
        read = getattr(lib, f"ma_dr_flac_read_pcm_frames_s{width}")
        if read(decoder, length + 1, ffi.from_buffer(c_type, samples)) != length:
            return None
    finally:
        lib.ma_dr_flac_close(decoder)
    samples = samples[: -stream.channels]
    return samples if width == 16 else np.multiply(samples, FULL_SCALE / 2**31, dtype=np.float32)
