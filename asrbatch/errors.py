"""What users can be told. Each message is one line: what failed, why, and what to do."""

import re

# The second form is a password that holds a slash, as AWS keys do.
_URL_USER = re.compile(r"(?<=://)(?:[^/\s?]+@|[^/\s:@]+:(?!:|\d+[/?])[^\s@]+@)")
_URL_QUERY = re.compile(r"(://[^\n?]*)\?[^\s'\"]*=[^\s'\"]*|(https?://[^\s?]*)\?[^\s'\"]+")


def redact(text: str) -> str:
    """Drop the credentials and signed queries of any URL in `text`."""
    return _URL_QUERY.sub(r"\1\2", _URL_USER.sub("", text)) if "://" in text else text


class AsrbatchError(Exception):
    """The job failed for a reason that the user can mend."""

    exit_status = 1

    def __init__(self, message: str) -> None:
        super().__init__(redact(message))


class UsageError(AsrbatchError, ValueError):
    """An option or argument is wrong."""

    exit_status = 2


class BadAudio(AsrbatchError):
    """One recording or utterance is unusable. A run skips it and lists this cause."""


class StorageError(AsrbatchError):
    """Storage is full or unreachable. This fails the job and is never a skip."""


class DamagedStore(AsrbatchError):
    """Something that an OUT should hold is missing or fails its checksum."""


class SkippedWarning(UserWarning):
    """A run finished, but skipped more utterances than `max_skipped` allows."""
