"""Divides the rows still to do into partitions, keeping each recording's segments together."""

import math
from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from asrbatch.audio import Span
from asrbatch.corpus.arrays import flags, matches
from asrbatch.corpus.batching import slices
from asrbatch.corpus.matching import numbered
from asrbatch.execution import Workers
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
    seconds = np.empty(len(rows))
    for some in slices(len(rows)):
        seconds[some] = _guess_seconds(utterances, rows[some])
    return seconds


def _guess_seconds(utterances: UtteranceTable, rows: np.ndarray) -> np.ndarray:
    member, audio, *span = utterances.take(rows, "member", "audio", "start", "end", "speed")
    start, end, speed = (column.to_numpy() for column in span)
    sizes = utterances.sizes[rows] / utterances.shares[rows]
    rates = np.full(len(rows), _PCM_BYTES_PER_SECOND)
    endings = pc.utf8_lower(pc.utf8_slice_codeunits(pc.coalesce(member, audio), -5))
    endings = pc.dictionary_encode(endings)
    for pattern, rate in _BYTES_PER_SECOND.items():
        rates[flags(matches(endings.dictionary, pattern).take(endings.indices))] = rate
    for number, source in enumerate(utterances.sources):
        if source.bytes_per_second:
            rates[utterances.source_numbers[rows] == number] = source.bytes_per_second
    seconds = np.where(sizes == 0, _UNKNOWN_LENGTH_S, sizes / rates)
    return np.nan_to_num(np.where(end < 0, seconds - start, end - start)).clip(0, 1e6) / speed


def partition(
    utterances: UtteranceTable, rows: np.ndarray, workers: Workers, spread: bool
) -> list[np.ndarray]:
    """Parts of even cost. With `spread`, even a small job gives every worker some."""
    costs = guess_seconds(utterances, rows) + _COST_OF_A_ROW_S
    order = np.argsort(utterances.recordings[rows], kind="stable")
    rows, costs = rows[order], costs[order]
    del order
    total = costs.sum()
    if not spread and total < _PARTS_WORTH_A_PROCESS * SMALLEST_PART_S:
        return [rows]
    slots = workers.count  # only now, since counting cores imports Dask
    count = max(total / LARGEST_PART_S, min(total / SMALLEST_PART_S, _PARTS_PER_WORKER * slots))
    count = math.ceil(count / slots) * slots if spread or count > slots else math.ceil(count)
    return divide(utterances, rows, costs, count, min(total / slots, LARGEST_PART_S))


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
    locations = numbered(table["audio"])[rows]
    offsets = table["member_offset"].fill_null(0).to_numpy()[rows]
    blocks = np.where(sizes > 0, offsets // np.maximum(sizes, 1), utterances.recordings[rows])
    return (np.diff(locations, prepend=-1) != 0) | (np.diff(blocks, prepend=-1) != 0)


def describe(utterances: UtteranceTable, rows: np.ndarray) -> list[Recordings]:
    """A partition in plain Python values, so that a worker needs no Arrow."""
    numbers = utterances.source_numbers[rows]
    return [_describe(utterances, rows[numbers == number]) for number in np.unique(numbers)]


def _describe(utterances: UtteranceTable, rows: np.ndarray) -> Recordings:
    starts = np.flatnonzero(np.diff(utterances.recordings[rows], prepend=-1))
    locations, members, offsets, seek_points = utterances.take(
        rows[starts], "audio", "member", "member_offset", "seek_point"
    )
    ids, *span = utterances.take(rows, "id", "start", "end", "channel", "speed")
    recordings = Recordings(
        utterances.sources[utterances.source_numbers[rows[0]]],
        _values(locations),
        _values(members),
        _values(offsets.fill_null(0)),
        utterances.sizes[rows[starts]].tolist(),
        _shared_values(seek_points),
        [*starts.tolist(), len(rows)],
        _values(ids),
        utterances.keys[rows].tolist(),
        utterances.fingerprints[rows].tolist(),
        _spans([column.to_numpy() for column in span]),
        utterances.pcm_rate,
    )
    if recordings.source.is_file:  # making their addresses here would only cost the driver time
        return recordings
    return recordings._replace(source=recordings.source.for_partition(recordings.addresses()))


def _spans(columns: list[np.ndarray]) -> list[Span]:
    """Equal spans become one object, which is pickled once."""
    if all((column == column[0]).all() for column in columns):
        return [Span._make(column.item(0) for column in columns)] * len(columns[0])
    return list(map(cache(Span._make), zip(*map(np.ndarray.tolist, columns), strict=True)))


def _values(column: pa.Array) -> list:
    """As `to_pylist`, which is several times as slow. Numbers must have no nulls."""
    return column.to_numpy(zero_copy_only=False).tolist()


def _shared_values(column: pa.DictionaryArray) -> list[bytes | None]:
    """Equal values are one object, since a seek point takes 32 kB."""
    if column.null_count == len(column):
        return [None] * len(column)
    value = cache(lambda code: None if code is None else column.dictionary[code].as_py())
    return list(map(value, column.indices.to_pylist()))
