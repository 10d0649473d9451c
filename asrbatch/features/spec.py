"""What a front end asks of the one kernel, in plain values."""

from typing import NamedTuple

# What stands beyond the audio's ends. Kaldi's mirror repeats the end sample; reflection does not.
MIRROR, REFLECT, ZEROS = range(3)


class KernelSpec(NamedTuple):
    sample_rate: float
    fft_size: int
    dim: int
    # Framing. Lengths are in samples.
    length: int
    shift: int
    first_sample: int  # of frame 0; it is negative if that begins before the audio
    extra_samples: int  # N samples give (N + this) // shift frames
    padding: int = MIRROR
    padded_samples: int = 0  # zeros first extend the audio to this length, which it may not pass
    sample_scale: float = 1.0
    signal_preemphasis: float = 0.0  # before padding and framing
    # Each frame.
    dither: float = 0.0
    seed: int = 0
    remove_dc: bool = False
    preemphasis: float = 0.0
    window_type: str = "hanning"
    periodic_window: bool = False
    blackman_coeff: float = 0.42
    use_energy: bool = False
    raw_energy: bool = True
    energy_floor: float = 0.0
    # The spectrum.
    raw_fft: bool = False
    magnitudes: bool = False
    # Mel filters, if any.
    mel_edges: tuple[float, ...] = ()  # in hertz
    mel_shape: str = "mel"  # the sides are straight in "mel" or "hertz", or "symmetric" in hertz
    unit_area: bool = False
    first_column: int = 0  # of the filters' outputs
    # The logarithm: scale * ln(max(x + offset, floor)) + shift.
    logarithm: bool = True
    log_offset: float = 0.0
    log_floor: float = 2.0**-23
    log_scale: float = 1.0
    log_shift: float = 0.0
    # Cepstra, if any.
    cepstra: int = 0
    cepstral_lifter: float = 0.0
    first_goes_last: bool = False  # as HTK orders the energy or C0

    def count_frames(self, samples: int) -> int:
        count = (samples + self.extra_samples) // self.shift
        if count < 0 or not samples:
            return 0
        return min(count, self.padded_samples // self.shift) if self.padded_samples else count
