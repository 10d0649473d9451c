"""Bytes to samples: decode a recording once, cut it into spans, and resample each.

Formats are told by content, whatever a file is called, except for `.pcm`.

| Format | What is read |
|---|---|
| WAV | RIFF, RIFX, RF64, BW64, EXTENSIBLE; 8 to 32-bit, float, A-law, mu-law, ADPCM, GSM, MP3 |
| FLAC | 8, 16 and 24-bit, also with unknown length |
| MP3 | also MP2, variable bit rate without a header, and files joined end to end |
| Ogg | Vorbis and Opus, also files joined end to end |
| SPHERE | PCM, mu-law, A-law; shorten needs a `sph2pipe` command |
| `.pcm` | no header: 16 kHz mono 16-bit little-endian; an odd last byte is dropped |
| AIFF, AU, CAF, Wave64 | what libsndfile reads |
| M4A, MP4, AAC, WebM, WMA, AMR, WavPack, AC-3, AVI, FLV, other Ogg codecs | needs the `av` extra |

Limits: 1,000 to 768,000 Hz; 1 to 256 channels; floating-point samples finite, and at most 65,536
times full scale. Length has no limit, and memory does not depend on it.

Lengths. A placeholder in a streamed file's header is ignored, as is any length in a WAV that a
successful command prints: the audio that is there is read, also where it outruns its header. A file
that holds over 0.2 s less than its header really declares is `truncated`, and one with a hole or a
failed checksum is `damaged`, since its transcript would no longer match. Segments that end before
the fault are kept. A file that declares no length, and any WMA file, can be cut short unnoticed.

Segments are cut as by Kaldi's `extract-segments`, but have no least length. An end up to 0.5 s past
the recording's is moved to it. Resampling is soxr's, at high quality. A change of speed is
resampling too, as with sox's `speed`.

A cause starts with one of these, and then may have a colon and details: missing file, unreadable
file, empty file, not audio, unsupported format, needs the av extra, beyond the limits, truncated,
damaged, invalid samples, command failed, bad segment, segment past the end, no such channel.
"""

from asrbatch.audio.formats import probe_seconds
from asrbatch.audio.spans import Piece, Span, read_spans

__all__ = ["Piece", "Span", "probe_seconds", "read_spans"]
