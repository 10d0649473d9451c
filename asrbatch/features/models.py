"""The front ends of Whisper and w2v-BERT, whose models leave almost nothing to choose."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

from asrbatch.features.built_in import OnKernel
from asrbatch.features.extractor import LOG_STEP, STANDARDIZED_STEP, Legend, Normalizer
from asrbatch.features.kaldi import Fbank
from asrbatch.features.logmel import LogMel, as_in_fbank
from asrbatch.features.spec import KernelSpec

if TYPE_CHECKING:
    import numpy as np

_MODEL_RATE = 16000
# Whisper takes (log10(x) + 4) / 4. On that scale, these are 80 dB and its floor of 1e-10.
_WHISPER_RANGE, _WHISPER_SILENCE = 2.0, -1.5
_VARIANCE_GUARD = 1e-7  # w2v-BERT's


@dataclass(frozen=True, kw_only=True)
class _Model(OnKernel):
    dither: float = as_in_fbank("dither", 0.0)
    seed: int = as_in_fbank("seed", 0)
    num_mel_bins: int = as_in_fbank("num_mel_bins", 80)

    needs_whole_utterance: ClassVar[bool] = True

    @property
    def dim(self) -> int:
        return self.num_mel_bins

    def _shared(self) -> dict[str, Any]:
        return {"dither": self.dither, "seed": self.seed, "num_mel_bins": self.num_mel_bins}

    def _check(self) -> None:
        if self.sample_frequency != _MODEL_RATE:
            raise self._wrong(
                "sample_frequency",
                f"is not the {_MODEL_RATE} Hz of {self.kind}; drop it, and audio is resampled",
            )
        self.kernel_spec()  # which checks the filters


@dataclass(frozen=True, kw_only=True)
class Whisper(_Model):
    """Whisper's log-mel frames, up to the last that holds a sample. The rest of 30 s is padding."""

    kind: ClassVar[str] = "whisper"
    legend: ClassVar[Legend] = Legend("Whisper's log-mel", "mel bin", signed=False)
    max_seconds: ClassVar[float] = 30.0
    padded_frames: ClassVar[int] = 3000
    run_defaults: ClassVar[Mapping[str, Any]] = {"splice": 0}

    @property
    def compression_step(self) -> float:
        return LOG_STEP * self._spec.log_scale

    def kernel_spec(self) -> KernelSpec:
        spec = LogMel(pad_mode="reflect", log_type="log10", **self._shared()).kernel_spec()
        return spec._replace(
            padded_samples=self.padded_frames * spec.shift,
            extra_samples=spec.shift - 1 - spec.first_sample,
            log_scale=spec.log_scale / 4,
            log_shift=1.0,
        )

    def _utterance_step(self, blocks: Iterable["np.ndarray"]) -> Normalizer:
        from asrbatch.features.utterance import floor_below_peak

        return floor_below_peak(blocks, _WHISPER_RANGE)

    def padding_value(self, frames: "np.ndarray") -> float:
        return max(float(frames[:, : self.dim].max()) - _WHISPER_RANGE, _WHISPER_SILENCE)


@dataclass(frozen=True, kw_only=True)
class W2vBert(_Model):
    """Kaldi's fbank, standardized by utterance. The model takes two frames in each spliced row."""

    kind: ClassVar[str] = "w2v-bert"
    legend: ClassVar[Legend] = Legend("Log-mel, standardized", "mel bin")
    removes_mean: ClassVar[bool] = True
    compression_step: ClassVar[float] = STANDARDIZED_STEP
    drops_incomplete_splice: ClassVar[bool] = True
    run_defaults: ClassVar[Mapping[str, Any]] = {"splice": (0, 1), "subsample": 2}

    def kernel_spec(self) -> KernelSpec:
        return Fbank(**self._shared()).kernel_spec()

    def _utterance_step(self, blocks: Iterable["np.ndarray"]) -> Normalizer:
        from asrbatch.features.utterance import standardization

        return standardization(
            blocks, self.dim, lambda variance: (variance + _VARIANCE_GUARD) ** 0.5
        )
