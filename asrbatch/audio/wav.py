"""WAV headers. They are read here because decoders trust the lengths in them."""

import struct
from functools import lru_cache

from asrbatch.audio import mp3, pcm, sndfile, tags
from asrbatch.audio.byte_reader import ByteReader
from asrbatch.audio.decoded import DecodedAudio, is_placeholder, missing_audio
from asrbatch.errors import BadAudio

MAGICS = (b"RIFF", b"RIFX", b"RF64", b"BW64")
_MPEG_TAGS, _EXTENSIBLE = (0x50, 0x55), 0xFFFE
_MAX_CHUNKS = 1000
# By format tag and bytes per sample.
_CODINGS = {
    (1, 1): "PCM_U8",
    (1, 2): "PCM_16",
    (1, 3): "PCM_24",
    (1, 4): "PCM_32",
    (3, 4): "FLOAT",
    (3, 8): "DOUBLE",
    (6, 1): "ALAW",
    (7, 1): "ULAW",
}


def open_wav(source: ByteReader, start: int, magic: bytes) -> DecodedAudio:
    order = ">" if magic == b"RIFX" else "<"
    fmt, data_start, declared = _find_data(source, start + 12, order)
    if declared and declared > source.size - data_start and magic.startswith(b"RIF"):
        (total,) = struct.unpack(order + "I", source.read(start + 4, 4))
        declared = None if is_placeholder(total) else declared  # as Kaldi reads it
    tag, bytes_per_second, layout = _read_format(fmt, order)
    if layout:
        if layout.coding == "PCM_24_LOW":
            layout = pcm.align_24_in_32(source, layout, data_start, declared)
        plain = start == 0 and magic == b"RIFF" and layout.coding == "PCM_16"
        return pcm.open_pcm(source, layout, data_start, declared, plain)

    whole = source.seekable()
    present = whole.size - data_start
    if declared is None:
        tail = whole.read(max(data_start, whole.size - tags.MAX_TRAILER_BYTES), present)
        declared = present - len(tail) + tags.end_before_chunks(tail, order)
    size = min(present, declared, 2**32 - 1 - data_start)
    declared = size if source.lengths_are_guesses else declared
    if tag in _MPEG_TAGS:
        fault = missing_audio(present, declared, max(1, bytes_per_second))
        return mp3.open_mp3(whole, data_start, data_start + size, fault)
    header = struct.pack(
        f"{order}4sI8sI{len(fmt)}s4sI",
        *(b"RIFX" if order == ">" else b"RIFF", 20 + len(fmt) + size, b"WAVEfmt "),
        *(len(fmt), fmt, b"data", size),
    )
    try:
        return sndfile.open_range(whole, header, data_start, data_start + size, declared)
    except sndfile.Refused:
        raise BadAudio(f"unsupported format: WAV format tag {tag:#x}") from None


@lru_cache(64)
def _read_format(fmt: bytes, order: str) -> tuple[int, int, pcm.Layout | None]:
    """The format tag, the bytes per second, and the layout if nothing is compressed."""
    tag, channels, rate, per_second, block_align, bits = struct.unpack_from(order + "HHIIHH", fmt)
    if tag == _EXTENSIBLE and len(fmt) >= 28:
        (tag,) = struct.unpack_from(order + "I", fmt, 24)
        tag = tag >> 16 or tag  # sox writes two bytes, which in RIFX are the upper ones
    coding = _CODINGS.get((tag, (bits + 7) // 8))
    if coding == "PCM_24" and block_align == 4 * channels:
        coding = "PCM_24_LOW"
    return tag, per_second, pcm.make_layout(rate, channels, coding, order) if coding else None


def _find_data(source: ByteReader, position: int, order: str) -> tuple[bytes, int, int | None]:
    """The format chunk, where the audio starts, and its size unless that is a placeholder."""
    fmt, long_size = b"", None
    for _ in range(_MAX_CHUNKS):
        head = source.read(position, 8)
        if len(head) < 8:
            raise BadAudio("truncated: the WAV file ends before its audio starts")
        name, size = struct.unpack(order + "4sI", head)
        position += 8
        if name == b"data":
            if len(fmt) < 16:
                raise BadAudio("damaged: the WAV header gives no format before the audio")
            size = long_size or size
            return fmt, position, None if is_placeholder(size) else size
        if name == b"fmt ":
            fmt = bytes(source.read(position, min(size & ~1, 1024)))
        elif name == b"ds64":
            long_size = int.from_bytes(source.read(position + 8, 8), "little")
        position += size
        # An odd chunk should be padded with a zero, but not every writer does so.
        if size % 2 and not tags.CHUNK_NAME.match(source.read(position, 4)):
            position += 1
    raise BadAudio("damaged: the WAV header leads to no audio")
