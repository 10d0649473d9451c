"""What a pattern such as `data/*/*.wav` or `s3://bucket/shard-{000..127}.tar` stands for."""

import glob
import os
import re
from fnmatch import fnmatchcase
from itertools import islice
from pathlib import Path

from asrbatch import files
from asrbatch.errors import UsageError

MAX_EXPANSIONS = 1_000_000

_BRACES = re.compile(r"\{[^{}]*(\.\.|,)[^{}]*\}")
_NEMO_BRACES = re.compile(r"_OP_(\d+\.\.\d+)_CL_")
_WILDCARD = re.compile(r"[*?[]")
_URL_WILDCARD = re.compile(r"[*[]|\?(?![^/]*=)")  # `?name=value` is a query


def expand(location: str) -> list[str]:
    """A location that is a file's very name, or that matches nothing, stands for itself."""
    return [found for one in _expand_braces(location) for found in _expand_wildcards(one)]


def _expand_braces(location: str) -> list[str]:
    pattern = _NEMO_BRACES.sub(r"{\1}", location)
    if not _BRACES.search(pattern) or os.path.lexists(location):
        return [location]
    from braceexpand import braceexpand

    ranges = re.findall(r"\{(\d+)\.\.(\d+)", pattern)
    try:
        if all(abs(int(last) - int(first)) < MAX_EXPANSIONS for first, last in ranges):
            found = list(islice(braceexpand(pattern, escape=False), MAX_EXPANSIONS + 1))
            if len(found) <= MAX_EXPANSIONS:
                return found
    except ValueError:  # a brace without its partner
        return [location]
    raise UsageError(f"{location} stands for more than the limit of {MAX_EXPANSIONS:,} files")


def _expand_wildcards(location: str) -> list[str]:
    if files.is_url(location):
        if files.is_web(location) or not _URL_WILDCARD.search(location):  # the web has no listings
            return [location]
        return _match_remote(location) or [location]
    if not _WILDCARD.search(location) or os.path.lexists(location):
        return [location]
    # The folders that exist are taken as they are, brackets and all.
    root = next(folder for folder in Path(location).parents if os.path.isdir(folder))
    found = glob.glob(os.path.relpath(location, root), root_dir=root, recursive=True)
    return [str(root / name) for name in sorted(found)] or [location]


def _match_remote(url: str) -> list[str]:
    """One listing, of the last folder that has no wildcard."""
    root = _WILDCARD.split(url)[0].rpartition("/")[0]
    if root.endswith(":/") or ("*" not in url and files.exists(url)):
        return []
    pattern = url[len(root) + 1 :].split("/")
    paths: set[tuple[str, ...]]
    if len(pattern) == 1 and pattern != ["**"]:
        paths = {(name,) for name in files.names(root)}
    else:
        paths = {tuple(path.split("/")) for path in files.walk(root)}
        if "**" not in pattern:  # it may name folders
            paths = {path[: len(pattern)] for path in paths}
    return [files.join(root, *path) for path in sorted(paths) if _matches(path, pattern)]


def _matches(path: tuple[str, ...], pattern: list[str]) -> bool:
    """As in a shell, `**` is any folders, and no wildcard stands for a leading dot."""
    if not path or not pattern:
        return not path and pattern in ([], ["**"])
    if path[0].startswith(".") and not pattern[0].startswith("."):
        return False
    if pattern[0] == "**":
        return _matches(path, pattern[1:]) or _matches(path[1:], pattern)
    return fnmatchcase(path[0], pattern[0]) and _matches(path[1:], pattern[1:])
