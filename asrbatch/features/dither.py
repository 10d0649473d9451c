"""Gaussian noise that depends only on a seed, the frame's number and the position in the frame.

Each frame has its own random generator: two 32-bit words, seeded by SplitMix64 and advanced by the
RomuDuoJr recurrence. Our only vector type is float32, so the words are stored as floats' bits.
"""

from typing import Any

import numpy as np

from asrbatch.compiled import helper
from asrbatch.features.simd import LANES, Value, inlined, words_at


@helper
def seed_lanes(seed: int, first_frame: int, out: Any) -> None:
    """Write each lane's first output and state to the two vectors at `out`."""
    words = words_at(out)
    for lane in range(LANES):
        bits = np.uint64(seed) + np.uint64(first_frame + lane) * np.uint64(0x9E3779B97F4A7C15)
        bits = (bits ^ bits >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
        bits = (bits ^ bits >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
        bits ^= bits >> np.uint64(31)
        words[lane], words[LANES + lane] = bits, bits >> np.uint64(32) | np.uint64(1)


@inlined
def next_output(state: Value) -> Value:
    return (state.reinterpret() * 0x2C9277B5).reinterpret()


@inlined
def next_state(output: Value, state: Value) -> Value:
    return _swap_halves(state.reinterpret() - output.reinterpret()).reinterpret()


def two_gaussians(output: Value, deviation: Value) -> list[Value]:
    bits = output.reinterpret()
    return [_gaussian(bits, deviation), _gaussian(_swap_halves(bits), deviation)]


def _swap_halves(bits: Value) -> Value:
    return bits << 16 | bits >> 16


def _gaussian(bits: Value, deviation: Value) -> Value:
    """For u uniform in (-1, 1), u (a - b log2(1 - u²)) is within 0.003 of a Gaussian's CDF.

    A float's bits, read as an integer, approximate its logarithm. The constants a and b give
    variance 1 and kurtosis 3.
    """
    a, b = 1.245558, 0.235062
    u = bits.to_floats()  # Scaled by 2³¹; the constants below correct for that.
    log = (2.0**62 * (1 + 2.0**-16) - u * u).reinterpret().to_floats()
    return u * (deviation * ((a + b * (127 + 62)) * 2.0**-31) - deviation * (b * 2.0**-54) * log)
