"""A part's record: written last, it vouches for the part and says who is in it."""

import gzip
import json
import zlib
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from asrbatch import files
from asrbatch.errors import DamagedStore
from asrbatch.recipe import Recipe
from asrbatch.store import layout

_SUFFIX = ".jsonl.gz"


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


@dataclass(frozen=True)
class Record:
    part: str
    lineage: str  # parts can share a generation only if they share this
    after: str | None  # the generation that was current while the part was written
    worker: str  # host:pid
    sizes: dict[str, int]  # of each file in the part
    feature_stats: np.ndarray
    spliced_stats: np.ndarray
    members: dict[str, list[Any]]  # a column for each field of Member, in the order of the rows
    arithmetic: int = 1  # the version that computed it, which format 1 did not record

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


def record_location(out: str, part: str) -> str:
    return files.join(out, layout.RECORDS, part + _SUFFIX)


def recorded_parts(out: str) -> list[str]:
    names = (name.removesuffix(_SUFFIX) for name in files.names(files.join(out, layout.RECORDS)))
    return [name for name in names if layout.OUR_NAME.fullmatch(name)]


def write_record(out: str, record: Record) -> None:
    header = {name: value for name, value in vars(record).items() if name != "members"}
    lines = [json.dumps(line, default=np.ndarray.tolist) for line in (header, record.members)]
    # Gzip for its checksum.
    files.write(record_location(out, record.part), gzip.compress("\n".join(lines).encode(), 1))


def read_record(out: str, part: str, members: bool = True) -> Record:
    location = record_location(out, part)
    try:
        header_line, members_line = gzip.decompress(files.read(location)).split(b"\n")
    except (FileNotFoundError, gzip.BadGzipFile, EOFError, zlib.error, ValueError):
        raise DamagedStore(f"{location} is missing or damaged; {layout.REPAIR}") from None
    header = json.loads(header_line)
    for name in ("feature_stats", "spliced_stats"):
        header[name] = np.array(header[name])
    columns = json.loads(members_line) if members else {}
    unrecorded = dict.fromkeys(MEMBER_FIELDS, [0] * len(columns["id"])) if members else {}
    return Record(**header, members=unrecorded | columns)
