"""What a front end asks of the one kernel, in plain values."""

from typing import NamedTuple


class KernelSpec(NamedTuple):
    # Framing. Lengths are in samples.
    length: int
    shift: int
    snip_edges: bool
    sample_scale: float
    dither: float
    seed: int
    remove_dc: bool
    preemphasis: float
    window_type: str
    blackman_coeff: float
    # The spectrum.
    sample_rate: float
    fft_size: int
    dim: int
    use_energy: bool
    raw_energy: bool
    energy_floor: float
    raw_fft: bool = False
    magnitudes: bool = False
    logarithm: bool = True
    # Mel filters and cepstra, if any.
    mel_edges: tuple[float, ...] = ()  # in hertz
    cepstra: int = 0
    cepstral_lifter: float = 0.0
    first_column: int = 0  # of the filters' outputs
    first_goes_last: bool = False  # as HTK orders the energy or C0

    def count_frames(self, samples: int) -> int:
        if self.snip_edges:
            return max(0, 1 + (samples - self.length) // self.shift)
        return (samples + self.shift // 2) // self.shift
