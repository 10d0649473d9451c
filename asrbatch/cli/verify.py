"""Read all of an OUT back, checking every checksum, the index and the statistics.

To fix a damaged OUT, add --forget-damaged, and then repeat its 'asrbatch run'.
"""

from argparse import Namespace

from asrbatch.cli.arguments import Parser, typed_options
from asrbatch.errors import DamagedStore, redact
from asrbatch.execution.options import WorkerOptions
from asrbatch.pipeline.options import LikeOptions


def add_arguments(parser: Parser) -> None:
    parser.add_argument("out", metavar="OUT", help="what 'asrbatch run' made")
    parser.add_argument(
        "--forget-damaged",
        action="store_true",
        help="have the next run compute damaged parts again",
    )
    parser.add_options("a set made with --like", LikeOptions)
    parser.add_options("workers", WorkerOptions)


def execute(arguments: Namespace) -> int:
    from asrbatch.pipeline.verify import verify

    out, forget = arguments.out, arguments.forget_damaged
    problems = verify(out, forget_damaged=forget, **typed_options(arguments))
    print("\n".join(problems) or redact(f"{out} is whole"))
    if problems:
        first = "" if forget else f"'asrbatch verify --forget-damaged {out}' and then "
        raise DamagedStore(f"{out} is damaged; to fix it, run {first}its 'asrbatch run' again")
    return 0
