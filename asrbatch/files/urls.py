"""Locations: local paths and URLs."""

import os
import re

from asrbatch.errors import redact

PathLike = str | os.PathLike[str]

_URL = re.compile(r"[A-Za-z][\w+.-]*(://|::[\w:+.-]+://)")
# fsspec names a member before its archive. Here it may follow too, so that names join as in paths.
ZIP = re.compile(r"zip://(?P<before>.*?)::(?P<archive>.*?\.(?i:zip))(?P<after>/.*)?")
# pathlib makes s3:/bucket of s3://bucket, which would pass for a local folder.
_URL_AS_PATH = re.compile(
    r"^(s3a?|gc?s|az|abfss?|wasbs?|adl|oci|hf|(?:web)?hdfs|https?|s?ftp|ssh|smb):/(?!/)"
)
_WEB_QUERY = re.compile(r"(?is)(https?://[^?]*)\?.*")
_NAMED_QUERY = re.compile(r"(?s)(://.*?)\?[^\s/?=]+=.*")
_URL_ENDS, _STAND_INS = " '\"", "\0\1\2"


def is_url(location: str) -> bool:
    return not location.startswith("/") and _URL.match(location) is not None


def is_web(location: str) -> bool:
    return location.startswith(("http://", "https://"))


def is_s3(location: str) -> bool:
    return location.startswith(("s3://", "s3a://"))


def is_object_store(location: str) -> bool:
    """Such a store lists a thousand files, with their checksums, in one request."""
    return is_s3(location) or location.startswith(
        ("gs://", "gcs://", "az://", "abfs://", "abfss://")
    )


def is_read_only(url: str) -> bool:
    return is_web(url) or url.startswith(("zip://", "tar://"))


def resolve(location: PathLike) -> str:
    """A URL, or an absolute path that means the same on every worker."""
    location = _URL_AS_PATH.sub(r"\1://", os.fspath(location).removeprefix("file://"))
    if zipped := ZIP.fullmatch(location):
        return f"zip://::{resolve(zipped['archive'])}/{member_of(zipped)}".rstrip("/")
    if is_url(location):
        return location if "?" in location else location.rstrip("/")
    return os.path.abspath(os.path.expanduser(location))


def without_secrets(location: str) -> str:
    """`redact` for one whole location, which no space or quote ends."""
    unbroken = location.translate(str.maketrans(_URL_ENDS, _STAND_INS))
    return redact(unbroken).translate(str.maketrans(_STAND_INS, _URL_ENDS))


def without_query(location: str) -> str:
    """Outside the web a name may hold a `?`, so there only `?name=value` is a query."""
    if "?" not in location:
        return location
    return _NAMED_QUERY.sub(r"\1", _WEB_QUERY.sub(r"\1", location))


def last_link(url: str) -> str:
    """The URL that ends a chain such as `simplecache::s3://a/b`. A store's key may hold `::`."""
    is_key = (is_object_store(url) or is_web(url)) and url.count("://") == 1
    return url if is_key or "::" not in url else last_link(url.partition("::")[2])


def join(folder: str, *names: str) -> str:
    return "/".join([folder.rstrip("/"), *names])


def member_of(zipped: re.Match[str]) -> str:
    return f"{zipped['before'].strip('/')}{zipped['after'] or ''}".strip("/")
