"""The `asrbatch` command: arguments in, one call down."""

import difflib
import gc
import io
import logging
import sys
from collections.abc import Sequence
from importlib import import_module

from asrbatch import __version__
from asrbatch.cli.arguments import Parser
from asrbatch.errors import AsrbatchError, UsageError, keeping_flags, redact, refuse_windows
from asrbatch.startup import trim_start_up

# Each is a module here with `add_arguments(parser)` and `execute(arguments) -> exit status`.
COMMANDS = {
    "run": "turn a corpus into features, statistics, a transform and a tokenizer",
    "info": "describe an OUT, a tokenizer or an nnet1 file",
    "verify": "check every checksum, the index and the statistics of an OUT",
    "clean": "free the space that updates and killed runs left in an OUT",
    "plot": "draw one utterance, from its waveform to its normalised splice",
    "report": "write a page on the corpus, and on utterances likely to be wrong",
    "export": "write an OUT as Kaldi, Lhotse, WeNet or FunASR files",
    "nnet": "make, join and apply nnet1 feature transforms",
    "tokenizer": "train a tokenizer on text alone; encode and decode",
}
INTERRUPTED = 130
BROKEN_PIPE = 141


def _choose_command(word: str) -> str:
    parser = Parser(
        prog="asrbatch",
        description="Prepare speech corpora for training recognisers.",
        epilog="Start with: asrbatch run CORPUS OUT. Each command has its own --help.",
    )
    if word not in COMMANDS and not word.startswith("-"):
        close = difflib.get_close_matches(word.lower(), COMMANDS)
        hint = f"did you mean {close[0]}?" if close else "start with 'asrbatch run CORPUS OUT'"
        raise UsageError(f"there is no command {word!r}; {hint} ('asrbatch --help' lists them)")
    parser.add_argument("--version", action="version", version=f"asrbatch {__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        commands.add_parser(name, help=summary, add_help=False)
    return parser.parse_args([word]).command


def _dispatch(argv: Sequence[str]) -> int:
    refuse_windows()
    if argv and argv[0] == "help":
        argv = [*argv[1:], "--help"]
    if not argv:
        raise UsageError("missing COMMAND; start with 'asrbatch run CORPUS OUT', or see --help")
    name = _choose_command(argv[0])
    module = import_module(f"asrbatch.cli.{name}")
    command = Parser(prog=f"asrbatch {name}", description=module.__doc__)
    module.add_arguments(command)
    command.add_storage_options()
    arguments = command.parse(argv[1:])
    from asrbatch.calls import one_call

    given, quiet = vars(arguments).pop("storage_options"), getattr(arguments, "option:quiet", "")
    with one_call(given, vars(arguments).values(), quiet == "true"):
        return module.execute(arguments)


@keeping_flags()
def main(argv: Sequence[str]) -> int:
    try:
        return _dispatch(argv)
    except BrokenPipeError:
        sys.stdout = None  # or Python reports the closed pipe again at exit
        return BROKEN_PIPE
    except AsrbatchError as error:
        print(f"asrbatch: {error}", file=sys.stderr)
        return error.exit_status
    except OSError as error:
        cause = f"{error.filename}: {error.strerror}; check the path and its permissions"
        unnamed = f"{error.strerror or error}; fix that, then run the same command again"
        print(f"asrbatch: {redact(cause if error.filename else unnamed)}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("asrbatch: interrupted; the same command resumes it", file=sys.stderr)
        return INTERRUPTED


def console() -> int:
    """`main`, for a process that does nothing else."""
    trim_start_up()
    # The command reports a fault in one line. Libraries would add tracebacks, even at exit.
    logging.disable()
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.errors == "strict":
        sys.stdout.reconfigure(errors="backslashreplace")  # as stderr has it
    status = main(sys.argv[1:])
    gc.freeze()  # or Python walks every object once more on its way out
    return status
