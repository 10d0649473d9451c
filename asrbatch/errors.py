"""What users can be told. Each message is one line: what failed, why, and what to do.

Write options in a message as flags. Python callers see them as keywords.
"""

import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

# The second form is a password that holds a slash, as AWS keys do.
_URL_USER = re.compile(r"(?<![\w+-])([\w+-]*)://([^/\s?]+@|[^/\s:@]+:(?!:|\d+[/?])[^\s@]+@)")
# Here a lone name before @ is part of the place. In other schemes, HTTP too, it may be a token.
_NAMED_PLACES = {
    *("abfs", "abfss", "wasb", "wasbs", "az", "adl", "oci", "ocilake"),  # a container or bucket
    *("ssh", "sftp", "ftp", "smb", "hdfs", "arrow_hdfs", "webhdfs"),  # a login
    *("hf", "gist", "git", "dvc"),  # a repository or revision
    *("zip", "tar", "archive", "libarchive", "memory", "file", "local"),  # a file's name
}
_URL_QUERY = re.compile(r"(://[^\n?]*)\?[^\s'\"]*=[^\s'\"]*|(https?://[^\s?]*)\?[^\s'\"]+")


def redact(text: str) -> str:
    """Drop the credentials and signed queries of any URL in `text`."""
    return _URL_QUERY.sub(r"\1\2", _URL_USER.sub(_drop_secret, text)) if "://" in text else text


def _drop_secret(found: re.Match[str]) -> str:
    scheme, user = found[1].lower(), found[2]
    # github://owner:repository@revision has a colon, and no password.
    public = scheme == "github" or (scheme in _NAMED_PLACES and ":" not in user)
    return found[0] if public else f"{found[1]}://"


def refuse_windows() -> None:
    """Call it before importing anything that needs POSIX."""
    if sys.platform == "win32":
        raise AsrbatchError(
            "Windows is not supported; run 'wsl --install', and use asrbatch in WSL"
        )


# This changes only what `str` gives. An error's `args`, and so its pickle, keep the flags.
_respell: Callable[[str], str] = str


def respell_flags(respell: Callable[[str], str]) -> None:
    """Set how messages name options. The package does this, since only it knows them all."""
    global _respell
    _respell = respell


@contextmanager
def keeping_flags() -> Iterator[None]:
    """Show messages as they are written, for the command line."""
    before = _respell
    respell_flags(str)
    try:
        yield
    finally:
        respell_flags(before)


class _NamesOptions(Exception):
    def __str__(self) -> str:
        return _respell(super().__str__())


class AsrbatchError(_NamesOptions):
    """The job failed for a reason that the user can fix."""

    exit_status = 1

    def __init__(self, message: str) -> None:
        super().__init__(redact(message))


class UsageError(AsrbatchError, ValueError):
    """An option or argument is wrong."""

    exit_status = 2


class BadAudio(AsrbatchError):
    """One recording or utterance is unusable. A run skips it and lists this cause."""

    __str__ = Exception.__str__  # the cause is stored, and must not depend on who ran the job


class StorageError(AsrbatchError):
    """Storage is full or unreachable. This fails the job and is never a skip."""


class DamagedStore(AsrbatchError):
    """Something that an OUT should hold is missing or fails its checksum."""


class SkippedWarning(_NamesOptions, UserWarning):
    """A run finished, but skipped more utterances than `max_skipped` allows."""
