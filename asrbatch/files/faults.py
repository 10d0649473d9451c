"""Tells a missing file from a storage fault, and a transient one from a permanent one."""

import errno
import re
from collections.abc import Iterator
from enum import Enum, auto
from http import HTTPStatus

from asrbatch.errors import StorageError
from asrbatch.files.storage_options import hide_secrets
from asrbatch.files.urls import is_url, is_web, without_secrets

ABOUT_ONE_FILE = (FileNotFoundError, FileExistsError, IsADirectoryError, NotADirectoryError)
_TRANSIENT_ERRNOS = {errno.EIO, errno.ESTALE, errno.EAGAIN, errno.ETIMEDOUT, errno.EBUSY}
_PERMANENT_ERRNOS = {errno.EACCES, errno.EPERM, errno.ENOSPC, errno.EDQUOT, errno.EROFS}
_TRANSIENT_STATUSES = {408, 409, 425, 429}
_GONE_STATUSES = {404, 410}
# By name, since the libraries that raise them are optional.
_PERMANENT_ERRORS = {
    *("PermissionError", "NotImplementedError", "UnsupportedOperation", "BadZipFile"),
    *("NoCredentialsError", "PartialCredentialsError", "ProfileNotFound", "ParamValidationError"),
    *("InvalidURL", "SSLCertVerificationError", "TypeError"),
    *("ClientAuthenticationError", "DefaultCredentialsError", "RefreshError"),
}
_SECRETS_OF_URL = re.compile(r"://[^/:@]*:(?!:|\d+/)(.+)@|\?(.+)")
_CHECK_CREDENTIALS = "check the credentials and their rights, or give --storage-options"
# Of these, gcsfs keeps only words.
_GCSFS_STATUSES = {"Forbidden": 403, "Bad Request": 400}
_NO_CONTAINER = re.compile("(bucket|container) does not exist")


class AccessDenied(StorageError):
    """The store knows no such credentials, or gives them no such right."""


class Fault(Enum):
    ONE_FILE = auto()
    TRANSIENT = auto()
    PERMANENT = auto()


def classify_local(error: OSError) -> Fault:
    if isinstance(error, ABOUT_ONE_FILE):
        return Fault.ONE_FILE
    return Fault.TRANSIENT if error.errno in _TRANSIENT_ERRNOS else Fault.PERMANENT


def classify_remote(error: BaseException) -> Fault:
    status = http_status(error)
    if _missing_container(error):
        return Fault.PERMANENT
    if isinstance(error, ABOUT_ONE_FILE):
        # fsspec reports any failure to reach a web server as a missing file.
        if _is_wrapped_web_error(error) and error.__cause__:
            return classify_remote(error.__cause__)
        return Fault.ONE_FILE
    if status in _GONE_STATUSES and not isinstance(error, OSError):
        return Fault.ONE_FILE
    refused = 400 <= status < 500 and status not in _TRANSIENT_STATUSES | _GONE_STATUSES
    refused |= status == HTTPStatus.NOT_IMPLEMENTED
    if (
        (refused and not isinstance(error, TimeoutError))
        or _PERMANENT_ERRORS & {kind.__name__ for kind in type(error).__mro__}
        or getattr(error, "errno", None) in _PERMANENT_ERRNOS
    ):
        return Fault.PERMANENT
    return Fault.TRANSIENT


def _is_wrapped_web_error(error: BaseException) -> bool:
    cause = error.__cause__
    from_web = type(cause).__module__.startswith("aiohttp") or isinstance(cause, TimeoutError)
    return isinstance(error, FileNotFoundError) and from_web


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    """The error and its causes, since file systems wrap their clients' errors."""
    while error:
        yield error
        error = error.__cause__


def _missing_container(error: BaseException) -> str | None:
    causes = [*_chain(error), error.__context__]
    found = _NO_CONTAINER.search(" ".join(map(str, causes)))
    return found and f"the {found[0]}"


def http_status(error: BaseException) -> int:
    """Or 0. Each client keeps it under another name."""
    for each in _chain(error):
        if isinstance(response := getattr(each, "response", None), dict):  # botocore
            return response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
        for name in ("status", "status_code", "code"):  # aiohttp, Azure, gcsfs
            if isinstance(status := getattr(each, name, None), int):
                return status
        if status := _GCSFS_STATUSES.get(str(each).partition(":")[0]):
            return status
    return 0


def storage_error(location: str, error: BaseException) -> StorageError:
    if _is_wrapped_web_error(error) and error.__cause__:
        error = error.__cause__
    if isinstance(error, TimeoutError) or "Timeout" in type(error).__name__:
        cause = "timed out, since the store stopped answering"
    elif isinstance(status := getattr(error, "status", None), int):  # its text repeats the URL
        cause = f"HTTP status {status} {getattr(error, 'message', '')}".strip()
    else:
        cause = getattr(error, "strerror", None) or str(error) or type(error).__name__
        cause = cause.partition("\nRequestId:")[0]  # Azure goes on with its whole reply
    for secrets in _SECRETS_OF_URL.findall(location):
        cause = cause.replace("".join(secrets), "***")
    cause = " ".join(hide_secrets(_missing_container(error) or cause, location).split())
    denied = is_url(location) and not is_web(location) and _is_denial(error)
    advice = _CHECK_CREDENTIALS if denied else "fix that"
    message = f"{without_secrets(location)}: {cause}; {advice}, then run the same command again"
    return (AccessDenied if denied else StorageError)(message)


def _is_denial(error: BaseException) -> bool:
    refused = http_status(error) in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN)
    return refused or isinstance(error, PermissionError) or "Credentials" in type(error).__name__
