"""What all of our own front ends share: checked options, and `compute` by way of a stream."""

from collections.abc import Iterable
from dataclasses import dataclass, fields
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from asrbatch.errors import UsageError
from asrbatch.features.extractor import Extractor, FrameStream, Normalizer
from asrbatch.features.spec import KernelSpec
from asrbatch.options import convert_fields, flag, option, spell

if TYPE_CHECKING:
    import numpy as np

MAX_FRAME_SAMPLES = 65536
_MAX_SHIFT_SAMPLES = 2**24
_RANGES = {
    "sample_frequency": (1, 1_000_000),
    "frame_length": (0, 1e9),
    "frame_shift": (0, 1e9),
    "dither": (0, 32768),
    "preemphasis_coefficient": (0, 1),
    "blackman_coeff": (0, 1),
    "energy_floor": (-1e30, 1e30),
    "sample_scale": (1e-9, 65536),
    "num_mel_bins": (3, 1024),
    "vtln_warp": (0.1, 10),
    "cepstral_lifter": (0, 10000),
    "fft_length": (0, MAX_FRAME_SAMPLES),
    "log_floor": (1e-37, 1e30),
    "log_offset": (0, 1e30),
    "top_db": (0, 1000),
}

WindowType = Literal["povey", "hamming", "hanning", "sine", "blackman", "rectangular"]


@dataclass(frozen=True, kw_only=True)
class BuiltIn(Extractor):
    """A frozen set of options. A subclass implements `_open_stream`."""

    kind: ClassVar[str]
    is_light: ClassVar[bool] = True

    sample_frequency: float = option(16000.0, "sample rate; other audio is resampled to it", "HZ")

    def __post_init__(self) -> None:
        convert_fields(self)
        for name, (least, most) in _RANGES.items():
            if not least <= getattr(self, name, least) <= most:
                raise self._wrong(name, f"must be from {spell(least)} to {spell(most)}")
        self._check()

    @property
    def sample_rate(self) -> int:
        return int(self.sample_frequency)

    @property
    def max_seconds(self) -> float | None:
        return None

    @property
    def needs_whole_utterance(self) -> bool:
        """Whether there is an `_utterance_step` to take."""
        return False

    def identity(self) -> dict[str, Any]:
        options = {field.name: getattr(self, field.name) for field in fields(self)}
        is_ours = type(self).__module__.startswith("asrbatch.")
        return options if is_ours else super().identity() | options

    def compute(self, samples: Any, key: str = "") -> Any:
        """Map 1-D int16 samples, or floats on that scale, to a (frames, dim) float32 array.

        `key` is the utterance's id, which seeds the dither.
        """
        frames = self.raw_stream(key, check_scale=True).feed(samples, last=True)
        if self.needs_whole_utterance and len(frames):
            return self._utterance_step([frames])(frames)
        return frames

    def normalizer(self, blocks: Iterable["np.ndarray"]) -> Normalizer | None:
        if not self.needs_whole_utterance:
            return None
        step = self._utterance_step(blocks)
        return lambda frames: step(frames.copy())

    def _utterance_step(self, blocks: Iterable["np.ndarray"]) -> Normalizer:
        """As `normalizer`, but it may overwrite its frames, which spares `compute` an array."""
        raise NotImplementedError

    def stream(self, key: str = "") -> FrameStream:
        """For audio in pieces: the same bits as `compute`."""
        if self.needs_whole_utterance:
            raise UsageError(
                f"a stream cannot know the utterance's mean or maximum, which this {self.kind} "
                "needs; use compute, or raw_stream and then normalizer"
            )
        return self.raw_stream(key, check_scale=True)

    def raw_stream(self, key: str, check_scale: bool = False) -> FrameStream:
        """A stream that leaves `normalizer` to the caller, and by default trusts the scale."""
        if not isinstance(key, str):
            raise UsageError(
                f"key is the utterance's id, not {key!r}; "
                f"a sample rate goes in {type(self).__name__}(sample_frequency=...)"
            )
        return self._open_stream(key, check_scale)

    def _open_stream(self, key: str, check_scale: bool) -> FrameStream:
        raise NotImplementedError

    def _wrong(self, name: str, reason: str) -> UsageError:
        return UsageError(f"{flag(name)}={spell(getattr(self, name))} {reason}")

    def _check(self) -> None:
        if self.sample_frequency != self.sample_rate:
            raise self._wrong("sample_frequency", "must be a whole number of hertz, as in 16000")


@dataclass(frozen=True, kw_only=True)
class OnKernel(BuiltIn):
    """A front end that the kernel computes. A subclass implements `kernel_spec`."""

    def kernel_spec(self) -> KernelSpec:
        raise NotImplementedError

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in _CACHED}

    @property
    def frame_seconds(self) -> float:
        return self._spec.shift / self.sample_frequency

    @property
    def first_frame_seconds(self) -> float:
        return (self._spec.first_sample + self._spec.length / 2) / self.sample_frequency

    def count_frames(self, samples: int) -> int:
        return self._spec.count_frames(samples)

    def _open_stream(self, key: str, check_scale: bool) -> FrameStream:
        return self._prepared(key, check_scale)

    @cached_property
    def _spec(self) -> KernelSpec:
        return self.kernel_spec()

    @cached_property
    def _prepared(self) -> Any:
        from asrbatch.features.stream import prepare

        return prepare(self._spec)


_CACHED = ("_spec", "_prepared")


def check_frames(front_end: BuiltIn, length: int, shift: int) -> None:
    """Refuse a frame length or shift, here in samples, that the kernel does not take."""
    for name, samples, least, most in (
        ("frame_length", length, 4, MAX_FRAME_SAMPLES),
        ("frame_shift", shift, 1, _MAX_SHIFT_SAMPLES),
    ):
        if not least <= samples <= most:
            raise front_end._wrong(
                name,
                f"is {samples} samples at {front_end.sample_rate} Hz, but must be {least} to "
                f"{most}; give it in milliseconds, and --sample-frequency in hertz",
            )


def mel_band(low_freq: float, high_freq: float, nyquist: float) -> tuple[float, float]:
    """The two ends of the mel filters, in hertz."""
    low, high = low_freq, high_freq + (nyquist if high_freq <= 0 else 0)
    if not 0 <= low < high <= nyquist:
        raise UsageError(
            f"--low-freq and --high-freq give {spell(low)} to {spell(high)} Hz; they must rise"
            f" and lie within 0 to {spell(nyquist)} Hz, half of --sample-frequency"
        )
    return low, high
