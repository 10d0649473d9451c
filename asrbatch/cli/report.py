"""Write OUT/report.html: one offline page on the corpus, and the utterances likely to be wrong."""

import argparse
import csv
import io
import sys

from asrbatch.cli.arguments import Parser
from asrbatch.errors import redact


def add_arguments(parser: Parser) -> None:
    parser.add_argument("out", metavar="OUT", help="what 'asrbatch run' made")
    parser.add_argument("--page", metavar="FILE", help="write here instead of OUT/report.html")
    parser.add_argument(
        "--suspects", metavar="FILE", help="also save all suspects, as a list for run --exclude"
    )


def execute(arguments: argparse.Namespace) -> int:
    from asrbatch import files
    from asrbatch.phrases import counted
    from asrbatch.report.page import write_report

    page = write_report(arguments.out, arguments.page, suspects=arguments.suspects)
    told = f"Wrote {page}"
    if arguments.suspects:
        rows = csv.DictReader(
            io.StringIO(files.read(files.resolve(arguments.suspects)).decode()), dialect="excel-tab"
        )
        count = counted(len({row["id"] for row in rows}), "suspect")
        told += f", and {count} to {arguments.suspects}"
    print(redact(told), file=sys.stderr)
    return 0
