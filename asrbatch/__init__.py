"""Speech corpora to Kaldi-compatible features, CMVN and tokenizers, in Zarr, on Dask."""

from importlib import import_module
from typing import Any

from asrbatch.errors import refuse_windows, respell_flags

__version__ = "0.2.0"

# Each name is imported on first use, so that reading features never loads Numba or a scheduler.
# Editors read __init__.pyi instead; `make stub` writes it from this table.
_HOMES = {
    "run": "pipeline.api",
    "submit": "pipeline.submit",
    "attach": "pipeline.submit",
    "open": "reading.dataset",
    "export": "exports.api",
    "verify": "pipeline.verify",
    "write_report": "report.page",
    "find_suspects": "report.suspects",
    "clean": "store.clean",
    "pad": "reading.training",
    "mix": "reading.mixing",
    "SpecAugment": "reading.augment",
    "Extractor": "features.extractor",
    "AudioSource": "audio.sources.base",
    "BadAudio": "errors",
    "Audio": "reading.listening",
    "Mfcc": "features.options",
    "Fbank": "features.options",
    "Spectrogram": "features.options",
    "LogMel": "features.options",
    "Whisper": "features.options",
    "W2vBert": "features.options",
    "Waveform": "features.options",
    "Plp": "features.plp",
    "Pitch": "features.pitch",
    "train_tokenizer": "pipeline.tokens.api",
    "open_tokenizer": "pipeline.tokens.sources",
    "Dataset": "reading.dataset",
    "View": "reading.views",
    "Examples": "reading.training",
    "Example": "reading.training",
    "Batch": "reading.training",
    "BucketSampler": "reading.buckets",
    "FrameBatches": "reading.frames",
    "FrameBatch": "reading.frames",
    "Recipe": "recipe",
    "Nnet": "nnet",
    "Tokenizer": "tokenizer.codec",
    "JobHandle": "pipeline.handle",
    "Estimate": "pipeline.estimate",
    "Exported": "exports.job",
    "Cleaned": "store.clean",
    "Picture": "report.plot",
    "AsrbatchError": "errors",
    "UsageError": "errors",
    "StorageError": "errors",
    "DamagedStore": "errors",
    "SkippedWarning": "errors",
}
__all__ = list(_HOMES)


def _in_keywords(message: str) -> str:
    if "--" not in message:
        return message
    return import_module("asrbatch.public.keywords").in_keywords(message)


respell_flags(_in_keywords)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'asrbatch' has no attribute {name!r}")
    if _HOMES[name] != "errors":
        refuse_windows()
    from inspect import CO_VARKEYWORDS, isfunction

    value = getattr(import_module(f"asrbatch.{_HOMES[name]}"), name)
    if isfunction(value) and value.__code__.co_flags & CO_VARKEYWORDS:
        import_module("asrbatch.public.docstrings").document(value)
    return value


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
