"""Plain GET, PUT and LIST on S3 through obstore, for a fraction of the CPU time that s3fs takes.

s3fs supplies the endpoint and the credentials. Whatever is not plain, and whatever fails, is left
to s3fs, so there is one account of every error. obstore's threads do not survive a fork, so it runs
only in asrbatch's own processes, and never in a user's.
"""

import os
import threading
from collections.abc import Callable
from concurrent.futures import Future
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path
from typing import Any
from urllib.request import getproxies

import obstore
from fsspec.asyn import sync
from obstore.exceptions import BaseError
from obstore.store import S3Store

from asrbatch import startup

_PLAIN_CLIENT = {"endpoint_url", "region_name"}
_PLAIN_CONFIG = {"read_timeout", "connect_timeout", "retries", "max_pool_connections"}
# obstore asks again five minutes before this. botocore renews keys ten minutes before they expire.
_KEEP_CREDENTIALS = timedelta(minutes=6)
_LARGEST_PUT = 100 << 20

_connecting = threading.Lock()
_buckets: dict[tuple[int, str], "_Bucket"] = {}


def get(fs: Any, path: str, start: int, end: int | None) -> bytes | None:
    """None if s3fs must do it."""
    if end is not None and end <= start:
        return None
    options: Any = {"range": (start, end) if end else {"offset": start}} if start or end else {}

    def fetch(store: S3Store, key: str) -> bytes:
        return obstore.get(store, key, options=options).bytes().to_bytes()

    return _request(fs, "GET", path, fetch)


def put(fs: Any, path: str, data: bytes) -> bool:
    """False if s3fs must do it."""
    send = partial(obstore.put, file=data, use_multipart=False)
    return len(data) <= _LARGEST_PUT and _request(fs, "PUT", path, send) is not None


def list_page(fs: Any, folder: str, after: str | None, count: int) -> dict[str, Any] | None:
    """Up to `count` keys below `folder`, as S3 lists them. None if s3fs must do it."""

    def fetch(store: S3Store, prefix: str) -> list[Any]:
        pages: Any = obstore.list(store, prefix, offset=after, chunk_size=count)
        return next(iter(pages), [])

    found = _request(fs, "LIST", folder, fetch) if _is_plain(after or "key") else None
    # An empty object may mark a folder, and obstore drops the slash that would tell.
    if found is None or not all(one["size"] and one["path"] > (after or "") for one in found):
        return None
    keys = [{"Key": one["path"], "Size": one["size"], "ETag": one["e_tag"]} for one in found]
    return {"Contents": keys, "IsTruncated": len(keys) == count}


def _is_plain(key: str) -> bool:
    """obstore would tidy or refuse other keys."""
    return key.isprintable() and not {"", ".", ".."} & set(key.split("/"))


def _request(fs: Any, method: str, path: str, action: Callable[[S3Store, str], Any]) -> Any:
    name, key, version = fs.split_path(path)
    if not startup.is_own_process() or version or not _is_plain(key):
        return None
    with _connecting:
        if (bucket := _buckets.get((id(fs), name))) is None:
            bucket = _buckets[id(fs), name] = _Bucket(fs, name)
    return bucket.request(method, key, action) if method in bucket.methods else None


class _Bucket:
    def __init__(self, fs: Any, name: str) -> None:
        plain = (
            fs.client_kwargs.keys() <= _PLAIN_CLIENT
            and fs.config_kwargs.keys() <= _PLAIN_CONFIG
            and not (fs.s3_additional_kwargs or name.endswith("--x-s3") or name.startswith("arn:"))
            and not getproxies().keys() - {"no"}
        )
        self.methods = {"GET", "PUT", "LIST"} if plain else set()
        self._proven: set[str] = set()
        if plain:
            self._store = _connect(fs, name)

    def request(self, method: str, key: str, action: Callable[[S3Store, str], Any]) -> Any:
        try:
            result = _interruptibly(partial(action, self._store, key))
        except (BaseError, OSError, ValueError) as error:
            if method == "GET" and "<Code>NoSuchKey<" in str(error):
                raise FileNotFoundError(key) from None
            # s3fs would only wait as long again. An upload may be slow, though, and not stalled.
            if method != "PUT" and "kind: Timeout" in str(error):
                raise TimeoutError from None
            if method not in self._proven:  # such as a bucket in another region
                self.methods.discard(method)
            return None
        self._proven.add(method)
        return result


def _connect(fs: Any, bucket: str) -> S3Store:
    root = fs.url(f"{bucket}/key").partition("?")[0].removesuffix("/key")
    stall = timedelta(seconds=fs.config_kwargs["read_timeout"])
    client: Any = {"allow_http": True, "timeout": timedelta(days=1), "read_timeout": stall}
    if authorities := os.environ.get("AWS_CA_BUNDLE"):
        client["root_certificate"] = Path(authorities).read_bytes()
    settings: Any = {
        # obstore reads the environment too, where the second would otherwise win.
        **dict.fromkeys(["endpoint", "aws_endpoint_url_s3"], root),
        "virtual_hosted_style_request": True,  # `root` has the bucket already
        "region": fs.s3.meta.region_name or "us-east-1",
        "request_payer": bool(fs.requester_pays),
        "skip_signature": bool(fs.anon),
    }
    return S3Store(
        bucket,
        config=settings,
        client_options=client,
        retry_config={"max_retries": 0},
        credential_provider=partial(_credentials, fs),
    )


def _credentials(fs: Any) -> Any:
    keys = (fs.key, fs.secret, fs.token) if fs.key else sync(fs.loop, _find_keys, fs.session)
    named = dict(zip(["access_key_id", "secret_access_key", "token"], keys, strict=False))
    return named | {"expires_at": datetime.now(UTC) + _KEEP_CREDENTIALS}


async def _find_keys(session: Any) -> Any:
    return await (await session.get_credentials()).get_frozen_credentials()


def _interruptibly(call: Callable[[], Any]) -> Any:
    """Ctrl-C reaches the main thread only between calls into obstore, so another makes them."""
    if threading.current_thread() is not threading.main_thread():
        return call()
    outcome: Future = Future()

    def run() -> None:
        try:
            outcome.set_result(call())
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return outcome.result()
