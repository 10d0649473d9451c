"""FLAC, with dr_flac (from miniaudio) where it can be trusted, and otherwise libsndfile.

dr_flac takes 60% of the time, but drops a damaged frame without a word. So it only gets files
that fit one block, and its result counts only if it has exactly the declared length.
"""

import numpy as np

from asrbatch.audio import sndfile, tags
from asrbatch.audio.recording import FULL_SCALE, Blocks, Recording, block_frames
from asrbatch.audio.source import Excerpt, Source
from asrbatch.errors import BadAudio

MAGIC = b"fLaC"
_HEAD_BYTES = 26  # up to the length in STREAMINFO
_LENGTH_BITS = 36
_MAX_WHOLE_BYTES = 16 << 20


def open_flac(source: Source, start: int) -> Recording:
    head = bytes(source.read(start, _HEAD_BYTES))
    if len(head) < _HEAD_BYTES:
        raise BadAudio("truncated: the FLAC file ends before its audio starts")
    fields, frames = divmod(int.from_bytes(head[18:], "big"), 1 << _LENGTH_BITS)
    rate, channels, bits = fields >> 8, (fields >> 5 & 7) + 1, (fields & 31) + 1

    def blocks() -> Blocks:
        if is_short and bits in (8, 16, 24):
            samples = _decode_whole(source.read(start, source.size), frames, channels, bits)
            if samples is not None:
                yield samples, True
                return
        tail = source.read(max(start, source.size - 256), 256)
        end = source.size - len(tail) + tags.end_before_tags(tail)
        # Without a length libsndfile decodes all there is, even if the header understates it.
        unknown_length = head[:18] + (fields << _LENGTH_BITS).to_bytes(8, "big")
        file = Excerpt(source, start, end, unknown_length)
        yield from sndfile.open_streams([file], frames=frames).blocks

    is_short = block_frames(rate, channels) >= frames > 0 and source.size <= _MAX_WHOLE_BYTES
    return Recording(rate, channels, frames or None, blocks())


def _decode_whole(data: memoryview, frames: int, channels: int, bits: int) -> np.ndarray | None:
    from miniaudio import ffi, lib

    decoder = lib.ma_dr_flac_open_memory(ffi.from_buffer(data), len(data), ffi.NULL)
    if not decoder:
        return None
    try:
        if decoder.channels != channels:
            return None
        width, c_type = (16, "short[]") if bits <= 16 else (32, "int[]")
        samples = np.empty((frames + 1) * channels, f"int{width}")  # one over, to notice more
        read = getattr(lib, f"ma_dr_flac_read_pcm_frames_s{width}")
        if read(decoder, frames + 1, ffi.from_buffer(c_type, samples)) != frames:
            return None
    finally:
        lib.ma_dr_flac_close(decoder)
    samples = samples[:-channels]
    return samples if width == 16 else np.multiply(samples, FULL_SCALE / 2**31, dtype=np.float32)
