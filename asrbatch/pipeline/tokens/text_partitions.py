"""Finds the text files that the user named, and divides them among workers."""

import os
import re
from collections.abc import Container, Sequence

from asrbatch import files
from asrbatch.corpus.options import standard_encoding
from asrbatch.errors import UsageError
from asrbatch.files.text import compression_of
from asrbatch.pipeline.tokens.text_files import ByteRange
from asrbatch.store import layout

_COMPRESSED_COST = 20  # plain bytes that take as long to count as one compressed byte
_WITH_IDS = re.compile(r"(?i)\.trans\.txt(\.\w+)?$")
_MANIFEST = re.compile(r"(?i)\.(csv|tsv|jsonl?|ndjson|parquet|trn|scp)(\.(gz|bz2|xz|zst))?(\?|$)")
_BESIDE_KALDI_TEXT = ("wav.scp", "feats.scp", "utt2spk")


def find_texts(
    paths: Sequence[files.PathLike], encoding: str, ignored: Container[str] = ()
) -> list[ByteRange]:
    """One range for each file; a folder stands for the files in it that are not hidden."""
    encoding = standard_encoding(encoding)
    sizes = {}
    for location in map(files.resolve, paths):
        if not files.is_web(location) and files.is_folder(location):
            if files.exists(files.join(location, layout.ZARR)):
                raise UsageError(
                    f"{location} is an OUT, not text; for another tokenizer, repeat its "
                    "'asrbatch run' with --tokenizer or --vocab-size, which decodes no audio"
                )
            for name, member in sorted(files.walk(location).items()):
                if "/." not in f"/{name}" and files.join(location, name) not in ignored:
                    sizes[files.join(location, name)] = member.size
        elif stamp := next(files.stamps([location])):
            sizes[location] = stamp.size
        else:
            raise UsageError(f"there is no text file {location}; check the path")
    if not sizes:
        raise UsageError("there is no text to train on; name a text file or a folder of them")
    for location in sizes:
        _refuse_listing(location)
    return [_whole(location, size, encoding) for location, size in sizes.items()]


def _refuse_listing(location: str) -> None:
    """Ids, paths and field names would silently fill the vocabulary."""
    folder, _, name = location.rpartition("/")
    in_kaldi_directory = (files.exists(files.join(folder, other)) for other in _BESIDE_KALDI_TEXT)
    if _WITH_IDS.search(name) or (name == "text" and any(in_kaldi_directory)):
        raise UsageError(
            f"each line of {location} starts with an utterance id; drop the ids with "
            "cut -s -d' ' -f2- and train on the result, or give the corpus to 'asrbatch run'"
        )
    if _MANIFEST.search(name):
        raise UsageError(
            f"{location} is named as a manifest, whose other fields would become tokens; save its "
            "transcripts alone as a .txt file, or give it to 'asrbatch run'"
        )


def _whole(location: str, size: int, encoding: str) -> ByteRange:
    if compression_of(location):
        return ByteRange(location, encoding, size * _COMPRESSED_COST)
    # A web server may ignore a request for a range, and a pipe has no size.
    seekable = size > 0 and not files.is_web(location)
    return ByteRange(
        location, encoding, size, 0, size if seekable and encoding == "utf-8" else None
    )


def is_pipe(text: ByteRange) -> bool:
    return not files.is_url(text.location) and not os.path.isfile(text.location)


def partition_texts(texts: Sequence[ByteRange], count: int) -> list[list[ByteRange]]:
    """Up to `count` partitions of about equal cost. Plain files are cut to fill the gaps."""
    partitions: list[list[ByteRange]] = [[] for _ in range(count)]
    room = [sum(text.cost for text in texts) // count + 1] * count
    for text in sorted(texts, key=lambda text: (text.end is not None, -text.cost)):
        while True:
            emptiest = room.index(max(room))
            cost = text.cost if text.end is None else min(text.cost, room[emptiest])
            end = None if text.end is None else text.start + cost
            partitions[emptiest].append(text._replace(cost=cost, end=end))
            room[emptiest] -= cost
            if cost == text.cost:
                break
            text = text._replace(cost=text.cost - cost, start=text.start + cost)
    return [partition for partition in partitions if partition]
