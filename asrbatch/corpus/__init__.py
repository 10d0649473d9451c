"""One small reader per corpus layout, all giving the same table of utterances."""

VIDEO_SUFFIXES = (".mp4", ".mov", ".mkv", ".avi", ".flv", ".wmv")
AUDIO_SUFFIXES = (
    *(".wav", ".wave", ".rf64", ".w64", ".flac", ".mp3", ".ogg", ".oga", ".opus", ".sph"),
    *(".nist", ".m4a", ".aac", ".webm", ".wma", ".aif", ".aiff", ".aifc", ".au", ".caf", ".pcm"),
    *(".amr", ".awb", ".3gp", ".wv", ".mp2", ".m4b", ".mka", ".ac3", *VIDEO_SUFFIXES),
)
AUDIO_SUFFIX = rf"(?i:\.(?:{'|'.join(suffix[1:] for suffix in AUDIO_SUFFIXES)}))"  # as a pattern
