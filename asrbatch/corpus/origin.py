"""Where each row of a listing came from, so that a message can name its file and line."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow.compute as pc

from asrbatch.corpus.arrays import flags
from asrbatch.corpus.batching import Column
from asrbatch.corpus.matching import repeated
from asrbatch.errors import AsrbatchError

Place = Callable[[int], str]


@dataclass
class Origin:
    """Each row's file and line."""

    locations: Sequence[str]
    numbers: np.ndarray
    file: np.ndarray | None = None  # null for a single file
    unit: str = "line"

    def __call__(self, row: int) -> str:
        location = self.locations[0 if self.file is None else self.file[row]]
        return f"{location} {self.unit} {self.numbers[row]}"

    def __getitem__(self, rows: Any) -> "Origin":
        file = None if self.file is None else self.file[rows]
        return Origin(self.locations, self.numbers[rows], file, self.unit)


def refuse_repeats(
    keys: Column,
    place: Place,
    ids: Column | None = None,
    remedy: Callable[[int, int], str | None] = lambda *_: None,
) -> None:
    """Stop at the first key that stands twice. `ids` are what the message calls the keys."""
    if len(rows := np.flatnonzero(repeated(keys))):
        first, second = np.flatnonzero(flags(pc.equal(keys, keys[rows[0]])))[:2]
        name = (keys if ids is None else ids)[first].as_py()
        raise AsrbatchError(
            f"the id {name!r:.200} stands twice, in {place(first)} and in {place(second)}; "
            + (remedy(first, second) or "remove or rename one")
        )
