"""Tars of audio whose transcripts lie in manifests beside them: NeMo's, and Lhotse Shar."""

import re
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from asrbatch import files
from asrbatch.corpus import lhotse
from asrbatch.corpus.archives.contents import join_members, list_archives, locating_columns
from asrbatch.corpus.arrays import concat, cut, flags, matches, replace
from asrbatch.corpus.batching import Column, whole
from asrbatch.corpus.manifests import read_json
from asrbatch.corpus.matching import positions
from asrbatch.corpus.options import CorpusOptions
from asrbatch.corpus.paths import file_name, parent
from asrbatch.corpus.records import read_records
from asrbatch.corpus.table import Listing
from asrbatch.errors import AsrbatchError

NEMO_MANIFEST, NEMO_SHARDED = "tarred_audio_manifest.json", "sharded_manifests"
SHAR_CUTS = re.compile(r"(.*/)cuts\.(\d+)\.jsonl(\.gz)?")
SHAR_AUDIO = re.compile(r"(.*/)recording\.(\d+)\.tar")
_NEMO_AUDIO = re.compile(r"audio_(\d+)\.tar")
_SHARD_NUMBER = re.compile(r"(\d+)\D*$")


def nemo_folder(manifest: str) -> str:
    return parent(manifest).removesuffix(f"/{NEMO_SHARDED}")


def nemo_manifests_beside(tars: list[str]) -> list[str]:
    manifests = []
    for folder in {parent(tar): None for tar in tars if _NEMO_AUDIO.fullmatch(file_name(tar))}:
        if files.exists(whole_set := files.join(folder, NEMO_MANIFEST)):
            manifests.append(whole_set)
        elif not files.is_web(folder):
            names = files.names(files.join(folder, NEMO_SHARDED))
            numbered = filter(re.compile(r"manifest_\d+\.jsonl?").fullmatch, names)
            manifests += [files.join(folder, NEMO_SHARDED, name) for name in numbered]
    return manifests


def read_nemo(
    manifests: list[str], tars: list[str] | None, options: CorpusOptions
) -> list[Listing]:
    """The rows of one set's manifests that lie in `tars`; None means all of them."""
    folder, listings = (
        nemo_folder(manifests[0]),
        [read_json(name, options) for name in manifests],
    )
    shards = [_shard_ids(manifest, options) for manifest in manifests]
    if tars is None:
        tars = [f"{folder}/audio_{n}.tar" for n in np.unique(np.concatenate(shards))]
        if not files.exists(tars[0]) and files.exists(listings[0].columns["audio"][0].as_py()):
            return listings  # the set has been unpacked
        _need_all(tars, manifests[0], "that you have")
    numbers = [int(n[1]) if (n := _SHARD_NUMBER.search(file_name(t))) else -1 for t in tars]
    archives = list_archives(tars, options)
    members = join_members(archive.members.drop_columns("content") for archive in archives)
    owners = np.repeat(numbers, [len(archive.members) for archive in archives])
    keys = concat(pa.array(owners).cast(pa.string()), "/", _base_names(members["member"]))
    wanted = []
    for number, (listing, shard) in enumerate(zip(listings, shards, strict=True)):
        if not (kept := np.isin(shard, numbers)).all():
            listing = listings[number] = listing.select(np.flatnonzero(kept))
        prefix = pa.array(shard[kept]).cast(pa.string())
        wanted.append(whole(concat(prefix, "/", _base_names(listing.columns["audio"]))))
    names = pa.chunked_array(wanted, pa.string())
    # NAME-sub1.wav is another stretch of NAME.wav.
    originals = replace(names, r"-sub\d+(\.\w+)?$", r"\1")
    rows, start = whole(pc.coalesce(positions(names, keys), positions(originals, keys))), 0
    found = members.take(rows)
    for listing in listings:
        _locate(listing, found.slice(start, len(listing)), folder, "its shard")
        start += len(listing)
    return listings


def _shard_ids(manifest: str, options: CorpusOptions) -> np.ndarray:
    blocks = read_records(manifest, options.encoding, {"shard_id": float}, lambda table, _: table)
    ids = pa.concat_tables(table.cast(pa.schema({"shard_id": "float64"})) for table, _ in blocks)
    if ids["shard_id"].null_count:
        raise AsrbatchError(f"{manifest} has lines without a shard_id; add it")
    return ids["shard_id"].to_numpy().astype(int)


def _base_names(paths: Column) -> Column:
    return cut(concat("/", paths), "/", last=True)[1]


def _shar_shards(given: list[str]) -> list[tuple[str, str]]:
    """Each shard's folder and number."""
    matched = (SHAR_CUTS.fullmatch(name) or SHAR_AUDIO.fullmatch(name) for name in given)
    return list({(match[1], match[2]): None for match in matched if match})


def refuse_shar_gaps(found: list[str]) -> None:
    """Only the numbers tell of a shard that has lost both of its files."""
    shards = sorted((folder, int(number)) for folder, number in _shar_shards(found))
    for (folder, number), (next_folder, next_number) in pairwise(shards):
        if folder == next_folder and next_number > number + 1:
            raise AsrbatchError(
                f"the Shar set in {folder} lacks shard {number + 1:06}; get it, or give "
                f"'{folder}recording.*.tar' as the corpus to read the shards that you have"
            )


def read_shar(given: list[str], options: CorpusOptions) -> list[Listing]:
    """`given` names each shard by its cuts, its recordings or both."""
    shards = _shar_shards(given)
    tars = [f"{folder}recording.{number}.tar" for folder, number in shards]
    suffix = "" if files.exists("{}cuts.{}.jsonl".format(*shards[0])) else ".gz"
    cuts = [f"{folder}cuts.{number}.jsonl{suffix}" for folder, number in shards]
    _need_all([*tars, *cuts], f"the Shar set in {shards[0][0]}", "that have their cuts file")
    listings = list(
        files.at_once(lambda manifest: lhotse.read_cuts(manifest, options, shar=True), cuts)
    )
    for listing, archive in zip(listings, list_archives(tars, options), strict=True):
        members = archive.members
        is_audio = pc.invert(matches(members["member"], r"\.(json|nodata|nometa)$"))
        members = members.drop_columns("content").filter(is_audio)
        keys = concat("shar://", cut(members["member"], ".", last=True)[0])
        rows = positions(listing.columns["audio"], keys)
        if unlisted := len(members) - len(pc.unique(rows.drop_null())):
            listing.notes.append(
                f"Recordings in {archive.location} that no cut uses: {unlisted:,}."
            )
        listing.columns["audio"] = pa.nulls(len(listing), pa.string())  # shar:// is no location
        shard = files.without_secrets(archive.location)
        _locate(listing, members.take(rows), parent(archive.location), shard)
    return listings


def _need_all(locations: list[str], owner: str, usable: str) -> None:
    stamps = zip(locations, files.stamps(locations), strict=True)
    if missing := [location for location, stamp in stamps if stamp is None]:
        raise AsrbatchError(
            f"{owner} lacks {len(missing):,} of its files, such as {missing[0]}; "
            f"get them, or give the tars {usable} as the corpus"
        )


def _locate(listing: Listing, members: pa.Table, corpus: str, shard: str) -> None:
    listing.corpus = corpus
    listing.skip(flags(members["member"].is_null()), f"missing file: {shard} does not hold it")
    found = locating_columns(members)
    found["source"] = found["source"].cast(pa.string()).fill_null("file")
    found["audio"] = pc.coalesce(found["audio"], listing.columns["audio"])
    listing.columns |= found
