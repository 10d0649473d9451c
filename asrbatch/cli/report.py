"""Write OUT/report.html: one offline page on the corpus, and the utterances likely to be wrong."""

import argparse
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
    from asrbatch.report.page import write_report

    page = write_report(arguments.out, arguments.page, suspects=arguments.suspects)
    print(
        redact(f"Wrote {' and '.join(filter(None, [page, arguments.suspects]))}"), file=sys.stderr
    )
    return 0
