"""Builds command-line options from dataclasses, spelled as Kaldi spells them."""

import argparse
import re
import typing
from collections.abc import Sequence
from functools import cached_property
from typing import Any, Literal, NoReturn

from asrbatch.errors import UsageError
from asrbatch.options import declared, describe_default, flag, refuse_unknown


class _Formatter(argparse.HelpFormatter):
    def _fill_text(self, text: str, width: int, indent: str) -> str:
        """Wrap each paragraph, except an indented one: it is an example."""
        fill = super()._fill_text
        paragraphs = text.strip("\n").split("\n\n")
        return "\n\n".join(p if p.startswith(" ") else fill(p, width, indent) for p in paragraphs)

    def _format_args(self, action: argparse.Action, default_metavar: str) -> str:
        return "" if action.metavar == "" else super()._format_args(action, default_metavar)


class _Extend(argparse.Action):
    """For a list that is given twice, as in --text-rule lower --text-rule no-punctuation."""

    def __call__(self, parser: Any, namespace: Any, value: Any, option_string: Any = None) -> None:
        earlier = getattr(namespace, self.dest, None)
        setattr(namespace, self.dest, f"{earlier},{value}" if earlier else value)


class Parser(argparse.ArgumentParser):
    def __init__(self, **settings: Any) -> None:
        super().__init__(allow_abbrev=False, formatter_class=_Formatter, **settings)

    def error(self, message: str) -> NoReturn:
        message = message.replace("the following arguments are required:", "missing")
        raise UsageError(f"{message}; {self._advice()}")

    def format_help(self) -> str:
        self.usage = self._synopsis
        return super().format_help()

    @cached_property
    def _synopsis(self) -> str:
        words = [
            f"{action.metavar}{'...' * (action.nargs == '+')}"
            for action in self._get_positional_actions()
        ]
        words += ["[options]"] * (len(self._get_optional_actions()) > 1)
        return " ".join([self.prog, *words, *["..."] * bool(self._subparsers)])

    def _advice(self) -> str:
        return f"the form is '{self._synopsis}', and --help says more"

    def add_options(self, title: str, *options_classes: type, omit: str = "") -> None:
        """Add each declared field once. Only options that were typed reach `typed_options`."""
        group = self.add_argument_group(title)
        for options_class in options_classes:
            for name, (kind, field) in declared(options_class).items():
                if name == omit or flag(name) in self._option_string_actions:
                    continue
                text = field.metadata["help"] + describe_default(
                    name, field.default, options_classes
                )
                metavar = field.metadata["metavar"] or _metavar(kind)
                settings: dict[str, Any] = {"nargs": "?", "const": "true"} if kind is bool else {}
                if metavar.endswith(",..."):
                    settings["action"] = _Extend
                group.add_argument(
                    flag(name),
                    dest=f"option:{name}",
                    default=argparse.SUPPRESS,
                    metavar="" if field.default is False else metavar,
                    help=text.replace("%", "%%"),
                    **settings,
                )

    def add_storage_options(self) -> None:
        """To this command, or to each of its actions."""
        for action in self._actions:
            if isinstance(action, argparse._SubParsersAction):
                for parser in action.choices.values():
                    parser.add_storage_options()
                return
        self.add_argument(
            "--storage-options",
            action="append",
            metavar="OPTIONS",
            help="for URLs: NAME=VALUE pairs such as anon=true, JSON, or a JSON or YAML file",
        )

    def parse(self, argv: Sequence[str]) -> argparse.Namespace:
        self.usage = self._synopsis  # now, since mixed parsing changes the actions for a while
        chosen = self._chosen(argv)
        argv = chosen._respell(argv)
        # Mixing options with paths loses the "--" that lets a name start with a dash.
        in_order = self._subparsers or "--" in argv
        parse = self.parse_known_args if in_order else self.parse_known_intermixed_args
        arguments, unknown = parse(argv)
        if unknown:
            chosen._refuse_options(unknown)
            chosen.error(f"too many arguments: {' '.join(unknown)}")
        return arguments

    def _chosen(self, argv: Sequence[str]) -> "Parser":
        """The parser of the action that `argv` starts with, if this one has actions."""
        for action in self._actions:
            if isinstance(action, argparse._SubParsersAction) and argv:
                return action.choices.get(argv[0], self)
        return self

    def _refuse_options(self, words: Sequence[str]) -> None:
        typed = [word.partition("=")[0] for word in words if re.match("--?[a-zA-Z]", word)]
        known = [name[2:] for name in self._option_string_actions if name.startswith("--")]
        refuse_unknown(typed, known, self._advice())

    def _respell(self, argv: Sequence[str]) -> list[str]:
        """As in Kaldi, ignore case and take _ for -. Add =true to a switch that has no value."""
        options = self._option_string_actions
        switches = {name for name, action in options.items() if action.const == "true"}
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
