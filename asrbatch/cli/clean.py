"""Drop earlier generations of an OUT, and the parts that nothing names any more.

A program that opened the OUT before its last update must open it again.
"""

from argparse import Namespace

from asrbatch.cli.arguments import Parser


def add_arguments(parser: Parser) -> None:
    parser.add_argument("out", metavar="OUT")


def execute(arguments: Namespace) -> int:
    from asrbatch.store.clean import clean
    from asrbatch.store.summary import counted, size

    parts, generations, freed = clean(arguments.out)
    print(
        f"removed {counted(parts, 'part')} and {counted(generations, 'generation')}, {size(freed)}"
    )
    return 0
