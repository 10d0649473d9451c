"""Split an MP3 file into its streams, and find holes, by following the frame headers.

FFmpeg alone would skip a hole, which shifts all later audio, and would keep the encoder's padding
between files that were joined end to end. Its demuxer is slow too, so the frames of an ordinary
stream go straight to its decoder, many at a time.
"""

import re
import struct
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple

from asrbatch.audio import ffmpeg, tags
from asrbatch.audio.byte_reader import ByteReader
from asrbatch.audio.decoded import Blocks, DecodedAudio, concatenate, resumed, shortfall
from asrbatch.errors import BadAudio

_KBPS = {
    "MPEG-1 layer II": (32, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320, 384),
    "MPEG-1 layer III": (32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320),
    "MPEG-2": (8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160),
}
_SYNC = re.compile(rb"\xff(?=[\xe2\xe3\xf2-\xf5\xfa-\xfd][\x10-\xef])")
_SIZE_BITS = 0xFFFEFEC0  # sync, version, layer, bit rate, rate, padding, channel mode
_MAX_LEADING_BYTES = 8192  # a cut from a broadcast starts in the middle of a frame
_MIN_RUN_FRAMES = 4  # fewer headers in a row can occur by chance
_MISCOUNTED_FRAMES = 2  # encoders differ in what their headers count
_WINDOW_BYTES = 1 << 18
_PACKET_FRAMES = 256
_DECODER_DELAY = 529  # samples
_XING_FIELDS = {1: 4, 2: 4, 4: 100, 8: 4}  # bytes, by the flag that announces each
_unpack_header = struct.Struct(">I").unpack_from


class _Format(NamedTuple):
    """What the frames of one stream share."""

    rate: int
    samples: int  # in a frame
    xing_offset: int
    sizes: dict[int, int]  # bytes in a frame, by its header's _SIZE_BITS


@cache
def _formats() -> dict[int, _Format]:
    formats = {}
    for version, divisor in ((3, 1), (2, 2), (0, 4)):
        for layer, name in ((1, "III"), (2, "II")):
            bit_rates = _KBPS[f"MPEG-1 layer {name}" if version == 3 else "MPEG-2"]
            samples = 576 if version != 3 and name == "III" else 1152
            for rate_code, full_rate in enumerate((44100, 48000, 32000)):
                rate = full_rate // divisor
                fixed = 0xFFE00000 | version << 19 | layer << 17 | rate_code << 10
                for modes, offsets in (((0, 1, 2), (21, 36)), ((3,), (13, 21))):
                    sizes = {
                        fixed | code << 12 | pad << 9 | mode << 6: 125 * samples * kbps // rate
                        + pad
                        for code, kbps in enumerate(bit_rates, 1)
                        for pad in (0, 1)
                        for mode in modes
                    }
                    format = _Format(rate, samples, offsets[version == 3], sizes)
                    formats.update(dict.fromkeys(sizes, format))
    return formats


def starts_at(source: ByteReader, start: int) -> bool:
    return bool(_find_frames(source, start, start + _MAX_LEADING_BYTES, source.size))


def open_mp3(
    source: ByteReader, start: int, end: int, fault: BadAudio | None = None
) -> DecodedAudio:
    """The MPEG audio from `start` to `end`. `fault` is what its container found wrong."""
    found = _find_frames(source, start, min(end, start + _MAX_LEADING_BYTES), end)
    if not found:
        raise fault or BadAudio("damaged: the file holds no MP3 frames")
    streams, samples = [], 0
    while found:
        start, format = found
        start, stop, frames, declared = _measure_stream(source, start, end, format)
        streams.append((start, stop, format, frames))
        before, samples = samples, samples + frames * format.samples
        after = tags.skip_tags(source, stop)
        found = _find_frames(source, after, end, end)
        missing = shortfall(
            samples / format.rate, (before + declared * format.samples) / format.rate
        )
        if found and (missing or found[0] > after and _declared_frames(source, *found) is None):
            fault = BadAudio(f"damaged: MP3 frames are missing at {samples / format.rate:.2f} s")
            break
        fault = fault or missing
    if not samples:
        raise fault or BadAudio("empty file: an MP3 header and no audio")
    parts = (_open_stream(source, *stream) for stream in streams)
    # The decoder drops the encoder's padding, so the count of frames is only an estimate.
    return concatenate(parts, len(streams), fault)._replace(estimated_samples=samples)


def _open_stream(
    source: ByteReader, start: int, stop: int, format: _Format, frames: int
) -> DecodedAudio:
    def demuxed() -> DecodedAudio:
        return ffmpeg.open_range(source, start, stop, "mp3")

    def blocks(quick: Blocks) -> Blocks:
        done = 0
        try:
            for samples, last in quick:
                done += len(samples)
                yield samples, last
        except BadAudio:  # a faulty frame; one at a time, the decoder tells which
            yield from resumed(demuxed().blocks, done)

    head = bytes(source.read(start, 256))
    is_layer_3 = head[1] & 6 == 2
    if not is_layer_3 or head[36:40] == b"VBRI":
        return demuxed()
    first, audio_start, length = 0, start, frames * format.samples
    if _declared_frames(source, start, format) is not None:
        audio_start = _follow_frames(source, start, stop, format, 1)[0]
        if not (padding := _padding(head[format.xing_offset :], frames)):
            return demuxed()
        first = padding[0] + _DECODER_DELAY
        length = min(length, length - padding[1] + _DECODER_DELAY)
    try:
        audio = ffmpeg.open_frames(_decode(source, audio_start, stop, format))
    except BadAudio:
        return demuxed()
    return audio._replace(
        blocks=blocks(
            resumed(_until(audio.blocks, length * audio.channels), first * audio.channels)
        )
    )


def _until(blocks: Blocks, count: int) -> Blocks:
    for samples, last in blocks:
        yield samples[: max(0, count)], last
        count -= len(samples)


def _padding(xing: bytes, frames: int) -> tuple[int, int] | None:
    """The samples that the encoder put before and after the audio, if its header is right."""
    flags, declared = struct.unpack_from(">II", xing, 4)
    tag = xing[8 + sum(size for flag, size in _XING_FIELDS.items() if flags & flag) :]
    if declared != frames or not tag.startswith((b"LAME", b"Lavf", b"Lavc")):
        return None
    return divmod(int.from_bytes(tag[21:24]), 1 << 12)


def _decode(source: ByteReader, position: int, stop: int, format: _Format) -> Iterator[Any]:
    import av

    codec: Any = av.CodecContext.create("mp3float", "r")
    while position < stop:
        end, count = _follow_frames(source, position, stop, format, _PACKET_FRAMES)
        decoded = []
        with suppress(av.FFmpegError):
            decoded = codec.decode(av.Packet(bytes(source.read(position, end - position))))
        if not count or len(decoded) != count:
            raise BadAudio("damaged: an MP3 frame cannot be decoded")
        yield from decoded
        position = end


def _measure_stream(
    source: ByteReader, start: int, end: int, format: _Format
) -> tuple[int, int, int, int]:
    """Where to start and stop decoding a stream, its frames, and how many it declares."""
    declared = _declared_frames(source, start, format)
    audio_start = start if declared is None else _follow_frames(source, start, end, format, 1)[0]
    stop, frames = _follow_frames(source, audio_start, end, format, declared or end)
    if declared:
        more = 0
        if _declared_frames(source, stop, format) is None:
            stop, more = _follow_frames(source, stop, end, format, end)
        if more <= _MISCOUNTED_FRAMES:
            return start, stop, frames, declared
        frames += more
    # The Xing header is missing or wrong, so the decoder is not shown it.
    return audio_start, stop, frames, 0


def _declared_frames(source: ByteReader, position: int, format: _Format) -> int | None:
    """The count in the Xing header at `position`, 0 if it gives none, or None without one."""
    header = source.read(position + format.xing_offset, 12)
    if len(header) < 12 or header[:4] not in (b"Xing", b"Info"):
        return None
    flags, frames = struct.unpack_from(">II", header, 4)
    return frames if flags & 1 else 0


def _follow_frames(
    source: ByteReader, position: int, end: int, format: _Format, most: int
) -> tuple[int, int]:
    """Follow up to `most` consecutive frames. Return where they end, and their number."""
    frames, size_of = 0, format.sizes.get
    while True:
        data = source.read(position, min(_WINDOW_BYTES, 2048 * most, max(0, end - position)))
        offset, length = 0, len(data)
        while frames < most and offset + 4 <= length:
            size = size_of(_unpack_header(data, offset)[0] & _SIZE_BITS)
            if not size or offset + size > length:
                break
            offset += size
            frames += 1
        if not offset:
            return position, frames
        position += offset


def _find_frames(
    source: ByteReader, start: int, before: int, end: int
) -> tuple[int, _Format] | None:
    """The first run of frames that starts between `start` and `before`."""
    for window_start in range(start, before, _WINDOW_BYTES):
        data = source.read(window_start, min(_WINDOW_BYTES, before - window_start) + 3)
        for match in _SYNC.finditer(data[:-1]):
            position = window_start + match.start()
            if format := _formats().get(_unpack_header(data, match.start())[0] & _SIZE_BITS):
                stop, frames = _follow_frames(source, position, end, format, _MIN_RUN_FRAMES)
                is_all = frames and position == start and tags.skip_tags(source, stop) >= end
                has_header = frames and _declared_frames(source, position, format) is not None
                if frames == _MIN_RUN_FRAMES or is_all or has_header:
                    return position, format
    return None
