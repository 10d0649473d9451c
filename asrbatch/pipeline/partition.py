"""Divides the rows still to do into partitions, keeping each recording's segments together."""

import math
from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from asrbatch.audio import Span
from asrbatch.pipeline.extraction import Recordings
from asrbatch.pipeline.utterances import UtteranceTable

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


def guess_seconds(utterances: UtteranceTable, rows: np.ndarray) -> np.ndarray:
    """A rough length for each row, from its span or its file's size. No audio is opened."""
    table = utterances.table
    sizes = utterances.sizes[rows] / utterances.shares[rows]
    rates = np.full(len(rows), _PCM_BYTES_PER_SECOND)
    names = pc.coalesce(table["member"], table["audio"])
    endings = pc.utf8_lower(pc.utf8_slice_codeunits(names, -5)).take(rows)
    for pattern, rate in _BYTES_PER_SECOND.items():
        rates[pc.match_substring_regex(endings, pattern).to_numpy()] = rate
    for number, source in enumerate(utterances.sources):
        if source.bytes_per_second:
            rates[utterances.source_numbers[rows] == number] = source.bytes_per_second
    seconds = np.where(sizes == 0, _UNKNOWN_LENGTH_S, sizes / rates)
    start, end = (table[name].to_numpy()[rows] for name in ("start", "end"))
    spans = np.where(end < 0, seconds - start, end - start)
    return np.nan_to_num(spans).clip(0, 1e6) / table["speed"].to_numpy()[rows]


def partition(
    utterances: UtteranceTable, rows: np.ndarray, workers: int, spread: bool
) -> list[np.ndarray]:
    """Parts of even cost. With `spread`, even a small job gives every worker some."""
    rows = rows[np.argsort(utterances.recordings[rows], kind="stable")]
    costs = guess_seconds(utterances, rows) + _COST_OF_A_ROW_S
    total = costs.sum()
    if not spread and total < _PARTS_WORTH_A_PROCESS * SMALLEST_PART_S:
        return [rows]
    count = max(total / LARGEST_PART_S, min(total / SMALLEST_PART_S, _PARTS_PER_WORKER * workers))
    count = math.ceil(count / workers) * workers if spread or count > workers else math.ceil(count)
    return divide(utterances, rows, costs, count, min(total / workers, LARGEST_PART_S))


def divide(
    utterances: UtteranceTable, rows: np.ndarray, costs: np.ndarray, count: int, whole: float = 0
) -> list[np.ndarray]:
    """Cut `rows`, between recordings, into at most `count` runs of about equal cost.

    A block of a container, which can be read only from its start, is cut only into pieces that
    cost about `whole`.
    """
    is_start = np.diff(utterances.recordings[rows], prepend=-1) != 0
    if whole and (blocks := _blocks(utterances, rows)) is not None:
        firsts = np.flatnonzero(blocks)
        numbers, before = np.cumsum(blocks) - 1, np.cumsum(costs) - costs
        totals = np.add.reduceat(costs, firsts)[numbers]
        pieces = (
            (before - before[firsts][numbers]) / totals * np.ceil(totals / whole - 0.1)
        ).astype(int)
        chosen = np.flatnonzero(is_start)
        is_start[chosen] = blocks[chosen] | (np.diff(pieces[chosen], prepend=-1) != 0)
    starts = np.flatnonzero(is_start)
    sums = np.add.reduceat(costs, starts)
    shares = ((np.cumsum(sums) - sums / 2) * count / sums.sum()).astype(int)
    return np.split(rows, starts[1:][shares[1:] != shares[:-1]])


def _blocks(utterances: UtteranceTable, rows: np.ndarray) -> np.ndarray | None:
    """Which rows start a block, if any of their sources has blocks."""
    sizes = np.array([source.offsets_per_block for source in utterances.sources])
    if not sizes.any() or not (sizes := sizes[utterances.source_numbers[rows]]).any():
        return None
    table = utterances.table
    locations = pc.dictionary_encode(table["audio"]).combine_chunks().indices.to_numpy()[rows]
    offsets = table["member_offset"].fill_null(0).to_numpy()[rows]
    blocks = np.where(sizes > 0, offsets // np.maximum(sizes, 1), utterances.recordings[rows])
    return (np.diff(locations, prepend=-1) != 0) | (np.diff(blocks, prepend=-1) != 0)


def describe(utterances: UtteranceTable, rows: np.ndarray) -> list[Recordings]:
    """A partition in plain Python values, so that a worker needs no Arrow."""
    numbers = utterances.source_numbers[rows]
    return [_describe(utterances, rows[numbers == number]) for number in np.unique(numbers)]


def _describe(utterances: UtteranceTable, rows: np.ndarray) -> Recordings:
    # Arrow's `take` joins a column's chunks first, so give it only the rows around these.
    first = int(rows.min())
    nearby = utterances.table.slice(first, int(rows.max()) - first + 1)
    starts = np.flatnonzero(np.diff(utterances.recordings[rows], prepend=-1))
    locations, members, offsets = (
        nearby[name].take(rows[starts] - first) for name in ("audio", "member", "member_offset")
    )
    ids, *span_fields = (
        nearby[name].take(rows - first).to_pylist()
        for name in ("id", "start", "end", "channel", "speed")
    )
    recordings = Recordings(
        utterances.sources[utterances.source_numbers[rows[0]]],
        locations.to_pylist(),
        members.to_pylist(),
        offsets.fill_null(0).to_pylist(),
        utterances.sizes[rows[starts]].tolist(),
        _shared_values(nearby["seek_point"].take(rows[starts] - first).combine_chunks()),
        [*starts.tolist(), len(rows)],
        ids,
        utterances.keys[rows].tolist(),
        utterances.fingerprints[rows].tolist(),
        # Equal spans become one object, which is pickled once.
        list(map(cache(Span._make), zip(*span_fields, strict=True))),
        utterances.pcm_rate,
    )
    if recordings.source.is_file:  # making their addresses here would only cost the driver time
        return recordings
    return recordings._replace(source=recordings.source.for_partition(recordings.addresses()))


def _shared_values(column: pa.DictionaryArray) -> list[bytes | None]:
    """Equal values are one object, since a seek point takes 32 kB."""
    value = cache(lambda code: None if code is None else column.dictionary[code].as_py())
    return list(map(value, column.indices.to_pylist()))
