"""Paths that name part of a file: Kaldi's `data.ark:17`, and fairseq's `FILE:START:LENGTH`."""

import struct

import pyarrow as pa
import pyarrow.compute as pc

from asrbatch import files
from asrbatch.corpus.arrays import holds, matches
from asrbatch.corpus.batching import Column, batches, whole
from asrbatch.corpus.lines import for_each_file
from asrbatch.corpus.options import CorpusOptions
from asrbatch.corpus.spans import sample_rates
from asrbatch.corpus.suffixes import AUDIO_NAME
from asrbatch.corpus.table import Listing

_PART = r"^(?P<path>.*\.\w+):(?P<offset>\d{1,18})(?::(?P<size>\d{1,18}))?$"
HEADER_BYTES = 16

Parts = dict[str, Column]


def split(paths: Column) -> tuple[Column, Parts]:
    """The files' paths, and if any row names a part, each row's offset and size."""
    if not any(map(holds(b":"), batches(paths))) or not pc.any(matches(paths, r":\d+$")).as_py():
        return paths, {}
    found = pc.extract_regex(paths, _PART)
    parts = {}
    for name in ("offset", "size"):
        digits = pc.struct_field(found, name)
        parts[name] = whole(pc.if_else(pc.equal(digits, ""), None, digits).cast(pa.int64()))
    return pc.coalesce(pc.struct_field(found, "path"), paths), parts


def address(listing: Listing, parts: Parts, options: CorpusOptions) -> None:
    """In an audio file the numbers count samples, and in an ark or a zip they count bytes."""
    columns, offset, size = listing.columns, parts["offset"], parts["size"]
    is_cut = whole(pc.and_(matches(columns["audio"], AUDIO_NAME), size.is_valid())).fill_null(False)
    if is_cut.true_count:
        rates = sample_rates(pc.if_else(is_cut, columns["audio"], None), options)
        columns["start"] = pc.divide(offset.cast(pa.float64()), rates)
        columns["end"] = pc.divide(pc.add(offset, size).cast(pa.float64()), rates)
    offset = pc.if_else(is_cut, None, offset)
    if offset.null_count == len(offset):
        return
    if (unsized := pc.and_(offset.is_valid(), size.is_null())).true_count:
        arks, starts = (column.filter(unsized).to_pylist() for column in (columns["audio"], offset))
        found = list(for_each_file(_read_extent, arks, starts))
        offset = pc.replace_with_mask(offset, unsized, pa.array([at for at, _ in found], "int64"))
        size = pc.replace_with_mask(size, unsized, pa.array([size for _, size in found], "int64"))
        listing.skip(pc.and_(unsized, pc.equal(size, 0)), "no audio lies at that place in the ark")
    columns["source"] = pc.if_else(offset.is_valid(), "range", columns.get("source", "file"))
    columns |= {"member": offset.cast(pa.string()), "member_offset": offset, "member_size": size}


def _read_extent(location: str, offset: int) -> tuple[int, int]:
    try:
        start, size = extent(files.read(location, offset, offset + HEADER_BYTES))
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
        return offset, 1  # it is reported as missing with the other files
    return offset + start, size


def extent(head: bytes) -> tuple[int, int]:
    """Where the audio starts in an ark's value, and its size; 0 if the value is no audio."""
    if head.startswith(b"RIFF") and len(head) >= 8:
        return 0, 8 + struct.unpack_from("<I", head, 4)[0]
    if head.startswith(b"AUDIO") and len(head) > 5:  # kaldiio's: the size's length, then the size
        return 6 + head[5], int.from_bytes(head[6 : 6 + head[5]], "little")
    return 0, 0
