"""The utterances that a run is asked for: each corpus row at each speed, fingerprinted."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from hashlib import blake2b
from itertools import tee

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from xxhash import xxh3_64_digest

from asrbatch import files
from asrbatch.audio.sources import AudioSource, audio_sources
from asrbatch.errors import AsrbatchError
from asrbatch.options import spell
from asrbatch.pipeline.exclusion import Excluded
from asrbatch.pipeline.job import Job

# Python objects exist for this many rows at a time; a million at once would double the memory.
BATCH_ROWS = 1 << 15
MISSING = -1
_USUAL_PCM_RATE = 16000


@dataclass(frozen=True)
class UtteranceTable:
    table: pa.Table  # the corpus's columns, `speed` and `corpus_row`, in the order of the ids
    sources: list[AudioSource]
    source_numbers: np.ndarray  # for each row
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


def list_utterances(job: Job, corpus: pa.Table, format_1: bool = False) -> UtteranceTable:
    reading, own_sources = job.reading, job.audio_sources
    table, excluded = _at_speeds(corpus, job.recipe.speed), Excluded()
    if job.exclude:
        table, excluded = job.exclude.apply(table, without_speed_prefix(table))
    known = audio_sources(reading.working_directory, own_sources)
    kinds = table["source"].combine_chunks()
    source_numbers = (
        pc.index_in(kinds.dictionary, pa.array([*known])).take(kinds.indices).to_numpy()
    )
    for source in own_sources:
        claimed = pc.starts_with(table["audio"], f"{source.name}://").to_numpy()
        source_numbers = np.where(claimed, list(known).index(source.name), source_numbers)
    sources = list(known.values())

    audio = pc.dictionary_encode(table["audio"]).combine_chunks()
    locations = audio.indices.to_numpy()
    owners = np.zeros(len(audio.dictionary), np.int8)
    owners[locations] = source_numbers
    sizes, versions, old_versions = _stamp(audio.dictionary, sources, owners, format_1)
    rates = _pcm_rates(table, reading.pcm_rate)
    keys = _digest_rows(table, xxh3_64_digest, table["id"]) ^ rates
    fingerprints, old = keys ^ versions[locations], None
    if table["member"].null_count < len(table):
        offsets = table["member_offset"].fill_null(0).to_numpy()
        fingerprints ^= _digest_rows(table, xxh3_64_digest, table["member"].fill_null(""), offsets)
    if format_1:
        names = pc.binary_join_element_wise(table["id"], table["member"].fill_null(""), "\n")
        old = _digest_rows(table, _blake2b, names, old_versions[locations]) ^ rates
    recordings = _recordings(table, locations, sizes[locations])
    numbers = source_numbers.astype(np.int8)
    return UtteranceTable(
        table, sources, numbers, *recordings, keys, fingerprints, old, excluded, reading.pcm_rate
    )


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
    members = pc.dictionary_encode(table["member"], "encode").combine_chunks().indices.to_numpy()
    columns = np.stack([members, table["member_offset"].fill_null(0).to_numpy(), locations])
    order = np.lexsort(columns)
    is_first = np.diff(columns[:, order], prepend=-1).any(axis=0)
    recordings = np.empty(len(table), np.int64)
    recordings[order] = np.cumsum(is_first)
    shares = np.bincount(locations[order][is_first])[locations]
    known = table["member_size"].is_valid().to_numpy() & (sizes != MISSING)
    own_sizes = table["member_size"].fill_null(0).to_numpy()
    return recordings, np.where(known, own_sizes, sizes), np.where(known, 1, shares)


def speed_prefix(speed: float) -> str:
    """Kaldi's mark for a perturbed copy, as in `sp0.9-`."""
    return "" if speed == 1 else f"sp{spell(speed)}-"


def without_speed_prefix(index: pa.Table) -> pa.ChunkedArray:
    """The id of each utterance's original."""
    if not pc.any(is_copy := pc.not_equal(index["speed"], 1)).as_py():
        return index["id"]
    return pc.if_else(
        is_copy, pc.replace_substring_regex(index["id"], "^sp[^-]*-", ""), index["id"]
    )


def without_secrets(audio: pa.ChunkedArray) -> pa.ChunkedArray:
    """Locations as the index lists them."""
    if pc.any(pc.match_substring_regex(audio, "://.*[@?]")).as_py():
        batches = (audio[n : n + BATCH_ROWS].to_pylist() for n in range(0, len(audio), BATCH_ROWS))
        cleaned = ([url and files.without_secrets(url) for url in batch] for batch in batches)
        audio = pa.chunked_array([pa.array(batch, pa.string()) for batch in cleaned])
    return audio


def _at_speeds(corpus: pa.Table, speeds: tuple[float, ...]) -> pa.Table:
    """Copies get their prefix before the id and the speaker."""
    corpus = corpus.append_column("corpus_row", pa.array(np.arange(len(corpus), dtype=np.int32)))
    copies = []
    for speed in speeds:
        copy = corpus.append_column("speed", pa.repeat(speed, len(corpus)))
        for name in ("id", "speaker") if speed != 1 else ():
            renamed = pc.binary_join_element_wise(speed_prefix(speed), copy[name], "")
            copy = copy.set_column(copy.schema.get_field_index(name), name, renamed)
        copies.append(copy)
    if speeds == (1,):
        return copies[0]
    table = pa.concat_tables(copies).sort_by("id")
    ids = table["id"]
    if len(clashes := ids[1:].filter(pc.equal(ids[1:], ids[:-1]))):
        raise AsrbatchError(f"the corpus has a perturbed copy {clashes[0]} already; drop --speed")
    return table


def _strings(column: pa.Array) -> Iterator[str]:
    for start in range(0, len(column), BATCH_ROWS):
        yield from column[start : start + BATCH_ROWS].to_pylist()


def _blake2b(data: bytes) -> bytes:
    """Format 1's digest."""
    return blake2b(data, digest_size=8).digest()


def _stamp(
    audio: pa.Array, sources: list[AudioSource], owners: np.ndarray, format_1: bool
) -> np.ndarray:
    """Rows of each location's size, a digest of it with its stamp, and format 1's digest."""
    columns = np.zeros((3, len(audio)), np.int64)
    for number in np.unique(owners).tolist():
        chosen = owners == number
        locations, again = tee(_strings(audio if chosen.all() else audio.filter(chosen)))
        sizes, digests, old_digests = [], bytearray(), bytearray()
        for location, stamp in zip(locations, sources[number].stamps(again), strict=True):
            size, version, changed = stamp or (MISSING, "missing", "")
            sizes.append(size)
            text = f"{location}\n{size}\n{version}".encode()
            # Where a store tells nothing but the size, only the bytes can show a change.
            digests += (
                xxh3_64_digest(text + changed.encode()) if version or changed else os.urandom(8)
            )
            if format_1:
                old_digests += _blake2b(text)
        columns[0, chosen], columns[1, chosen] = sizes, np.frombuffer(digests, "<i8")
        if format_1:
            columns[2, chosen] = np.frombuffer(old_digests, "<i8")
    return columns


def _digest_rows(
    table: pa.Table, digest: Callable[[bytes], bytes], names: pa.ChunkedArray, *numbers: np.ndarray
) -> np.ndarray:
    """A digest of each row's `numbers`, span and name."""
    spans = [table[name].to_numpy() for name in ("start", "end", "channel", "speed")]
    stacked = np.stack([*numbers, *(span.astype("<f8").view("<i8") for span in spans)], axis=1)
    packed = stacked.view(f"V{stacked.strides[0]}").ravel()
    digests = bytearray()
    for start in range(0, len(table), BATCH_ROWS):
        batch = slice(start, start + BATCH_ROWS)
        rows = zip(packed[batch].tolist(), names[batch].cast(pa.binary()).to_pylist(), strict=True)
        digests += b"".join([digest(span + name) for span, name in rows])
    return np.frombuffer(digests, "<i8")
