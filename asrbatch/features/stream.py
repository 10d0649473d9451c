"""Hands samples to the kernel, a whole utterance or a piece at a time."""

from collections.abc import Callable
from functools import lru_cache, partial
from hashlib import blake2b
from typing import Any

import numpy as np

from asrbatch.errors import BadAudio, UsageError
from asrbatch.features.kernel import compute_frames
from asrbatch.features.plan import KernelPlan
from asrbatch.features.samples import NOT_FINITE, SampleCheck
from asrbatch.features.simd import LANES
from asrbatch.features.spec import KernelSpec

_FLOAT32, _BYTE = np.dtype(np.float32), np.dtype(np.uint8)
_NOTHING = np.zeros(0, np.float32)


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
        self._next_start = spec.first_sample
        self._check = SampleCheck(check_scale and spec.sample_scale <= 1)

    def feed(self, samples: Any, last: bool) -> np.ndarray:
        """The (frames, dim) float32 features that these samples complete."""
        samples, spec = self._check(samples, last), self._spec
        total, origin = self._samples + len(samples), self._samples - len(self._kept)
        if total > spec.padded_samples > 0:
            raise BadAudio(
                f"too long: the model takes {spec.padded_samples / spec.sample_rate:g} s at most; "
                "cut the audio into segments"
            )
        end = spec.count_frames(total)
        if not last:  # Frames wait for all their samples, also those that padding repeats.
            whole = (total - spec.first_sample - spec.length) // spec.shift + 1
            end = min(end, whole) if total > -spec.first_sample else 0
        count = max(0, end - self._frames)
        out = np.empty((count + LANES + 3, spec.dim), _FLOAT32)
        sound = compute_frames(
            self._plan.settings,
            self._kept,
            samples.view(_BYTE),
            samples.itemsize == 4,
            spec.padded_samples and spec.padded_samples - total,
            self._next_start - origin,
            self._frames,
            count,
            self._seed,
            np.empty(self._plan.scratch_floats, _FLOAT32),
            out,
        )
        if not sound:
            raise UsageError(NOT_FINITE)
        self._samples, self._frames = total, self._frames + count
        self._next_start += count * spec.shift
        if not last:
            # Padding reaches back less than a frame's length, and pre-emphasis one sample more.
            keep = max(spec.length, total - self._next_start) + 1
            self._kept = np.concatenate([self._kept, samples[-keep:]])[-keep:]
        return out[:count]
