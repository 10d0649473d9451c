"""Turn speech corpora into features, CMVN statistics, an nnet1 transform and a tokenizer.

  asrbatch run english/ korean/ train --preset wenet --vocab-size 5000
  asrbatch run held-out/ dev --like train

The same command resumes or updates OUT. Exit status: 0 done, 1 failed, 2 wrong usage, 3 finished
with utterances skipped.
"""

import os
import re
import shlex
import sys
from argparse import SUPPRESS, Namespace

from asrbatch.cli.arguments import Parser, typed_options
from asrbatch.errors import UsageError, redact
from asrbatch.features.config import ALWAYS_ALLOWED
from asrbatch.options import flag
from asrbatch.public.options import RUN

FINISHED_WITH_SKIPS = 3


def add_arguments(parser: Parser) -> None:
    parser.add_argument(
        "corpus",
        nargs="+",
        metavar="CORPUS",
        help="a folder of audio, a Kaldi directory, a manifest or a table; a path or a URL",
    )
    parser.add_argument("out", metavar="OUT", help="a new folder or URL, or an earlier run's")
    for title, options_classes in RUN.items():
        parser.add_options(title, *options_classes, omit="algorithm")  # --tokenizer chooses it
    for name in ALWAYS_ALLOWED:
        parser.add_argument(flag(name), nargs="?", const="true", help=SUPPRESS)


def execute(arguments: Namespace) -> int:
    from asrbatch.phrases import table
    from asrbatch.pipeline.api import excess_skips, run_job
    from asrbatch.pipeline.job import make_job

    _refuse_misplaced(arguments.corpus, arguments.out)
    corpus = arguments.corpus[0] if len(arguments.corpus) == 1 else arguments.corpus
    job = make_job(corpus, arguments.out, typed_options(arguments))
    if job.options.dry_run:
        from asrbatch.pipeline.estimate import estimate

        print(estimate(job))
        return 0
    if excess := excess_skips(job.options, run_job(job, eager=True)):
        print(f"asrbatch: {excess}", file=sys.stderr)
        return FINISHED_WITH_SKIPS
    if not job.options.quiet:
        out = redact(arguments.out)
        steps = f"asrbatch report {shlex.quote(out)}, or in Python: asrbatch.open({out!r})"
        print(table([("next", steps)]), file=sys.stderr)
    return 0


def _refuse_misplaced(corpora: list[str], out: str) -> None:
    """Catch a stray word, like the 1.1 of --speed 0.9 1.1, which turns OUT into a corpus."""
    from asrbatch.corpus.suffixes import AUDIO_SUFFIXES
    from asrbatch.store import layout

    order = (
        f"Each name before the last ({out}) is a CORPUS, and an option's values "
        "are joined by commas, as in --speed 0.9,1.1"
    )
    for name in corpora:
        # URLs, Kaldi's specifiers and patterns are not paths, and missing audio is only a skip.
        if re.search(r"[:*?[]", name) or name.lower().endswith(AUDIO_SUFFIXES):
            continue
        path = os.path.expanduser(name)
        if os.path.exists(os.path.join(path, layout.ROOT)):
            raise UsageError(f"{name} is an OUT, not a corpus; put it last, or in --like. {order}")
        if len(corpora) > 1 and not os.path.lexists(path):
            raise UsageError(f"{name} does not exist; check the path. {order}")
