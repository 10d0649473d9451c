"""The utterances that a run is asked for: each corpus row at each speed, fingerprinted."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from xxhash import xxh3_64_digest

from asrbatch import files
from asrbatch.audio.sources import AudioSource, audio_sources
from asrbatch.corpus import spill
from asrbatch.corpus.arrays import (
    change_where,
    concat,
    first_true,
    flags,
    holds,
    in_python,
    keep,
    with_column,
)
from asrbatch.corpus.batching import Column, constant, rowwise, slices, whole
from asrbatch.corpus.matching import gather, is_first, numbered, sort_order, with_rows
from asrbatch.errors import AsrbatchError
from asrbatch.options import spell
from asrbatch.pipeline.exclusion import Excluded
from asrbatch.pipeline.job import Job
from asrbatch.pipeline.stamps import MISSING, GetWorkers, StampFiles, format_1_digest

_USUAL_PCM_RATE = 16000
_NEARBY_ROWS = 1 << 16
_SPAN = ["start", "end", "channel", "speed"]


@dataclass(frozen=True)
class UtteranceTable:
    """The arrays have an element for each row. They and the table may be spilled."""

    table: pa.Table  # the corpus's columns, `speed` and `corpus_row`, in the order of the ids
    sources: list[AudioSource]
    source_numbers: np.ndarray
    recordings: np.ndarray  # a number that a recording's rows share, in the order of reading
    sizes: np.ndarray  # of each row's file, or of its member if known; or MISSING
    shares: np.ndarray  # how many recordings share that size
    keys: np.ndarray  # these two as in a part's record
    fingerprints: np.ndarray
    format_1_fingerprints: np.ndarray | None  # only if the OUT has parts that need them
    excluded: Excluded = Excluded()
    pcm_rate: int | None = None  # of headerless audio

    def where_source(self, attribute: str) -> np.ndarray:
        """For each row, an attribute of its audio source."""
        return np.array([getattr(source, attribute) for source in self.sources])[
            self.source_numbers
        ]

    def take(self, rows: np.ndarray, *names: str) -> list[pa.Array]:
        """These columns of a batch of rows."""
        spill.release()
        first, last = (int(rows.min()), int(rows.max())) if len(rows) else (0, -1)
        columns = [self.table[name].slice(first, last + 1 - first) for name in names]
        if (np.diff(rows) == 1).all():
            return list(map(whole, columns))
        places = pa.array(rows - first)
        if last - first < _NEARBY_ROWS:
            return [whole(column).take(places) for column in columns]
        return [gather(column, places) for column in columns]


def list_utterances(
    job: Job, corpus: pa.Table, format_1: bool, get_workers: GetWorkers, stamp_files: StampFiles
) -> UtteranceTable:
    table, excluded = _at_speeds(corpus, job.recipe.speed), Excluded()
    if job.exclude:
        table, excluded = job.exclude.apply(table, without_speed_prefix(table))
    sources, source_numbers = _sources(job, table)

    locations = numbered(table["audio"])

    def stamp(source: AudioSource, some: Column) -> np.ndarray:
        return stamp_files(source, some, format_1, get_workers)

    # The stamps' digests become fingerprints in place.
    sizes, fingerprints, *old = _stamps(table, sources, source_numbers, locations, stamp)
    keys, pcm_rate = np.empty(len(table), np.int64), job.reading.pcm_rate
    for rows in slices(len(table)):
        some = table[rows]
        rates, members = _pcm_rates(some, pcm_rate), some["member"]
        keys[rows] = _digest_rows(some, xxh3_64_digest, some["id"]) ^ rates
        fingerprints[rows] ^= keys[rows]
        if table["member"].null_count < len(table):
            offsets = some["member_offset"].fill_null(0).to_numpy()
            fingerprints[rows] ^= _digest_rows(some, xxh3_64_digest, members.fill_null(""), offsets)
        if format_1:
            names = concat(some["id"], "\n", members.fill_null(""))
            old[0][rows] = _digest_rows(some, format_1_digest, names, old[0][rows]) ^ rates
    recordings, sizes, shares = _recordings(table, locations, sizes)
    return UtteranceTable(
        table,
        sources,
        source_numbers,
        spill.numbers(recordings),
        spill.numbers(sizes),
        shares,
        spill.numbers(keys),
        spill.numbers(fingerprints),
        old[0] if format_1 else None,
        excluded,
        pcm_rate,
    )


def _sources(job: Job, table: pa.Table) -> tuple[list[AudioSource], np.ndarray]:
    """The audio sources, and each row's number among them."""
    known = audio_sources(job.reading.working_directory, job.audio_sources)
    names, numbers = list(known), np.empty(len(table), np.int8)
    for rows in slices(len(table)):
        kinds, audio = whole(table["source"][rows]), table["audio"][rows]
        numbers[rows] = pc.index_in(kinds.dictionary, pa.array(names)).take(kinds.indices)
        for source in job.audio_sources:
            numbers[rows][flags(pc.starts_with(audio, f"{source.name}://"))] = names.index(
                source.name
            )
    return list(known.values()), numbers


def _stamps(
    table: pa.Table,
    sources: list[AudioSource],
    source_numbers: np.ndarray,
    locations: np.ndarray,
    stamp: Callable[[AudioSource, Column], np.ndarray],
) -> np.ndarray:
    """What `stamp` gives for each row's location, which is asked for only once."""
    firsts = is_first(locations)
    audio, owners = keep(table["audio"], firsts), source_numbers[firsts]
    numbers = np.flatnonzero(np.bincount(owners)).tolist()
    stamps = [stamp(sources[number], keep(audio, owners == number)) for number in numbers]
    if len(stamps) == 1:
        return stamps[0] if firsts.all() else stamps[0][:, locations]
    places = np.argsort(np.argsort(owners, kind="stable"))
    return np.concatenate(stamps, axis=1)[:, places[locations]]


def _pcm_rates(table: pa.Table, pcm_rate: int | None) -> np.ndarray | int:
    """For the keys: the rate of each headerless recording, unless it is the usual one."""
    if pcm_rate in (None, _USUAL_PCM_RATE):
        return 0
    names = pc.coalesce(table["member"], table["audio"])
    return pc.match_substring_regex(names, r"(?i)\.(pcm|raw)(\?|$)").to_numpy() * pcm_rate


def _recordings(
    table: pa.Table, locations: np.ndarray, sizes: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The three columns of an UtteranceTable that depend on whether a file is a container."""
    if table["member"].null_count == len(table):
        return locations, sizes, np.broadcast_to(1, len(table))
    columns = numbered(table["member"]), table["member_offset"].fill_null(0).to_numpy(), locations
    order, starts = np.lexsort(columns), np.zeros(len(table), bool)
    for column in columns:
        starts |= np.diff(column[order], prepend=-1) != 0
    recordings = np.empty(len(table), np.int32)
    recordings[order] = np.cumsum(starts, dtype=np.int32)
    shares = np.bincount(locations[order[starts]]).astype(np.int32)[locations]
    known = flags(table["member_size"].is_valid()) & (sizes != MISSING)
    sizes[known], shares[known] = keep(table["member_size"], known), 1
    return recordings, sizes, shares


def speed_prefix(speed: float) -> str:
    """Kaldi's mark for a perturbed copy, as in `sp0.9-`."""
    return "" if speed == 1 else f"sp{spell(speed)}-"


def without_speed_prefix(index: pa.Table) -> pa.ChunkedArray:
    """The id of each utterance's original."""

    def originals(is_copy: Column, ids: Column) -> Column:
        return pc.if_else(is_copy, pc.replace_substring_regex(ids, "^sp[^-]*-", ""), ids)

    is_copy = rowwise(pc.not_equal, index["speed"], 1)
    return rowwise(originals, is_copy, index["id"]) if pc.any(is_copy).as_py() else index["id"]


def without_secrets(audio: Column) -> pa.ChunkedArray:
    """Locations as the index lists them."""
    return change_where(audio, "://.*[@?]", in_python(files.without_secrets), holds(b"@?"))


def sorted_by_id(table: pa.Table) -> pa.Table:
    return with_rows(table, sort_order(table["id"]))


def _at_speeds(corpus: pa.Table, speeds: tuple[float, ...]) -> pa.Table:
    """Copies get their prefix before the id and the speaker."""
    corpus = corpus.append_column("corpus_row", pa.array(np.arange(len(corpus), dtype=np.int32)))
    copies = []
    for speed in speeds:
        copy = corpus.append_column("speed", constant(float(speed), len(corpus)))
        for name in ("id", "speaker") if speed != 1 else ():
            copy = with_column(copy, name, concat(speed_prefix(speed), copy[name]))
        copies.append(copy)
    if speeds == (1,):
        return copies[0]
    table = sorted_by_id(pa.concat_tables(copies))
    ids = table["id"]
    if (row := first_true(rowwise(pc.equal, ids[1:], ids[:-1]))) is not None:
        raise AsrbatchError(f"the corpus has a perturbed copy {ids[row]} already; drop --speed")
    return table


def _digest_rows(
    table: pa.Table, digest: Callable[[bytes], bytes], names: Column, *numbers: np.ndarray
) -> np.ndarray:
    """A digest of each row's `numbers`, span and name."""
    spans = [table[name].to_numpy().astype("<f8").view("<i8") for name in _SPAN]
    stacked = np.stack([*numbers, *spans], axis=1)
    packed = pa.Array.from_buffers(
        pa.binary(stacked.strides[0]), len(table), [None, pa.py_buffer(stacked)]
    )
    joined = pc.binary_join_element_wise(packed.cast(pa.binary()), names.cast(pa.binary()), b"")
    return np.frombuffer(b"".join(map(digest, joined.to_numpy(zero_copy_only=False))), "<i8")
