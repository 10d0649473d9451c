"""Tells a missing file from a storage fault, and a transient one from a permanent one."""

import errno
import re
from enum import Enum, auto

from asrbatch.errors import StorageError
from asrbatch.files.urls import is_s3, without_secrets

ABOUT_ONE_FILE = (FileNotFoundError, FileExistsError, IsADirectoryError, NotADirectoryError)
_TRANSIENT_ERRNOS = {errno.EIO, errno.ESTALE, errno.EAGAIN, errno.ETIMEDOUT, errno.EBUSY}
_PERMANENT_ERRNOS = {errno.EACCES, errno.EPERM, errno.ENOSPC, errno.EDQUOT, errno.EROFS}
_TRANSIENT_STATUSES = {408, 409, 425, 429}
_GONE_STATUSES = {404, 410}
# By name, since the libraries that raise them are optional.
_PERMANENT_ERRORS = {
    *("PermissionError", "NotImplementedError", "UnsupportedOperation", "BadZipFile"),
    *("NoCredentialsError", "PartialCredentialsError", "ProfileNotFound", "ParamValidationError"),
    *("InvalidURL", "SSLCertVerificationError"),
}
_SECRETS_OF_URL = re.compile(r"://[^/:@]*:(?!:|\d+/)(.+)@|\?(.+)")


class Fault(Enum):
    ONE_FILE = auto()
    TRANSIENT = auto()
    PERMANENT = auto()


def classify_local(error: OSError) -> Fault:
    if isinstance(error, ABOUT_ONE_FILE):
        return Fault.ONE_FILE
    return Fault.TRANSIENT if error.errno in _TRANSIENT_ERRNOS else Fault.PERMANENT


def classify_remote(error: BaseException) -> Fault:
    status = _http_status(error) or _http_status(error.__cause__)
    if "bucket does not exist" in str(error):
        return Fault.PERMANENT
    if isinstance(error, ABOUT_ONE_FILE):
        # fsspec reports any failure to reach a web server as a missing file.
        if _is_wrapped_web_error(error) and error.__cause__:
            return classify_remote(error.__cause__)
        return Fault.ONE_FILE
    if status in _GONE_STATUSES and not isinstance(error, OSError):
        return Fault.ONE_FILE
    refused = 400 <= status < 500 and status not in _TRANSIENT_STATUSES | _GONE_STATUSES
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


def _http_status(error: BaseException | None) -> int:
    if isinstance(response := getattr(error, "response", None), dict):  # botocore
        return response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
    return status if isinstance(status := getattr(error, "status", None), int) else 0


def storage_error(location: str, error: BaseException) -> StorageError:
    if _is_wrapped_web_error(error) and error.__cause__:
        error = error.__cause__
    if isinstance(status := getattr(error, "status", None), int):  # its text repeats the URL
        cause = f"HTTP status {status} {getattr(error, 'message', '')}".strip()
    else:
        cause = getattr(error, "strerror", None) or str(error) or type(error).__name__
    for secrets in _SECRETS_OF_URL.findall(location):
        cause = cause.replace("".join(secrets), "***")
    cause = " ".join(cause.split())
    denied = is_s3(location) and isinstance(error, PermissionError)
    advice = "check the AWS keys and their rights" if denied else "fix that"
    place = without_secrets(location)
    return StorageError(f"{place}: {cause}; {advice}, then run the same command again")
