"""The samples themselves, for models that have no front end and trainers that augment audio."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

from asrbatch.errors import UsageError
from asrbatch.features.built_in import BuiltIn
from asrbatch.features.extractor import FrameStream, Legend

if TYPE_CHECKING:
    import numpy as np


@dataclass(frozen=True, kw_only=True)
class Waveform(BuiltIn):
    """One sample a frame: rounded and clipped to 16 bits, and divided by 32768."""

    kind: ClassVar[str] = "waveform"
    dim: ClassVar[int] = 1
    legend: ClassVar[Legend] = Legend("Samples")
    int16_step: ClassVar[float] = 2.0**-15
    run_defaults: ClassVar[Mapping[str, Any]] = {"splice": 0}

    @property
    def frame_seconds(self) -> float:
        return 1 / self.sample_frequency

    def count_frames(self, samples: int) -> int:
        return samples

    def _open_stream(self, key: str, check_scale: bool) -> FrameStream:
        return _Rounding(check_scale)


class _Rounding:
    def __init__(self, check_scale: bool) -> None:
        from asrbatch.features.samples import SampleCheck

        self._check = SampleCheck(check_scale)

    def feed(self, samples: Any, last: bool) -> "np.ndarray":
        import numpy as np

        from asrbatch.features.samples import NOT_FINITE, to_int16

        samples = self._check(samples, last)
        if samples.dtype != np.int16:
            if not np.isfinite(samples).all():
                raise UsageError(NOT_FINITE)
            samples = to_int16(samples)
        return (samples * np.float32(Waveform.int16_step))[:, None]
