"""Perceptual linear prediction, with the options of compute-plp-feats."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

from asrbatch.features.extractor import LOG_STEP, Extractor, Legend
from asrbatch.features.kaldi import MelFrontEnd, Mfcc
from asrbatch.features.spec import KernelSpec
from asrbatch.options import option


@dataclass(frozen=True, kw_only=True)
class Plp(MelFrontEnd):
    """Perceptual linear prediction cepstra, as from compute-plp-feats."""

    kind: ClassVar[str] = "plp"
    legend: ClassVar[Legend] = Legend("PLP", "coefficient")

    num_ceps: int = option(13, "number of cepstral coefficients, C0 included")
    cepstral_lifter: int = option(22, "scaling of the coefficients; 0 for none")
    lpc_order: int = option(12, "order of PLP's linear prediction")
    compress_factor: float = option(0.33333, "power to which PLP raises the mel energies")
    cepstral_scale: float = option(1.0, "multiplies PLP's coefficients")

    @property
    def dim(self) -> int:
        return self.num_ceps

    @property
    def compression_step(self) -> float:
        """Cepstra of a cube root are about a sixteenth of MFCC's. The energy is never scaled."""
        return LOG_STEP / 16 * max(1, self.cepstral_scale)

    def kernel_spec(self) -> KernelSpec:
        """The kernel stops at the log energy and the mel energies."""
        spec = super().kernel_spec()
        return spec._replace(
            dim=1 + self.num_mel_bins, first_column=1, use_energy=True, logarithm=False
        )

    def stages(self) -> list[Extractor]:
        return [*(stage for stage in super().stages() if not isinstance(stage, Mfcc)), self]

    @cached_property
    def _prepared(self) -> Any:
        from asrbatch.features.plp_kernel import prepare

        return prepare(self)

    def _check(self) -> None:
        super()._check()
        if not 1 <= self.lpc_order <= self.num_mel_bins:
            raise self._wrong("lpc_order", f"must be from 1 to --num-mel-bins, {self.num_mel_bins}")
        if not 1 <= self.num_ceps <= self.lpc_order + 1:
            raise self._wrong(
                "num_ceps", f"must be from 1 to {self.lpc_order + 1}, one more than --lpc-order"
            )
        if not 0 < self.compress_factor <= 1:
            raise self._wrong("compress_factor", "must be above 0, and at most 1")
        if not 0 < self.cepstral_scale <= 10000:
            raise self._wrong("cepstral_scale", "must be above 0, and at most 10000")
