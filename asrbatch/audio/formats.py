"""Tell a recording's format by its first bytes, and hand it to that format's reader."""

from contextlib import closing

from asrbatch import files
from asrbatch.audio import containers, flac, mp3, ogg, pcm, sndfile, sphere, tags, wav
from asrbatch.audio.byte_reader import ByteReader, open_file
from asrbatch.audio.decoded import DecodedAudio
from asrbatch.errors import BadAudio

_LFS_POINTER = b"version http"
# Headerless samples can look like a shorter magic by chance.
_LONG_MAGICS = (*wav.MAGICS, sphere.MAGIC, flac.MAGIC, ogg.MAGIC, _LFS_POINTER)


def open_audio(
    source: ByteReader, name: str, pcm_rate: int | None = None, by_clock: bool = False
) -> DecodedAudio:
    """`name` is the file's location, or empty for a command's output.

    `pcm_rate` is the rate of a file that has no header to give one. With `by_clock`, samples
    are placed by the file's time stamps, if it has any.
    """
    start, head = 0, bytes(source.read(0, 12))
    if not head:
        raise BadAudio("empty file" if name else "command failed: it printed nothing")
    if is_named_headerless(name, pcm_rate) and not head.startswith(_LONG_MAGICS):
        layout = pcm.make_layout(pcm_rate or pcm.HEADERLESS_RATE, 1, "PCM_16", "<")
        return pcm.open_pcm(source, layout, 0, source.size)
    if head[:3] == b"ID3":
        source = source.seekable()
        start = tags.skip_tags(source, 0)
        head = bytes(source.read(start, 12))
    if head[:4] in wav.MAGICS and b"WAVE".startswith(head[8:]):
        return wav.open_wav(source, start, head[:4])
    if head.startswith(sphere.MAGIC):
        return sphere.open_sphere(source, start)
    if head.startswith(flac.MAGIC):
        return flac.open_flac(source.seekable(), start)
    if head.startswith(ogg.MAGIC):
        return ogg.open_ogg(source.seekable(), start)
    if match := containers.MAGICS.match(head):
        return containers.open_container(
            source.seekable(), start, str(match.lastgroup), by_clock and not start
        )
    if head[:4] in sndfile.SIZE_FIELDS:
        return sndfile.open_whole(source, start, head[:4])
    if head.startswith(sndfile.CAF_MAGIC):
        return sndfile.open_caf(source, start)
    if head == _LFS_POINTER:
        raise BadAudio("not audio: a Git LFS pointer; fetch the audio with `git lfs pull`")
    # Decided before a command's output is copied to disk, since that may never end.
    if not mp3.starts_at(source, start):
        raise BadAudio("not audio: no known format starts like this file")
    source = source.seekable()
    return mp3.open_mp3(source, start, source.size)


def is_named_headerless(location: str, pcm_rate: int | None) -> bool:
    """`.raw` files have no usual rate, so they are read only if one is given."""
    path = location.partition("?")[0] if files.is_web(location) else location
    return path[-4:].lower() in ((".pcm", ".raw") if pcm_rate else (".pcm",))


def probe_seconds(location: str, pcm_rate: int | None = None) -> float:
    """About how long a file is. It is decoded only if nothing else tells."""
    with closing(open_file(location)) as source:
        rate, channels, length, blocks, *_ = open_audio(source, location, pcm_rate)
        if length is None:
            length = sum(len(samples) for samples, _ in blocks) // channels
        return length / rate
