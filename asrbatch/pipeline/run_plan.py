"""What has become of each listed utterance: in a part, skipped, or still to do."""

from typing import NamedTuple

import numpy as np

from asrbatch.corpus import spill
from asrbatch.corpus.arrays import flags
from asrbatch.corpus.batching import slices
from asrbatch.pipeline.stamps import MISSING
from asrbatch.pipeline.utterances import UtteranceTable
from asrbatch.store.part import PartTarget
from asrbatch.store.records import Record, place_rows

NO_PART = -1
_DURATION_SLACK_S, _DURATION_SLACK = 0.5, 0.1  # manifests round, and encoders pad
_FACTS = {
    "frames": np.int64,
    "seconds": np.float64,
    "source_rate": np.int32,
    "source_channels": np.int16,
    "converted": np.bool_,
    "plain_wav": np.bool_,
    "cut_short": np.bool_,
    "peak": np.int32,
    "clipped": np.uint32,
    "sample_digest": np.int64,
}
_PLACES = {"offset": np.int64, "spliced_offset": np.int64, "sums_row": np.int32}


class StoredPart(NamedTuple):
    """A part as a whole, with the members that are no longer listed."""

    number: int
    utterances: int
    frames: int
    bytes: int
    is_format_1: bool


class RunPlan:
    """Arrays with an element for each row of `utterances`, which may be spilled."""

    def __init__(self, utterances: UtteranceTable, target: PartTarget) -> None:
        self.utterances, self.target = utterances, target
        count = len(utterances.table)
        self.parts: dict[str, StoredPart] = {}
        self.aliases: list[np.ndarray] = []  # pairs of a present and a recorded fingerprint
        self.part_numbers = spill.numbers(np.full(count, NO_PART, np.int32))
        self.columns = {
            name: spill.numbers(np.zeros(count, dtype))
            for name, dtype in (_FACTS | _PLACES).items()
        }
        self.causes: dict[int, str] = {}
        self.shorter_than_declared = 0
        self._skip_unusable()

    @property
    def written(self) -> np.ndarray:
        return self.columns["frames"] > 0

    def remaining(self) -> np.ndarray:
        return np.flatnonzero(self.open_rows()).astype(np.int32)

    def open_rows(self) -> np.ndarray:
        open_rows = self.part_numbers == NO_PART
        open_rows[list(self.causes)] = False
        return open_rows

    def _skip_unusable(self) -> None:
        has_problem = flags(self.utterances.table["problem"].is_valid())
        unusable = np.flatnonzero((self.utterances.sizes == MISSING) | has_problem)
        for some in slices(len(unusable)):
            columns = self.utterances.take(unusable[some], "problem", "audio")
            problems, audio = (column.to_pylist() for column in columns)
            for row, problem, location in zip(
                unusable[some].tolist(), problems, audio, strict=True
            ):
                self.causes[row] = problem or f"missing file: {location}"

    def assign_to_part(
        self, record: Record, rows: np.ndarray, members: np.ndarray | None = None
    ) -> None:
        """Note that a part holds these rows, as the `members` with these numbers, or as all."""
        columns = {name: record.members[name] for name in _FACTS}
        frames, recipe = columns["frames"], self.target.recipe
        whole = int(np.count_nonzero(frames)), int(frames.sum()), sum(record.sizes.values())
        part = StoredPart(len(self.parts), *whole, record.is_format_1)
        self.part_numbers[rows] = self.parts.setdefault(record.part, part).number
        columns |= place_rows(frames, recipe)
        columns["frames"] = np.where(recipe.filters_out(columns["seconds"]), 0, frames)
        for name, column in self.columns.items():
            column[rows] = columns[name] if members is None else columns[name][members]
        self._check_durations(rows)
        spill.release()
        if members is not None and not record.is_format_1:
            recorded = record.members["fingerprint"][members]
            pairs = np.stack([self.utterances.fingerprints[rows], recorded], axis=1)
            self.aliases.append(pairs[pairs[:, 0] != pairs[:, 1]])

    def _check_durations(self, rows: np.ndarray) -> None:
        """A manifest that gives a file a shorter duration may mean only its start.

        A longer one can mean nothing but the whole file, and is common, so it is only counted.
        """
        table = self.utterances.table
        if table["declared_seconds"].null_count == len(table):
            return
        columns = self.utterances.take(rows, "declared_seconds", "speed")
        declared, speeds = (column.to_numpy(zero_copy_only=False) for column in columns)
        decoded, written = self.columns["seconds"][rows] * speeds, self.columns["frames"][rows] > 0
        slack = np.where(declared % 1 == 0, 2, 1) * _DURATION_SLACK_S  # whole seconds may be cut
        tolerance = np.maximum(slack, _DURATION_SLACK * decoded)
        self.shorter_than_declared += int((written & (declared - decoded > tolerance)).sum())
        for n in np.flatnonzero(written & (decoded - declared > tolerance)):
            self.columns["frames"][rows[n]] = 0
            self.causes[int(rows[n])] = (
                f"length differs from the manifest: it says {declared[n]:g} s, and the file has "
                f"{decoded[n]:g} s; give a start, or --columns duration=none to read whole files"
            )
