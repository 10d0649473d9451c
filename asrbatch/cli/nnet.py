"""Make, join and apply Kaldi nnet1 feature transforms: Splice, AddShift and Rescale.

Any file may be a URL, or - for standard input or output.
"""

import argparse
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

from asrbatch.cli.arguments import Parser, typed_options
from asrbatch.errors import AsrbatchError, UsageError
from asrbatch.options import convert_fields, option
from asrbatch.phrases import counted

if TYPE_CHECKING:
    from asrbatch.nnet import Nnet

T = TypeVar("T")

MAX_FILE_BYTES = 32 << 20
_BINARY_HELP = "write Kaldi's binary form; --binary=false writes text"


@dataclass(frozen=True)
class WriteOptions:
    binary: bool = option(True, _BINARY_HELP)

    def __post_init__(self) -> None:
        convert_fields(self)


@dataclass(frozen=True)
class InitOptions(WriteOptions):
    seed: int = option(777, "accepted as Kaldi's scripts pass it; these components are not random")


@dataclass(frozen=True)
class CmvnOptions(WriteOptions):
    binary: bool = option(False, _BINARY_HELP)
    std_dev: float = option(1.0, "the standard deviation of the output")
    var_floor: float = option(1e-10, "the least variance to divide by")
    learn_rate_coef: float = option(0.0, "lets training change the shift and scale, unless 0")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.std_dev <= 0 or self.var_floor < 0:
            raise UsageError("--std-dev must be above 0, and --var-floor at least 0")


@dataclass(frozen=True)
class ForwardOptions(WriteOptions):
    feature_transform: str | None = option(None, "another transform, to apply first", "NNET")
    use_gpu: str = option("no", "accepted as Kaldi's scripts pass it; the CPU is used", "no")


def add_arguments(parser: Parser) -> None:
    actions = parser.add_subparsers(metavar="ACTION", required=True)

    def action(name: str, function: Callable, options: type, **positionals: str) -> None:
        command = actions.add_parser(name, help=function.__doc__, description=function.__doc__)
        command.set_defaults(function=function, options_class=options)
        for key, text in positionals.items():
            several: dict[str, Any] = {"nargs": "+"} if key == "inputs" else {}
            command.add_argument(key, metavar=key.upper(), help=text, **several)
        command.add_options("settings", options)

    written = "the transform to write"
    action(
        "init",
        _init,
        InitOptions,
        proto="such as: <Splice> <InputDim> 13 <OutputDim> 143 <BuildVector> -5:5 </BuildVector>",
        nnet=written,
    )
    action("from-cmvn", _from_cmvn, CmvnOptions, stats="such as OUT/cmvn.stats", nnet=written)
    action("concat", _concat, WriteOptions, inputs="transforms, in order", nnet=written)
    action(
        "forward",
        _forward,
        ForwardOptions,
        nnet="such as OUT/final.feature_transform",
        input="an ark or an scp, or as Kaldi names them: scp:feats.scp, ark:-",
        output="an ark, or as Kaldi names it: ark,t:-, ark,scp:OUT.ark,OUT.scp",
    )


def execute(arguments: argparse.Namespace) -> int:
    arguments.function(arguments, arguments.options_class(**typed_options(arguments)))
    return 0


def load(name: str) -> "Nnet":
    from asrbatch.nnet import Nnet

    return _parse(name, Nnet.from_bytes, "final.feature_transform")


def _parse(name: str, parse: Callable[[bytes], T], usual_name: str) -> T:
    from asrbatch.kaldi_io.tables import open_input

    with open_input(name, usual_name) as file:
        data = file.read(MAX_FILE_BYTES + 1)
    try:
        # Parse what fits first, since the real cause is usually a component or an archive.
        parsed = parse(data)
    except AsrbatchError as error:
        raise AsrbatchError(f"{name}: {error}") from None
    if len(data) > MAX_FILE_BYTES:
        raise AsrbatchError(f"{name} is over {MAX_FILE_BYTES >> 20} MB, too large for a transform")
    return parsed


def _save(nnet: "Nnet", name: str, options: WriteOptions) -> None:
    from asrbatch.files import resolve
    from asrbatch.kaldi_io.tables import open_output
    from asrbatch.store.owned import owning_out

    if name != "-" and (out := owning_out(resolve(name))):
        raise UsageError(
            f"{name} belongs to the OUT {out}, whose own transform must stay; write to another file"
        )
    with open_output(name) as file:
        file.write(nnet.to_bytes(options.binary))


def _join(names: list[str]) -> "Nnet":
    from asrbatch.nnet import Nnet

    components = [component for name in names for component in load(name).components]
    try:
        return Nnet(tuple(components))
    except AsrbatchError as error:
        raise AsrbatchError(f"cannot join {' and '.join(names)}: {error}") from None


def _init(arguments: argparse.Namespace, options: InitOptions) -> None:
    """make a transform from a prototype, as nnet-initialize does"""
    from asrbatch.nnet import Nnet

    _save(_parse(arguments.proto, Nnet.from_proto, "splice.proto"), arguments.nnet, options)


def _from_cmvn(arguments: argparse.Namespace, options: CmvnOptions) -> None:
    """make AddShift and Rescale from global statistics, as cmvn-to-nnet does"""
    from asrbatch import cmvn, nnet
    from asrbatch.files.specifiers import split_specifier

    stats, resolution = _parse(
        split_specifier(arguments.stats)[1],
        lambda data: (cmvn.from_bytes(data), cmvn.resolution_of(data)),
        "cmvn.stats",
    )
    if constant := cmvn.constant_columns(stats, resolution):
        columns = ", ".join(map(str, constant))
        print(f"asrbatch: these columns never vary and keep scale 1: {columns}", file=sys.stderr)
    transform = nnet.from_cmvn(
        stats,
        options.learn_rate_coef,
        std_dev=options.std_dev,
        var_floor=options.var_floor,
        resolution=resolution,
    )
    _save(transform, arguments.nnet, options)


def _concat(arguments: argparse.Namespace, options: WriteOptions) -> None:
    """join transforms, or convert one between text and binary, as nnet-concat does"""
    _save(_join(arguments.inputs), arguments.nnet, options)


def _forward(arguments: argparse.Namespace, options: ForwardOptions) -> None:
    """apply a transform to Kaldi features, as nnet-forward does"""
    from asrbatch.kaldi_io.tables import Table, read_table, write_table

    nnet = _join([*filter(None, [options.feature_transform]), arguments.nnet])

    def transformed() -> Table:
        key = None
        for key, features in read_table(arguments.input, arguments.output):
            if len(features) and features.shape[1] != nnet.input_dim:
                raise AsrbatchError(
                    f"{key} has {features.shape[1]} columns, but the transform takes "
                    f"{nnet.input_dim}; give it the features that it was made for"
                )
            yield key, nnet.forward(features) if len(features) else features
        if key is None:
            raise AsrbatchError(f"{arguments.input} holds no features; check the path")

    count = write_table(arguments.output, transformed(), options.binary)
    print(f"asrbatch: transformed {counted(count, 'utterance')}", file=sys.stderr)
