"""Vorbis, AIFF, AU, CAF, Wave64 and compressed WAV, which libsndfile reads better than FFmpeg."""

import os
import struct
import tempfile

import numpy as np

from asrbatch.audio import containers
from asrbatch.audio.byte_reader import ByteReader
from asrbatch.audio.decoded import (
    FULL_SCALE,
    Blocks,
    DecodedAudio,
    block_samples,
    is_placeholder,
    missing_audio,
)
from asrbatch.errors import BadAudio

# By magic, the header's fields that add up to about the file's size.
SIZE_FIELDS = {b"FORM": ">4xI", b".snd": ">4xII", b"riff": "<16xQ"}
CAF_MAGIC = b"caff"
_MAX_CAF_CHUNKS = 1000


class Refused(BadAudio):
    """libsndfile cannot read the file."""


def open_whole(source: ByteReader, start: int, magic: bytes) -> DecodedAudio:
    whole = source.seekable()
    sizes = struct.unpack_from(SIZE_FIELDS[magic], bytes(whole.read(start, 24)) + bytes(24))
    is_known = not source.lengths_are_guesses and not any(map(is_placeholder, sizes))
    return open_range(whole, b"", start, whole.size, sum(sizes) if is_known else 0)


def open_caf(source: ByteReader, start: int) -> DecodedAudio:
    whole, position = source.seekable(), start + 8
    for _ in range(_MAX_CAF_CHUNKS):
        if len(head := whole.read(position, 12)) < 12:
            raise BadAudio("truncated: the CAF file ends before its audio starts")
        name, size = struct.unpack(">4sq", head)
        position += 12
        if name == b"data":
            break
        position += max(size, 0)
    else:
        raise BadAudio("damaged: the CAF header leads to no audio")
    # libsndfile refuses a CAF file that was streamed or cut short, so it is told the true size.
    present = whole.size - position
    header = bytes(whole.read(start, position - 8 - start))
    header += struct.pack(">q", size if 0 < size <= present else present)
    declared = 0 if source.lengths_are_guesses or is_placeholder(size) else size
    try:
        return open_range(whole, header, position, whole.size, declared)
    except Refused as error:
        if not str(error).startswith("unsupported"):
            raise
        return containers.open_container(whole, start, "caf")  # Apple's recorders write AAC


def open_range(
    source: ByteReader, header: bytes, start: int, end: int, declared: int
) -> DecodedAudio:
    """`header`, then the bytes from `start` to `end`, of which there should be `declared`."""
    import soundfile

    # A copy on disk, since soundfile takes an error in a Python file object for the file's end.
    with tempfile.TemporaryFile() as copy:
        copy.write(header)
        for position in range(start, end, source.read_ahead):
            copy.write(source.read(position, min(source.read_ahead, end - position)))
        copy.flush()
        os.lseek(copy.fileno(), 0, os.SEEK_SET)
        try:
            sound = soundfile.SoundFile(os.dup(copy.fileno()))
        except soundfile.LibsndfileError as error:
            raise _cause(error.error_string) from None
    rate, channels, length = sound.samplerate, sound.channels, sound.frames
    size = block_samples(rate, channels)
    fault = missing_audio(end - start, declared, rate * ((end - start) / length if length else 2))

    def blocks() -> Blocks:
        with sound:
            while True:
                try:
                    samples = sound.read(size, "float32").reshape(-1)
                except soundfile.LibsndfileError as error:
                    raise _cause(error.error_string) from None
                with np.errstate(over="ignore", invalid="ignore"):  # refused when they are cut
                    samples *= FULL_SCALE
                is_end = len(samples) < size * channels
                yield samples, is_end and not fault
                if is_end:
                    break
        if fault:
            raise fault

    return DecodedAudio(rate, channels, length, blocks(), sound.subtype != "PCM_16")


def _cause(message: str) -> Refused:
    is_unknown = "unimplemented" in message or "unsupported" in message
    kind = "unsupported format" if is_unknown else "damaged"
    return Refused(f"{kind}: the decoder says '{message.removeprefix('Error : ').strip('. ')}'")
