"""The formats that FFmpeg reads unaided. We add only the check that the file is whole."""

import re
import struct

from asrbatch.audio.byte_reader import ByteReader
from asrbatch.audio.decoded import DecodedAudio
from asrbatch.audio.ffmpeg import Decoder, open_frames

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


def open_container(source: ByteReader, start: int, demuxer: str) -> DecodedAudio:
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
    return open_frames(decoder, decoder.frames())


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
