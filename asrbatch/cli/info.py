"""Describe an OUT (also while it runs), a tokenizer, or an nnet1 file."""

from argparse import Namespace

from asrbatch import files
from asrbatch.cli.arguments import Parser
from asrbatch.errors import UsageError, redact

_NO_TRANSFORMS = (".parquet", ".html", ".json", ".jsonl", ".tsv", ".csv", ".wav", ".flac", ".mp3")


def add_arguments(parser: Parser) -> None:
    parser.add_argument(
        "path", metavar="PATH", help="such as OUT, OUT/tokenizer or OUT/final.feature_transform"
    )


def execute(arguments: Namespace) -> int:
    print(redact(_describe(files.resolve(arguments.path))))
    return 0


def _describe(path: str) -> str:
    from asrbatch.pipeline.tokens.sources import names_tokenizer, open_tokenizer

    if names_tokenizer(path):
        return open_tokenizer(path).describe()
    if files.is_file(path):
        from asrbatch.cli.nnet import load

        if path.endswith(_NO_TRANSFORMS):
            raise UsageError(f"{path} is not an nnet1 file; give an OUT or a tokenizer's folder")
        return load(path).info()
    from asrbatch.store.summary import describe_out

    return describe_out(path)
