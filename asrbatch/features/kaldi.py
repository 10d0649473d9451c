"""MFCC, fbank and spectrogram: frozen sets of options with Kaldi's names, meanings and defaults."""

import struct
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING, Any, ClassVar

from asrbatch.errors import UsageError
from asrbatch.features import mel
from asrbatch.features.built_in import OnKernel, WindowType, check_frames, mel_band
from asrbatch.features.extractor import LOG_STEP, Extractor, Legend, Normalizer, mean_subtraction
from asrbatch.features.spec import KernelSpec
from asrbatch.options import declared, option, spell

if TYPE_CHECKING:
    import numpy as np


@lru_cache
def _to_samples(milliseconds: float, rate: float) -> int:
    # Kaldi holds its options as float32, so 25.3 ms at 10 kHz is 252 samples.
    (rounded,) = struct.unpack("f", struct.pack("f", milliseconds))
    return int(rate * 0.001 * rounded)


@dataclass(frozen=True, kw_only=True)
class FrontEnd(OnKernel):
    """What MFCC, fbank and spectrogram share: cutting samples into frames, and their spectra."""

    frame_length: float = option(25.0, "length of a frame", "MS")
    frame_shift: float = option(10.0, "step from one frame to the next", "MS")
    snip_edges: bool = option(True, "keep only whole frames; false mirrors the audio at its ends")
    dither: float = option(1.0, "standard deviation of the noise added to each frame; 0 for none")
    seed: int = option(0, "with the utterance id and the frame, decides the dither")
    sample_scale: float = option(1.0, "multiplies samples that are on the int16 scale")
    remove_dc_offset: bool = option(True, "subtract each frame's mean")
    preemphasis_coefficient: float = option(0.97, "share of the previous sample to subtract")
    window_type: WindowType = option("povey", "shape of the window")
    blackman_coeff: float = option(0.42, "constant of the Blackman window")
    round_to_power_of_two: bool = option(True, "pad frames with zeros to a power of two")
    raw_energy: bool = option(True, "measure energy before pre-emphasis and the window")
    energy_floor: float = option(0.0, "least energy, before its logarithm")
    subtract_mean: bool = option(False, "subtract each utterance's mean from its features")

    def _utterance_step(self, blocks: Iterable["np.ndarray"]) -> Normalizer:
        return mean_subtraction(blocks, self.dim)

    @property
    def needs_whole_utterance(self) -> bool:
        return self.subtract_mean

    @property
    def removes_mean(self) -> bool:
        return self.subtract_mean

    @property
    def compression_step(self) -> float | None:
        return LOG_STEP if self._spec.logarithm else None

    def stages(self) -> list[Extractor]:
        """The spectrogram, fbank and MFCC, with every option that they share with this one."""
        own, found = self.identity(), list[Extractor]()
        for kind in (Spectrogram, Fbank, Mfcc):
            shared = (declared(kind).keys() & own.keys()) - {"use_energy", "subtract_mean"}
            with suppress(UsageError):  # these options leave too few bins for it
                found.append(self if type(self) is kind else kind(**{n: own[n] for n in shared}))
        return found

    def kaldi_options(self) -> dict[str, Any] | None:
        if self.sample_scale != 1:
            return None
        defaults = type(self)().identity() | {"seed": self.seed}
        always = ("sample_frequency", "dither")
        return {
            n: value for n, value in self.identity().items() if n in always or value != defaults[n]
        }

    @property
    def window_samples(self) -> int:
        return _to_samples(self.frame_length, self.sample_frequency)

    @property
    def shift_samples(self) -> int:
        return _to_samples(self.frame_shift, self.sample_frequency)

    @property
    def fft_size(self) -> int:
        length = self.window_samples
        return 1 << (length - 1).bit_length() if self.round_to_power_of_two else length

    def kernel_spec(self) -> KernelSpec:
        length, shift = self.window_samples, self.shift_samples
        return KernelSpec(
            length=length,
            shift=shift,
            first_sample=0 if self.snip_edges else shift // 2 - length // 2,
            extra_samples=shift - length if self.snip_edges else shift // 2,
            sample_scale=self.sample_scale,
            dither=self.dither,
            seed=self.seed,
            remove_dc=self.remove_dc_offset,
            preemphasis=self.preemphasis_coefficient,
            window_type=self.window_type,
            blackman_coeff=self.blackman_coeff,
            sample_rate=self.sample_frequency,
            fft_size=self.fft_size,
            dim=self.dim,
            use_energy=True,
            raw_energy=self.raw_energy,
            energy_floor=self.energy_floor,
        )

    def _check(self) -> None:
        super()._check()
        check_frames(self, self.window_samples, self.shift_samples)
        if self.fft_size % 2:
            raise self._wrong(
                "round_to_power_of_two",
                f"needs an even frame, not {self.fft_size} samples; change it or --frame-length",
            )


@dataclass(frozen=True, kw_only=True)
class MelFrontEnd(FrontEnd):
    """What MFCC and fbank share: the mel filters."""

    num_mel_bins: int = option(23, "number of mel filters")
    low_freq: float = option(20.0, "lower end of the mel filters", "HZ")
    high_freq: float = option(0.0, "their upper end; if 0 or less, counted from Nyquist", "HZ")
    vtln_warp: float = option(1.0, "vocal tract length warp of the mel filters")
    vtln_low: float = option(100.0, "lower knee of the warp", "HZ")
    vtln_high: float = option(-500.0, "upper knee; if negative, counted from Nyquist", "HZ")
    htk_compat: bool = option(False, "put the energy or C0 last, as HTK does")
    use_energy: bool = option(True, "log energy in place of C0, or as one more fbank column")

    def kernel_spec(self) -> KernelSpec:
        edges = tuple(self.mel_edges())
        return super().kernel_spec()._replace(mel_edges=edges, use_energy=self.use_energy)

    def mel_edges(self) -> list[float]:
        """The corners of the mel filters, in hertz."""
        nyquist = self.sample_frequency / 2
        low, high = mel_band(self.low_freq, self.high_freq, nyquist)
        edges, warp = mel.even_edges(low, high, self.num_mel_bins), self.vtln_warp
        if warp == 1:
            return edges
        vtln_high = self.vtln_high + (nyquist if self.vtln_high < 0 else 0)
        if not low < self.vtln_low < vtln_high < high:
            raise UsageError(
                f"--vtln-low and --vtln-high give {spell(self.vtln_low)} to {spell(vtln_high)} Hz;"
                f" they must rise and lie inside the mel filters' {spell(low)} to {spell(high)} Hz"
            )
        lower_knee, upper_knee = self.vtln_low * max(1, warp), vtln_high * min(1, warp)
        if lower_knee >= upper_knee:
            raise self._wrong("vtln_warp", "makes the knees of the warp cross; bring it nearer 1")
        return mel.warp_edges(edges, warp, lower_knee, upper_knee)

    def _check(self) -> None:
        super()._check()
        if mel.has_empty_filter(self.mel_edges(), self.sample_frequency / self.fft_size):
            raise self._wrong(
                "num_mel_bins",
                f"leaves a mel filter with none of the {self.fft_size // 2} FFT bins; use fewer"
                " filters, a higher --low-freq or a longer --frame-length",
            )


@dataclass(frozen=True, kw_only=True)
class Mfcc(MelFrontEnd):
    """Mel-frequency cepstral coefficients, as from compute-mfcc-feats."""

    kind: ClassVar[str] = "mfcc"
    legend: ClassVar[Legend] = Legend("MFCC", "coefficient")

    num_ceps: int = option(13, "number of cepstral coefficients, C0 included")
    cepstral_lifter: float = option(22.0, "scaling of the coefficients; 0 for none")

    @property
    def dim(self) -> int:
        return self.num_ceps

    def kernel_spec(self) -> KernelSpec:
        spec = super().kernel_spec()._replace(first_goes_last=self.htk_compat)
        return spec._replace(cepstra=self.num_ceps, cepstral_lifter=self.cepstral_lifter)

    def _check(self) -> None:
        super()._check()
        if not 1 <= self.num_ceps <= self.num_mel_bins:
            raise self._wrong("num_ceps", f"must be from 1 to --num-mel-bins, {self.num_mel_bins}")


@dataclass(frozen=True, kw_only=True)
class Fbank(MelFrontEnd):
    """Mel filterbank energies, as from compute-fbank-feats."""

    kind: ClassVar[str] = "fbank"

    use_energy: bool = option(False, "add log energy as one more column")
    use_log_fbank: bool = option(True, "take the logarithm of each filter's output")
    use_power: bool = option(True, "filter the power spectrum; false filters the magnitudes")

    @property
    def dim(self) -> int:
        return self.num_mel_bins + self.use_energy

    @property
    def legend(self) -> Legend:
        return Legend("Log-mel" if self.use_log_fbank else "Mel energies", "mel bin", signed=False)

    def kernel_spec(self) -> KernelSpec:
        spec = super().kernel_spec()
        return spec._replace(
            magnitudes=not self.use_power,
            logarithm=self.use_log_fbank,
            first_column=int(self.use_energy),
            first_goes_last=self.use_energy and self.htk_compat,
        )


@dataclass(frozen=True, kw_only=True)
class Spectrogram(FrontEnd):
    """Log power spectra with log energy in column 0, as from compute-spectrogram-feats."""

    kind: ClassVar[str] = "spectrogram"

    return_raw_fft: bool = option(False, "give the FFT's real and imaginary parts instead")

    @property
    def dim(self) -> int:
        return self.fft_size if self.return_raw_fft else self.fft_size // 2 + 1

    @property
    def legend(self) -> Legend:
        if self.return_raw_fft:
            return Legend("FFT, real and imaginary parts")
        bin_khz = self.sample_frequency / self.fft_size / 1000
        return Legend("Spectrogram, log power", "kHz", False, bin_khz, first_column=1)

    def kernel_spec(self) -> KernelSpec:
        raw = self.return_raw_fft
        return super().kernel_spec()._replace(raw_fft=raw, use_energy=not raw, logarithm=not raw)
