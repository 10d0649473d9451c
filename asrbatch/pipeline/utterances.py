"""The utterances that a run is asked for: each corpus row at each speed, fingerprinted."""

import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from hashlib import blake2b
from itertools import tee

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from xxhash import xxh3_64_digest

from asrbatch import files
from asrbatch.errors import AsrbatchError
from asrbatch.options import spell

# Python objects exist for this many rows at a time; a million at once would double the memory.
BATCH_ROWS = 1 << 15
MISSING = -1
_FILE_IN_COMMAND = re.compile(r"""'([^']+)'|"([^"]+)"|([^\s|<>;&()='"]*[./][^\s|<>;&()'"]*)""")


@dataclass(frozen=True)
class UtteranceTable:
    table: pa.Table  # the corpus's columns, `speed` and `corpus_row`, in the order of the ids
    recordings: np.ndarray  # for each row, a number that rows with the same audio share
    sizes: np.ndarray  # of each row's audio file, or MISSING
    keys: np.ndarray  # these two as in a part's record
    fingerprints: np.ndarray
    format_1_fingerprints: np.ndarray | None  # only if the OUT has parts that need them
    directory: str  # the user's working directory, where commands run


def list_utterances(
    corpus: pa.Table, speeds: tuple[float, ...], directory: str, format_1: bool = False
) -> UtteranceTable:
    table = _at_speeds(corpus, speeds)
    audio = pc.dictionary_encode(table["audio"].fill_null("")).combine_chunks()
    recordings = audio.indices.to_numpy()
    is_command = np.zeros(len(audio.dictionary), bool)
    is_command[recordings] = table["command"].to_numpy()
    sizes, versions, old_versions = _stamp(audio.dictionary, is_command, directory, format_1)
    keys = _digest_rows(table, xxh3_64_digest)
    old = _digest_rows(table, _blake2b, old_versions[recordings]) if format_1 else None
    fingerprints = keys ^ versions[recordings]
    return UtteranceTable(table, recordings, sizes[recordings], keys, fingerprints, old, directory)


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


def _stamp(audio: pa.Array, is_command: np.ndarray, directory: str, format_1: bool) -> np.ndarray:
    """Rows of each recording's size, a digest of its location and stamp, and format 1's digest."""
    columns = np.zeros((3, len(audio)), np.int64)
    of_commands = partial(_command_stamps, directory)
    for chosen, stamper in ((~is_command, files.stamps), (is_command, of_commands)):
        locations, again = tee(_strings(audio if chosen.all() else audio.filter(chosen)))
        sizes, digests, old_digests = [], bytearray(), bytearray()
        for location, stamp in zip(locations, stamper(again), strict=True):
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


def _command_stamps(directory: str, commands: Iterator[str]) -> Iterator[files.Stamp]:
    """A command changes when a local file that it names does."""
    for command in commands:
        words = ("".join(groups) for groups in _FILE_IN_COMMAND.findall(command))
        local = (w for w in words if not files.is_url(w) and not w.startswith("/dev/"))
        paths = [os.path.join(directory, word) for word in local]
        found = list(filter(None, files.stamps(p for p in paths if not files.is_folder(p))))
        versions, changes = [stamp[:2] for stamp in found], [stamp.changed for stamp in found]
        yield files.Stamp(sum(stamp.size for stamp in found), repr(versions), repr(changes))


def _digest_rows(
    table: pa.Table, digest: Callable[[bytes], bytes], *numbers: np.ndarray
) -> np.ndarray:
    """A digest of each row's `numbers`, span, id and place in an archive."""
    spans = [table[name].to_numpy() for name in ("start", "end", "channel", "speed")]
    stacked = np.stack([*numbers, *(span.astype("<f8").view("<i8") for span in spans)], axis=1)
    packed = stacked.view(f"V{stacked.strides[0]}").ravel()
    names = pc.binary_join_element_wise(table["id"], table["features"].fill_null(""), "\n")
    digests = bytearray()
    for start in range(0, len(table), BATCH_ROWS):
        batch = slice(start, start + BATCH_ROWS)
        rows = zip(packed[batch].tolist(), names[batch].cast(pa.binary()).to_pylist(), strict=True)
        digests += b"".join([digest(span + name) for span, name in rows])
    return np.frombuffer(digests, "<i8")
