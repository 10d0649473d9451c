"""From the kernel's mel energies to PLP cepstra, LANES frames at once."""

import math
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from asrbatch.compiled import compiled, helper
from asrbatch.features import stream
from asrbatch.features.kernel import floored_log
from asrbatch.features.simd import LANES, Value, floats_at, inlined, splat, vectors_at

if TYPE_CHECKING:
    from asrbatch.features.plp import Plp

_ZERO, _ONE = np.float32(0), np.float32(1)
_LEAST_GAIN = np.float32(1e-5)  # of one step of the prediction, as in Kaldi
# Digital silence gets a flat spectrum, and so cepstra of 0. Kaldi divides 0 by 0 there.
_LEAST_ENERGY = np.float32(1e-30)


def prepare(plp: "Plp") -> Callable[[str, bool], "PlpStream"]:
    return partial(PlpStream, stream.prepare(plp.kernel_spec()), _Tables(plp))


class _Tables:
    def __init__(self, plp: "Plp") -> None:
        squares = np.square(plp.mel_edges()[1:-1])
        loudness = (squares / (squares + 1.6e5)) ** 2 * (squares + 1.44e6) / (squares + 9.61e6)
        # The inverse DFT of a symmetric spectrum, whose two end bins repeat their neighbours.
        steps = plp.num_mel_bins + 1
        cosines = np.cos(np.outer(range(plp.lpc_order + 1), range(steps + 1)) * np.pi / steps)
        cosines[:, [1, -2]] += cosines[:, [0, -1]] / 2
        lifter, k = plp.cepstral_lifter, np.arange(plp.num_ceps)
        scales = plp.cepstral_scale * (1 + lifter / 2 * np.sin(np.pi * k / (lifter or 1)))
        tables = loudness, cosines[:, 1:-1] / steps, scales
        self.arguments = (
            *(np.ascontiguousarray(table, np.float32) for table in tables),
            np.float32(plp.compress_factor),
            plp.use_energy,
            plp.htk_compat,
        )
        self.dim = plp.dim
        self.scratch_floats = (plp.num_mel_bins + 3 * plp.lpc_order + 4) * LANES + 16


class PlpStream:
    """The kernel's stream, with each frame taken on to its cepstra."""

    def __init__(self, open_stream: Any, tables: _Tables, key: str, check_scale: bool) -> None:
        self._energies, self._tables = open_stream(key, check_scale), tables

    def feed(self, samples: Any, last: bool) -> np.ndarray:
        """The (frames, dim) float32 features that these samples complete."""
        energies, tables = self._energies.feed(samples, last), self._tables
        out = np.empty((len(energies), tables.dim), np.float32)
        _cepstra(energies, *tables.arguments, np.empty(tables.scratch_floats, np.float32), out)
        return out


@inlined
def _exp(number: Value) -> Value:
    """2ⁿ eʳ, for a whole n and |r| < 0.35, where the series to r⁷ reaches float32 precision."""
    rounder = 1.5 * 2**23  # Adding it leaves the nearest integer in the lowest bits.
    shifted = number * (1 / math.log(2)) + rounder
    rest = number - (shifted - rounder) * math.log(2)
    series = rest * (1 / math.factorial(7))
    for power in range(6, 0, -1):
        series = (series + 1 / math.factorial(power)) * rest
    return ((series + 1.0).reinterpret() + (shifted.reinterpret() << 23)).reinterpret()


@inlined
def _at_least(number: Value, floor: Value) -> Value:
    return number.at_least(floor)


@helper
def _durbin(correlation: Any, order: int, lpc: Any) -> Any:
    """Write the prediction's coefficients to `lpc`, and return the energy of its error."""
    error = correlation[0]
    for i in range(order):
        total = correlation[i + 1]
        for j in range(i):
            total = total + lpc[j] * correlation[i - j]
        reflection = total / error
        error = error * _at_least(splat(_ONE) - reflection * reflection, _LEAST_GAIN)
        for j in range((i + 1) >> 1):
            low, high = lpc[j], lpc[i - 1 - j]
            lpc[j], lpc[i - 1 - j] = low - reflection * high, high - reflection * low
        lpc[i] = splat(_ZERO) - reflection
    return error


@compiled(_nrt=False)
def _cepstra(
    energies: Any, loudness: Any, cosines: Any, scales: Any, power: float, use_energy: bool,
    first_goes_last: bool, scratch: Any, out: Any,
) -> None:  # fmt: skip
    """Each row of `energies` is a frame's log energy, and then its mel energies."""
    (count, dim), filters, order = out.shape, len(loudness), len(cosines) - 1
    columns = vectors_at((np.int64(scratch.ctypes.data) + 63) & -64)
    spectrum, correlation = columns + 1, columns + (1 + filters)
    lpc = correlation + (order + 1)
    cepstra = lpc + order
    for first in range(0, count, LANES):
        for lane in range(LANES):
            row = floats_at(energies.ctypes.data) + min(first + lane, count - 1) * (1 + filters)
            for j in range(1 + filters):
                floats_at(columns)[j * LANES + lane] = row[j]

        for j in range(filters):
            spectrum[j] = floored_log(spectrum[j] * loudness[j], _LEAST_ENERGY) * power
        for j in range(filters):
            spectrum[j] = _exp(spectrum[j])
        for i in range(order + 1):
            weights, total = floats_at(cosines.ctypes.data) + i * filters, splat(_ZERO)
            for j in range(filters):
                total = total + spectrum[j] * weights[j]
            correlation[i] = total
        error = _durbin(correlation, order, lpc)

        # Until the last step, coefficient n is held multiplied by n.
        for n in range(1, dim):
            total = lpc[n - 1] * np.float32(-n)
            for k in range(1, n):
                total = total - cepstra[k] * lpc[n - 1 - k]
            cepstra[n] = total
        for n in range(1, dim):
            cepstra[n] = cepstra[n] * (scales[n] / np.float32(n))
        # Kaldi keeps C0 from being negative.
        cepstra[0] = columns[0] if use_energy else floored_log(error, _ONE) * scales[0]
        cepstra[dim] = cepstra[0]

        values = floats_at(cepstra + np.int64(first_goes_last))
        for lane in range(min(LANES, count - first)):
            row = floats_at(out.ctypes.data) + (first + lane) * dim
            for n in range(dim):
                row[n] = values[n * LANES + lane]
