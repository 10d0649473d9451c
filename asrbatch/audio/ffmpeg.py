"""Decode with FFmpeg, through PyAV, which keeps FFmpeg's messages off stderr."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, islice
from typing import Any

import numpy as np

from asrbatch.audio.byte_reader import ByteReader
from asrbatch.audio.decoded import (
    FULL_SCALE,
    Blocks,
    DecodedAudio,
    block_samples,
    format_change,
    shortfall,
)
from asrbatch.audio.file_slice import FileSlice
from asrbatch.errors import BadAudio

_DTYPES = {"u8": "u1", "s16": "i2", "s32": "i4", "s64": "i8", "flt": "f4", "dbl": "f8"}


class Decoder:
    """The first audio track of a file. A frame here is the codec's: some milliseconds of audio.

    The caller names the demuxer. FFmpeg must never guess one, since its playlists open other files.
    """

    declared_s = 0.0  # set by a caller that trusts the header: a shorter track is truncated

    def __init__(self, reader: ByteReader, start: int, end: int, demuxer: str) -> None:
        import av

        file: Any = FileSlice(reader, start, end)
        self._file, self._demuxer = file, demuxer
        # Before 19, which has no such option, PyAV raises on tags that are not UTF-8.
        lenient: Any = {"metadata_errors": "ignore"} if int(av.__version__[:2]) < 19 else {}
        try:
            self.container = av.open(file, "r", demuxer, **lenient)
        except av.FFmpegError as error:
            kind = (
                "unsupported format" if isinstance(error, av.error.PatchWelcomeError) else "damaged"
            )
            raise BadAudio(f"{kind}: the decoder says '{error.strerror}'") from None
        finally:
            file.check()
        if not self.container.streams.audio:
            raise BadAudio("not audio: the file has no audio track")
        self.stream = self.container.streams.audio[0]
        if not self.stream.codec_context:
            raise BadAudio("unsupported format: FFmpeg has no decoder for this codec")
        self.codec: Any = self.stream.codec_context
        if self.codec.name == "flac":
            self.codec.options = {"err_detect": "crccheck+explode"}
        elif self.codec.name == "opus" and "libopus" in av.codecs_available:
            # The reference decoder. FFmpeg's own is a little faster, but less exact on speech.
            libopus: Any = av.CodecContext.create("libopus", "r")
            libopus.extradata, libopus.layout = self.codec.extradata, self.codec.layout
            libopus.options = {"request_sample_fmt": "flt"}
            self.codec = libopus

    def frames(self) -> Iterator[Any]:
        import av

        codec, packets = self.codec, self._packets()
        seconds = stamped = 0.0
        try:
            for packet in packets:
                try:
                    frames = codec.decode(packet)
                except av.InvalidDataError:
                    if self._demuxer != "mp3":
                        raise
                    # As players do, so that later audio keeps its place.
                    frames = [silent_frame(codec, codec.frame_size)]
                for frame in frames:
                    seconds += frame.samples / frame.rate
                    stamped = (frame.time or 0) + frame.samples / frame.rate
                    yield frame
        except av.FFmpegError as error:
            at_end = True
            with suppress(av.FFmpegError):
                at_end = not any(packet.size for packet in islice(packets, 1))
            damage = BadAudio(f"damaged: after {seconds:.2f} s the decoder says '{error.strerror}'")
            raise (at_end and shortfall(seconds, self.declared_s)) or damage from None
        finally:
            self._file.check()
        # Recorders may leave out silence.
        if fault := shortfall(max(seconds, stamped), self.declared_s):
            raise fault

    def open(self, frames: Iterator[Any]) -> DecodedAudio:
        """`frames` are this decoder's own, perhaps checked or completed."""
        seconds = self.declared_s or (self.container.duration or 0) / 1e6
        return open_frames(frames, seconds, self.codec.codec.lossless)

    def _packets(self) -> Iterator[Any]:
        # PyAV fails at the end of a file in which FFmpeg took broken bytes for a new track.
        with suppress(IndexError):
            yield from self.container.demux(self.stream)


def silent_frame(like: Any, samples: int) -> Any:
    """In the format of `like`, a frame or a codec."""
    import av

    frame = av.AudioFrame(like.format, like.layout, samples)
    frame.rate = like.rate
    zero = b"\x80" if like.format.name.startswith("u8") else b"\0"
    for plane in frame.planes:
        plane.update(zero * plane.buffer_size)
    return frame


def open_range(reader: ByteReader, start: int, end: int, demuxer: str) -> DecodedAudio:
    decoder = Decoder(reader, start, end, demuxer)
    return decoder.open(decoder.frames())


def open_frames(frames: Iterator[Any], seconds: float = 0, lossless: bool = False) -> DecodedAudio:
    first = next(frames, None)  # the header may not give the true rate and channels
    if first is None:
        raise BadAudio("truncated: the file ends before its audio starts")
    rate, channels = first.rate, first.layout.nb_channels
    blocks = _blocks(first, frames, block_samples(rate, channels))
    is_16_bit = first.format.name.startswith("s16") and lossless
    return DecodedAudio(rate, channels, round(rate * seconds) or None, blocks, not is_16_bit)


def _blocks(first: Any, frames: Iterator[Any], size: int) -> Blocks:
    import av

    # Frames are gathered first, as converting each costs as much as decoding it.
    queue, fault = av.AudioFifo(), None

    def take() -> np.ndarray:
        if not queue.samples:
            return np.empty(0, np.float32)
        return _interleaved(queue.read(min(size, queue.samples)))

    try:
        for frame in chain([first], frames):
            frame.pts = None  # times may jitter, which the queue would refuse
            queue.write(frame)
            if queue.samples >= size:
                yield take(), False
    except BadAudio as error:
        fault = error
    except ValueError:
        fault = format_change(queue.samples_written / first.rate)
    yield take(), not fault
    if fault:
        raise fault


def _interleaved(frame: Any) -> np.ndarray:
    """A frame's samples on the int16 scale."""
    if frame.format.is_planar and frame.layout.nb_channels > 1:
        import av

        (frame,) = av.AudioResampler(format=frame.format.packed).resample(frame)
    # Not `to_ndarray`, which copies.
    dtype = _DTYPES[frame.format.packed.name]
    samples = np.frombuffer(frame.planes[0], dtype, frame.samples * frame.layout.nb_channels)
    if dtype == "i2":
        return samples
    if dtype == "u1":
        return (samples.astype(np.int16) - 128) << 8
    scale = FULL_SCALE if dtype[0] == "f" else FULL_SCALE / 2 ** (frame.format.bits - 1)
    out = samples if dtype == "f4" and samples.flags.writeable else None
    with np.errstate(over="ignore", invalid="ignore"):  # such samples are refused when they are cut
        return np.multiply(samples, scale, out=out, dtype=np.float32)
