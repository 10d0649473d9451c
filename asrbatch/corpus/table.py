"""The table of utterances: what each reader lists, and the corpus that the listings become."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from asrbatch.corpus.arrays import first_true, flags
from asrbatch.corpus.batching import Column, rowwise
from asrbatch.corpus.matching import take
from asrbatch.corpus.origin import Place

SCHEMA = pa.schema(
    [
        ("id", pa.string()),
        ("id_from_path", pa.bool_()),  # the corpus gave no id, so the file's name did
        ("source", pa.dictionary(pa.int8(), pa.string())),  # the name of its audio source
        ("audio", pa.string()),  # an absolute path, a URL, a command or a container
        ("member", pa.string()),  # these three for a recording within a container
        ("member_offset", pa.int64()),
        ("member_size", pa.int64()),
        ("seek_point", pa.dictionary(pa.int32(), pa.large_binary())),  # in a compressed container
        ("start", pa.float64()),  # seconds
        ("end", pa.float64()),  # -1: to the end
        ("declared_seconds", pa.float64()),  # a whole file's length, by its manifest
        ("channel", pa.int16()),  # -1: the average
        ("speaker", pa.string()),
        ("text", pa.large_string()),
        ("raw_text", pa.large_string()),
        ("problem", pa.string()),  # why the row must be skipped
    ]
)
# The index's own columns. A manifest's column of such a name is kept as `manifest_NAME`.
INDEX_NAMES = {
    *SCHEMA.names,
    *[
        "frames",
        "seconds",
        "part",
        "offset",
        "spliced_offset",
        "spliced_frames",
        "sums_row",
        "container",
        "speed",
    ],
    *[
        "source_rate",
        "source_channels",
        "plain_wav",
        "peak",
        "clipped",
        "sample_digest",
        "distance",
        "corpus_row",
    ],
}


@dataclass
class Corpus:
    table: pa.Table  # SCHEMA, then `corpus` and any other columns; sorted by id, each id once
    transcripts_without_audio: int = 0
    notes: list[str] = field(default_factory=list)

    @property
    def has_text(self) -> bool:
        return self.table["text"].null_count < len(self.table)


@dataclass
class Listing:
    """What one reader found: any of SCHEMA's columns but `text`, in the source's order."""

    columns: dict[str, Column]
    place: Place
    transcripts_without_audio: int = 0
    notes: list[str] = field(default_factory=list)
    marked_up: bool = False  # transcripts in KsponSpeech's notation
    ids_from_paths: bool = False
    first_command: str | None = None  # its place, where that is not a row's
    extras: dict[str, Column] = field(default_factory=dict)  # other columns, for the index
    corpus: str = ""  # the location that was given
    speakers_named: bool = False  # by a column
    id_remedy: str | None = None  # for an id that stands twice, where a column gave the ids
    # Of a folder's files: lists with several columns, and those that gave no transcript.
    tables: list[str] = field(default_factory=list)
    unread: Column = field(default_factory=lambda: pa.array([], pa.string()))

    def __len__(self) -> int:
        return len(self.columns["id"])

    def select(self, rows: np.ndarray) -> "Listing":
        """These rows alone, without the notes and counts."""
        return Listing(
            {name: take(column, rows) for name, column in self.columns.items()},
            lambda row: self.place(int(rows[row])),
            marked_up=self.marked_up,
            ids_from_paths=self.ids_from_paths,
            extras={name: take(column, rows) for name, column in self.extras.items()},
        )

    def first_command_row(self) -> int | None:
        source = self.columns.get("source")
        return None if source is None else first_true(rowwise(pc.equal, source, "command"))

    def skip(self, mask: Column, cause: str | Callable[[int], str]) -> None:
        """Give the rows in `mask` a problem, unless they have one."""
        mask = mask if isinstance(mask, np.ndarray) else flags(mask)
        if mask.any():
            problems = pa.nulls(len(self), pa.string())
            causes = [
                _with_place(cause if isinstance(cause, str) else cause(row), self.place(row))
                for row in np.flatnonzero(mask).tolist()
            ]
            added = pc.replace_with_mask(problems, pa.array(mask), pa.array(causes, pa.string()))
            self.columns["problem"] = pc.coalesce(self.columns.get("problem", problems), added)


def _with_place(cause: str, place: str) -> str:
    """A summary counts skips by what precedes the colon, so all that varies must follow it."""
    return f"{cause} ({place})" if ":" in cause else f"{cause}: {place}"
