"""Long recordings, cut into utterances by their SRT, VTT, TextGrid or STM files."""

from asrbatch.corpus.subtitles.cutting import cut_beside, cut_recordings, read_files

__all__ = ["cut_beside", "cut_recordings", "read_files"]
