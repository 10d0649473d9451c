"""Train a tokenizer on text alone, or encode and decode with one.

  asrbatch tokenizer train text.txt bpe --vocab-size 5000
  asrbatch tokenizer encode bpe --ids < text.txt

Each action has its own --help.
"""

import argparse
import codecs
import re
import sys
from collections.abc import Iterator

from asrbatch.cli.arguments import Parser, typed_options
from asrbatch.errors import AsrbatchError, UsageError
from asrbatch.execution import WorkerOptions
from asrbatch.tokenizer.codec import Tokenizer
from asrbatch.tokenizer.line_encoding import encode_lines
from asrbatch.tokenizer.options import TokenizerOptions

_READ_BYTES = 1 << 20
_SPACE = re.compile(r"\s")


def add_arguments(parser: Parser) -> None:
    actions = parser.add_subparsers(dest="action", metavar="ACTION", required=True)
    summary = "learn a vocabulary from text files and write it to a folder"
    train = actions.add_parser("train", help=summary, description=summary)
    train.add_argument(
        "texts",
        nargs="+",
        metavar="TEXT",
        help="a file (plain, .gz, .bz2, .xz or .zst), a folder of them, a URL, or - for stdin",
    )
    train.add_argument("folder", metavar="DIR", help="where the tokenizer's files go")
    train.add_argument(
        "--encoding", default="utf-8", metavar="NAME", help="of the text (default: utf-8)"
    )
    train.add_options("tokenizer", TokenizerOptions)
    train.add_options("workers", WorkerOptions)
    for name, summary in (
        ("encode", "turn each line of standard input into tokens"),
        ("decode", "turn each line of tokens on standard input back into text"),
    ):
        action = actions.add_parser(name, help=summary, description=summary)
        action.add_argument(
            "folder", metavar="DIR", help="an OUT, or a tokenizer as --tokenizer takes it"
        )
        action.add_argument("--ids", action="store_true", help="tokens as numbers")


def execute(arguments: argparse.Namespace) -> int:
    if arguments.action == "train":
        from asrbatch.pipeline.tokens.api import train_tokenizer

        tokenizer = train_tokenizer(
            ["/dev/stdin" if text == "-" else text for text in arguments.texts],
            arguments.folder,
            encoding=arguments.encoding,
            **typed_options(arguments),
        )
        print(tokenizer.describe(), file=sys.stderr)
        return 0
    from asrbatch.pipeline.tokens.sources import open_tokenizer

    tokenizer = open_tokenizer(arguments.folder)
    size = len(tokenizer)
    names = list(map(str, range(size))) if arguments.ids else tokenizer.tokens
    if spaced := next((name for name in names if _SPACE.search(name)), None):
        raise UsageError(f"the token {spaced!r} holds white space, which parts tokens; add --ids")
    if arguments.action == "encode":
        blocks = encode_lines(tokenizer, names, (block for _, block in _read_lines()))
    else:
        blocks = _decode(tokenizer, names)
    for block in blocks:
        sys.stdout.buffer.write(block)
        sys.stdout.buffer.flush()
    return 0


def _decode(tokenizer: Tokenizer, names: list[str]) -> Iterator[bytes]:
    ids = {name: number for number, name in enumerate(names)}
    for first, block in _read_lines():
        texts = []
        for number, line in enumerate(block.decode().split("\n")[:-1], first):
            try:
                texts.append(tokenizer.decode([ids[name] for name in line.split()]))
            except KeyError as error:
                raise UsageError(
                    f"standard input, line {number}: {error} is not in this tokenizer; use the "
                    "DIR that encoded it, with --ids for both or neither"
                ) from None
        yield "\n".join([*texts, ""]).encode()


def _read_lines() -> Iterator[tuple[int, bytes]]:
    """Whatever whole lines have arrived, and the number of the first: pipes get prompt answers."""
    from asrbatch.pipeline.tokens.text_files import cut_at

    number = 1
    for block in cut_at(b"\n", iter(lambda: sys.stdin.buffer.read1(_READ_BYTES), b"")):  # type: ignore[union-attr]
        try:
            block.decode()
        except UnicodeDecodeError as error:
            number += block.count(b"\n", 0, error.start)
            raise AsrbatchError(
                f"standard input, line {number}: this is not UTF-8; convert it first, as with "
                "iconv -f cp949 -t utf-8"
            ) from None
        if block := block.removeprefix(codecs.BOM_UTF8) if number == 1 else block:
            yield number, block.removesuffix(b"\n") + b"\n"
            number += block.count(b"\n")
