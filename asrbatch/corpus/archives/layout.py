"""Tells which kind each archive is, and which files belong with it."""

import re
from collections import defaultdict
from dataclasses import replace
from itertools import compress
from os.path import commonprefix

import pyarrow as pa
import pyarrow.compute as pc

from asrbatch import files
from asrbatch.corpus.archives import manifests
from asrbatch.corpus.archives.contents import Archive, list_archives
from asrbatch.corpus.archives.folders import read_as_folder
from asrbatch.corpus.archives.members import ARCHIVE
from asrbatch.corpus.archives.samples import find_samples, read_samples
from asrbatch.corpus.arrays import matches
from asrbatch.corpus.lines import read_lines
from asrbatch.corpus.options import CorpusOptions
from asrbatch.corpus.paths import file_name, parent
from asrbatch.corpus.roots import Homes, locate
from asrbatch.corpus.splits import of_split, pick_split
from asrbatch.corpus.suffixes import AUDIO_NAME, UNREADABLE_ARCHIVE
from asrbatch.corpus.table import Listing
from asrbatch.corpus.tree import Tree
from asrbatch.errors import AsrbatchError
from asrbatch.files.mounts import SCHEME
from asrbatch.files.patterns import expand
from asrbatch.files.text import open_decompressed

_PART = r"(?i)\.(tar|tgz|tar\.gz|zip)\.part\d+$"
_LISTED_SHARD = re.compile(r"""(?i)[^\t]*\.(tar|tgz|tar\.gz)(\?\S*)?["']?""")
_MANIFEST = r"(?i)\.(csv|tsv|jsonl|parquet|scp)(\.gz)?$"
_SPLIT = re.compile(
    r"(?i)(?<![a-z])(train(ing)?|valid(ation)?|val|dev|test(ing)?|eval(uation)?)(?![a-z])"
)


def takes(location: str, options: CorpusOptions) -> bool:
    return _kind(location, options) is not None


def _kind(location: str, options: CorpusOptions) -> str | None:
    if re.search(ARCHIVE, name := file_name(location)) or re.search(_PART, name):
        return "archive"
    with open_decompressed(location) as file:
        start = file.read(1 << 16)
    if manifests.SHAR_CUTS.fullmatch(location) and b'"shar"' in start:
        return "shar"
    if re.match(rb'[^\n]*"shard_id"\s*:', start) and b'"audio_filepath"' in start:
        return "nemo"
    lines = map(str.strip, start.decode(options.encoding, "ignore").lstrip("\ufeff").splitlines())
    first = next((line for line in lines if line and not line.startswith("#")), "")
    return "list" if _LISTED_SHARD.fullmatch(first) else None


def read_files(locations: list[str], options: CorpusOptions) -> list[Listing]:
    given = defaultdict(list)
    for location in locations:
        is_cuts = manifests.SHAR_CUTS.fullmatch(location)
        given["shar" if is_cuts else _kind(location, options)].append(location)
    # The first part of an archive stands for all.
    archives = list({re.sub(r"\.part\d+$", ".part0", name): None for name in given["archive"]})
    for shard_list in given["list"]:
        archives += _listed_shards(shard_list, options)
    if options.split and archives[1:]:
        places = list(map(files.without_secrets, archives))
        top = parent(commonprefix(places))
        paths = [place[len(top) :] for place in places]
        wanted, options = _one_split(top, paths, options)
        archives = list(compress(archives, map(set(wanted).__contains__, paths)))
    return _read(archives, given["nemo"], given["shar"], None, options)


def read_folder(root: str, tree: Tree, options: CorpusOptions) -> list[Listing] | None:
    """Loose audio comes first: the archives beside it are mostly those that it came from."""
    if pc.any(matches(tree.paths, AUDIO_NAME)).as_py():
        return None
    paths, options = _one_split(root, sorted(tree.paths.to_pylist()), options)
    locations = pa.array([root.rstrip("/") + path for path in paths], pa.string())
    archives = locations.filter(matches(locations, ARCHIVE)).to_pylist()
    if archives and root.startswith(SCHEME):
        raise AsrbatchError(f"{archives[0]} is an archive within an archive; unpack the outer one")
    if archives and (
        unread := locations.filter(matches(locations, UNREADABLE_ARCHIVE)).to_pylist()
    ):
        raise AsrbatchError(
            f"{root} holds archives that cannot be read, such as {unread[0]}: {len(unread):,}; "
            "replace them with .tar, .tar.gz or .zip files, or move them out of the folder"
        )
    beside = locations.filter(pc.invert(matches(locations, f"{ARCHIVE}|{_PART}"))).to_pylist()
    cuts = list(filter(manifests.SHAR_CUTS.fullmatch, beside))
    if cuts := cuts if cuts and _kind(cuts[0], options) == "shar" else []:
        folders = set(map(parent, cuts))  # their other tars hold features and custom fields
        archives = [
            name
            for name in archives
            if parent(name) not in folders or manifests.SHAR_AUDIO.fullmatch(name)
        ]
    return _read(archives, [], cuts, beside, options) or None


def _one_split(
    root: str, paths: list[str], options: CorpusOptions
) -> tuple[list[str], CorpusOptions]:
    """Where the archives' paths name splits, the paths that name no other than the one meant."""
    named = {path: found[0].lower() for path in paths if (found := _SPLIT.search(path))}
    splits = sorted({split for path, split in named.items() if re.search(ARCHIVE, path)})
    if len(splits) > 1 and options.split is None:
        pick_split(root, splits, options)  # which refuses, listing them
    if not splits or options.split is None:
        return paths, options
    others = named.keys() - of_split(root, list(named), options)
    return [path for path in paths if path not in others], replace(options, split=None)


def _listed_shards(location: str, options: CorpusOptions) -> list[str]:
    """WeNet's list, with a tar on each line."""
    lines = pc.utf8_trim_whitespace(read_lines([location], options.encoding).text)
    paths = [path for line in lines.to_pylist() if line[0] != "#" for path in expand(line)]
    return locate(pa.array(paths), Homes.of(location, options, working_first=True)).to_pylist()


def _read(
    archives: list[str],
    nemo: list[str],
    cuts: list[str],
    beside: list[str] | None,
    options: CorpusOptions,
) -> list[Listing]:
    """`beside` are the other files of the folder that was given, if one was."""
    listings = []
    if shar := cuts + list(filter(manifests.SHAR_AUDIO.fullmatch, archives)):
        if beside is not None:
            manifests.refuse_shar_gaps(shar)
        listings += manifests.read_shar(shar, options)
        archives = [name for name in archives if not manifests.SHAR_AUDIO.fullmatch(name)]
    sets = defaultdict(list)
    for manifest in nemo or manifests.nemo_manifests_beside(archives):
        sets[manifests.nemo_folder(manifest)].append(manifest)
    for folder, its_manifests in sets.items():
        tars = [name for name in archives if parent(name) == folder]
        tars = archives if not tars and len(sets) == 1 else tars
        archives = sorted(set(archives) - set(tars))
        chosen = tars if tars and beside is None else None
        listings += manifests.read_nemo(its_manifests, chosen, options)
    if archives:
        listings += _read_archives(list_archives(archives, options), beside, options)
    return listings


def _read_archives(
    archives: list[Archive], beside: list[str] | None, options: CorpusOptions
) -> list[Listing]:
    found = [find_samples(archive) for archive in archives]
    listings = [read_samples(shards, options)] if (shards := list(filter(None, found))) else []
    rest = [a for a, samples in zip(archives, found, strict=True) if not samples and len(a.members)]

    def holds(archive: Archive, pattern: str) -> bool:
        return pc.any(matches(archive.members["member"], pattern)).as_py()

    with_audio = [holds(archive, AUDIO_NAME) for archive in rest]
    if not any(with_audio) and (listings or beside is not None):
        if nested := [archive for archive in rest if holds(archive, ARCHIVE)]:
            return read_as_folder(nested, [], options)  # which refuses it
        return listings
    # An archive with its own manifest is a whole corpus. Others may hold each other's transcripts.
    together = []
    for archive in rest:
        if all(with_audio) and holds(archive, _MANIFEST):
            listings += read_as_folder([archive], [], options)
        else:
            together.append(archive)
    if together:
        listings += read_as_folder(together, beside or [], options)
    return listings
