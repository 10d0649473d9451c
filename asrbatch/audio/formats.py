"""Tell a recording's format by its first bytes, and hand it to that format's reader."""

from contextlib import closing

from asrbatch.audio import ffmpeg, flac, mp3, ogg, pcm, sndfile, sphere, tags, wav
from asrbatch.audio.recording import Recording
from asrbatch.audio.source import Excerpt, Source, open_file
from asrbatch.errors import BadAudio

_OTHER_SNDFILE_MAGICS = (b"FORM", b".snd", b"caff", b"riff")
_LFS_POINTER = b"version http"


def open_recording(source: Source, name: str) -> Recording:
    """`name` is the file's location, or empty for a command's output."""
    start = 0
    head = bytes(source.read(0, 12))
    if not head:
        raise BadAudio("empty file" if name else "command failed: it printed nothing")
    if head == _LFS_POINTER:
        raise BadAudio("not audio: a Git LFS pointer; fetch the audio with `git lfs pull`")
    if name.startswith("http"):
        name = name.partition("?")[0]
    # Samples can look like a short magic by chance, but not like a long one.
    if name[-4:].lower() == ".pcm" and not head.startswith((b"RIFF", sphere.MAGIC, b"fLaC\0")):
        return pcm.open_headerless(source)
    if head.startswith(b"ID3"):
        source = source.seekable()
        start = tags.skip_tags(source, 0)
        head = bytes(source.read(start, 12))
    if head.startswith(wav.MAGICS) and b"WAVE".startswith(head[8:]):
        return wav.open_wav(source, start, head[:4])
    if head.startswith(sphere.MAGIC):
        return sphere.open_sphere(source, start)
    if head.startswith(flac.MAGIC):
        return flac.open_flac(source.seekable(), start)
    if head.startswith(ogg.MAGIC):
        return ogg.open_ogg(source.seekable(), start)
    if match := ffmpeg.MAGICS.match(head):
        return ffmpeg.open_with_ffmpeg(source.seekable(), start, str(match.lastgroup))
    if head.startswith(_OTHER_SNDFILE_MAGICS):
        source = source.seekable()
        return sndfile.open_streams([Excerpt(source, start, source.size)])
    # Decided before a command's output is copied to disk, since that may never end.
    if not mp3.starts_at(source, start):
        raise BadAudio("not audio: no known format starts like this file")
    source = source.seekable()
    return mp3.open_mp3(source, start, source.size)


def probe_seconds(location: str) -> float:
    """About how long a file is. It is decoded only if nothing else tells."""
    with closing(open_file(location)) as source:
        rate, channels, frames, blocks = open_recording(source, location)
        if frames is None:
            frames = sum(len(samples) for samples, _ in blocks) // channels
        return frames / rate
