"""Builds command-line options from dataclasses, spelled as Kaldi spells them."""

import argparse
import typing
from collections.abc import Sequence
from typing import Any, Literal, NoReturn

from asrbatch.errors import UsageError
from asrbatch.options import declared, flag, refuse_unknown, spell


class Parser(argparse.ArgumentParser):
    def __init__(self, **settings: Any) -> None:
        super().__init__(allow_abbrev=False, **settings)

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}; see '{self.prog} --help'")

    def add_options(self, title: str, *options_classes: type, omit: str = "") -> None:
        """Add each declared field once. Only options that were typed reach `typed_options`."""
        group = self.add_argument_group(title)
        for options_class in options_classes:
            for name, (kind, field) in declared(options_class).items():
                if name == omit or flag(name) in self._option_string_actions:
                    continue
                text = field.metadata["help"]
                if field.default not in (None, ()):
                    text += f" (default: {spell(field.default)})"
                switch: dict[str, Any] = {"nargs": "?", "const": "true"} if kind is bool else {}
                group.add_argument(
                    flag(name),
                    dest=f"option:{name}",
                    default=argparse.SUPPRESS,
                    metavar=field.metadata["metavar"] or _metavar(kind),
                    help=text.replace("%", "%%"),
                    **switch,
                )

    def parse(self, argv: Sequence[str]) -> argparse.Namespace:
        argv = self._respell(argv)
        # Mixing options with paths loses the "--" that lets a name start with a dash.
        in_order = self._subparsers or "--" in argv
        parse = self.parse_known_args if in_order else self.parse_known_intermixed_args
        arguments, unknown = parse(argv)
        names = [word[2:].partition("=")[0] for word in unknown if word.startswith("--")]
        refuse_unknown(names, [name.lstrip("-") for name in self._options()])
        if unknown:
            self.error(f"too many arguments: {' '.join(unknown)}")
        return arguments

    def _options(self) -> dict[str, argparse.Action]:
        options = dict(self._option_string_actions)
        for action in self._actions:
            if isinstance(action, argparse._SubParsersAction):
                for parser in action.choices.values():
                    options |= parser._options()
        return options

    def _respell(self, argv: Sequence[str]) -> list[str]:
        """Kaldi's names ignore case and take _ for -; a bare switch never swallows a path."""
        switches = {name for name, action in self._options().items() if action.const == "true"}
        words = list(argv)
        for position, word in enumerate(words):
            if word == "--":
                break
            if word.startswith("--"):
                name, equals, value = word.partition("=")
                name = name.lower().replace("_", "-")
                following = "".join(words[position + 1 : position + 2]).lower()
                if name in switches and not equals and following not in ("true", "false"):
                    equals, value = "=", "true"
                words[position] = name + equals + value
        return words


def _metavar(kind: Any) -> str:
    if typing.get_origin(kind) is Literal:
        return "|".join(typing.get_args(kind))
    if typing.get_args(kind):
        return _metavar(typing.get_args(kind)[0])
    return {bool: "true|false", int: "N", float: "X"}.get(kind, "TEXT")


def typed_options(arguments: argparse.Namespace) -> dict[str, Any]:
    """The options that the user typed, as keyword arguments for the Python interface."""
    pairs = vars(arguments).items()
    return {key.removeprefix("option:"): value for key, value in pairs if key.startswith("option:")}
