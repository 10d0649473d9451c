"""What holds during every command and public function."""

import errno
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from functools import wraps
from typing import Any, ParamSpec, TypeVar

from asrbatch import files
from asrbatch.errors import AsrbatchError
from asrbatch.files.storage_options import applying, by_prefix
from asrbatch.files.waits import naming_waits

P = ParamSpec("P")
T = TypeVar("T")

_LOCATIONS_OF_A_LIST = 20

_inside = ContextVar("inside", default=False)


@contextmanager
def one_call(storage_options: Any, arguments: Iterable[Any], quiet: bool = False) -> Iterator[None]:
    """Apply the storage options, name long waits, and explain a lack of memory or threads."""
    named = [
        files.resolve(item)
        for each in arguments
        for item in (each[:_LOCATIONS_OF_A_LIST] if isinstance(each, list | tuple) else [each])
        if isinstance(item, str | os.PathLike)
    ]
    token = _inside.set(True)
    try:
        with (
            explaining_shortage(),
            applying(by_prefix(storage_options, named)),
            nullcontext() if quiet else naming_waits(_tell),
        ):
            yield
    finally:
        _inside.reset(token)


def public_call(function: Callable[P, T]) -> Callable[P, T]:
    """For a function with the keyword `storage_options`, which it need not look at."""

    @wraps(function)
    def call(*arguments: P.args, **keywords: P.kwargs) -> T:
        given = keywords.pop("storage_options", None)
        if given is None and _inside.get():  # the outer call's options hold
            return function(*arguments, **keywords)
        with one_call(given, [*arguments, *keywords.values()], bool(keywords.get("quiet"))):
            return function(*arguments, **keywords)

    return call


@contextmanager
def explaining_shortage() -> Iterator[None]:
    try:
        yield
    except (MemoryError, RuntimeError, OSError) as error:
        number = getattr(error, "errno", None)
        if isinstance(error, MemoryError) or number == errno.ENOMEM:
            lack = "memory; give the job more"
        elif number == errno.EAGAIN or "can't start new thread" in str(error):
            lack = "threads or processes; raise their limit (ulimit -u)"
        else:
            raise
        raise AsrbatchError(
            f"out of {lack} or use fewer --workers, then run the same command again"
        ) from error


def _tell(text: str) -> None:
    print(f"asrbatch: {text}", file=sys.stderr, flush=True)
