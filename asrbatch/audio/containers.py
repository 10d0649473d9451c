"""The formats that FFmpeg reads unaided. We add the check that the file is whole, and its clock."""

import re
import struct
from collections.abc import Iterator
from typing import Any

from asrbatch.audio.byte_reader import ByteReader
from asrbatch.audio.decoded import DecodedAudio, is_placeholder
from asrbatch.audio.ffmpeg import Decoder, silent_frame
from asrbatch.errors import BadAudio

# Each group is named after FFmpeg's demuxer.
MAGICS = re.compile(
    rb"(?P<m4a>....ftyp)|(?P<webm>\x1a\x45\xdf\xa3)|(?P<aac>\xff[\xf0\xf1\xf8\xf9])"
    rb"|(?P<asf>\x30\x26\xb2\x75)|(?P<amr>#!AMR)|(?P<wv>wvpk)|(?P<avi>RIFF....AVI )"
    rb"|(?P<flv>FLV\x01)|(?P<ac3>\x0b\x77)",
    re.DOTALL,
)
_HEADER_BYTES = 4096
_MATROSKA_SEGMENT = b"\x18\x53\x80\x67"
_FLV_SIZE = re.compile(rb"\x00\x08filesize\x00(.{8})", re.DOTALL)
_ASF_PROPERTIES = bytes.fromhex("a1dcab8c47a9cf118ee400c00c205365")
# The file's bytes, its duration in 100 ns, the milliseconds of that which are lead-in, and flags.
_ASF_FIELDS = struct.Struct("<24xQ16xQ8xQI")
_ASF_HEADER_BYTES = 1 << 20  # cover art may come first
_MOST_BOXES = 20  # at the top of an M4A file
_CLOCKED = ("m4a", "webm", "flv", "avi", "asf")
_MAX_JITTER_S, _MAX_START_JITTER_S = 0.1, 0.01
_MAX_GAP_S, _MAX_OVERLAP_S = 3600, 1


def has_clock(source: ByteReader) -> bool:
    """Whether the file stamps its audio with times, which may differ from a count of samples."""
    match = MAGICS.match(source.read(0, 12))
    return bool(match and match.lastgroup in _CLOCKED)


def open_container(
    source: ByteReader, start: int, demuxer: str, by_clock: bool = False
) -> DecodedAudio:
    if _is_joined(source, start, demuxer):
        raise BadAudio("damaged: a second file follows the first; join them with ffmpeg")
    decoder = Decoder(source, start, source.size, demuxer)
    container, stream = decoder.container, decoder.stream
    if demuxer in ("m4a", "wv"):  # the others guess a track's length from its bit rate
        decoder.declared_s = float((stream.duration or 0) * (stream.time_base or 0))
    elif demuxer in ("webm", "flv"):
        # FLV has one audio track, though a cut can look like a second.
        alone = not container.streams.video if demuxer == "flv" else len(container.streams) == 1
        # A whole video's sound may end before its picture does.
        if alone or _declared_bytes(source, start, demuxer) > source.size - start:
            decoder.declared_s = (container.duration or 0) / 1e6
    elif demuxer == "asf":
        size, seconds = _asf_declares(source, start)
        decoder.declared_s = seconds if size > source.size - start else 0
    elif demuxer == "avi" and _is_cut_avi(source, start):
        decoder.declared_s = float(stream.frames * (stream.time_base or 0))
    frames = decoder.frames()
    if by_clock and demuxer in _CLOCKED:
        frames = _follow_clock(frames, container)
    return decoder.open(frames)


def _follow_clock(frames: Iterator[Any], container: Any) -> Iterator[Any]:
    """Keep each frame at its time, as a player does: fill gaps with silence, and drop overlaps."""
    origin, position = (container.start_time or 0) / 1e6, 0  # in seconds, and in samples
    # Without a picture to keep up with, a slightly late start is only the codec's delay.
    start_jitter = _MAX_START_JITTER_S if container.streams.video else _MAX_JITTER_S
    for frame in frames:
        rate, time = frame.rate, frame.time
        gap = 0 if time is None else time - origin - position / rate
        if not -_MAX_OVERLAP_S <= gap <= _MAX_GAP_S:
            raise BadAudio(f"damaged: the clock jumps by {gap:.0f} s at {position / rate:.2f} s")
        if gap < -_MAX_JITTER_S:
            continue
        if gap > (_MAX_JITTER_S if position else start_jitter):
            missing = round(gap * rate)
            for done in range(0, missing, rate):
                yield silent_frame(frame, min(rate, missing - done))
            position += missing
        position += frame.samples
        yield frame


def _is_joined(reader: ByteReader, start: int, demuxer: str) -> bool:
    """Of M4A or WMA files that were joined with `cat`, FFmpeg reads only the first."""
    if demuxer == "asf":
        size = _asf_declares(reader, start)[0]
        # An index, which the size may leave out, can come first.
        return 0 < size < reader.size - start and _ASF_PROPERTIES in bytes(
            reader.read(start + size, _ASF_HEADER_BYTES)
        )
    position = start
    for _ in range(_MOST_BOXES if demuxer == "m4a" else 0):
        size, name, long_size = struct.unpack(">I4sQ", bytes(reader.read(position, 16)).ljust(16))
        if name == b"ftyp" and position > start:
            return True
        position += long_size if size == 1 else size
        if not size or name == b"moof" or position >= reader.size:  # fragments may be joined
            break
    return False


def _asf_declares(reader: ByteReader, start: int) -> tuple[int, float]:
    """A WMA or WMV file's bytes and seconds, or zeros if it was streamed."""
    fields = bytes(reader.read(start, _ASF_HEADER_BYTES)).partition(_ASF_PROPERTIES)[2]
    if len(fields) < _ASF_FIELDS.size:
        return 0, 0
    size, duration, lead_in, flags = _ASF_FIELDS.unpack_from(fields)
    return (0, 0) if flags & 1 else (size, duration / 1e7 - lead_in / 1e3)


def _is_cut_avi(reader: ByteReader, position: int) -> bool:
    """A large AVI file is a row of RIFF chunks, and the last must end within the file."""
    while (head := reader.read(position, 8))[:4] == b"RIFF":
        if is_placeholder(size := int.from_bytes(head[4:], "little")):
            return False
        position += 8 + size
    return position > reader.size


def _declared_bytes(reader: ByteReader, start: int, demuxer: str) -> float:
    """The size that a Matroska or FLV file gives for itself, or 0 if it was streamed."""
    header = bytes(reader.read(start, _HEADER_BYTES))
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
