"""Several OUTs, read as one: their indexes merged by id, and their statistics summed."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from asrbatch import nnet
from asrbatch.errors import UsageError
from asrbatch.phrases import counted
from asrbatch.reading.snapshot import Snapshot, cached
from asrbatch.store import layout
from asrbatch.store.columns import numbers, to_arrow
from asrbatch.store.generation import Generation
from asrbatch.store.index import Index
from asrbatch.store.normalized import normalized_statistics
from asrbatch.store.reader import ArrayReader, Request

if TYPE_CHECKING:
    from asrbatch.tokenizer.codec import Tokenizer


def unite(members: Sequence[Snapshot]) -> Snapshot:
    """One snapshot of them all. OUTs that one model could not train on together are refused."""
    if len(members) == 1:
        return members[0]
    require_one_front_end(members)
    _require_one_tokenizer(members)
    union = Union(members)
    _require_distinct_ids(union)
    return union


def require_one_front_end(members: Sequence[Snapshot]) -> None:
    first = members[0]
    for other in members[1:]:
        if other.recipe.view_options() != first.recipe.view_options():
            how = ", ".join(other.recipe.differences(first.recipe, in_views=True))
            how = how or f"{other.recipe.describe()} (not {first.recipe.describe()})"
            raise UsageError(
                f"{other.name} has another front end than {first.name}: {how}; "
                f"run it again with --overwrite, and the same options or --like {first.name}"
            )


def _require_one_tokenizer(members: Sequence[Snapshot]) -> None:
    """An OUT with neither a tokenizer nor transcripts goes with any.

    Whisper's language and task may differ, since each OUT encodes its own transcripts.
    """
    rules: dict[int | None, Snapshot] = {}
    for member in sorted(members, key=lambda member: not member.generation.has_tokenizer):
        checksum = member.generation.tokens_checksum
        if checksum is not None or member.summary["without_transcript"] < len(member):
            rules.setdefault(checksum, member)
    distinct = list(rules.values())
    for other in distinct[1:]:
        first, ours = distinct[0].name, distinct[0].require_tokenizer()
        if other.tokenizer is not None and ours.differs_only_in_prefix(other.tokenizer):
            continue
        has = "no tokenizer, unlike" if other.tokenizer is None else "another tokenizer than"
        advice = (
            "#language=CODE, with its own language"
            if ours.is_whisper
            else ", or give both one that 'asrbatch tokenizer train' made from all their text"
        )
        raise UsageError(
            f"{other.name} has {has} {first}; "
            f"run it again with --tokenizer {first}/tokenizer{advice}"
        )


def _require_distinct_ids(union: "Union") -> None:
    ids = union.index.merged("id")
    clashes = pc.indices_nonzero(pc.equal(ids[1:], ids[:-1]))
    if len(clashes):
        at = clashes[0].as_py()
        first, second = (union.members[n].name for n in union.index.owners[at : at + 2])
        raise UsageError(
            f"ids clash in {counted(len(clashes), 'utterance')}, such as {ids[at].as_py()!r} in "
            f"both {first} and {second}; list each OUT once, and give their corpora distinct ids"
        )


class UnionIndex(Index):
    """The members' rows in the order of their ids. Speakers of one name are one speaker."""

    def __init__(self, members: Sequence[Snapshot]) -> None:
        super().__init__(b"")
        self._members = members
        ids = self._end_to_end("id")
        self._order = numbers([pc.sort_indices(ids)]).astype(np.int64)
        sizes = list(map(len, members))
        self.owners = np.repeat(np.arange(len(members), dtype=np.int32), sizes)[self._order]

    def _end_to_end(self, name: str) -> pa.ChunkedArray:
        chunks = [chunk for member in self._members for chunk in member.index._decode(name)]
        if chunks[0].type in (pa.string(), pa.large_string()):  # together they may pass 2 GB
            chunks = [chunk.cast(pa.large_string()) for chunk in chunks]
        return pa.chunked_array(chunks)

    def merged(self, name: str) -> pa.Array:
        return self._end_to_end(name).combine_chunks().take(to_arrow(self._order))

    def _decode(self, name: str, repeating: bool = False) -> Iterator[pa.Array]:
        yield self.merged(name).dictionary_encode() if repeating else self.merged(name)

    @cached_property
    def parts(self) -> tuple[list[str], np.ndarray]:
        """A name starts with its OUT's number, by which `UnionReader` finds the OUT."""
        names: list[str] = []
        codes = []
        for number, member in enumerate(self._members):
            own_names, own_codes = member.index.parts
            codes.append(own_codes + len(names))
            names += [f"{number}/{name}" for name in own_names]
        return names, np.concatenate(codes)[self._order]

    @cached_property
    def table(self) -> pa.Table:
        tables = [member.index.table for member in self._members]
        for name in {name for table in tables for name in table.column_names}:
            tables = _with_one_type(tables, name)
        table = pa.concat_tables(tables, promote_options="permissive").take(to_arrow(self._order))
        if "out" in table.column_names:  # the corpus's own column is kept
            return table
        outs = pa.array([member.name for member in self._members], pa.large_string())
        return table.append_column("out", outs.take(to_arrow(self.owners)))


def _with_one_type(tables: list[pa.Table], name: str) -> list[pa.Table]:
    """A corpus's own column becomes text if its types disagree, as numbers and words do."""
    having = {n: table for n, table in enumerate(tables) if name in table.column_names}
    try:
        schemas = [table.select([name]).schema for table in having.values()]
        pa.unify_schemas(schemas, promote_options="permissive")
    except (pa.ArrowTypeError, pa.ArrowInvalid):
        for n, table in having.items():
            texts = [None if value is None else str(value) for value in table[name].to_pylist()]
            column = pa.array(texts, pa.large_string())
            tables[n] = table.set_column(table.column_names.index(name), name, column)
    return tables


class UnionReader(ArrayReader):
    """Passes each request to the reader of the OUT that holds its part."""

    def __init__(self, readers: Sequence[ArrayReader]) -> None:
        super().__init__(readers[0].out, readers[0].spec)
        self._readers, self.is_remote = readers, any(reader.is_remote for reader in readers)

    def __reduce__(self) -> tuple[Any, ...]:
        return UnionReader, (self._readers,)

    def read_into(self, rows: np.ndarray, part: str, start: int) -> None:
        number, _, name = part.partition("/")
        self._readers[int(number)].read_into(rows, name, start)

    def read_all(self, requests: Iterable[Request]) -> None:
        by_out = defaultdict(list)
        for rows, part, start in requests:
            number, _, name = part.partition("/")
            by_out[int(number)].append((rows, name, start))
        for owner, own in by_out.items():
            self._readers[owner].read_all(own)


class Union(Snapshot):
    def __init__(self, members: Sequence[Snapshot]) -> None:
        self._members = tuple(members)
        self.key = tuple(word for member in members for word in member.key)
        self.name = ", ".join(member.name for member in members)
        self.recipe = members[0].recipe
        self.readers = {
            array: UnionReader([member.readers[array] for member in members])
            for array in members[0].readers
        }

    def __reduce__(self) -> tuple[Any, ...]:
        return _receive, (self.key, [member.generation for member in self._members])

    def __len__(self) -> int:
        return sum(map(len, self._members))

    @property
    def members(self) -> tuple[Snapshot, ...]:
        return self._members

    @property
    def generation(self) -> Generation:
        raise UsageError(f"this takes one OUT at a time, not the dataset of {self.name}")

    @cached_property
    def index(self) -> UnionIndex:
        return UnionIndex(self._members)

    def member_at(self, position: int) -> Snapshot:
        return self._members[self.index.owners[position]]

    def encoding_at(self, position: int) -> Snapshot:
        return self._first_with[self.member_at(position).generation.tokens_checksum]

    @cached_property
    def _first_with(self) -> dict[int | None, Snapshot]:
        """OUTs with one tokenizer share it, so that it is loaded once."""
        return {member.generation.tokens_checksum: member for member in reversed(self._members)}

    def positions_of(self, other: Snapshot) -> np.ndarray:
        keys = {member.key for member in other.members}
        wanted = np.array([member.key in keys for member in self._members])
        return np.flatnonzero(wanted[self.index.owners])

    @cached_property
    def _like_one_training_set(self) -> bool:
        """Dev and test sets keep their training set's transform, also when opened together."""
        checksums = {member.generation.checksums[layout.TRANSFORM] for member in self._members}
        return len(checksums) == 1 and all(member.recipe.like for member in self._members)

    def statistics(self, name: str) -> np.ndarray:
        if name == layout.TRAINING_FEATURE_STATS:
            if self._like_one_training_set:
                return self._members[0].statistics(name)
            name = layout.FEATURE_STATS
        if name == layout.STATS and self.recipe.cmvn == "speaker" and self._shares_speakers:
            return self._statistics_read_anew.copy()
        # In one order, so that the bits do not depend on the order of the list.
        members = sorted(self._members, key=lambda member: member.key)
        return np.sum([member.statistics(name) for member in members], axis=0)

    @property
    def _shares_speakers(self) -> bool:
        return len(self.index.speakers[0]) < sum(len(m.index.speakers[0]) for m in self._members)

    @cached_property
    def _statistics_read_anew(self) -> np.ndarray:
        """A speaker of several OUTs has another mean here than in any of them."""
        return normalized_statistics(
            self.index, self.readers, self.recipe, lambda do, items: ((i, do(i)) for i in items)
        )

    @cached_property
    def transform(self) -> nnet.Nnet:
        if self._like_one_training_set:
            return self._members[0].transform
        stats = self.statistics(layout.STATS)
        return nnet.feature_transform(self.recipe.dim, self.recipe.offsets, stats)

    @cached_property
    def tokenizer(self) -> "Tokenizer | None":
        return next((m.tokenizer for m in self._members if m.tokenizer is not None), None)

    @cached_property
    def skipped(self) -> dict[str, str]:
        causes = {id: cause for member in self._members for id, cause in member.skipped.items()}
        return {id: cause for id, cause in causes.items() if self.index.ids.find(id) < 0}

    @cached_property
    def summary(self) -> dict[str, Any]:
        total = _add_up([member.summary for member in self._members])
        return total | {"speakers": len(self.index.speakers[0])}


def _add_up(summaries: list[dict[str, Any]]) -> dict[str, Any]:
    """Counts are added, also within a table of counts, and lists are joined."""
    total: dict[str, Any] = {}
    for summary in summaries:
        for name, value in summary.items():
            if isinstance(value, dict):
                total[name] = _add_up([total.get(name, {}), value])
            elif isinstance(value, int | float | list) and total.get(name) is not None:
                total[name] = total[name] + value
            elif total.get(name) is None:
                total[name] = value
    return total


def _receive(key: tuple[str, ...], generations: list[Generation]) -> Snapshot:
    return cached(key, lambda: Union(list(map(Snapshot, generations))))
