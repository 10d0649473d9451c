"""FLAC, with dr_flac (from miniaudio) where it can be trusted, and otherwise FFmpeg.

dr_flac takes half the time, but silently drops a damaged frame and ignores a frame's own rate. So
it decodes one block of frames at a time, and the result counts only if the frames' headers agree
and it has exactly the expected length.
"""

import re
from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from asrbatch.audio import ffmpeg, tags
from asrbatch.audio.byte_reader import ByteReader
from asrbatch.audio.decoded import (
    FULL_SCALE,
    Blocks,
    DecodedAudio,
    block_samples,
    format_change,
    resumed,
    second_file,
)
from asrbatch.errors import BadAudio

MAGIC = b"fLaC"
_HEAD_BYTES = 42  # the magic and STREAMINFO
_LENGTH_BITS = 36
_LAST_METADATA = 0x80
_MAX_METADATA_BLOCKS = 1000
_MAX_FRAME_NUMBER = 0x10FFFF  # numbers are coded as in UTF-8, and Python's ends here
# By a frame header's code, from 1. Code 0 is the stream's rate, and higher ones are rare.
_RATES = (88200, 176400, 192000, 8000, 16000, 22050, 24000, 32000, 44100, 48000, 96000)
_STREAM_START = re.compile(MAGIC + rb"[\0\x80]\0\0\x22")


class _Stream(NamedTuple):
    head: bytes  # without the length, so that a decoder takes all there is
    start: int  # of the first FLAC frame
    channels: int
    bits: int
    rate: int
    length: int  # samples per channel, or 0 if unknown

    @property
    def frame_samples(self) -> int:
        return int.from_bytes(self.head[10:12], "big")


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
        last_frame = _last_full_frame(stream, data, length)
        if last_frame is None or (last and _STREAM_START.search(data, last_frame)):
            break
        if (samples := _decode_exactly(stream, data, length)) is None:
            break
        yield samples, last
        if last:
            return
        done += len(samples)
    # FFmpeg reads the unusual files too, and tells what is wrong with the others.
    end = file_end = _end_of_first_file(source, stream.start)
    tail = source.read(max(stream.start, end - 256), min(256, end - stream.start))
    end = end - len(tail) + tags.end_before_tags(tail)
    decoder = ffmpeg.Decoder(source, start, end, "flac")
    decoder.declared_s = stream.length / stream.rate
    is_alone = file_end == source.size
    for samples, last in resumed(decoder.open(_without_gaps(decoder, stream)).blocks, done):
        yield samples, last and is_alone
    if not is_alone:
        raise second_file()


def _end_of_first_file(source: ByteReader, start: int) -> int:
    for position in range(start, source.size, source.read_ahead):
        if found := _STREAM_START.search(source.read(position, source.read_ahead + 8)):
            return position + found.start()
    return source.size


def _last_full_frame(stream: _Stream, data: bytes, length: int) -> int | None:
    """Where it starts, or earlier, since audio bytes may look like a header.

    None unless every full frame starts as the first does, with a code for the stream's rate.
    """
    header = data[_HEAD_BYTES : _HEAD_BYTES + 3]
    if len(header) < 3 or not stream.frame_samples or (code := header[2] & 15) > len(_RATES):
        return None
    if code and _RATES[code - 1] != stream.rate:
        return None
    headers = re.compile(re.escape(header)).finditer(data, _HEAD_BYTES)
    last = next(islice(headers, max(0, length // stream.frame_samples - 1), None), None)
    return last and last.start()


def _without_gaps(decoder: ffmpeg.Decoder, stream: _Stream) -> Iterator[Any]:
    """FFmpeg skips bytes that are no frame, but each frame states its position."""
    position = 0 if stream.length else None  # a capture of a live stream can start anywhere
    for frame in decoder.frames():
        if (frame.rate, frame.layout.nb_channels) != (stream.rate, stream.channels):
            raise format_change((position or 0) / stream.rate)
        if position is not None and frame.pts != position:
            raise BadAudio(f"damaged: FLAC frames are missing at {position / stream.rate:.2f} s")
        position = (frame.pts or 0) + frame.samples
        yield frame


def _split(source: ByteReader, stream: _Stream, size: int) -> Iterator[tuple[bytes, int, bool]]:
    """Cut the stream into small FLAC files. Yields each, its length, and whether it is last."""
    if not stream.length or stream.bits not in (8, 16, 24):
        return
    most_bytes = min(size, stream.length) * stream.channels * stream.bits // 7 + (1 << 16)
    per_frame = stream.frame_samples or size + 1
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
