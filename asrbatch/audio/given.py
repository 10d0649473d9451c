"""One recording as a caller gives it: a path, a file's bytes, or samples with their rate."""

import io
import os
from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np

from asrbatch import files
from asrbatch.audio.byte_reader import ByteReader, InMemory, open_file
from asrbatch.audio.decoded import FULL_SCALE, block_samples
from asrbatch.errors import UsageError

ONE_CHANNEL = "one channel"  # the name of samples in one dimension

# Floats that peak below the first run from -1 to 1, and from the second on have the int16 scale.
_UNIT_PEAK, _INT16_PEAK = 2, 32


def open_given(audio: Any, rate: Any) -> tuple[ByteReader, str]:
    """A reader and its name. Samples become a WAV file, and so take the same way as any other."""
    if isinstance(audio, str | os.PathLike):
        location = files.resolve(audio)
        return open_file(location), location
    if isinstance(audio, Mapping) and audio.keys() >= {"array", "sampling_rate"}:
        audio = audio["array"], audio["sampling_rate"]
    if isinstance(audio, tuple) and len(audio) == 2 and rate is None:
        audio, rate = audio[::-1] if isinstance(audio[0], Real) else audio
    name = "audio"
    if not isinstance(audio, bytes | bytearray | memoryview):
        audio, name = _as_wav(audio, rate), ONE_CHANNEL if np.ndim(audio) == 1 else name
    return InMemory(memoryview(bytearray(audio))), name


def wav_bytes(samples: np.ndarray, rate: int) -> bytes:
    """Of int16 samples, or float32 ones from -1 to 1."""
    import soundfile

    file = io.BytesIO()
    subtype = "PCM_16" if samples.dtype == np.int16 else "FLOAT"
    soundfile.write(file, samples, rate, subtype, format="WAV")
    return file.getvalue()


def _as_wav(audio: Any, rate: Any) -> bytes:
    samples = np.asarray(audio)
    if samples.ndim not in (1, 2) or samples.dtype.kind not in "if" or samples.itemsize == 1:
        raise UsageError(
            "audio is a path, a file's bytes, or an array of int16 or float samples, "
            f"not {type(audio).__name__} of {samples.dtype} and shape {samples.shape}"
        )
    if not isinstance(rate, Real) or rate != np.floor(float(rate)):
        raise UsageError("samples need their rate in whole hertz, as in extract(samples, 16000)")
    if samples.ndim == 2 and 0 < len(samples) < samples.shape[1]:  # as torchaudio has them
        samples = samples.T
    block_samples(int(float(rate)), samples.shape[1] if samples.ndim == 2 else 1)  # checks both
    return wav_bytes(_at_full_scale(samples), int(float(rate)))


def _at_full_scale(samples: np.ndarray) -> np.ndarray:
    if samples.dtype.kind == "i":
        if (samples != samples.astype(np.int16)).any():
            raise UsageError(f"these {samples.dtype} samples exceed the int16 scale; rescale them")
        return samples.astype(np.int16)
    floats = samples.astype(np.float32)
    peak = np.abs(floats).max(initial=0)
    if peak >= _INT16_PEAK or (floats == floats.round()).all():
        return floats / np.float32(FULL_SCALE)
    if peak >= _UNIT_PEAK:
        raise UsageError(
            f"these floats peak at {peak:.3g}, which fits neither -1 to 1 nor the int16 scale; "
            "scale them to lie between -1 and 1"
        )
    return floats
