"""Describe an OUT (also while it runs), a tokenizer's folder, or an nnet1 file."""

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
    folder, _, name = path.rpartition("/")
    if name in ("tokenizer.json", "tokenizer.model", "tokens.txt", "merges.txt", "info.json"):
        path = folder
    if files.exists(files.join(path, "tokenizer.json")):
        from asrbatch.pipeline.tokens.folder import open_tokenizer

        return open_tokenizer(path).describe()
    if files.exists(path) and not files.is_folder(path):
        from asrbatch.cli.nnet import load

        if name.endswith(_NO_TRANSFORMS):
            raise UsageError(f"{path} is not an nnet1 file; give an OUT or a tokenizer's folder")
        return load(path).info()
    from asrbatch.store.summary import describe_out

    return describe_out(path)
