"""What has become of each wanted utterance: in a part, skipped, or still to do."""

from contextlib import suppress

import numpy as np

from asrbatch import files
from asrbatch.errors import DamagedStore
from asrbatch.pipeline.wanted import MISSING, Wanted
from asrbatch.store import layout
from asrbatch.store.part import Destination
from asrbatch.store.records import Record, place_rows, read_record, recorded_parts

NO_PART = -1
_FACTS = {
    "frames": np.int64,
    "seconds": np.float64,
    "source_rate": np.int32,
    "source_channels": np.int16,
    "converted": np.bool_,
    "plain_wav": np.bool_,
    "peak": np.int32,
    "clipped": np.int64,
}
_PLACES = dict.fromkeys(("offset", "spliced_offset", "spliced_frames", "sums_row"), np.int64)
_RECORDS_AT_ONCE = 16


class Ledger:
    """Arrays with an element for each row of `wanted`, so that a million rows stay small."""

    def __init__(self, wanted: Wanted, destination: Destination) -> None:
        self.wanted, self.destination = wanted, destination
        count = len(wanted.table)
        self.parts: list[str] = []
        self.part_numbers = np.full(count, NO_PART, np.int32)
        self.columns = {name: np.zeros(count, dtype) for name, dtype in (_FACTS | _PLACES).items()}
        self.causes: dict[int, str] = {}
        self._skip_hopeless()

    @property
    def written(self) -> np.ndarray:
        return self.columns["frames"] > 0

    def remaining(self) -> np.ndarray:
        open_rows = self.part_numbers == NO_PART
        open_rows[list(self.causes)] = False
        return np.flatnonzero(open_rows)

    def _skip_hopeless(self) -> None:
        table = self.wanted.table
        rows = np.flatnonzero(
            (self.wanted.sizes == MISSING) | table["problem"].is_valid().to_numpy()
        )
        problems, audio = (table[name].take(rows).to_pylist() for name in ("problem", "audio"))
        for row, problem, location in zip(rows.tolist(), problems, audio, strict=True):
            self.causes[row] = problem or f"missing file: {location}"

    def enter(self, record: Record, rows: np.ndarray) -> None:
        """Note that a part holds these rows, in this order."""
        self.part_numbers[rows] = len(self.parts)
        self.parts.append(record.part)
        for name in _FACTS:
            self.columns[name][rows] = record.members[name]
        frames = self.columns["frames"][rows]
        for name, places in place_rows(frames, self.destination.recipe).items():
            self.columns[name][rows] = places

    def reuse_parts(self, preferred: list[str]) -> None:
        """Enter every stored part whose members are all still wanted, as they were."""
        out, first = self.destination.out, set(preferred)
        names = sorted(recorded_parts(out), key=lambda name: name not in first)
        if not names:
            return
        stored = files.walk(files.join(out, layout.PARTS))
        order = np.argsort(self.wanted.fingerprints)
        fingerprints = self.wanted.fingerprints[order]
        for start in range(0, len(names), _RECORDS_AT_ONCE):
            for record in files.at_once(self._read, names[start : start + _RECORDS_AT_ONCE]):
                if record and self._is_usable(record, stored):
                    theirs = np.array(record.members["fingerprint"], np.int64)
                    places = np.searchsorted(fingerprints, theirs).clip(max=len(order) - 1)
                    if (fingerprints[places] == theirs).all() and self._are_open(order[places]):
                        self.enter(record, order[places])

    def _read(self, part: str) -> Record | None:
        with suppress(DamagedStore):  # its utterances are computed again
            return read_record(self.destination.out, part)
        return None

    def _is_usable(self, record: Record, stored: dict[str, files.Stamp]) -> bool:
        if record.lineage != self.destination.lineage:
            return False
        for key, size in record.sizes.items():
            stamp = stored.get(f"{record.part}/{key}")
            if not stamp or stamp.size != size:
                return False
        filtered = self.destination.recipe.filters_out(np.array(record.members["seconds"]))
        return np.array_equal(filtered, np.array(record.members["frames"]) == 0)

    def _are_open(self, rows: np.ndarray) -> bool:
        taken = (self.part_numbers[rows] != NO_PART).any()
        return not taken and self.causes.keys().isdisjoint(rows.tolist())
