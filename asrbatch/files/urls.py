"""Locations, and the fsspec file system behind each URL."""

import os
import re
import time
from functools import lru_cache
from typing import Any

from asrbatch.errors import UsageError, redact

PathLike = str | os.PathLike[str]

_URL = re.compile(r"[A-Za-z][\w+.-]*(://|::[\w:+.-]+://)")
# fsspec names a member before its archive. Here it may follow too, so that names join as in paths.
_ZIP = re.compile(r"zip://(?P<before>.*?)::(?P<archive>.*?\.(?i:zip))(?P<after>/.*)?")
_KEYS_IN_URL = re.compile(r"s3a?://[^/:]+:.*@")
# pathlib makes s3:/bucket of s3://bucket, which would pass for a local folder.
_URL_AS_PATH = re.compile(
    r"^(s3a?|gc?s|az|abfss?|wasbs?|adl|oci|hf|(?:web)?hdfs|https?|s?ftp|ssh|smb):/(?!/)"
)
_REOPEN_ARCHIVE_S = 60
_URL_ENDS, _STAND_INS = " '\"", "\0\1\2"

# Kept for good: a forked child would collect them, and so close the sockets of its parent.
_connections: dict[int, Any] = {}


def is_url(location: str) -> bool:
    return not location.startswith("/") and _URL.match(location) is not None


def is_web(location: str) -> bool:
    return location.startswith(("http://", "https://"))


def is_s3(location: str) -> bool:
    return location.startswith(("s3://", "s3a://"))


def is_read_only(url: str) -> bool:
    return is_web(url) or url.startswith(("zip://", "tar://"))


def resolve(location: PathLike) -> str:
    """A URL, or an absolute path that means the same on every worker."""
    location = _URL_AS_PATH.sub(r"\1://", os.fspath(location).removeprefix("file://"))
    if zipped := _ZIP.fullmatch(location):
        return f"zip://::{resolve(zipped['archive'])}/{_member(zipped)}".rstrip("/")
    if is_url(location):
        return location if "?" in location else location.rstrip("/")
    return os.path.abspath(os.path.expanduser(location))


def without_secrets(location: str) -> str:
    """`redact` for one whole location, which no space or quote ends."""
    unbroken = location.translate(str.maketrans(_URL_ENDS, _STAND_INS))
    return redact(unbroken).translate(str.maketrans(_STAND_INS, _URL_ENDS))


def join(folder: str, *names: str) -> str:
    return "/".join([folder.rstrip("/"), *names])


def filesystem(url: str) -> tuple[Any, str]:
    """The fsspec file system for `url`, and the path within it."""
    import fsspec

    if _KEYS_IN_URL.match(url):
        raise UsageError(
            f"the URL of {url} holds keys; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY instead"
        )
    if zipped := _ZIP.fullmatch(url):
        archive = zipped["archive"]
        remote = is_url(archive)
        version = time.monotonic() // _REOPEN_ARCHIVE_S if remote else os.stat(archive).st_mtime_ns
        return _open_zip(archive, version, os.getpid()), _member(zipped)
    try:
        # A cached listing would hide what other processes wrote.
        if fsspec.get_filesystem_class(re.split("::|://", url)[0]).async_impl:
            fs, path = fsspec.core.url_to_fs(url, use_listings_cache=False)
            return _connections.setdefault(id(fs), fs), path
        fs, path = fsspec.core.url_to_fs(url)
    except (ImportError, ValueError) as error:
        advice = "; pip install 'asrbatch[s3]'" if is_s3(url) else ""
        raise UsageError(f"cannot use {without_secrets(url)} ({error}){advice}") from None
    fs.invalidate_cache()
    return fs, path


def _member(zipped: re.Match[str]) -> str:
    return f"{zipped['before'].strip('/')}{zipped['after'] or ''}".strip("/")


@lru_cache(maxsize=8)
def _open_zip(archive: str, version: float, process: int) -> Any:
    """fsspec would read the archive's whole directory again for each member."""
    from fsspec.implementations.zip import ZipFileSystem

    if not is_url(archive):
        return ZipFileSystem(archive)
    fs, path = filesystem(archive)
    return ZipFileSystem(fs.open(path, "rb", block_size=1 << 20))
