"""Turns a front end's spec into the run-time values and tables that steer the one kernel."""

from itertools import pairwise

import numpy as np

from asrbatch.features import fft, mel
from asrbatch.features.kernel import EPSILON, SETTINGS
from asrbatch.features.simd import LANES
from asrbatch.features.spec import KernelSpec


class KernelPlan:
    """`settings` is one record for the kernel. It holds the addresses of `tables`."""

    def __init__(self, spec: KernelSpec) -> None:
        points = spec.fft_size // 2
        fused = points % 4 == 0 and not spec.raw_fft
        # Halved, because the FFT's last step doubles.
        self.tables = {"window": (_window(spec) / 2).astype(np.float32)}
        self.tables |= fft.make_tables(points, leave_fours=fused)._asdict()
        if spec.mel_edges:
            self.tables["slopes"], self.tables["weights"] = _mel_slopes(spec)
        if spec.cepstra:
            self.tables["dct"] = _dct(spec)
        # Two areas of vectors, and room to align them. The second holds samples, then spectra.
        area = max(2 * points, spec.dim) + 8
        self.scratch_floats = 2 * area * LANES + 16
        changes_frames = spec.dither or spec.remove_dc or spec.preemphasis
        values = {
            name: value for name, value in spec._asdict().items() if name in (SETTINGS.names or ())
        }
        values |= {
            "points": points,
            "passes": len(self.tables["radices"]),
            "work_at": area,
            "fused": fused,
            "only_window": not (changes_frames or spec.use_energy or spec.length % 4),
            "filters": len(spec.mel_edges[2:]),
            "energy_floor": max(spec.energy_floor, float(EPSILON)),
        }
        self.settings = np.zeros(1, SETTINGS)
        for name, value in values.items():
            self.settings[name] = value
        for name, table in self.tables.items():
            self.settings[name] = table.ctypes.data


def _window(spec: KernelSpec) -> np.ndarray:
    angle = np.linspace(0, 2 * np.pi, spec.length, endpoint=not spec.periodic_window)
    hanning, blackman = 0.5 - 0.5 * np.cos(angle), spec.blackman_coeff
    return {
        "povey": hanning**0.85,
        "hanning": hanning,
        "hamming": 0.54 - 0.46 * np.cos(angle),
        "sine": np.sin(angle / 2),
        "blackman": blackman - 0.5 * np.cos(angle) + (0.5 - blackman) * np.cos(2 * angle),
        "rectangular": np.ones_like(angle),
    }[spec.window_type]


def _mel_slopes(spec: KernelSpec) -> tuple[np.ndarray, np.ndarray]:
    """Between two edges one filter rises and the one before it falls, so each bin is read once.

    Returns each interval's first bin and number of pairs of bins, and each bin's two weights.
    """
    edges, bin_hz = spec.mel_edges, spec.sample_rate / spec.fft_size
    axis = mel.to_mel if spec.mel_shape == "mel" else float
    widths = np.diff([axis(edge) for edge in edges])
    fall_widths = np.roll(widths, 1) if spec.mel_shape == "symmetric" else widths
    heights = np.ones(len(edges))  # of the filter that peaks at each edge
    if spec.unit_area:
        heights[1:-1] = 2 / (widths[:-1] + fall_widths[1:])
    slopes: list[tuple[int, int]] = []
    weights: list[tuple[float, float]] = []
    for j, (left, right) in enumerate(pairwise(edges)):
        first = int(left // bin_hz) + 1
        end = min(int(right // bin_hz) + 1, spec.fft_size // 2)
        past = np.array([axis(k * bin_hz) - axis(left) for k in range(first, end)])
        rises, falls = past / widths[j], np.maximum(1 - past / fall_widths[j], 0)
        weights += zip(rises * heights[j + 1], falls * heights[j], strict=True)
        weights += [(0, 0)] * (len(past) % 2)
        slopes.append((first, (len(past) + 1) // 2))
    return np.array(slopes, np.int32), np.array(weights, np.float32)


def _dct(spec: KernelSpec) -> np.ndarray:
    """The first half of each cosine, liftered, laid out to make eight coefficients at a time."""
    filters, lifter = len(spec.mel_edges) - 2, spec.cepstral_lifter
    k = np.arange(-(-spec.cepstra // 8) * 8).reshape(-1, 1, 8)
    j = np.arange((filters + 1) // 2).reshape(-1, 1)
    table = np.sqrt(2 / filters) * np.cos(np.pi * k * (j + 0.5) / filters)
    if lifter:
        table *= 1 + lifter / 2 * np.sin(np.pi * k / lifter)
    if not spec.first_goes_last:
        table[0, :, 0] /= np.sqrt(2)
    return table.astype(np.float32)
