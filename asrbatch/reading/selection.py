"""Some or all of an OUT's utterances, in the order of their ids, and mappings over them."""

import operator
import unicodedata
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from hashlib import blake2b
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from asrbatch.errors import UsageError
from asrbatch.reading.arguments import as_list
from asrbatch.reading.draws import Shares
from asrbatch.reading.snapshot import Snapshot
from asrbatch.store.columns import to_arrow

T = TypeVar("T")
Names = str | Iterable[str]
_BATCH = 1 << 12


class Selection:
    """A `position` counts rows of the whole index. A `number` counts the selected ones."""

    def __init__(
        self, snapshot: Snapshot, chosen: np.ndarray | None = None, shares: Shares | None = None
    ) -> None:
        self.snapshot, self._chosen = snapshot, chosen  # sorted positions; None for all
        self.shares = shares  # of a mix

    def __reduce__(self) -> tuple[Any, ...]:
        return Selection, (self.snapshot, self._chosen, self.shares)

    def __len__(self) -> int:
        if self._chosen is None:
            return len(self.snapshot)
        return len(self._chosen)

    def __iter__(self) -> Iterator[str]:
        ids = self.snapshot.index.ids
        if self._chosen is None:
            yield from ids
            return
        for first in range(0, len(self), _BATCH):
            yield from ids.take(self._chosen[first : first + _BATCH])

    @cached_property
    def key(self) -> tuple[str, ...]:
        """The same only for the same utterances of the same generation."""
        chosen = "" if self._chosen is None else blake2b(self._chosen.data).hexdigest()[:32]
        return (*self.snapshot.key, chosen)

    @cached_property
    def positions(self) -> np.ndarray:
        return np.arange(len(self)) if self._chosen is None else self._chosen

    @cached_property
    def table(self) -> pa.Table:
        table = self.snapshot.index.table
        return table if self._chosen is None else table.take(to_arrow(self._chosen))

    def position(self, number: int) -> int:
        try:
            number = range(len(self))[operator.index(number)]
        except TypeError:
            raise TypeError(
                f"a position is one whole number, not {type(number).__name__}; choose several "
                "utterances with subset(), and give a DataLoader the sampler as batch_sampler="
            ) from None
        except IndexError:
            raise IndexError(f"there is no position {number} among {len(self):,}") from None
        return number if self._chosen is None else self._chosen.item(number)

    def find(self, id: object) -> int:
        """The position of a selected id, or -1."""
        if not isinstance(id, str):  # An Arrow column, such as utterances["id"], yields scalars.
            return self.find(id.as_py()) if isinstance(id, pa.StringScalar) else -1
        position = self.snapshot.index.ids.find(id)
        if self._chosen is None or position < 0:
            return position
        chosen = self._chosen.data
        number = bisect_left(chosen, position)
        return position if number < len(chosen) and chosen[number] == position else -1

    def require(self, id: object) -> int:
        position = self.find(id)
        if position < 0:
            raise KeyError(self._why_absent(id.as_py() if isinstance(id, pa.Scalar) else id))
        return position

    def _why_absent(self, id: object) -> str:
        if not isinstance(id, str):
            return (
                f"an id is a string, not {type(id).__name__}; use .at(n) for a position, "
                ".read_many(ids) for several, and .examples() for a DataLoader"
            )
        ids = self.snapshot.index.ids
        if ids.find(id) >= 0:
            return f"{id!r} is in the OUT, but not in this subset"
        if id in self.snapshot.skipped:
            return f"{id!r} was skipped: {self.snapshot.skipped[id]}"
        absent = f"there is no utterance {id!r} in {self.snapshot.name}"
        spellings = [unicodedata.normalize(form, id) for form in ("NFC", "NFD")]
        spellings += [id.strip(), id.lower(), id.upper(), id.rpartition("/")[2].rpartition(".")[0]]
        for spelling in spellings:
            if ids.find(spelling) >= 0:
                return f"{absent}; did you mean {spelling!a}?"
        return f"{absent}, whose ids look like {ids[0]!r}"

    def subset(
        self,
        ids: Names | None,
        speakers: Names | None,
        min_duration: float | None,
        max_duration: float | None,
        transcribed: bool | None,
        where: Any,
    ) -> "Selection":
        index, positions = self.snapshot.index, self.positions
        kept = np.ones(len(positions), bool)
        if where is not None:
            kept &= self._mask(where)
        if ids is not None:
            kept &= np.isin(positions, [self.require(id) for id in as_list(ids)])
        if speakers is not None:
            numbers = [self._speaker_number(name) for name in as_list(speakers)]
            kept &= np.isin(index.speakers[1][positions], numbers)
        if min_duration is not None:
            kept &= index.column("seconds")[positions] >= min_duration
        if max_duration is not None:
            kept &= index.column("seconds")[positions] <= max_duration
        if transcribed is not None:
            kept &= index.texts.present[positions] == bool(transcribed)
        shares = self.shares and self.shares._replace(sources=self.shares.sources[kept])
        return self if kept.all() else Selection(self.snapshot, positions[kept], shares)

    def _mask(self, where: Any) -> np.ndarray:
        mask = np.asarray(where.fill_null(False) if hasattr(where, "fill_null") else where)
        if mask.dtype != bool or mask.shape != (len(self),):
            raise UsageError(f"`where` takes a bool for each of the {len(self):,} utterances")
        # pandas aligns a Series by its labels, so its users expect any order to work.
        if hasattr(where, "sort_index") and not where.index.is_monotonic_increasing:
            raise UsageError(
                "`where` is not in the order of `utterances`; give where.sort_index(), or the ids"
            )
        return mask

    def _speaker_number(self, name: str | None) -> int:
        numbers = self.snapshot.index.speaker_numbers
        if name is not None and name not in numbers:
            known = f"speakers look like {next(iter(numbers))!r}" if numbers else "none is named"
            raise KeyError(f"there is no speaker {name!r} in this OUT, where {known}")
        return -1 if name is None else numbers[name]


class ByUtterance(Mapping[str, T]):
    """A lazy mapping by id. Two are equal if they are the same view of the same utterances."""

    def __init__(self, selection: Selection, name: str) -> None:
        self._selection, self._name = selection, name

    def __len__(self) -> int:
        return len(self._selection)

    def __iter__(self) -> Iterator[str]:
        return iter(self._selection)

    def __contains__(self, id: object) -> bool:
        return self._selection.find(id) >= 0

    def get(self, id: str, default: Any = None) -> Any:
        return default if id not in self else self[id]  # noqa: SIM401  (this is `get`)

    def __dask_tokenize__(self) -> tuple[str, ...]:
        return (self._name, *self._selection.key)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, ByUtterance):
            return NotImplemented
        return self.__dask_tokenize__() == other.__dask_tokenize__()

    def __hash__(self) -> int:
        return hash(self.__dask_tokenize__())

    def __repr__(self) -> str:
        out = self._selection.snapshot.name
        count = f"{len(self):,} utterance" + "s" * (len(self) != 1)
        return f"<asrbatch {self._name} of {count} in {out}>"
