"""One small reader per corpus layout, all giving the same table of utterances."""

AUDIO_SUFFIXES = (
    *(".wav", ".wave", ".rf64", ".w64", ".flac", ".mp3", ".ogg", ".oga", ".opus", ".sph"),
    *(".nist", ".m4a", ".aac", ".webm", ".wma", ".aif", ".aiff", ".aifc", ".au", ".caf", ".pcm"),
    *(".amr", ".awb", ".3gp", ".wv"),
)
AUDIO_SUFFIX = rf"(?i:\.(?:{'|'.join(suffix[1:] for suffix in AUDIO_SUFFIXES)}))"  # as a pattern
