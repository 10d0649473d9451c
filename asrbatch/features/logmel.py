"""Log-mel spectra from a centred STFT, as in librosa, torchaudio, ESPnet, NeMo and SpeechBrain."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from asrbatch.errors import UsageError
from asrbatch.features import mel
from asrbatch.features.built_in import OnKernel, WindowType, check_frames, mel_band
from asrbatch.features.extractor import (
    LOG_STEP,
    STANDARDIZED_STEP,
    Legend,
    Normalizer,
    mean_subtraction,
)
from asrbatch.features.kaldi import Fbank
from asrbatch.features.spec import REFLECT, ZEROS, KernelSpec
from asrbatch.options import declared, option

if TYPE_CHECKING:
    import numpy as np

_LOG_SCALES = {"ln": 1.0, "log10": 1 / math.log(10), "db": 10 / math.log(10), "none": 1.0}
_DEVIATION_GUARD = 1e-5  # NeMo's
_MAX_HELD_SECONDS = 3600.0


def as_in_fbank(name: str, default: Any) -> Any:
    """An option with the meaning and help that it has for fbank, and a default of its own."""
    return option(default, **declared(Fbank)[name][1].metadata)


@dataclass(frozen=True, kw_only=True)
class LogMel(OnKernel):
    """By default, the natural log of librosa's mel spectrogram: 80 bins of 25 ms every 10 ms."""

    kind: ClassVar[str] = "logmel"

    frame_length: float = as_in_fbank("frame_length", 25.0)
    frame_shift: float = as_in_fbank("frame_shift", 10.0)
    dither: float = as_in_fbank("dither", 0.0)
    seed: int = as_in_fbank("seed", 0)
    sample_scale: float = as_in_fbank("sample_scale", 2.0**-15)
    preemphasis_coefficient: float = as_in_fbank("preemphasis_coefficient", 0.0)
    window_type: WindowType = as_in_fbank("window_type", "hanning")
    num_mel_bins: int = as_in_fbank("num_mel_bins", 80)
    low_freq: float = as_in_fbank("low_freq", 0.0)
    high_freq: float = as_in_fbank("high_freq", 0.0)
    use_power: bool = as_in_fbank("use_power", True)
    subtract_mean: bool = as_in_fbank("subtract_mean", False)

    fft_length: int = option(0, "logmel: points of the FFT; 0 for the frame's length", "SAMPLES")
    center: bool = option(True, "logmel: pad the audio, so that frame t is centred on t shifts")
    pad_mode: Literal["constant", "reflect"] = option(
        "constant", "logmel: pad with zeros, or with the audio reflected"
    )
    drop_last_frame: bool = option(False, "logmel: leave out the last frame, as NeMo does")
    periodic_window: bool = option(True, "logmel: a periodic window; false for a symmetric one")
    mel_scale: Literal["slaney", "htk", "speechbrain"] = option(
        "slaney", "logmel: where the filters lie; speechbrain is htk with symmetric triangles"
    )
    mel_norm: bool = option(True, "logmel: give each filter an area of 1; false for a height of 1")
    log_type: Literal["ln", "log10", "db", "none"] = option("ln", "logmel: the kind of logarithm")
    log_offset: float = option(0.0, "logmel: added to each energy before the logarithm")
    log_floor: float = option(1e-10, "logmel: least energy, before the logarithm")
    top_db: float = option(
        0.0, "logmel: raise values to this far below the utterance's largest; 0 for no limit", "DB"
    )
    standardize: bool = option(False, "logmel: give an utterance's bins mean 0 and deviation 1")

    @property
    def dim(self) -> int:
        return self.num_mel_bins

    @property
    def legend(self) -> Legend:
        title = "Mel energies" if self.log_type == "none" else "Log-mel"
        return Legend(title, "mel bin", signed=self.removes_mean)

    @property
    def removes_mean(self) -> bool:
        return self.subtract_mean or self.standardize

    @property
    def compression_step(self) -> float | None:
        if self.log_type == "none":
            return None
        return STANDARDIZED_STEP if self.standardize else LOG_STEP * self._spec.log_scale

    @property
    def needs_whole_utterance(self) -> bool:
        return self.removes_mean or self.top_db > 0

    @property
    def max_seconds(self) -> float | None:
        """Finding the peak, and then the mean, holds all of an utterance's frames."""
        return _MAX_HELD_SECONDS if self.top_db and self.removes_mean else None

    def _utterance_step(self, blocks: Iterable["np.ndarray"]) -> Normalizer:
        if not (self.top_db and self.removes_mean):
            return self._floor(blocks) if self.top_db else self._mean_removal(blocks)
        held = list(blocks)
        floor = self._floor(held)
        remove_mean = self._mean_removal(floor(block.copy()) for block in held)
        return lambda frames: remove_mean(floor(frames))

    def _floor(self, blocks: Iterable["np.ndarray"]) -> Normalizer:
        from asrbatch.features.utterance import floor_below_peak

        # A decibel is a tenth of a decade of power, and a twentieth of one of magnitude.
        decades = self.top_db / (10 if self.use_power else 20)
        return floor_below_peak(blocks, decades * math.log(10) * self._spec.log_scale)

    def _mean_removal(self, blocks: Iterable["np.ndarray"]) -> Normalizer:
        if not self.standardize:
            return mean_subtraction(blocks, self.dim)
        from asrbatch.features.utterance import standardization

        return standardization(blocks, self.dim, lambda variance: variance**0.5 + _DEVIATION_GUARD)

    def kernel_spec(self) -> KernelSpec:
        length, shift = self._to_samples(self.frame_length), self._to_samples(self.frame_shift)
        fft_size = self.fft_length or length
        padding = fft_size // 2 if self.center else 0
        low, high = mel_band(self.low_freq, self.high_freq, self.sample_frequency / 2)
        in_amplitude_db = self.log_type == "db" and not self.use_power
        return KernelSpec(
            length=length,
            shift=shift,
            first_sample=(fft_size - length) // 2 - padding,  # the window is amid the FFT's points
            extra_samples=2 * padding - fft_size + (0 if self.drop_last_frame else shift),
            padding=REFLECT if self.pad_mode == "reflect" else ZEROS,
            sample_scale=self.sample_scale,
            dither=self.dither,
            seed=self.seed,
            signal_preemphasis=self.preemphasis_coefficient,
            window_type=self.window_type,
            periodic_window=self.periodic_window,
            sample_rate=self.sample_frequency,
            fft_size=fft_size,
            dim=self.dim,
            magnitudes=not self.use_power,
            mel_edges=tuple(mel.even_edges(low, high, self.dim, self.mel_scale == "slaney")),
            mel_shape="symmetric" if self.mel_scale == "speechbrain" else "hertz",
            unit_area=self.mel_norm,
            logarithm=self.log_type != "none",
            log_offset=self.log_offset,
            log_floor=self.log_floor,
            log_scale=_LOG_SCALES[self.log_type] * (2 if in_amplitude_db else 1),
        )

    def _to_samples(self, milliseconds: float) -> int:
        """The nearest count: these toolkits count samples, which few decimals give exactly."""
        return round(milliseconds * self.sample_frequency / 1000)

    def _check(self) -> None:
        super()._check()
        spec = self._spec
        check_frames(self, spec.length, spec.shift)
        if spec.fft_size < spec.length or spec.fft_size % 2:
            raise self._wrong(
                "fft_length",
                f"must be an even number no less than the frame's {spec.length} samples",
            )
        if self.log_type == "none" and (self.top_db or self.log_offset):
            raise UsageError("--top-db and --log-offset need a logarithm; change --log-type")
