"""Plain GET and PUT on S3 from the calling thread, for a third of the CPU time that s3fs takes.

s3fs supplies the endpoint and the credentials, and botocore the signature. Whatever is not plain,
and whatever the store refuses, is left to s3fs, so there is one account of every error.
"""

import base64
import os
import time
import zlib
from http import HTTPStatus
from typing import Any
from urllib.parse import quote
from urllib.request import getproxies

import urllib3
from botocore.auth import S3SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.config import Config
from botocore.credentials import Credentials
from fsspec.asyn import sync

_PLAIN_CLIENT = {"endpoint_url", "region_name"}
_PLAIN_CONFIG = {"read_timeout", "connect_timeout", "retries", "max_pool_connections"}
_KEEP_CREDENTIALS_S = 60  # botocore renews them ten minutes or more before they expire
_LARGEST_PUT = 100 << 20
_PIECE_BYTES = 1 << 20  # the time limit is for each piece
_UNSIGNED_BODY = Config(s3={"payload_signing_enabled": False})  # a checksum is signed instead

_buckets: dict[tuple[int, str], "_Bucket"] = {}


def get(fs: Any, path: str, start: int, end: int | None) -> bytes | None:
    """None if s3fs must do it."""
    span = f"bytes={start}-{'' if end is None else end - 1}"
    if end is not None and end <= start:
        return None
    reply = _request(fs, "GET", path, {"Range": span} if start or end else {})
    if reply and reply.status == HTTPStatus.NOT_FOUND and b"<Code>NoSuchKey<" in reply.data:
        raise FileNotFoundError(path)
    expected = HTTPStatus.PARTIAL_CONTENT if start or end else HTTPStatus.OK
    return reply.data if reply and reply.status == expected else None


def put(fs: Any, path: str, data: bytes) -> bool:
    """False if s3fs must do it."""
    if len(data) > _LARGEST_PUT:
        return False
    checksum = base64.b64encode(zlib.crc32(data).to_bytes(4)).decode()
    headers = {"Content-Length": str(len(data)), "x-amz-checksum-crc32": checksum}
    pieces = [memoryview(data)[n : n + _PIECE_BYTES] for n in range(0, len(data), _PIECE_BYTES)]
    reply = _request(fs, "PUT", path, headers, pieces)
    return reply is not None and reply.status == HTTPStatus.OK


def _request(fs: Any, method: str, path: str, headers: dict[str, str], body: Any = None) -> Any:
    name, key, version = fs.split_path(path)
    if not key or version or {".", ".."} & set(key.split("/")):  # urllib3 would resolve the dots
        return None
    # By identity, since a forked child has an equal file system, and needs sockets of its own.
    if (bucket := _buckets.get((id(fs), name))) is None:
        bucket = _buckets[id(fs), name] = _Bucket(fs, name)
    return bucket.request(method, key, headers, body) if method in bucket.methods else None


class _Bucket:
    def __init__(self, fs: Any, name: str) -> None:
        self._fs, self._signed_at = fs, -float("inf")
        plain = (
            fs.client_kwargs.keys() <= _PLAIN_CLIENT
            and fs.config_kwargs.keys() <= _PLAIN_CONFIG
            and not (fs.s3_additional_kwargs or name.endswith("--x-s3") or name.startswith("arn:"))
            and not getproxies().keys() - {"no"}
        )
        self.methods = {"GET", "PUT"} if plain else set()
        self._proven: set[str] = set()
        if plain:
            self._root = fs.url(f"{name}/key").partition("?")[0].removesuffix("key")
            stall = fs.config_kwargs["read_timeout"]
            size = fs.config_kwargs["max_pool_connections"]
            self._pool = urllib3.PoolManager(
                maxsize=size, timeout=stall, retries=False, ca_certs=os.environ.get("AWS_CA_BUNDLE")
            )

    def request(self, method: str, key: str, headers: dict[str, str], body: Any) -> Any:
        if self._fs.requester_pays:
            headers["x-amz-request-payer"] = "requester"
        request = AWSRequest(method, url := self._root + quote(key, safe="/~"), headers)
        if not self._fs.anon:
            request.context["client_config"] = _UNSIGNED_BODY
            self._signer().add_auth(request)
        try:
            reply = self._pool.urlopen(
                method,
                url,
                body=body,
                headers=dict(request.headers),
                redirect=False,
                decode_content=False,
            )
        except urllib3.exceptions.HTTPError as error:
            if isinstance(error, urllib3.exceptions.ReadTimeoutError) or any(
                isinstance(cause, TimeoutError) for cause in error.args
            ):
                raise TimeoutError from None  # s3fs would only wait as long again
            reply = None
        if reply and (reply.status < 300 or reply.status in (404, 416)):
            self._proven.add(method)
        elif method not in self._proven:  # such as a bucket in another region, or a private CA
            self.methods.discard(method)
        return reply

    def _signer(self) -> S3SigV4Auth:
        if time.monotonic() > self._signed_at + _KEEP_CREDENTIALS_S:
            fs = self._fs
            keys = Credentials(fs.key, fs.secret, fs.token) if fs.key else None
            keys = keys or sync(fs.loop, _find_credentials, fs.session)
            self._auth = S3SigV4Auth(keys, "s3", fs.s3.meta.region_name)
            self._signed_at = time.monotonic()
        return self._auth


async def _find_credentials(session: Any) -> Any:
    return await (await session.get_credentials()).get_frozen_credentials()
