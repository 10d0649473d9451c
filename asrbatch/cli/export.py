"""Write a finished OUT as another toolkit's files. Running it again replaces the export.

  asrbatch export train kaldi data/train

Kaldi takes any OUT. For another target, make the OUT with 'asrbatch run --preset TARGET'.
"""

import argparse
import sys

from asrbatch.cli.arguments import Parser, typed_options
from asrbatch.errors import redact
from asrbatch.execution.options import WorkerOptions
from asrbatch.exports.options import TARGETS, ExportOptions


def add_arguments(parser: Parser) -> None:
    parser.add_argument("out", metavar="OUT", help="what 'asrbatch run' made")
    targets = "; ".join(f"{name}: {what}" for name, what in TARGETS.items())
    parser.add_argument("target", metavar="TARGET", help=targets)
    parser.add_argument("dest", metavar="DEST", help="the folder to write to")
    parser.add_options("settings", ExportOptions)
    parser.add_options("workers", WorkerOptions)


def execute(arguments: argparse.Namespace) -> int:
    from asrbatch.exports.api import export

    done = export(arguments.out, arguments.target, arguments.dest, **typed_options(arguments))
    summary = f"Exported to {done.dest}: {', '.join(sorted(done.files))}"
    print(redact("\n".join([summary, *done.notes])), file=sys.stderr)
    return 0
