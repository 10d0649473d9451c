"""Stands in for the extractor where a corpus is features already, in Kaldi's archives."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any, ClassVar

from asrbatch.features.extractor import Extractor, Legend, Normalizer, mean_subtraction

if TYPE_CHECKING:
    import numpy as np


@dataclass(frozen=True, kw_only=True)
class ImportedFeatures(Extractor):
    kind: ClassVar[str] = "imported"
    sample_rate: ClassVar[int] = 16000  # unknown, but Lhotse's manifests need one
    max_seconds: ClassVar[None] = None
    has_audio: ClassVar[bool] = False
    is_light: ClassVar[bool] = True
    legend: ClassVar[Legend] = Legend("Imported features", signed=False)

    dim: int = 0
    frame_shift: float = 10.0  # milliseconds
    subtract_mean: bool = False

    @property
    def frame_seconds(self) -> float:
        return self.frame_shift / 1000

    @property
    def removes_mean(self) -> bool:
        return self.subtract_mean

    def identity(self) -> dict[str, Any]:
        return asdict(self)

    def normalizer(self, blocks: Iterable["np.ndarray"]) -> Normalizer | None:
        return mean_subtraction(blocks, self.dim) if self.subtract_mean else None
