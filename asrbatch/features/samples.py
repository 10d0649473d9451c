"""Checks the samples that a caller hands to a stream."""

from typing import Any

import numpy as np

from asrbatch.errors import UsageError

NOT_FINITE = "samples must be finite and on the int16 scale; fix or rescale them"

_INT16, _FLOAT32 = np.dtype(np.int16), np.dtype(np.float32)
_GLANCED = 32
_UNIT_PEAK = 2  # resampling and lossy codecs overshoot 1


class SampleCheck:
    """For the pieces of one utterance."""

    def __init__(self, check_scale: bool) -> None:
        self._scale_in_doubt = check_scale
        self._ended = self._fractional = False

    def __call__(self, samples: Any, last: bool) -> np.ndarray:
        if self._ended:
            raise UsageError("this stream has had its last samples; start another with stream()")
        samples = _checked(samples)
        if self._scale_in_doubt and samples.dtype == _FLOAT32:
            self._watch_scale(samples, last)
        elif len(samples):
            self._scale_in_doubt = False
        self._ended = last
        return samples

    def _watch_scale(self, samples: np.ndarray, last: bool) -> None:
        """Refuse an utterance that is all floats within ±1, as most audio readers return.

        Before its end, these cannot be told from a pause.
        """
        # A glance at a few samples clears almost any speech.
        glance = samples[:: 1 + len(samples) // _GLANCED]
        if any(abs(some).max(initial=0) >= _UNIT_PEAK for some in (glance, samples)):
            self._scale_in_doubt = False
            return
        self._fractional |= bool((samples != samples.round()).any())
        if last and self._fractional:
            raise UsageError(
                "these samples lie between -1 and 1, but must be on the int16 scale; "
                "multiply them by 32768 (for Lhotse's fbank, also set sample_scale=2**-15)"
            )


def _checked(samples: Any) -> np.ndarray:
    """Contiguous, native int16 or float32: the kernel reads raw memory, and trusts it."""
    try:
        array = np.asarray(samples)
    except (TypeError, ValueError, RuntimeError) as error:
        raise UsageError(f"samples must be a 1-D array of numbers: {error}") from None
    if array.ndim != 1:
        found = f"shape {array.shape}; pick a channel or average them"
        found = found if array.ndim else f"a {type(samples).__name__}; read the audio first"
        raise UsageError(f"samples must be a 1-D array, not {found}")
    if array.dtype in (_INT16, _FLOAT32):
        return np.ascontiguousarray(array)
    if array.dtype.kind not in "if" or array.itemsize == 1:
        raise UsageError(f"samples must be int16, or floats on that scale, not {array.dtype}")
    if array.dtype.kind == "i" and (array != array.astype(_INT16)).any():
        raise UsageError(f"these {array.dtype} samples exceed the int16 scale; rescale them to it")
    with np.errstate(over="ignore"):  # The kernel reports the infinities.
        return array.astype(_FLOAT32)


def to_int16(samples: np.ndarray) -> np.ndarray:
    return np.rint(samples).clip(-32768, 32767).astype(_INT16)
