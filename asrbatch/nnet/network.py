"""A chain of components."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from asrbatch import cmvn
from asrbatch.errors import UsageError
from asrbatch.kaldi_io import FormatError
from asrbatch.nnet import reading, writing
from asrbatch.nnet.components import AddShift, Component, Elementwise, Rescale, Splice


@dataclass(frozen=True)
class Nnet:
    components: tuple[Component, ...]

    def __post_init__(self) -> None:
        object.__setattr__(self, "components", tuple(self.components))
        if not self.components:
            raise FormatError("it holds no nnet1 component")
        for number, (before, after) in enumerate(pairwise(self.components), 1):
            if before.output_dim != after.input_dim:
                raise FormatError(
                    f"component {number} gives {before.output_dim} columns, but component "
                    f"{number + 1}, <{type(after).__name__}>, takes {after.input_dim}"
                )

    @classmethod
    def from_bytes(cls, data: bytes) -> "Nnet":
        """Read an nnet1 file, binary or text."""
        return cls(tuple(reading.read_components(data)))

    @classmethod
    def from_proto(cls, data: bytes) -> "Nnet":
        """What nnet-initialize makes of a prototype."""
        return cls(tuple(reading.read_proto(data)))

    def to_bytes(self, binary: bool = False) -> bytes:
        return (writing.as_binary if binary else writing.as_text)(self.components)

    @property
    def input_dim(self) -> int:
        return self.components[0].input_dim

    @property
    def output_dim(self) -> int:
        return self.components[-1].output_dim

    def after_splice(self) -> "Nnet":
        """The same transform, for frames that are spliced already."""
        return Nnet(self.components[1:]) if isinstance(self.components[0], Splice) else self

    def forward(self, features: np.ndarray) -> np.ndarray:
        """What nnet-forward gives for (frames, input_dim) `features`, which stay as they are."""
        given = features = np.asarray(features, np.float32)
        if features.ndim != 2 or features.shape[1] != self.input_dim:
            raise UsageError(
                f"the transform takes features of shape (frames, {self.input_dim}), "
                f"not {features.shape}"
            )
        for component in self.components:
            ours = features is not given and features.flags.writeable
            features = component.forward(features, in_place=ours)
        return features if features.flags.writeable else features.copy()

    def info(self) -> str:
        """What nnet-info prints, without the last newline."""
        parameters = sum(len(c.values) for c in self.components if isinstance(c, Elementwise))
        lines = [
            f"num-components {len(self.components)}",
            f"input-dim {self.input_dim}",
            f"output-dim {self.output_dim}",
            f"number-of-parameters {parameters / 1e6:g} millions",
        ]
        for number, component in enumerate(self.components, 1):
            lines.append(
                f"component {number} : <{type(component).__name__}>, "
                f"input-dim {component.input_dim}, output-dim {component.output_dim}, "
            )
            lines.append(f"  {component.info()}")
        return "\n".join(lines)

    def __repr__(self) -> str:
        names = ", ".join(type(component).__name__ for component in self.components)
        return f"<Nnet {self.input_dim} -> {self.output_dim}: {names}>"


def from_cmvn(stats: np.ndarray, learn_rate_coef: float = 0.0, **scaling: float) -> Nnet:
    """What cmvn-to-nnet gives. `scaling` is as for `cmvn.shift_and_scale`."""
    shift, scale = cmvn.shift_and_scale(stats, **scaling)
    return Nnet((AddShift(shift, learn_rate_coef), Rescale(scale, learn_rate_coef)))


def feature_transform(input_dim: int, offsets: Iterable[int], stats: np.ndarray) -> Nnet:
    """Splice, then normalise by `stats`, which were taken over the spliced frames."""
    return Nnet((Splice(input_dim, tuple(offsets)), *from_cmvn(stats).components))
