"""A user's own extractor, as a run and an OUT hold it."""

import copy
import json
import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from asrbatch.errors import BadAudio, UsageError
from asrbatch.features.extractor import Extractor, Normalizer
from asrbatch.features.identity import is_ours

if TYPE_CHECKING:
    import numpy as np


@dataclass(frozen=True, kw_only=True)
class CustomExtractor(Extractor):
    """The facts that an OUT records. Only during a run does it hold the user's object too."""

    kind: str = ""
    sample_rate: int = 0
    dim: int = 0
    frame_seconds: float = 0.0
    max_seconds: float | None = None
    compression_step: float | None = None
    settings: dict[str, Any] = field(default_factory=dict, hash=False)
    original: Extractor | None = field(default=None, compare=False)
    # New for each run, so that no worker keeps an earlier run's object.
    token: bytes = field(default=b"", compare=False)

    @classmethod
    def of(cls, original: Extractor) -> "CustomExtractor":
        name = type(original).__name__
        facts = {}
        kinds: dict[str, type] = {"sample_rate": int, "dim": int, "frame_seconds": float}
        if original.compression_step is not None:
            kinds["compression_step"] = float
        for fact, kind in kinds.items():
            value: Any = getattr(original, fact, None)
            if not hasattr(value, "__float__") or not 0 < value == kind(value):
                raise UsageError(f"{name}.{fact} must be a positive {kind.__name__}, not {value!r}")
            facts[fact] = kind(value)
        try:
            settings = json.loads(json.dumps(original.identity(), allow_nan=False))
        except (TypeError, ValueError) as error:
            raise UsageError(
                f"an OUT cannot record the attributes of {name} ({error}); load such objects in "
                "setup(), or have identity() return what decides the numbers"
            ) from None
        run = {"original": original, "token": os.urandom(8), "max_seconds": original.max_seconds}
        return cls(kind=name, settings=settings, **facts, **run)  # type: ignore[arg-type]

    def identity(self) -> dict[str, Any]:
        facts = {name: getattr(self, name) for name in ("sample_rate", "dim", "frame_seconds")}
        if self.compression_step:
            facts["compression_step"] = self.compression_step
        return facts | {f"{self.kind}.{name}": value for name, value in self.settings.items()}

    def to_json(self) -> dict[str, Any]:
        names = ("kind", "sample_rate", "dim", "frame_seconds", "max_seconds", "settings")
        step = {"compression_step": self.compression_step}
        return {"features": "custom"} | {name: getattr(self, name) for name in names} | step

    def compute(self, samples: Any, key: str = "") -> "np.ndarray":
        return self._checked(_set_up(self, self.token).compute(samples, key))

    def normalizer(self, blocks: Iterable["np.ndarray"]) -> Normalizer | None:
        ready = _set_up(self, self.token)
        # A built-in extractor's `compute` has taken its own step already.
        is_users = not is_ours(type(ready).normalizer)
        step = ready.normalizer(blocks) if is_users else None
        return step and (lambda frames: self._checked(step(frames), len(frames)))

    def _checked(self, result: Any, rows: int | None = None) -> "np.ndarray":
        import numpy as np

        frames = np.ascontiguousarray(result, np.float32)
        if frames.shape != (len(frames) if rows is None else rows, self.dim):
            raise UsageError(
                f"{self.kind} gave an array of shape {frames.shape}; "
                f"it must be ({rows or 'frames'}, {self.dim})"
            )
        if not np.isfinite(frames).all():  # one would spoil the whole corpus's statistics
            raise BadAudio(f"invalid features: {self.kind} gave NaN or infinite values")
        return frames.copy()  # the extractor may reuse its buffer


@lru_cache(maxsize=1)
def _set_up(custom: CustomExtractor, token: bytes) -> Extractor:
    if custom.original is None:
        raise UsageError(
            f"these features came from your own {custom.kind}, which an OUT does not store; "
            "give an instance of it as features"
        )
    ready = copy.copy(custom.original)
    ready.setup()
    return ready
