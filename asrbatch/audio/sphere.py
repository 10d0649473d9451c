"""NIST SPHERE headers: lines of `name -type value`."""

from asrbatch.audio import pcm
from asrbatch.audio.byte_reader import ByteReader
from asrbatch.audio.decoded import DecodedAudio
from asrbatch.errors import BadAudio

MAGIC = b"NIST_1A"
_MAX_HEADER_BYTES = 1 << 20
_PCM_BY_WIDTH = {1: "PCM_S8", 2: "PCM_16", 3: "PCM_24", 4: "PCM_32"}
_COMPANDED = {"ulaw": "ULAW", "mu-law": "ULAW", "alaw": "ALAW"}


def open_sphere(source: ByteReader, start: int) -> DecodedAudio:
    try:
        header_bytes = int(bytes(source.read(start + 8, 8)))
        header = bytes(source.read(start, min(max(header_bytes, 0), _MAX_HEADER_BYTES)))
        if len(header) < min(header_bytes, _MAX_HEADER_BYTES):
            raise BadAudio("truncated: the SPHERE file ends before its audio starts")
        lines = header[: header.index(b"end_head")].decode("latin-1").lower().splitlines()
        fields = {words[0]: words[2] for words in map(str.split, lines) if len(words) > 2}
        rate = round(float(fields["sample_rate"]))
        channels = int(fields.get("channel_count", 1))
        width = int(fields.get("sample_n_bytes", 2))
        length = int(fields.get("sample_count", 0))
    except (ValueError, KeyError, OverflowError):
        raise BadAudio("damaged: the SPHERE header cannot be read") from None

    name, byte_format = fields.get("sample_coding", "pcm"), fields.get("sample_byte_format", "01")
    for compression in ("shorten", "shortpack", "wavpack"):
        if compression in name + byte_format:
            raise BadAudio(
                f"unsupported format: SPHERE compressed with {compression}; read it through"
                " `sph2pipe -f wav FILE |` in a wav.scp, with --allow-commands"
            )
    coding = _PCM_BY_WIDTH.get(width) if name == "pcm" else _COMPANDED.get(name)
    if not coding:
        raise BadAudio(f"unsupported format: SPHERE coding {name[:40]!r} with {width} bytes")
    layout = pcm.make_layout(rate, channels, coding, "<" if byte_format.startswith("0") else ">")
    declared = length * layout.block_align if length > 0 else None
    return pcm.open_pcm(source, layout, start + header_bytes, declared)
