"""Checks samples and hands them to the kernel, a whole utterance or a piece at a time."""

from collections.abc import Callable
from functools import lru_cache, partial
from hashlib import blake2b
from typing import Any

import numpy as np

from asrbatch.errors import UsageError
from asrbatch.features.kernel import compute_frames
from asrbatch.features.plan import KernelPlan
from asrbatch.features.simd import LANES
from asrbatch.features.spec import KernelSpec

_INT16, _FLOAT32, _BYTE = np.dtype(np.int16), np.dtype(np.float32), np.dtype(np.uint8)
_NOTHING = np.zeros(0, np.float32)
_UNIT_PEAK = 2  # resampling and lossy codecs overshoot 1


@lru_cache(maxsize=32)
def prepare(spec: KernelSpec) -> Callable[[str, bool], "Stream"]:
    """Build the tables once, for all the streams of equal front ends."""
    return partial(Stream, spec, KernelPlan(spec))


class Stream:
    """One utterance's features. Streams share nothing that changes, so threads may each run one."""

    def __init__(self, spec: KernelSpec, plan: KernelPlan, key: str, check_scale: bool) -> None:
        self._spec, self._plan = spec, plan
        self._seed = 0
        if spec.dither:
            name = f"{spec.seed} {key}".encode(errors="surrogatepass")
            self._seed = int.from_bytes(blake2b(name, digest_size=8).digest(), signed=True)
        self._kept = _NOTHING  # The latest samples, which later frames may need.
        self._samples = self._frames = 0
        self._ended = self._fractional = False
        self._scale_in_doubt = check_scale and spec.sample_scale <= 1

    def _watch_scale(self, samples: np.ndarray, last: bool) -> None:
        """Refuse an utterance that is all floats within ±1, as most audio readers return.

        Before its end, these cannot be told from a pause.
        """
        # A glance at a few samples clears almost any speech.
        if any(abs(some).max(initial=0) >= _UNIT_PEAK for some in (samples[::499], samples)):
            self._scale_in_doubt = False
            return
        self._fractional |= bool((samples != samples.round()).any())
        if last and self._fractional:
            raise UsageError(
                "these samples lie between -1 and 1, but must be on the int16 scale; "
                "multiply them by 32768, and for Lhotse's numbers set sample_scale=2**-15"
            )

    def feed(self, samples: Any, last: bool) -> np.ndarray:
        """The (frames, dim) float32 features that these samples complete."""
        if self._ended:
            raise UsageError("this stream has had its last samples; start another with stream()")
        samples, spec = _checked(samples), self._spec
        if self._scale_in_doubt and samples.dtype == _FLOAT32:
            self._watch_scale(samples, last)
        elif len(samples):
            self._scale_in_doubt = False
        length, shift = spec.length, spec.shift
        offset = 0 if spec.snip_edges else shift // 2 - length // 2
        total = self._samples + len(samples)
        end = spec.count_frames(total) if last else (total - offset - length) // shift + 1
        count = max(0, end - self._frames)
        out = np.empty((count + LANES + 3, spec.dim), _FLOAT32)
        sound = compute_frames(
            self._plan.settings,
            self._kept,
            samples.view(_BYTE),
            samples.itemsize == 4,
            self._frames * shift + offset - (self._samples - len(self._kept)),
            self._frames,
            count,
            self._seed,
            np.empty(self._plan.scratch_floats, _FLOAT32),
            out,
        )
        if not sound:
            raise UsageError("samples must be finite and on the int16 scale; fix or rescale them")
        self._samples, self._frames, self._ended = total, self._frames + count, last
        if not last:
            # An unfinished frame, or its mirror image, reaches back less than a frame's length.
            self._kept = np.concatenate([self._kept, samples[-length:]])[-length:]
        return out[:count]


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
