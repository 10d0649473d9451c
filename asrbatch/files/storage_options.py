"""The user's fsspec options, and which of them apply to a URL.

They are looked up by URL, so that any thread finds them, and they last only as long as the call
or the dataset that they were given to. Their pickles hold no secrets.
"""

import itertools
import json
import os
import re
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import partial
from typing import Any

from asrbatch.errors import UsageError, redact
from asrbatch.files.urls import last_link

Options = dict[str, Any]
ByPrefix = dict[str, Options]  # a prefix is a URL, a bare `s3://`, or empty for any store

_ALIASES = {"s3a": "s3", "gcs": "gs", "abfs": "az", "abfss": "az"}
_PROTOCOLS = {*_ALIASES, *_ALIASES.values(), "http", "https", "hf", "sftp", "ftp", "smb"}
_WEB = ("http://", "https://")
_SECRET_NAME = re.compile(
    r"(?i)secret|token|pass|pwd|cred|auth|cookie|header|params|username|connection_string"
    r"|key(?!id$|enabled$|_filename$)"
)
_SIGN_IN_METHODS = ("anon", "cloud", "cache", "google_default")  # gcsfs takes these as `token`
_FORMS = "NAME=VALUE pairs, a JSON object, or a JSON or YAML file"

_numbers = itertools.count()
_calls: dict[int, ByPrefix] = {}
_kept: dict[int, ByPrefix] = {}
_own_call: ContextVar[ByPrefix | None] = ContextVar("own_call", default=None)


def options_for(url: str) -> Options:
    """A prefix outranks a bare protocol, a call a dataset, and then the longest and the newest."""
    if not _calls and not _kept:
        return {}
    url = _normal(url)
    found = [
        ((prefix[-3:] not in ("", "://"), scopes is _calls, len(prefix), number), options)
        for scopes in (_calls, _kept)
        for number, scope in scopes.copy().items()
        for prefix, options in scope.items()
        if url.startswith(prefix) and (prefix or not url.startswith(_WEB))
    ]
    return max(found)[1] if found else {}


def in_force() -> ByPrefix:
    """All that applies now, with its secrets: only for a private pipe to a process of ours."""
    scopes = [*_kept.copy().values(), *_calls.copy().values()]
    return {prefix: options for scope in scopes for prefix, options in scope.items()}


@contextmanager
def applying(scope: ByPrefix) -> Iterator[None]:
    _calls[number := next(_numbers)] = scope
    token = _own_call.set(scope)
    try:
        yield
    finally:
        _own_call.reset(token)
        del _calls[number]


def carrying(scope: ByPrefix, function: Callable) -> Callable:
    """`function`, for another process, where `scope` is to apply while it runs."""
    return partial(_call_with, scope, function) if any(scope.values()) else function


def _call_with(scope: ByPrefix, function: Callable, *arguments: Any) -> Any:
    with applying(scope):
        return function(*arguments)


class KeptOptions:
    """Keeps the options that `location` has now, for as long as this object lives.

    `of_call` is all that this thread's call was given, for `applying` to other places later.
    """

    def __init__(
        self, location: str, options: Options | None = None, of_call: ByPrefix | None = None
    ) -> None:
        self._location = location
        self.of_call = (_own_call.get() or {}) if of_call is None else of_call
        self._options = options_for(location) if options is None else options
        if "://" in location:
            _kept[number := next(_numbers)] = {_normal(location): self._options}
            weakref.finalize(self, _kept.pop, number)

    def __reduce__(self) -> tuple[Any, ...]:
        from multiprocessing.context import get_spawning_popen

        # A DataLoader's worker is started through a private pipe. Any other pickle may travel.
        sent: Callable[[Options], Options] = dict if get_spawning_popen() else public
        of_call = {prefix: sent(options) for prefix, options in self.of_call.items()}
        return _receive, (self._location, sent(self._options), of_call)


def _receive(location: str, options: Options, of_call: ByPrefix) -> KeptOptions:
    """Where the options are known already, they may have their secrets."""
    known = options_for(location)
    return KeptOptions(location, known if public(known) == options else options, of_call)


def public(options: Mapping[str, Any]) -> Options:
    """Without keys, tokens and objects such as sessions, which may hold them."""
    kept: Options = {}
    for name, value in options.items():
        harmless = isinstance(value, bool) or (name == "token" and value in _SIGN_IN_METHODS)
        if _SECRET_NAME.search(name) and not harmless:
            continue
        if isinstance(value, Mapping):
            kept[name] = public(value)
        elif isinstance(value, str):
            kept[name] = redact(value)
        elif isinstance(value, int | float | None):
            kept[name] = value
    return kept


def hide_secrets(text: str, url: str) -> str:
    """`text` without what a client has repeated of the secrets in the options for `url`."""

    def strings(value: Any) -> set[str]:
        if isinstance(value, Mapping):
            return set().union(*map(strings, value.values()))
        return {value} if isinstance(value, str) and len(value) > 3 else set()

    options = options_for(url)
    for secret in sorted(strings(options) - strings(public(options)), key=len, reverse=True):
        text = text.replace(secret, "***")
    return text


def shareable() -> ByPrefix:
    """All that applies now, as it may pass through a scheduler."""
    return {prefix: public(options) for prefix, options in in_force().items()}


def by_prefix(given: Any, locations: Iterable[str]) -> ByPrefix:
    """What the user gave to a call that names `locations`.

    Options under a URL or a protocol are for that alone. The others are for the kinds of store
    that the call names, or for any if it names none.
    """
    given = parse(given)
    urls = [_normal(location) for location in locations if "://" in location]
    scope: ByPrefix = {}
    for name in [name for name in given if "://" in name or name in _PROTOCOLS]:
        if not isinstance(options := given.pop(name), Mapping):
            raise UsageError(f"--storage-options takes a table of options under {name}")
        scope[_normal(name if "://" in name else f"{name}://")] = dict(options)
    if given:
        stores = [url.partition("://")[0] + "://" for url in urls if not url.startswith(_WEB)]
        hosts = ["/".join(url.split("/")[:3]) + "/" for url in urls]  # a header is for one host
        scope = dict.fromkeys(stores or hosts or [""], given) | scope
    # Each named place is pinned, so that no other call's or dataset's options reach it.
    for url in urls:
        fitting = [p for p in scope if url.startswith(p) and (p or not url.startswith(_WEB))]
        scope[url] = scope[max(fitting, key=len)] if fitting else {}
    return scope


def parse(given: Any) -> Options:
    """No message repeats the text, which may hold secrets."""
    if isinstance(given, list):
        return {name: value for each in given for name, value in parse(each).items()}
    if isinstance(given, str | os.PathLike):
        import yaml

        text = os.fspath(given).strip()
        try:
            if os.path.isfile(path := os.path.expanduser(text)):
                with open(path, "rb") as file:
                    given = yaml.safe_load(file.read().expandtabs())
            elif text.startswith("{"):
                given = yaml.safe_load(text.expandtabs())
            else:
                given = dict(map(_pair, re.split(r",\s*(?=[\w-]+\s*=)", text)))
        except (yaml.YAMLError, ValueError):
            raise UsageError(f"--storage-options takes {_FORMS} that exists") from None
    if given is not None and not (
        isinstance(given, Mapping) and all(isinstance(name, str) for name in given)
    ):
        raise UsageError(f"--storage-options takes a dict, {_FORMS}")
    return dict(given or {})


def _pair(text: str) -> tuple[str, Any]:
    name, value = map(str.strip, text.split("=", 1))
    if not re.fullmatch(r"[\w-]+", name):
        raise ValueError
    if value.lower() in ("true", "false") or not _SECRET_NAME.search(name):
        with suppress(ValueError):
            return name.replace("-", "_"), json.loads(value.lower() if value.isalpha() else value)
    return name.replace("-", "_"), value


def _normal(url: str) -> str:
    """With one name for each protocol, and a closing slash, so that `a` is no prefix of `ab`."""
    protocol, _, rest = last_link(url).partition("://")
    rest = rest.rstrip("/")
    return f"{_ALIASES.get(protocol, protocol)}://{rest}{'/' * bool(rest)}"
