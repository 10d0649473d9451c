"""AIFF, AU, CAF and Wave64, whose headers are left to libsndfile but for their lengths."""

import struct

from asrbatch.audio import ffmpeg, sndfile
from asrbatch.audio.byte_reader import ByteReader
from asrbatch.audio.excerpt import Excerpt
from asrbatch.audio.recording import Recording, is_placeholder, missing_audio
from asrbatch.errors import BadAudio

_CAF = b"caff"
_MAX_CAF_CHUNKS = 1000
# The fields that add up to about the file's size.
_SIZE_FIELDS = {b"FORM": ">4xI", b".snd": ">4xII", b"riff": "<16xQ"}
MAGICS = (*_SIZE_FIELDS, _CAF)


def open_other(source: ByteReader, start: int, magic: bytes) -> Recording:
    whole = source.seekable()
    present, fault, patches = whole.size - start, None, []
    if magic == _CAF:
        # libsndfile refuses a CAF file that was streamed or cut short.
        data_start, size = _find_caf_data(whole, start)
        sizes = (data_start + size if size > 0 else 0,)
        if not 0 < size <= present - data_start:
            patches = [(data_start - 8, struct.pack(">q", present - data_start))]
    else:
        sizes = struct.unpack_from(_SIZE_FIELDS[magic], bytes(whole.read(start, 24)) + bytes(24))
    try:
        header = sndfile.Decoder(Excerpt(whole, start, whole.size, patches))
    except sndfile.Refused as error:
        if magic != _CAF or not str(error).startswith("unsupported"):
            raise
        return ffmpeg.open_with_ffmpeg(whole, start, "caf")  # Apple's recorders write AAC
    if not source.lengths_are_guesses and header.rate > 0 and not any(map(is_placeholder, sizes)):
        bytes_per_second = header.rate * (present / header.frames if header.frames else 2)
        fault = missing_audio(present, sum(sizes), bytes_per_second)
    return sndfile.open_streams([Excerpt(whole, start, whole.size, patches)], fault)


def _find_caf_data(source: ByteReader, start: int) -> tuple[int, int]:
    """Where the audio chunk's content starts, and its declared size, which is -1 if unknown."""
    position = 8
    for _ in range(_MAX_CAF_CHUNKS):
        if len(head := source.read(start + position, 12)) < 12:
            raise BadAudio("truncated: the CAF file ends before its audio starts")
        name, size = struct.unpack(">4sq", head)
        if name == b"data":
            return position + 12, size
        position += 12 + max(size, 0)
    raise BadAudio("damaged: the CAF header leads to no audio")
