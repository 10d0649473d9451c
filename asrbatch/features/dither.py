"""Gaussian noise that depends only on a seed, the frame's number and the position in the frame.

Each frame, so each lane, runs a generator of its own: two 32-bit words that SplitMix64 starts and
the RomuDuoJr recurrence advances. The words travel in vectors of floats, as their bits.
"""

from typing import Any

import numpy as np

from asrbatch.compiled import helper
from asrbatch.features.simd import LANES, Value, inlined, words_at


@helper
def start(seed: int, first_frame: int, state: Any) -> None:
    """Put the two words of each lane in the two vectors at `state`."""
    words = words_at(state)
    for lane in range(LANES):
        bits = np.uint64(seed) + np.uint64(first_frame + lane) * np.uint64(0x9E3779B97F4A7C15)
        bits = (bits ^ bits >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
        bits = (bits ^ bits >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
        bits ^= bits >> np.uint64(31)
        words[lane], words[LANES + lane] = bits, bits >> np.uint64(32) | np.uint64(1)


@inlined
def next_output(hidden: Value) -> Value:
    return (hidden.reinterpret() * 0x2C9277B5).reinterpret()


@inlined
def next_hidden(output: Value, hidden: Value) -> Value:
    return _swap_halves(hidden.reinterpret() - output.reinterpret()).reinterpret()


def two_gaussians(output: Value, deviation: Value) -> list[Value]:
    bits = output.reinterpret()
    return [_gaussian(bits, deviation), _gaussian(_swap_halves(bits), deviation)]


def _swap_halves(bits: Value) -> Value:
    return bits << 16 | bits >> 16


def _gaussian(bits: Value, deviation: Value) -> Value:
    """For u uniform in (-1, 1), u (a - b log2(1 - u²)) is within 0.003 of a Gaussian's CDF.

    A float's bits serve as its logarithm, and a and b give variance 1 and kurtosis 3.
    """
    a, b = 1.245558, 0.235062
    u = bits.to_floats()  # Times 2³¹, which the constants undo.
    log = (2.0**62 * (1 + 2.0**-16) - u * u).reinterpret().to_floats()
    return u * (deviation * ((a + b * (127 + 62)) * 2.0**-31) - deviation * (b * 2.0**-54) * log)
