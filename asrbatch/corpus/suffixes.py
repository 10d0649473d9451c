"""The endings that mark a file as audio, or as an archive that cannot be read."""

VIDEO_SUFFIXES = (".mp4", ".mov", ".mkv", ".avi", ".flv", ".wmv")
AUDIO_SUFFIXES = (
    *(".wav", ".wave", ".rf64", ".w64", ".flac", ".mp3", ".ogg", ".oga", ".opus", ".sph"),
    *(".nist", ".m4a", ".aac", ".webm", ".wma", ".aif", ".aiff", ".aifc", ".au", ".caf", ".pcm"),
    *(".amr", ".awb", ".3gp", ".wv", ".mp2", ".m4b", ".mka", ".ac3", *VIDEO_SUFFIXES),
)


def _any_of(suffixes: tuple[str, ...]) -> str:
    return rf"(?i:\.(?:{'|'.join(suffix[1:] for suffix in suffixes)}))"


AUDIO_SUFFIX = _any_of(AUDIO_SUFFIXES)
AUDIO_NAME, VIDEO_NAME = AUDIO_SUFFIX + "$", _any_of(VIDEO_SUFFIXES) + "$"
UNREADABLE_ARCHIVE = r"(?i)\.(tar\.(bz2|xz|zstd?|lz4|lzma|lz|z)|tbz2?|txz|tzst|7z(\.\d+)?|rar)$"
