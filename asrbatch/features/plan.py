"""Turns a front end's options into the run-time values and tables that steer the one kernel."""

import numpy as np

from asrbatch.features import fft, mel
from asrbatch.features.kernel import EPSILON, SETTINGS
from asrbatch.features.options import Fbank, FrontEnd, MelFrontEnd, Mfcc, Spectrogram
from asrbatch.features.simd import LANES


class KernelPlan:
    """`settings` is one record for the kernel. It holds the addresses of `tables`."""

    def __init__(self, front_end: FrontEnd) -> None:
        length, points = front_end.window_samples, front_end.fft_size // 2
        raw_fft = isinstance(front_end, Spectrogram) and front_end.return_raw_fft
        fused = points % 4 == 0 and not raw_fft
        # Halved, because the FFT's last step doubles.
        self.tables = {"window": (_window(front_end) / 2).astype(np.float32)}
        self.tables |= fft.make_tables(points, leave_fours=fused)._asdict()
        # Two areas of vectors, and room to align them. The second holds samples, then spectra.
        area = max(2 * points, front_end.dim) + 8
        self.scratch_floats = 2 * area * LANES + 16
        values = {
            "length": length,
            "shift": front_end.shift_samples,
            "points": points,
            "passes": len(self.tables["radices"]),
            "dim": front_end.dim,
            "use_energy": not raw_fft,
            "work_at": area,
            "remove_dc": front_end.remove_dc_offset,
            "raw_energy": front_end.raw_energy,
            "fused": fused,
            "raw_fft": raw_fft,
            "logarithm": not raw_fft,
            "sample_scale": front_end.sample_scale,
            "dither": front_end.dither,
            "preemphasis": front_end.preemphasis_coefficient,
            "energy_floor": max(front_end.energy_floor, float(EPSILON)),
        }
        if isinstance(front_end, MelFrontEnd):
            self.tables["slopes"], self.tables["weights"] = _mel_slopes(front_end)
            values["filters"], values["use_energy"] = front_end.num_mel_bins, front_end.use_energy
        if isinstance(front_end, Fbank):
            values["magnitudes"] = not front_end.use_power
            values["logarithm"] = front_end.use_log_fbank
            values["first_column"] = front_end.use_energy
            values["first_goes_last"] = front_end.use_energy and front_end.htk_compat
        if isinstance(front_end, Mfcc):
            self.tables["dct"] = _dct(front_end)
            values["cepstra"], values["first_goes_last"] = True, front_end.htk_compat
        self.settings = np.zeros(1, SETTINGS)
        for name, value in values.items():
            self.settings[name] = value
        for name, table in self.tables.items():
            self.settings[name] = table.ctypes.data


def _window(front_end: FrontEnd) -> np.ndarray:
    angle = np.linspace(0, 2 * np.pi, front_end.window_samples)
    hanning, blackman = 0.5 - 0.5 * np.cos(angle), front_end.blackman_coeff
    return {
        "povey": hanning**0.85,
        "hanning": hanning,
        "hamming": 0.54 - 0.46 * np.cos(angle),
        "sine": np.sin(angle / 2),
        "blackman": blackman - 0.5 * np.cos(angle) + (0.5 - blackman) * np.cos(2 * angle),
        "rectangular": np.ones_like(angle),
    }[front_end.window_type]


def _mel_slopes(front_end: MelFrontEnd) -> tuple[np.ndarray, np.ndarray]:
    """Between two edges one filter rises and the one before it falls, so each bin is read once.

    Returns each interval's first bin and number of pairs of bins, and each bin's two weights.
    """
    edges, bin_hz = front_end.mel_edges(), front_end.sample_frequency / front_end.fft_size
    slopes, weights = [], []
    for left, right in zip(edges, edges[1:], strict=False):
        first = int(left // bin_hz) + 1
        end = min(int(right // bin_hz) + 1, front_end.fft_size // 2)
        foot, width = mel.to_mel(left), mel.to_mel(right) - mel.to_mel(left)
        rises = [(mel.to_mel(k * bin_hz) - foot) / width for k in range(first, end)]
        weights += [(rise, 1 - rise) for rise in rises] + [(0, 0)] * (len(rises) % 2)
        slopes.append((first, (len(rises) + 1) // 2))
    return np.array(slopes, np.int32), np.array(weights, np.float32)


def _dct(front_end: Mfcc) -> np.ndarray:
    """The first half of each cosine, liftered, laid out to make eight coefficients at a time."""
    filters, lifter = front_end.num_mel_bins, front_end.cepstral_lifter
    k = np.arange(-(-front_end.num_ceps // 8) * 8).reshape(-1, 1, 8)
    j = np.arange((filters + 1) // 2).reshape(-1, 1)
    table = np.sqrt(2 / filters) * np.cos(np.pi * k * (j + 0.5) / filters)
    if lifter:
        table *= 1 + lifter / 2 * np.sin(np.pi * k / lifter)
    if not front_end.htk_compat:
        table[0, :, 0] /= np.sqrt(2)
    return table.astype(np.float32)
