"""Reads `hf://datasets/...` within the Hub's limit on API calls.

The Hub's own file system lists a file's whole folder before it reads the file, in every thread
and process. Here a folder is listed once, and reading takes no API call at all. huggingface_hub
supplies the endpoint, the token and the connection.
"""

import re
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Any
from urllib.parse import quote, unquote

from fsspec import AbstractFileSystem
from fsspec.config import conf
from huggingface_hub import constants, get_session
from huggingface_hub.utils import build_hf_headers, hf_raise_for_status

from asrbatch.errors import StorageError, UsageError
from asrbatch.files.storage_options import options_for
from asrbatch.files.waits import Wait, stall_seconds

_PATH = re.compile(
    r"(?P<root>datasets/(?P<repo>[\w.-]+/[\w.-]+)"
    r"(@(?P<revision>refs/(convert/\w+|pr/\d+)|[^/]+))?)(/(?P<name>.*))?"
)
_KEEP_LISTINGS_S = 300  # the span over which the Hub counts calls
_KEEP_REDIRECTS_S = 20  # briefly, since a redirect leads to one version of a file
_MOST_REDIRECTS = 1000
_MOST_WAITS = 5

Info = dict[str, Any]


class HubDatasets(AbstractFileSystem):
    """Read-only, and shared by all threads."""

    protocol = "hf"
    cachable = False

    def __init__(self) -> None:
        super().__init__()
        self._lock = threading.RLock()
        self.invalidate_cache()

    def invalidate_cache(self, path: str | None = None) -> None:
        self._folders: dict[str, dict[str, Info]] = {}
        self._walked: set[str] = set()
        self._redirects: dict[str, tuple[str, float]] = {}
        self._expiry = time.monotonic() + _KEEP_LISTINGS_S

    def _list(self, folder: str, recursive: bool = False) -> dict[str, dict[str, Info]]:
        """All listings so far, by folder. They now hold this one, and what is below it if asked."""
        with self._lock:
            if time.monotonic() > self._expiry:
                self.invalidate_cache()
            known = not recursive and folder in self._folders
            if known or any(f"{folder}/".startswith(f"{top}/") for top in self._walked):
                return self._folders
            root, found = _parse(folder)["root"], {folder: dict[str, Info]()}
            for entry in _tree(folder, recursive):
                name = f"{root}/{entry['path']}"
                found.setdefault(name.rpartition("/")[0], {})[name] = {
                    "name": name,
                    "type": entry["type"],
                    "size": entry.get("size", 0),
                    "blob_id": entry["oid"],
                }
            self._folders = found | self._folders  # so that one run sees one state of a folder
            self._walked |= {folder} if recursive else set()
            return self._folders

    def info(self, path: str, **_: Any) -> Info:
        path = self._strip_protocol(path)
        if not _parse(path)["name"]:
            self._list(path)
            return {"name": path, "type": "directory", "size": 0}
        folder = path.rpartition("/")[0]
        if not (info := self._list(folder).get(folder, {}).get(path)):
            raise FileNotFoundError(path)
        return info

    def ls(self, path: str, detail: bool = True, **_: Any) -> list[Any]:
        info = self.info(path)
        path = info["name"]
        entries = {path: info} if info["type"] == "file" else self._list(path).get(path, {})
        return list(entries.values() if detail else entries)

    def find(self, path: str, maxdepth: int | None = None, *more: Any, **options: Any) -> Any:
        if maxdepth != 1 and self.isdir(path):
            self._list(self._strip_protocol(path), recursive=True)
        return super().find(path, maxdepth, *more, **options)

    def isdir(self, path: str) -> bool:
        """fsspec's own takes a failed request for a no."""
        try:
            return self.info(path)["type"] == "directory"
        except FileNotFoundError:
            return False

    def size(self, path: str) -> int:
        """By asking for one byte, so that a worker needs no listing."""
        response = self._get(self._strip_protocol(path), "0-0")
        total = response.headers.get("Content-Range", "").rpartition("/")[2]
        return int(total) if total.isdigit() else len(response.content)

    def cat_file(self, path: str, start: Any = None, end: Any = None, **_: Any) -> bytes:
        path, start = self._strip_protocol(path), start or 0
        if end is not None and end <= start:
            return b""
        span = f"{start}-{'' if end is None else end - 1}" if start or end else None
        response = self._get(path, span)
        if response.status_code == 416:  # the range starts past the end
            return b""
        return response.content if response.status_code == 206 else response.content[start:end]

    def _get(self, path: str, span: str | None) -> Any:
        """Downloads are counted too, unless they go straight to where the Hub redirected."""
        headers = {"Accept-Encoding": "identity"} | ({"Range": f"bytes={span}"} if span else {})
        url, expiry = self._redirects.get(path, ("", 0))
        if time.monotonic() < expiry:
            response = get_session().get(url, headers=headers, timeout=stall_seconds())
            if response.status_code in (200, 206):
                return response
        repo, revision, name = _quoted(path)
        response = _ask(path, f"/datasets/{repo}/resolve/{revision}/{name}", headers)
        if response.history:
            if len(self._redirects) >= _MOST_REDIRECTS:
                self._redirects = {}
            self._redirects[path] = str(response.url), time.monotonic() + _KEEP_REDIRECTS_S
        return response


def _parse(path: str) -> re.Match[str]:
    if not (place := _PATH.fullmatch(path)):
        raise UsageError(f"hf://{path} names no dataset; give hf://datasets/OWNER/NAME")
    return place


def _quoted(path: str) -> tuple[str, str, str]:
    """The repository, the revision and the name within it, as parts of a URL."""
    place = _parse(path)
    revision = quote(unquote(place["revision"] or "main"), safe="")
    return place["repo"], revision, quote(place["name"] or "")


def _tree(folder: str, recursive: bool) -> Iterator[Info]:
    """One API call for each thousand entries. HfApi's own listing has no time limit."""
    repo, revision, name = _quoted(folder)
    url = f"/api/datasets/{repo}/tree/{revision}/{name}".rstrip("/") + f"?recursive={recursive}"
    with suppress(FileNotFoundError):
        while url:
            response = _ask(folder, url, {})
            yield from response.json()
            url = response.links.get("next", {}).get("url")


def _get_within_limit(url: str, headers: dict[str, str]) -> Any:
    """Waits for as long as a 429 asks, which huggingface_hub's older releases do not."""
    for _ in range(_MOST_WAITS):
        response = get_session().get(url, headers=headers, timeout=stall_seconds())
        reset = re.search(r"\bt=(\d+)", response.headers.get("RateLimit", ""))
        if response.status_code != 429 or not reset:
            break
        with Wait("the Hub's limit on requests to pass"):
            time.sleep(min(int(reset[1]), _KEEP_LISTINGS_S) + 1)
    return response


def _ask(path: str, url: str, headers: dict[str, str]) -> Any:
    """`url` may start at the endpoint. Errors that are not explained here are retried."""
    options = {**conf.get("hf", {}), **options_for(f"hf://{path}")}
    if url.startswith("/"):
        url = (options.get("endpoint") or constants.ENDPOINT).rstrip("/") + url
    headers = headers | build_hf_headers(token=options.get("token"))
    response = _get_within_limit(url, headers)
    status, code = response.status_code, response.headers.get("X-Error-Code")
    if code == "RevisionNotFound":
        raise StorageError(f"hf://{path}: the dataset has no such revision")
    if code == "RepoNotFound" or status in (401, 403):
        raise StorageError(
            f"hf://{path}: there is no such dataset, or it is private or gated; check its "
            "name, accept its terms on the Hub, and set HF_TOKEN on every worker"
        )
    if status == 404:
        raise FileNotFoundError(path)
    if status != 416:
        hf_raise_for_status(response)
    return response
