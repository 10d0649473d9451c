"""Draw one utterance's waveform, spectrogram, log-mel, MFCC and normalised splice."""

import argparse
import sys

from asrbatch.cli.arguments import Parser


def add_arguments(parser: Parser) -> None:
    parser.add_argument("out", metavar="OUT", help="what 'asrbatch run' made")
    parser.add_argument(
        "id", metavar="UTTERANCE", help="an id from OUT/utterances.parquet; often its file's stem"
    )
    parser.add_argument("image", metavar="IMAGE", help="a .png, .svg, .pdf, .jpg or .webp to write")
    parser.add_argument("--start", metavar="SECONDS", help="where to begin (default: 0)")
    parser.add_argument("--end", metavar="SECONDS", help="where to stop (default: 30 s later)")
    parser.add_argument("--audio", metavar="FILE", help="its recording, if that has moved")


def execute(arguments: argparse.Namespace) -> int:
    from asrbatch.reading import dataset
    from asrbatch.report.plot import plot_utterance

    settings = {name: getattr(arguments, name) for name in ("start", "end", "audio")}
    data = dataset.open(arguments.out, check_like=False)  # a plot does not use the tokenizer
    picture = plot_utterance(data, arguments.id, arguments.image, **settings)
    for note in picture.notes:
        print(note, file=sys.stderr)
    return 0
