"""Seeded mixes of every option that changes the numbers."""

import random

from asrbatch import Fbank, Mfcc, Spectrogram, UsageError

SWITCH = [True, False]
SHARED = {
    "sample_frequency": [8000, 10000, 11025, 16000, 16000, 22050, 44100, 48000],
    "frame_length": [5, 8, 16, 20, 24.875, 25, 25, 25.3, 32, 50, 64],
    "frame_shift": [3, 8, 10, 10, 12.5, 25, 40],
    "snip_edges": SWITCH,
    "remove_dc_offset": SWITCH,
    "preemphasis_coefficient": [0, 0.5, 0.97, 1],
    "window_type": ["povey", "hamming", "hanning", "sine", "blackman", "rectangular"],
    "blackman_coeff": [0.42, 0.35],
    "round_to_power_of_two": SWITCH,
    "raw_energy": SWITCH,
    "energy_floor": [0, 1, 1e9],
}
MEL = {
    "num_mel_bins": [3, 15, 23, 24, 40, 64, 80],
    "low_freq": [0, 20, 64],
    "high_freq": [0, -200, -400, 3800],
    "vtln_warp": [1, 1, 0.85, 1.15],
    "vtln_low": [100, 200],
    "vtln_high": [-500, 3000],
    "htk_compat": SWITCH,
    "use_energy": SWITCH,
}
CEPSTRA = {"num_ceps": [1, 2, 12, 13, 23, 40], "cepstral_lifter": [0, 22, 10.5]}
CHOICES = {
    Mfcc: SHARED | MEL | CEPSTRA | {"subtract_mean": [True, False, False]},
    Fbank: SHARED | MEL | {"use_log_fbank": SWITCH, "use_power": SWITCH},
    Spectrogram: SHARED | {"return_raw_fft": SWITCH},
}


def mix(seed, **fixed):
    draw = random.Random(seed)
    front_end_class = [Mfcc, Fbank, Mfcc, Fbank, Spectrogram][seed % 5]
    for _ in range(1000):
        options = {name: draw.choice(values) for name, values in CHOICES[front_end_class].items()}
        try:
            return front_end_class(**options | {"dither": 0} | fixed)
        except UsageError:
            continue
    raise AssertionError("every mix was refused")
