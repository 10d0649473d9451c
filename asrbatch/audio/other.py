"""AIFF, AU, CAF and Wave64, whose headers are left to libsndfile."""

import struct

from asrbatch.audio import sndfile
from asrbatch.audio.excerpt import Excerpt
from asrbatch.audio.recording import Recording, is_placeholder, missing_audio
from asrbatch.audio.source import Source

# The fields that add up to about the file's size. libsndfile itself refuses a short CAF file.
_SIZE_FIELDS = {b"FORM": ">4xI", b".snd": ">4xII", b"riff": "<16xQ", b"caff": ""}
MAGICS = tuple(_SIZE_FIELDS)


def open_other(source: Source, start: int, magic: bytes) -> Recording:
    whole = source.seekable()
    sizes = struct.unpack_from(_SIZE_FIELDS[magic], bytes(whole.read(start, 24)).ljust(24, b"\0"))
    header = sndfile.Decoder(Excerpt(whole, start, whole.size))
    present, fault = whole.size - start, None
    if not source.lengths_are_guesses and header.rate > 0 and not any(map(is_placeholder, sizes)):
        bytes_per_second = header.rate * (present / header.frames if header.frames else 2)
        fault = missing_audio(present, sum(sizes), bytes_per_second)
    return sndfile.open_streams([Excerpt(whole, start, whole.size)], fault)
