"""Decode with libsndfile.

This calls the C functions that soundfile loads. Its own class seeks after every read, which
changes an MP3's samples, and takes an exception in a callback (a fault of the storage, or Ctrl-C)
for the end of the file.
"""

import io
from collections.abc import Sequence
from typing import Any

import numpy as np

from asrbatch.audio.excerpt import Excerpt
from asrbatch.audio.quiet import quiet_libraries
from asrbatch.audio.recording import (
    FULL_SCALE,
    Blocks,
    Recording,
    block_frames,
    format_change,
    shortfall,
)
from asrbatch.errors import BadAudio

# Samples asked for at once. A fault spoils one step, and a step stays in the cache.
_STEP = 1 << 15
_UNKNOWN_LENGTH = 1 << 62
_TYPE_MASK, _MPEG = 0x0FFF0000, 0x230000
_SUBTYPE_MASK, _PCM_16 = 0xFFFF, 0x0002


class Refused(BadAudio):
    """libsndfile would not open the file."""


class Decoder:
    def __init__(self, file: Excerpt) -> None:
        from soundfile import _ffi, _snd

        self._ffi, self._library, self._file = _ffi, _snd, file

        # mpg123 reads twice for each frame, so that must cost no more Python than it has to.
        buffered, as_buffer = io.BufferedReader(file, 1 << 16), _ffi.buffer
        self._buffered = buffered

        def keep_fault(_: Any, error: BaseException, __: Any) -> None:
            file.fault = error

        actions = {
            "get_filelen": lambda _: file.size,
            "seek": lambda offset, whence, _: buffered.seek(offset, whence),
            "tell": lambda _: buffered.tell(),
            "read": lambda pointer, count, _: buffered.readinto(as_buffer(pointer, count)),
        }
        self._callbacks = {
            name: _ffi.callback(f"sf_vio_{name}", action, onerror=keep_fault)
            for name, action in actions.items()
        }
        callbacks, info = _ffi.new("SF_VIRTUAL_IO*", self._callbacks), _ffi.new("SF_INFO*")
        with quiet_libraries:
            handle = _snd.sf_open_virtual(callbacks, _snd.SFM_READ, info, _ffi.NULL)
        self._handle = _ffi.gc(handle, _snd.sf_close) if handle else handle
        file.check()
        if not handle:
            reason = self._error()
            unknown = "unimplemented" in reason or "unsupported" in reason
            kind = "unsupported format" if unknown else "damaged"
            raise Refused(f"{kind}: the decoder says '{reason}'")
        if info.format & _TYPE_MASK == _MPEG:
            # As soundfile.read does. It changes the rounding, so that the two agree to the bit.
            _snd.sf_seek(handle, 0, 0)
        self.rate, self.channels = info.samplerate, info.channels
        self.frames = info.frames if info.frames < _UNKNOWN_LENGTH else None
        self.dtype = np.int16 if info.format & _SUBTYPE_MASK == _PCM_16 else np.float32

    def read_into(self, samples: np.ndarray) -> tuple[int, str]:
        """How many samples were decoded, and what is wrong with them, if anything."""
        kind = "short" if self.dtype is np.int16 else "float"
        pointer = self._ffi.from_buffer(f"{kind}[]", samples)
        with quiet_libraries:
            count = getattr(self._library, f"sf_read_{kind}")(self._handle, pointer, len(samples))
        self._file.check()
        if kind == "float":
            with np.errstate(over="ignore", invalid="ignore"):
                samples[:count] *= FULL_SCALE
        return count, self._error() if self._library.sf_error(self._handle) else ""

    def has_read_everything(self) -> bool:
        return self._buffered.tell() >= self._file.size

    def _error(self) -> str:
        text = self._ffi.string(self._library.sf_strerror(self._handle)).decode(errors="replace")
        return text.removeprefix("Error : ").strip(". ")


def open_streams(
    streams: Sequence[Excerpt], fault: BadAudio | None = None, frames: int | None = None
) -> Recording:
    """`streams` one after another, and then the `fault` that the caller found behind them.

    `frames` is the length, if the caller knows it better than libsndfile.
    """
    try:
        first = Decoder(streams[0])
    except Refused as refusal:
        raise fault or refusal from None
    size = block_frames(first.rate, first.channels) * first.channels
    estimate = frames or (first.frames if len(streams) == 1 else None)
    blocks = _blocks(first, streams, size, fault, frames or 0)
    return Recording(first.rate, first.channels, estimate, blocks, first.dtype is not np.int16)


def _blocks(
    decoder: Decoder, streams: Sequence[Excerpt], size: int, fault: BadAudio | None, frames: int
) -> Blocks:
    rate, channels = decoder.rate, decoder.channels
    block, filled, total = np.empty(size, decoder.dtype), 0, 0
    waiting = list(streams[:0:-1])
    expected = frames * channels
    while True:
        step = min(_STEP // channels * channels, size - filled)
        if total < expected:
            step = min(step, expected - total)  # what follows the last frame may be no audio
        count, problem = decoder.read_into(block[filled : filled + step])
        if problem and (count or not 0 < expected <= total):
            where = total / channels / rate
            fault = BadAudio(f"damaged: after {where:.2f} s the decoder says '{problem}'")
            if count < step and decoder.has_read_everything():
                fault = shortfall((total + count) / channels / rate, frames / rate) or fault
            break
        filled, total = filled + count, total + count
        if filled == size:
            yield block, False
            block, filled = np.empty(size, decoder.dtype), 0
        elif not count and waiting:
            decoder = Decoder(waiting.pop())
            if (decoder.rate, decoder.channels) != (rate, channels):
                fault = format_change(total / channels / rate)
                break
        elif not count:
            fault = fault or shortfall(total / channels / rate, frames / rate)
            break
    yield block[:filled], not fault
    if fault:
        raise fault
