"""Sets up each store's fsspec client: the user's options, over time limits of our own."""

import math
import os
import re
import time
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from asrbatch import startup
from asrbatch.errors import StorageError, UsageError
from asrbatch.files.faults import Fault, classify_remote
from asrbatch.files.mounts import find_mounted
from asrbatch.files.storage_options import hide_secrets, options_for
from asrbatch.files.urls import ZIP, is_s3, is_url, last_link, member_of, without_secrets
from asrbatch.files.waits import stall_seconds

_KEYS_IN_URL = re.compile(r"s3a?://[^/:]+:.*@")
_PLAIN_S3 = re.compile(r"s3a?://[^?:]+")
_COLONS = "\ufdd0"  # stands in for `::`; a noncharacter, which no name holds
_EXTRAS = {
    **dict.fromkeys(["s3", "s3a"], "s3"),
    **dict.fromkeys(["gs", "gcs"], "gcs"),
    **dict.fromkeys(["az", "abfs", "abfss"], "azure"),
}
_REOPEN_ARCHIVE_S = 60
_CONNECTIONS = 64

# Kept for good: a forked child would collect them, and so close the sockets of its parent.
_connections: dict[int, Any] = {}
_s3_clients: dict[tuple[str, str], Any] = {}  # by protocol and options
_containers: set[tuple[int, str]] = set()  # that exist


def filesystem(url: str) -> tuple[Any, str]:
    """The fsspec file system for `url`, and the path within it."""
    if _KEYS_IN_URL.match(url):
        raise UsageError(
            f"the URL of {url} holds keys; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY instead"
        )
    if url.startswith("hf://datasets/"):
        return _open_hub(os.getpid()), url.removeprefix("hf://")
    if mounted := find_mounted(url):
        return mounted
    if zipped := ZIP.fullmatch(url):
        archive = zipped["archive"]
        remote = is_url(archive)
        version = time.monotonic() // _REOPEN_ARCHIVE_S if remote else os.stat(archive).st_mtime_ns
        return _open_zip(archive, version, os.getpid()), member_of(zipped)
    protocol, options = re.split("::|://", url)[0], options_for(url)
    if not (_PLAIN_S3.fullmatch(url) and startup.is_own_process()):
        return _connect(url, protocol, options)
    # fsspec takes a third of a request's CPU time to find its client again. Only in a user's
    # process can its settings have changed.
    if (key := (protocol, repr(options))) not in _s3_clients:
        _s3_clients[key] = _connect(url, protocol, options)[0]
    return _s3_clients[key], url.partition("://")[2].rstrip("/")


def _connect(url: str, protocol: str, options: Mapping[str, Any]) -> tuple[Any, str]:
    import fsspec

    try:
        if (link := last_link(url)) != url and options:
            options = {link.partition("://")[0]: dict(options)}
        if fsspec.get_filesystem_class(protocol).async_impl:
            configured = fsspec.config.conf.get(protocol, {})
            ours = _settings(_EXTRAS.get(protocol, protocol), stall_seconds())
            fs, path = _url_to_fs(url, _merged(_merged(ours, configured), options))
            if is_s3(url):
                fs.retries = 1  # else three layers of retries multiply each other's waits
            return _connections.setdefault(id(fs), fs), path
        fs, path = _url_to_fs(url, options)
    except (ImportError, ValueError, TypeError) as error:
        advice = "check --storage-options"
        if isinstance(error, ImportError) and protocol in _EXTRAS:
            advice = f"pip install 'asrbatch[{_EXTRAS[protocol]}]'"
        cause = hide_secrets(str(error), url)
        raise UsageError(f"cannot use {without_secrets(url)} ({cause}); {advice}") from None
    fs.invalidate_cache()
    return fs, path


def _url_to_fs(url: str, options: Mapping[str, Any]) -> tuple[Any, str]:
    """fsspec would take any `::` for a chain."""
    from fsspec.core import url_to_fs

    if "::" not in url or last_link(url) != url:
        return url_to_fs(url, **options)
    fs, path = url_to_fs(url.replace("::", _COLONS), **options)
    return fs, path.replace(_COLONS, "::")


def require_container(url: str, fs: Any, path: str) -> None:
    """The clients of GCS and Azure report a missing bucket as they do a missing file."""
    word = {"gcs": "bucket", "azure": "container"}.get(_EXTRAS.get(url.partition("://")[0], ""))
    name = path.partition("/")[0]
    if word and (id(fs), name) not in _containers:
        try:
            fs.info(name)
        except FileNotFoundError:
            raise StorageError(
                f"{without_secrets(url)}: the {word} does not exist; check its name, or create it"
            ) from None
        except Exception as error:
            if classify_remote(error) is Fault.TRANSIENT:  # else these keys may not look
                raise
        _containers.add((id(fs), name))


def _settings(kind: str, stall: float) -> dict[str, Any]:
    """A request ends once no byte has come for `stall` seconds, however long it is in all."""
    settings: dict[str, Any] = {"use_listings_cache": False}  # it would hide others' writes
    if kind == "s3":
        settings["config_kwargs"] = {
            "read_timeout": stall,
            "retries": {"total_max_attempts": 1},
            "max_pool_connections": _CONNECTIONS,
        }
    elif kind == "azure":
        settings |= {"connection_timeout": math.ceil(stall), "read_timeout": math.ceil(stall)}
    elif kind in ("http", "https", "gcs"):
        from aiohttp import ClientTimeout

        timeout = ClientTimeout(total=None, sock_connect=stall, sock_read=stall)
        if kind == "gcs":
            settings["requests_timeout"] = timeout
        else:
            settings["client_kwargs"] = {"timeout": timeout}
    return settings


def _merged(below: Mapping[str, Any], above: Mapping[str, Any]) -> dict[str, Any]:
    tables = [n for n in ("config_kwargs", "client_kwargs") if n in below and above.get(n)]
    return {**below, **above, **{name: {**below[name], **above[name]} for name in tables}}


@lru_cache(maxsize=1)
def _open_hub(process: int) -> Any:
    from asrbatch.files.hub import HubDatasets

    return HubDatasets()


def forget_listings() -> None:
    """Call it before a corpus is read. Only the Hub's are kept, since it limits API calls."""
    _open_hub.cache_clear()


@lru_cache(maxsize=8)
def _open_zip(archive: str, version: float, process: int) -> Any:
    """fsspec would read the archive's whole directory again for each member."""
    from fsspec.implementations.zip import ZipFileSystem

    if not is_url(archive):
        return ZipFileSystem(archive)
    fs, path = filesystem(archive)
    return ZipFileSystem(fs.open(path, "rb", block_size=1 << 20))
