"""Free the space that updates and killed runs left in an OUT. Its current data stays.

Small or mostly dead parts are merged, without decoding. A program that opened the OUT before its
last update must open it again.
"""

from argparse import Namespace

from asrbatch.cli.arguments import Parser


def add_arguments(parser: Parser) -> None:
    parser.add_argument("out", metavar="OUT", help="what 'asrbatch run' made")


def execute(arguments: Namespace) -> int:
    from asrbatch.phrases import counted, size
    from asrbatch.store.clean import clean

    parts, generations, freed = clean(arguments.out)
    print(
        f"removed {counted(parts, 'part')} and {counted(generations, 'generation')}, {size(freed)}"
    )
    return 0
