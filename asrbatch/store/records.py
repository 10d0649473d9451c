"""A part's record: written last, it vouches for the part and says who is in it."""

import gzip
import json
import zlib
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
from google_crc32c import value as crc32c

from asrbatch import files
from asrbatch.errors import DamagedStore
from asrbatch.recipe import Recipe
from asrbatch.store import layout

_SUFFIX, _FORMAT_1_SUFFIX = ".record", ".jsonl.gz"


@dataclass(slots=True)
class Member:
    """What was learnt of an utterance. One with no frames was filtered out by its duration."""

    id: str
    key: int  # a digest of what was asked for: its id, span, channel and speed
    fingerprint: int  # of the key, and of its file's path, size, times and checksum
    source_size: int
    frames: int
    seconds: float
    sample_digest: int = 0  # of the samples that the front end saw, rounded to 16 bits
    source_digest: int = 0  # of its file's bytes; 0 for a command, and in format 1
    # Imported features have no audio, and keep these defaults.
    source_rate: int = 0
    source_channels: int = 0
    converted: bool = False  # from another sample format than 16 bits
    plain_wav: bool = False  # 16-bit RIFF
    cut_short: bool = False  # its file holds a little less than its header says
    peak: int = 0  # the largest sample, on the int16 scale
    clipped: int = 0  # samples at full scale


MEMBER_FIELDS = [field.name for field in fields(Member)]
_TYPES = {int: "<i8", float: "<f8", bool: "?"}
# A member, but for its id, as a record's file holds it.
_NUMBERS = np.dtype([(field.name, _TYPES[field.type]) for field in fields(Member)[1:]])  # type: ignore[index]


@dataclass(frozen=True)
class Record:
    part: str
    lineage: str  # parts can share a generation only if they share this
    after: str | None  # the generation that was current while the part was written
    worker: str  # host:pid
    sizes: dict[str, int]  # of each file in the part
    feature_stats: np.ndarray
    spliced_stats: np.ndarray
    members: dict[str, Any]  # a column for each field of Member, in the order of the rows
    arithmetic: int = 1  # the version that computed it, which format 1 did not record

    def __post_init__(self) -> None:
        """Columns of numbers become arrays."""
        for name in self.members.keys() - {"id"}:
            self.members[name] = np.asarray(self.members[name], _NUMBERS[name])

    @property
    def is_format_1(self) -> bool:
        """Whether its members were computed under format 1, even if they were merged since."""
        return not self.members["key"][0]


def is_mostly_dead(living_frames: float, stored_frames: float) -> bool:
    return bool(2 * living_frames < stored_frames)


def place_rows(frames: np.ndarray, recipe: Recipe) -> dict[str, np.ndarray]:
    """Where each member stands in a part's arrays, as columns of the index."""
    spliced = recipe.count_spliced(frames)
    lengths = {"offset": frames, "spliced_offset": spliced, "sums_row": frames > 0}
    starts = {name: np.cumsum(counts) - counts for name, counts in lengths.items()}
    return starts | {"spliced_frames": spliced}


def _suffix(part: str) -> str:
    return _FORMAT_1_SUFFIX if layout.is_format_1(part) else _SUFFIX


def record_location(out: str, part: str) -> str:
    return files.join(out, layout.RECORDS, part + _suffix(part))


def recorded_parts(out: str) -> list[str]:
    names = files.names(files.join(out, layout.RECORDS))
    parts = {name.partition(".")[0]: None for name in names}
    present = set(names)
    return [p for p in parts if layout.OUR_NAME.fullmatch(p) and p + _suffix(p) in present]


def write_record(out: str, record: Record) -> None:
    header = {name: value for name, value in vars(record).items() if name != "members"}
    numbers = np.empty(len(ids := record.members["id"]), _NUMBERS)
    for name in MEMBER_FIELDS[1:]:
        numbers[name] = record.members[name]
    lines = [json.dumps(line, default=np.ndarray.tolist).encode() for line in (header, ids)]
    data = b"\n".join([*lines, numbers.tobytes()])
    files.write(record_location(out, record.part), data, _checksum(data))


def read_record(out: str, part: str, ids: bool = True) -> Record:
    """Without `ids`, which take most of the time, the members may lack that column."""
    location = record_location(out, part)
    try:
        decode = _decode_format_1 if layout.is_format_1(part) else _decode
        header, members = decode(files.read(location), ids)
    except (FileNotFoundError, gzip.BadGzipFile, EOFError, zlib.error, ValueError):
        raise DamagedStore(f"{location} is missing or damaged; {layout.REPAIR}") from None
    for name in ("feature_stats", "spliced_stats"):
        header[name] = np.array(header[name])
    return Record(**header, members=members)


def _checksum(data: bytes) -> bytes:
    return crc32c(data).to_bytes(4, "little")


def _decode(data: bytes, ids: bool) -> tuple[dict[str, Any], dict[str, Any]]:
    if not (content := data[:-4]) or data[-4:] != _checksum(content):
        raise ValueError("wrong checksum")
    header, id_line, packed = content.split(b"\n", 2)
    numbers = np.frombuffer(packed, _NUMBERS)
    members = {name: numbers[name].copy() for name in MEMBER_FIELDS[1:]}
    return json.loads(header), members | ({"id": json.loads(id_line)} if ids else {})


def _decode_format_1(data: bytes, ids: bool) -> tuple[dict[str, Any], dict[str, Any]]:
    """Two lines of JSON, gzipped. The fields that it lacks are 0."""
    header, columns = map(json.loads, gzip.decompress(data).split(b"\n"))
    return header, dict.fromkeys(MEMBER_FIELDS, [0] * len(columns["id"])) | columns
