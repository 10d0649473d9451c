"""The table of front ends, by the names that `--features` takes. It imports no NumPy."""

from asrbatch.features.built_in import BuiltIn
from asrbatch.features.kaldi import Fbank, Mfcc, Spectrogram
from asrbatch.features.logmel import LogMel
from asrbatch.features.models import W2vBert, Whisper
from asrbatch.features.plp import Plp
from asrbatch.features.waveform import Waveform

__all__ = [
    "FRONT_ENDS",
    "Fbank",
    "LogMel",
    "Mfcc",
    "Plp",
    "Spectrogram",
    "W2vBert",
    "Waveform",
    "Whisper",
]

FRONT_ENDS: dict[str, type[BuiltIn]] = {
    front_end.kind: front_end
    for front_end in (Mfcc, Fbank, Spectrogram, Plp, LogMel, Whisper, W2vBert, Waveform)
}
