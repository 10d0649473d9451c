"""File systems that stand under a URL of their own for the length of a `with` block."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from typing import Any

SCHEME = "archive://"

_mounted: dict[str, Any] = {}
_numbers = count()


@contextmanager
def mount(filesystem: Any) -> Iterator[str]:
    """Gives the URL of its root, which only this process knows."""
    name = f"mount{next(_numbers)}"
    _mounted[name] = filesystem
    try:
        yield SCHEME + name
    finally:
        del _mounted[name]


def find_mounted(url: str) -> tuple[Any, str] | None:
    """The file system that `url` lies in, and the path within it."""
    if not url.startswith(SCHEME):
        return None
    name, _, path = url.removeprefix(SCHEME).partition("/")
    return (_mounted[name], "/" + path) if name in _mounted else None
