"""Bytes to samples: decode a recording once, cut it into spans, and resample each.

The formats, their limits, and what is made of a wrong length stand in docs/audio.md.

Segments are cut as by Kaldi's `extract-segments`, but have no least length. An end up to 0.5 s past
the recording's is moved to it. Resampling is soxr's, at high quality. A change of speed is
resampling too, as with sox's `speed`.

A cause starts with one of these, and then may have a colon and details: missing file, unreadable
file, empty file, not audio, unsupported format, beyond the limits, truncated,
damaged, invalid samples, command failed, bad segment, segment past the end, no such channel,
opposite phase.
"""

from asrbatch.audio.formats import probe_seconds
from asrbatch.audio.spans import Piece, Span, decode_spans

__all__ = ["Piece", "Span", "decode_spans", "probe_seconds"]
