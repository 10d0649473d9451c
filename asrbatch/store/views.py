"""Features by utterance id, read lazily."""

from collections.abc import Callable, Iterator, Mapping

import numpy as np

from asrbatch.store.index import Index
from asrbatch.store.reader import ArrayReader


class View(Mapping[str, np.ndarray]):
    """One array of an OUT. `finish(rows, position)` turns stored rows into the view's."""

    def __init__(
        self,
        index: Index,
        reader: ArrayReader,
        finish: Callable[[np.ndarray, int], np.ndarray] | None = None,
    ) -> None:
        self._index, self._reader, self._finish = index, reader, finish

    def __len__(self) -> int:
        return self._index.table.num_rows

    def __iter__(self) -> Iterator[str]:
        return iter(self._index.positions)

    def __contains__(self, id: object) -> bool:
        return id in self._index.positions

    def __getitem__(self, id: str) -> np.ndarray:
        position = self._index.positions[id]
        rows = self._reader.read(*self._index.place(self._reader.spec.name, position))
        return self._finish(rows, position) if self._finish else rows
