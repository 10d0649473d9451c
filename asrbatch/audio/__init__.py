"""Bytes to samples."""

from asrbatch.audio.spans import Piece, Span, probe_seconds, read_spans

__all__ = ["Piece", "Span", "probe_seconds", "read_spans"]
