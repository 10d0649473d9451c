"""The sizes and versions of remote files, by the million, in few and concurrent requests."""

import os
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from functools import partial
from http import HTTPStatus
from typing import Any, NamedTuple

from asrbatch.files.faults import AccessDenied, http_status
from asrbatch.files.retry import at_once, call_on_file, call_remote
from asrbatch.files.urls import is_s3, is_web

_PAGE_KEYS = 1000
_KEYS_PER_TASK = 8 * _PAGE_KEYS
_WORTH_LISTING = 16
_TRIED_FIRST = 8
# Reading this many unwanted keys of a listing costs about as much as one more request.
_KEYS_PER_REQUEST = 8
_VERSION_KEYS = ("ETag", "etag", "mtime", "LastModified", "last_modified", "created", "CRC")
# What stores call a checksum of the bytes, or a number that every write changes.
_CHANGE_KEYS = ("blob_id", "crc32c", "md5Hash", "generation", "Content-MD5", "Digest", "ctime")


class Stamp(NamedTuple):
    """What changes when a file does."""

    size: int
    version: str  # modification time or ETag
    changed: str = ""  # change time or checksum, which `touch` and `tar` cannot set


def stamp_of(info: dict[str, Any]) -> Stamp:
    version = next((info[key] for key in (*_VERSION_KEYS, "Last-Modified") if key in info), "")
    if isinstance(version, datetime):  # one store gives a date for a file and a number in a listing
        version = version.timestamp()
    changed = next((info[key] for key in _CHANGE_KEYS if info.get(key)), "")
    return Stamp(info.get("size") or 0, str(version), str(changed))


def remote_stamps(urls: list[str]) -> dict[str, Stamp]:
    """List the folders first, then ask by name for each file that no listing showed."""
    urls = sorted(set(urls))
    groups: dict[str, list[str]] = defaultdict(list)
    for url in urls:
        if is_s3(url):
            groups["/".join(url.split("/", 3)[:3])].append(url)
        elif not is_web(url):
            groups[url.rpartition("/")[0]].append(url)
    listings = []
    for root, members in groups.items():
        if len(members) >= _WORTH_LISTING:
            step = _KEYS_PER_TASK if is_s3(root) else len(members)
            listings += [(root, members[n : n + step]) for n in range(0, len(members), step)]

    def list_some(listing: tuple[str, list[str]]) -> dict[str, Stamp]:
        with suppress(FileNotFoundError):
            return (_list_keys if is_s3(listing[0]) else _list_folder)(*listing)
        return {}

    def stat_one(url: str) -> Stamp | None:
        with suppress(FileNotFoundError):
            return stamp_of(call_on_file(url, lambda fs, path: fs.info(path)))
        return None

    def stat_unless_denied(url: str) -> Stamp | None:
        try:
            return stat_one(url)
        except AccessDenied:
            return None

    found: dict[str, Stamp] = {}
    for listed in at_once(list_some, listings):
        found |= listed
    rest = [url for url in urls if url not in found]
    # Once one file has been read, a denied one can be told from a missing one.
    for url in rest[:: max(1, len(rest) // _TRIED_FIRST)] if len(rest) > 1 else []:
        if is_s3(url) and (stamp := stat_unless_denied(url)):
            found[url] = stamp
            break
    rest = [url for url in rest if url not in found]
    found |= {url: stamp for url, stamp in zip(rest, at_once(stat_one, rest), strict=True) if stamp}
    return found


def _list_folder(folder: str, urls: list[str]) -> dict[str, Stamp]:
    infos = call_remote(folder, lambda fs, path: fs.ls(path, detail=True))
    listed = {f"{folder}/{info['name'].rpartition('/')[2]}": info for info in infos}
    return {url: stamp_of(listed[url]) for url in urls if url in listed}


def _list_keys(bucket: str, urls: list[str]) -> dict[str, Stamp]:
    """Pages of the bucket's flat listing, whatever its folders. Each starts at a wanted key."""
    wanted = {url[len(bucket) + 1 :]: url for url in urls}
    keys, found = list(wanted), {}
    query = {"Prefix": os.path.commonprefix(keys)}
    folder = os.path.commonprefix(urls).rpartition("/")[0]
    position, count = 0, min(_PAGE_KEYS, 2 * len(keys))

    def fetch(fs: Any, path: str) -> dict[str, Any] | None:
        if count == _PAGE_KEYS and (page := _quick_page(fs, path, query["StartAfter"])):
            return page
        try:
            name = path.partition("/")[0]
            return fs.call_s3("list_objects_v2", Bucket=name, MaxKeys=count, **query, **fs.req_kw)
        except PermissionError:  # some credentials may read, but not list
            return {}
        except OSError as error:
            if http_status(error) in (HTTPStatus.BAD_REQUEST, HTTPStatus.NOT_IMPLEMENTED):
                return None
            raise

    while position < len(keys):
        query["StartAfter"] = _just_before(keys[position])
        page = call_remote(folder, fetch)
        if page is None:  # S3 Express lists only whole folders, from their start
            listed = {f"{folder}/{name}": stamp for name, stamp in walk_keys(folder).items()}
            return {url: listed[url] for url in urls if url in listed}
        entries = page.get("Contents", [])
        for entry in entries:
            if url := wanted.get(entry["Key"]):
                found[url] = Stamp(entry["Size"], entry["ETag"])
        if not entries or not page["IsTruncated"]:
            break
        passed = max(1, bisect_right(keys, entries[-1]["Key"]) - position)
        position, count = position + passed, min(_PAGE_KEYS, _KEYS_PER_REQUEST * passed)
    return found


def walk_keys(folder: str) -> dict[str, Stamp]:
    """s3fs's own `find` takes a kilobyte for each key, and time in the square of the folders."""
    query = _query(folder)
    return {
        entry["Key"][len(query["Prefix"]) :]: Stamp(entry["Size"], entry["ETag"])
        for page in _pages(folder, query)
        for entry in page.get("Contents", [])
        if not entry["Key"].endswith("/")
    }


def names_of_keys(folder: str) -> set[str]:
    """For a missing folder, s3fs's own `ls` would go on to list its parent."""
    query, paths = _query(folder) | {"Delimiter": "/"}, list[str]()
    for page in _listed_pages(folder, query):
        paths += [entry["Key"] for entry in page.get("Contents", [])]
        paths += [entry["Prefix"] for entry in page.get("CommonPrefixes", [])]
    return {path[len(query["Prefix"]) :].rstrip("/") for path in paths} - {""}


def _query(folder: str) -> dict[str, Any]:
    bucket, _, prefix = folder.partition("://")[2].partition("/")
    return {"Bucket": bucket, "Prefix": prefix and prefix.rstrip("/") + "/", "MaxKeys": _PAGE_KEYS}


def _pages(folder: str, query: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """If the quick way fails midway, s3fs starts again, so a key may come twice."""
    after = None
    page: Any
    while page := call_remote(folder, partial(_quick_page, after=after)):
        yield page
        if not page["IsTruncated"]:
            return
        after = page["Contents"][-1]["Key"]
    yield from _listed_pages(folder, query)


def _listed_pages(folder: str, query: dict[str, Any]) -> Iterator[dict[str, Any]]:
    while True:
        page = call_remote(
            folder, lambda fs, _: fs.call_s3("list_objects_v2", **query, **fs.req_kw)
        )
        yield page
        if not page["IsTruncated"]:
            return
        query["ContinuationToken"] = page["NextContinuationToken"]


def _quick_page(fs: Any, path: str, after: str | None) -> dict[str, Any] | None:
    from asrbatch.files import s3

    return s3.list_page(fs, path.rstrip("/"), after, _PAGE_KEYS)


def _just_before(key: str) -> str:
    return key[:-1] + (chr(ord(key[-1]) - 1) + "~" if key[-1:].isalnum() and key[-1] != "0" else "")
