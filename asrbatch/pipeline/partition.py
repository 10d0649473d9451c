"""Divides the rows still to do into partitions, keeping each recording's segments together."""

import math
from functools import cache
from itertools import groupby

import numpy as np
import pyarrow.compute as pc

from asrbatch.audio import Span
from asrbatch.pipeline.sources import Recording
from asrbatch.pipeline.wanted import Wanted

# Work is counted in seconds of audio. Ten minutes is worth a part's fixed cost, and four hours
# is a second of computing: little to lose to a kill, and long beside a scheduler's cost.
SMALLEST_PART_S = 600
LARGEST_PART_S = 4 * 3600
_PARTS_PER_WORKER = 6
_PARTS_WORTH_A_PROCESS = 3  # one worker finishes fewer before a second has started
_COST_OF_A_ROW_S = 1.0
_UNKNOWN_LENGTH_S = 10.0
_BYTES_PER_SECOND = {r"\.flac$": 18_000, r"\.(mp3|ogg|oga|opus|m4a|mp4|aac|webm)$": 5_000}
_PCM_BYTES_PER_SECOND = 32_000


def guess_seconds(wanted: Wanted, rows: np.ndarray) -> np.ndarray:
    """A rough length for each row, from its span or its file's size. No audio is opened."""
    table = wanted.table
    sizes = wanted.sizes[rows]
    seconds = sizes / _PCM_BYTES_PER_SECOND
    endings = pc.utf8_lower(pc.utf8_slice_codeunits(table["audio"], -5)).take(rows).fill_null("")
    for pattern, rate in _BYTES_PER_SECOND.items():
        matching = pc.match_substring_regex(endings, pattern).to_numpy()
        seconds[matching] = sizes[matching] / rate
    seconds[table["command"].to_numpy()[rows] & (sizes == 0)] = _UNKNOWN_LENGTH_S
    if is_imported(wanted):
        seconds /= np.bincount(wanted.recordings)[wanted.recordings[rows]] / 4
    start, end = (table[name].to_numpy()[rows] for name in ("start", "end"))
    spans = np.where(end < 0, seconds - start, end - start)
    return np.nan_to_num(spans).clip(0, 1e6) / table["speed"].to_numpy()[rows]


def is_imported(wanted: Wanted) -> bool:
    return wanted.table["features"].null_count < len(wanted.table)


def _groups(wanted: Wanted, rows: np.ndarray) -> np.ndarray:
    """Rows with the same number stay together. An archive's matrices are independent."""
    return rows if is_imported(wanted) else wanted.recordings[rows]


def processes_worth(rows: int) -> int:
    """How many processes so many rows will keep busy, however short they are."""
    return int(rows * _COST_OF_A_ROW_S / SMALLEST_PART_S / _PARTS_WORTH_A_PROCESS)


def partition(wanted: Wanted, rows: np.ndarray, workers: int, spread: bool) -> list[np.ndarray]:
    """Parts of even cost. With `spread`, even a small job gives every worker some."""
    rows = rows[np.argsort(_groups(wanted, rows), kind="stable")]
    costs = guess_seconds(wanted, rows) + _COST_OF_A_ROW_S
    total = costs.sum()
    if not spread and total < _PARTS_WORTH_A_PROCESS * SMALLEST_PART_S:
        return [rows]
    count = max(total / LARGEST_PART_S, min(total / SMALLEST_PART_S, _PARTS_PER_WORKER * workers))
    count = math.ceil(count / workers) * workers if spread or count > workers else math.ceil(count)
    return divide(wanted, rows, costs, count)


def divide(wanted: Wanted, rows: np.ndarray, costs: np.ndarray, count: int) -> list[np.ndarray]:
    """Cut `rows`, between recordings, into at most `count` runs of about equal cost."""
    groups = _groups(wanted, rows)
    starts = np.flatnonzero(np.concatenate([[True], groups[1:] != groups[:-1]]))
    sums = np.add.reduceat(costs, starts)
    shares = ((np.cumsum(sums) - sums / 2) * count / sums.sum()).astype(int)
    return np.split(rows, starts[1:][shares[1:] != shares[:-1]])


def describe(wanted: Wanted, rows: np.ndarray) -> list[Recording]:
    """A partition in plain Python values, so that a worker needs no Arrow."""
    # Arrow's `take` joins a column's chunks first, so give it only the rows around these.
    first = int(rows.min())
    nearby = wanted.table.slice(first, int(rows.max()) - first + 1)
    ids, audio, commands, places, *span_fields = (
        nearby[name].take(rows - first).to_pylist()
        for name in ("id", "audio", "command", "features", "start", "end", "channel", "speed")
    )
    # Equal spans become one object, which is pickled once.
    spans = list(map(cache(Span._make), zip(*span_fields, strict=True)))
    keys, fingerprints = wanted.keys[rows].tolist(), wanted.fingerprints[rows].tolist()
    sizes = wanted.sizes[rows].tolist()
    recordings, start, directory = [], 0, wanted.directory
    for _, group in groupby(wanted.recordings[rows].tolist()):
        own = slice(start, start + len(list(group)))
        members = ids[own], keys[own], fingerprints[own], spans[own], places[own]
        recordings.append(
            Recording(audio[start], commands[start], directory, sizes[start], *members)
        )
        start = own.stop
    return recordings
