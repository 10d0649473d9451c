"""The formats that only FFmpeg reads, through the `av` extra."""

import re
import struct
from collections.abc import Iterator
from itertools import chain
from typing import Any

import numpy as np

from asrbatch.audio.byte_reader import ByteReader
from asrbatch.audio.excerpt import Excerpt
from asrbatch.audio.recording import (
    FULL_SCALE,
    Blocks,
    Recording,
    block_frames,
    format_change,
    shortfall,
)
from asrbatch.errors import BadAudio

# Each group names a demuxer. FFmpeg never guesses one, since its playlists open other files.
MAGICS = re.compile(
    rb"(?P<m4a>....ftyp)|(?P<webm>\x1a\x45\xdf\xa3)|(?P<aac>\xff[\xf0\xf1\xf8\xf9])"
    rb"|(?P<asf>\x30\x26\xb2\x75)|(?P<amr>#!AMR)|(?P<wv>wvpk)|(?P<avi>RIFF....AVI )"
    rb"|(?P<flv>FLV\x01)|(?P<ac3>\x0b\x77)",
    re.DOTALL,
)
_HEADER_BYTES = 4096
_MATROSKA_SEGMENT = b"\x18\x53\x80\x67"
_FLV_SIZE = re.compile(rb"\x00\x08filesize\x00(.{8})", re.DOTALL)


def open_with_ffmpeg(source: ByteReader, start: int, demuxer: str) -> Recording:
    try:
        import av
    except ImportError:
        raise BadAudio(
            f"needs the av extra: pip install 'asrbatch[av]' to read this {demuxer.upper()} file"
        ) from None

    file: Any = Excerpt(source, start, source.size)
    header = file.read(_HEADER_BYTES)
    file.seek(0)
    # Before 19, which has no such option, PyAV raises on tags that are not UTF-8.
    lenient: Any = {"metadata_errors": "ignore"} if int(av.__version__.split(".")[0]) < 19 else {}
    try:
        container = av.open(file, "r", format=demuxer, **lenient)
        if not container.streams.audio:
            raise BadAudio("not audio: the file has no audio track")
        stream = container.streams.audio[0]
        frames = _decode(container, stream)
        first = next(frames, None)  # the header may not give the true rate and channels
    except av.FFmpegError as error:
        raise BadAudio(f"damaged: the decoder says '{error.strerror}'") from None
    finally:
        file.check()
    if first is None:
        raise BadAudio("truncated: the file ends before its audio starts")
    rate, channels = first.sample_rate, first.layout.nb_channels
    size = block_frames(rate, channels)
    seconds = (container.duration or 0) / av.time_base
    declared_s = 0.0  # unless it is this track's own, and no guess from the bit rate
    if demuxer in ("m4a", "wv") and stream.duration and stream.time_base:
        declared_s = seconds = float(stream.duration * stream.time_base)
    elif demuxer in ("webm", "flv"):
        # FLV has one audio track, though a cut can look like a second.
        alone = not container.streams.video if demuxer == "flv" else len(container.streams) == 1
        # A whole video's sound may end before its picture does.
        declared_s = seconds if alone or _declared_bytes(header, demuxer) > file.size else 0.0
    blocks = _blocks(file, chain([first], frames), rate, size, declared_s)
    converted = not first.format.name.startswith("s16")
    return Recording(rate, channels, round(rate * seconds) or None, blocks, converted)


def _declared_bytes(header: bytes, demuxer: str) -> float:
    """The size that a Matroska or FLV file gives for itself, or 0 if it was streamed."""
    if demuxer == "flv":
        return struct.unpack(">d", found[1])[0] if (found := _FLV_SIZE.search(header)) else 0
    before, marker, rest = header.partition(_MATROSKA_SEGMENT)
    if not rest or not rest[0]:
        return 0
    # The first set bit gives the number's width, and all bits set mean that it is unknown.
    width = 9 - rest[0].bit_length()
    unknown = (1 << 7 * width) - 1
    size = int.from_bytes(rest[:width]) & unknown
    return 0 if size == unknown else len(before + marker) + width + size


def _decode(container: Any, stream: Any) -> Iterator[Any]:
    try:
        yield from container.decode(stream)
    except IndexError:
        # PyAV fails at the end of a file in which FFmpeg took broken bytes for a new track.
        return


def _blocks(
    file: Excerpt, frames: Iterator[Any], rate: int, size: int, declared_s: float
) -> Blocks:
    import av

    # Frames are gathered first, as converting each costs as much as decoding it.
    queue, interleave = av.AudioFifo(), av.AudioResampler(format="flt")

    def take() -> np.ndarray:
        if not queue.samples:
            return np.empty(0, np.float32)
        (frame,) = interleave.resample(queue.read(min(size, queue.samples)))
        return frame.to_ndarray().reshape(-1) * np.float32(FULL_SCALE)

    try:
        for frame in frames:
            reached = (frame.time or 0) + frame.samples / rate  # recorders may leave out silence
            frame.pts = None  # times may jitter, which the queue would refuse
            queue.write(frame)
            if queue.samples >= size:
                yield take(), False
        fault = shortfall(max(reached, queue.samples_written / rate), declared_s)
    except av.FFmpegError as error:
        where = queue.samples_written / rate
        fault = BadAudio(f"damaged: after {where:.2f} s the decoder says '{error.strerror}'")
        if file.tell() >= file.size:
            fault = shortfall(where, declared_s) or fault
    except ValueError:
        fault = format_change(queue.samples_written / rate)
    file.check()
    yield take(), not fault
    if fault:
        raise fault
