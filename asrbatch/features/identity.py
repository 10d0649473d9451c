"""What a user's extractor is known by, unless it says: its attributes and its code."""

import inspect
from hashlib import blake2b
from types import CodeType
from typing import Any


def is_ours(definition: Any) -> bool:
    return definition.__module__.partition(".")[0] in ("asrbatch", "builtins")


def default_identity(extractor: object) -> dict[str, Any]:
    values: dict[str, Any] = {}
    code = blake2b(digest_size=8)
    for owner in reversed(type(extractor).__mro__):
        for name, value in () if is_ours(owner) else vars(owner).items():
            function = getattr(value, "fget", None) or getattr(value, "__func__", value)
            if inspect.isfunction(function) and not name.startswith("__"):
                code.update(_describe_code(function.__code__).encode())
            elif not callable(value) and not hasattr(value, "__get__"):
                values[name] = value
    values |= vars(extractor)
    public = {name: value for name, value in values.items() if not name.startswith("_")}
    return public | {"code": code.hexdigest()}


def _describe_code(code: Any) -> str:
    """Without line numbers or comments, so that only a real edit changes it."""
    if isinstance(code, CodeType):
        return repr([code.co_code, code.co_names, *map(_describe_code, code.co_consts)])
    return repr(sorted(map(repr, code)) if isinstance(code, frozenset) else code)
