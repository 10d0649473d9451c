"""What pictures and reports need of a dataset. A dataset calls them, so they cannot import it."""

from typing import Any, Protocol

import numpy as np
import pyarrow as pa

from asrbatch.recipe import Recipe
from asrbatch.store.generation import Generation


class ReadableView(Protocol):
    @property
    def dim(self) -> int: ...

    def read(self, id: str, start: int | None = None, stop: int | None = None) -> np.ndarray: ...


class ReadableDataset(ReadableView, Protocol):
    def __len__(self) -> int: ...

    @property
    def generation(self) -> Generation: ...
    @property
    def outs(self) -> list[str]: ...

    @property
    def recipe(self) -> Recipe: ...

    @property
    def summary(self) -> dict[str, Any]: ...

    @property
    def utterances(self) -> pa.Table: ...

    @property
    def skipped(self) -> dict[str, str]: ...

    @property
    def normalized(self) -> ReadableView: ...
