"""Speech corpora to Kaldi-compatible features, CMVN and tokenizers, in Zarr, on Dask."""

from importlib import import_module
from typing import Any

from asrbatch.errors import refuse_windows

__version__ = "0.2.0"

# Each name is imported on first use, so that reading features never loads Numba or a scheduler.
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
    "Mfcc": "features.options",
    "Fbank": "features.options",
    "Spectrogram": "features.options",
    "train_tokenizer": "pipeline.tokens.api",
    "open_tokenizer": "pipeline.tokens.folder",
    "AsrbatchError": "errors",
    "UsageError": "errors",
    "StorageError": "errors",
    "DamagedStore": "errors",
    "SkippedWarning": "errors",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'asrbatch' has no attribute {name!r}")
    if _HOMES[name] != "errors":
        refuse_windows()
    return getattr(import_module(f"asrbatch.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
