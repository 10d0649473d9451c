"""Declares an option once, as a dataclass field, for Python and the command line alike."""

import dataclasses
import difflib
import math
import numbers
import types
import typing
from collections.abc import Callable, Iterable
from functools import cache
from typing import Any, Literal

from asrbatch.errors import UsageError

_BOOLEANS = {"true": True, "t": True, "1": True, "false": False, "f": False, "0": False}
_type_hints: Callable[[type], dict[str, Any]] = cache(typing.get_type_hints)
# Our options, and what the users of other tools type for them.
_OTHER_NAMES = {
    "--splice": ("--left-context", "--right-context"),
    "--workers": ("-j", "--nj", "--jobs", "--n-jobs", "--num-jobs", "--threads", "--num-threads"),
    "--cluster": ("--cmd",),
    "--config": ("--mfcc-config", "--fbank-config"),
    "--sample-frequency": ("--sample-rate", "--sampling-rate", "--sr", "--fs"),
    "--num-mel-bins": ("--n-mels", "--num-filters", "--feature-size"),
    "--fft-length": ("--n-fft", "--fft-size"),
    "--frame-length": ("--win-length",),
    "--frame-shift": ("--hop-length",),
    "--num-ceps": ("--n-mfcc",),
    "--overwrite": ("-f", "--force"),
    "--tokenizer": ("--algorithm", "--model-type"),
    "--algorithm": ("--tokenizer", "--model-type"),
}


def option(default: Any, help: str, metavar: str | None = None) -> Any:
    return dataclasses.field(default=default, metadata={"help": help, "metavar": metavar})


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def spell(value: Any) -> str:
    """A value as one would type it on the command line."""
    if isinstance(value, tuple | list):
        return ",".join(map(spell, value)) or "none"
    if isinstance(value, bool) or value is None:
        return str(value).lower()
    return f"{value:.10g}" if isinstance(value, float) else str(value)


def describe_default(
    name: str, default: Any, options_classes: Iterable[Any], show: Callable[[Any], str] = spell
) -> str:
    """The end of an option's help, which names the front ends that have another default."""
    if default in (None, ()) or default is False:
        return ""
    others: dict[str, list[str]] = {}
    for owner in options_classes:
        if getattr(owner, name, default) != default:
            others.setdefault(show(getattr(owner, name)), []).append(owner.kind)
    exceptions = "".join(f"; {value} for {', '.join(kinds)}" for value, kinds in others.items())
    return f" (default: {show(default)}{exceptions})"


def declared(options_class: type) -> dict[str, tuple[Any, dataclasses.Field]]:
    """Name to (type, field) for each field made by `option`."""
    hints = _type_hints(options_class)
    fields = dataclasses.fields(options_class)
    return {field.name: (hints[field.name], field) for field in fields if "help" in field.metadata}


def convert(name: str, kind: Any, value: Any) -> Any:
    """Bring typed text or a Python value to the type `kind`, or say why it does not fit."""
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin in (typing.Union, types.UnionType):
        return None if value is None else convert(name, arguments[0], value)
    if origin is tuple:
        if isinstance(value, str):
            value = [item.strip() for item in value.split(",") if item.strip()]
        items = value if isinstance(value, Iterable) else [value]
        return tuple(convert(name, arguments[0], item) for item in items)
    try:
        if origin is Literal:
            return {choice: choice for choice in arguments}[str(value).lower()]
        if kind is bool:
            return _BOOLEANS[str(value).lower()]
        if kind is int and not isinstance(value, str | numbers.Integral):
            raise ValueError
        if kind is float and not math.isfinite(float(value)):
            raise ValueError
        return kind(value) if kind in (int, float, str) else value
    except (KeyError, TypeError, ValueError):
        wanted = {bool: "true or false", int: "a whole number", float: "a number"}.get(kind)
        wanted = wanted or "one of " + ", ".join(arguments)
        raise UsageError(f"{flag(name)} takes {wanted}, not {value!r}") from None


def convert_fields(options: Any) -> None:
    """For `__post_init__`: convert each declared field of a frozen dataclass in place."""
    for name, (kind, _) in declared(type(options)).items():
        object.__setattr__(options, name, convert(name, kind, getattr(options, name)))


def take(options_class: type, values: dict[str, Any]) -> dict[str, Any]:
    """Remove from `values`, and return, those that `options_class` declares."""
    return {name: values.pop(name) for name in declared(options_class) if name in values}


def refuse_unknown(
    names: Iterable[str], known: Iterable[str], otherwise: str = "see the command's --help"
) -> None:
    """Names are Python's, or flags as typed."""
    for name in names:
        typed = name if name.startswith("-") else flag(name)
        bare = [flag(ours)[2:] for ours in known]
        meant = [ours for ours in bare if typed in _OTHER_NAMES.get(flag(ours), ())]
        meant += difflib.get_close_matches(typed.lstrip("-"), bare, cutoff=0.7)
        hint = f"did you mean --{meant[0]}?" if meant else otherwise
        raise UsageError(f"there is no option {typed}; {hint}")
