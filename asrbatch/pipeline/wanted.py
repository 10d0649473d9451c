"""The utterances that a run is asked for: each corpus row at each speed, fingerprinted."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from hashlib import blake2b
from itertools import tee

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from asrbatch import files
from asrbatch.errors import AsrbatchError
from asrbatch.options import spell

# Python objects exist for this many rows at a time; a million at once would double the memory.
BATCH_ROWS = 1 << 15
MISSING = -1
_FILE_IN_COMMAND = re.compile(r"""'([^']+)'|"([^"]+)"|([^\s|<>;&()='"]*[./][^\s|<>;&()'"]*)""")


@dataclass(frozen=True)
class Wanted:
    table: pa.Table  # the corpus's columns, `speed` and `corpus_row`, in the order of the ids
    recordings: np.ndarray  # for each row, a number that rows with the same audio share
    sizes: np.ndarray  # of each row's audio file, or MISSING
    fingerprints: np.ndarray
    directory: str  # the user's working directory, where commands run


def want(corpus: pa.Table, speeds: tuple[float, ...], directory: str) -> Wanted:
    table = _at_speeds(corpus, speeds)
    audio = pc.dictionary_encode(table["audio"].fill_null("")).combine_chunks()
    recordings = audio.indices.to_numpy()
    is_command = np.zeros(len(audio.dictionary), bool)
    is_command[recordings] = table["command"].to_numpy()
    sizes, versions = _stamp(audio.dictionary, is_command, directory)
    fingerprints = _fingerprint(table, versions[recordings])
    return Wanted(table, recordings, sizes[recordings], fingerprints, directory)


def speed_prefix(speed: float) -> str:
    """Kaldi's mark for a perturbed copy, as in `sp0.9-`."""
    return "" if speed == 1 else f"sp{spell(speed)}-"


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


def _digest(data: bytes) -> bytes:
    return blake2b(data, digest_size=8).digest()


def _stamp(
    audio: pa.Array, is_command: np.ndarray, directory: str
) -> tuple[np.ndarray, np.ndarray]:
    """Each recording's size, and a digest of its location, size and version."""
    sizes, versions = np.empty(len(audio), np.int64), np.empty(len(audio), np.int64)
    of_commands = partial(_command_stamps, directory)
    for chosen, stamper in ((~is_command, files.stamps), (is_command, of_commands)):
        locations, again = tee(_strings(audio if chosen.all() else audio.filter(chosen)))
        found, digests = [], bytearray()
        for location, stamp in zip(locations, stamper(again), strict=True):
            size, version = stamp[:2] if stamp else (MISSING, "")
            found.append(size)
            digests += _digest(f"{location}\n{size}\n{version}".encode())
        sizes[chosen], versions[chosen] = found, np.frombuffer(digests, "<i8")
    return sizes, versions


def _command_stamps(directory: str, commands: Iterator[str]) -> Iterator[files.Stamp]:
    """A command changes when a local file that it names does."""
    for command in commands:
        words = ("".join(groups) for groups in _FILE_IN_COMMAND.findall(command))
        local = (w for w in words if not files.is_url(w) and not w.startswith("/dev/"))
        paths = [os.path.join(directory, word) for word in local]
        found = list(filter(None, files.stamps(p for p in paths if not files.is_folder(p))))
        yield files.Stamp(sum(stamp.size for stamp in found), repr([stamp[:2] for stamp in found]))


def _fingerprint(table: pa.Table, versions: np.ndarray) -> np.ndarray:
    """A digest of each row's recording, span, id and place in an archive."""
    spans = [table[name].to_numpy() for name in ("start", "end", "channel", "speed")]
    numbers = np.stack([versions, *(span.astype("<f8").view("<i8") for span in spans)], axis=1)
    packed = numbers.view(f"V{numbers.strides[0]}").ravel()
    names = pc.binary_join_element_wise(table["id"], table["features"].fill_null(""), "\n")
    digests = bytearray()
    for start in range(0, len(table), BATCH_ROWS):
        batch = slice(start, start + BATCH_ROWS)
        rows = zip(packed[batch].tolist(), names[batch].cast(pa.binary()).to_pylist(), strict=True)
        digests += b"".join([_digest(span + name) for span, name in rows])
    return np.frombuffer(digests, "<i8")
