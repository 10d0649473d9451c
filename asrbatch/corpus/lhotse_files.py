"""Tells Lhotse's manifests from other JSON, and pairs recordings with supervisions."""

import re
from contextlib import suppress

from asrbatch import files
from asrbatch.corpus import fields
from asrbatch.corpus.arrays import matches
from asrbatch.corpus.json_blocks import first_record
from asrbatch.corpus.lhotse import read_cuts, read_recordings
from asrbatch.corpus.options import CorpusOptions
from asrbatch.corpus.paths import file_name, parent
from asrbatch.corpus.splits import of_split
from asrbatch.corpus.table import Listing
from asrbatch.corpus.tree import Tree
from asrbatch.errors import AsrbatchError

_NAME = r"(?i)^/([^/]*[^a-z/])?(recordings|supervisions|cuts)([^a-z/][^/]*)?\.jsonl?(\.gz)?$"


def _kind(location: str, options: CorpusOptions) -> str | None:
    record = {}
    with suppress(AsrbatchError):  # it is tried again, and named, as a table
        record = first_record(location, options.encoding)
    if "audio" in fields.roles(record):
        return None
    if "storage_type" in record:
        return "features"
    if "supervisions" in record or "tracks" in record or str(record.get("type")).endswith("Cut"):
        return "cuts"
    if "sources" in record and "id" in record:
        return "recordings"
    return "supervisions" if {"recording_id", "start", "duration"} <= record.keys() else None


def takes(location: str, options: CorpusOptions) -> bool:
    return "audio" not in options.chosen and _kind(location, options) is not None


def read_files(locations: list[str], options: CorpusOptions) -> list[Listing]:
    listings, halves = [], dict[str, list[str]](recordings=[], supervisions=[])
    for location in locations:
        if (kind := _kind(location, options)) == "features":
            raise AsrbatchError(f"{location} lists Lhotse's features; give its recordings or cuts")
        if kind == "cuts":
            listings.append(read_cuts(location, options))
        else:
            halves[str(kind)].append(location)
    return listings + _pair_halves(halves["recordings"], halves["supervisions"], options)


def read_folder(root: str, tree: Tree, options: CorpusOptions) -> list[Listing] | None:
    """The manifests at the top of a folder. Cuts repeat the recordings that they were made from."""
    names = sorted(path[1:] for path in tree.others.filter(matches(tree.others, _NAME)).to_pylist())
    kinds = {name: _kind(files.join(root, name), options) for name in names}
    kinds = {name: kind for name, kind in kinds.items() if kind not in (None, "features")}
    use_cuts = "cuts" in kinds.values() and len(set(kinds.values())) < 3
    if not (meant := [name for name, kind in kinds.items() if (kind == "cuts") == use_cuts]):
        return None
    meant = of_split(root, meant, options)
    listings = read_files([files.join(root, name) for name in meant], options)
    listings[0].notes.append(f"{root} was read through {', '.join(meant):.300}.")
    return listings


def _pair_halves(
    recordings: list[str], supervisions: list[str], options: CorpusOptions
) -> list[Listing]:
    """Pair Lhotse's manifests by name, and whatever is left over with each other."""
    listings, lone, spare = [], [], list(recordings)
    for location in supervisions:
        other = _counterpart(location)
        if other and (other in recordings or not recordings):
            listings.append(read_recordings([other], [location], options))
            spare = [name for name in spare if name != other]
        else:
            lone.append(location)
    if lone and not recordings:
        raise AsrbatchError(
            f"{lone[0]} holds Lhotse supervisions, which name no audio; give the recordings too"
        )
    if lone:
        return [*listings, read_recordings(spare or recordings, lone, options)]
    for location in spare:
        other = _counterpart(location)
        listings.append(read_recordings([location], [other] if other else [], options))
        listings[-1].notes += [f"Utterances and transcripts came from {other}."] if other else []
    return listings


def _counterpart(location: str) -> str | None:
    """The supervisions that stand beside recordings under the same name, or the reverse."""
    other = {"recordings": "supervisions", "supervisions": "recordings"}
    name = re.sub("|".join(other), lambda word: other[word[0]], file_name(location))
    plain = re.sub(r"\.jsonl?(\.gz)?$", "", name)
    names = [name, *(plain + suffix for suffix in (".jsonl.gz", ".jsonl", ".json.gz", ".json"))]
    paths = (files.join(parent(location), name) for name in names)
    return next(filter(files.exists, paths), None) if name != file_name(location) else None
