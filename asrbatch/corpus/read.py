"""Tells each source's layout, and reads them all into one corpus."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from asrbatch import files
from asrbatch.corpus import AUDIO_SUFFIXES, columns, fields, folder, kaldi, kspon, lhotse
from asrbatch.corpus.arrays import first_true, matches, positions
from asrbatch.corpus.lines import opened
from asrbatch.corpus.options import CorpusOptions
from asrbatch.corpus.paths import file_name, parent
from asrbatch.corpus.records import first_record
from asrbatch.corpus.table import Corpus, Listing, combine
from asrbatch.corpus.tree import list_tree, printable
from asrbatch.errors import AsrbatchError, UsageError

_MANIFEST = r"(?i)\.(csv|tsv|jsonl?|ndjson|parquet|list|trn|scp)(\.gz)?$"
_ARK = re.compile(rb"\s*\S+[ \t]\s*(\0B|\[[\s\d.-])")
_PACKED = (".zip", ".tar", ".tgz", ".tar.gz", ".bz2", ".xz", ".7z", ".rar", ".zst")
_SPREADSHEETS = (".xlsx", ".xls", ".ods", ".numbers")
_KALDI_PARTS = ("text", "segments", "utt2spk", "spk2utt")
_MOST_MANIFESTS_TRIED = 20


def read_corpus(sources: Any, options: CorpusOptions) -> Corpus:
    """Read a path or URL, a table, or a list of any of these, audio files included."""
    listings, audio, others = [], [], []
    for source in _flatten(sources):
        if not isinstance(source, str):
            listings.append(columns.read_frame(source, options.encoding))
        elif file_name(source).lower().endswith(AUDIO_SUFFIXES) and not os.path.isdir(source):
            audio.append(source)
        else:
            others.append(source)
    if len(audio) == 1:
        _need(audio[0])
    if audio:
        listings.append(folder.read_audio_files(audio, options.encoding))
    listings += _read_locations(others, options.encoding)
    if not sum(map(len, listings)):
        raise AsrbatchError(f"{others[0] if others else 'the corpus'} lists no utterances")
    return combine(listings, options)


def _flatten(sources: Any) -> Iterator[Any]:
    """Locations and tables."""
    if isinstance(sources, str | bytes | os.PathLike):
        if not (location := os.fsdecode(sources)):
            raise UsageError("the corpus's path is empty")
        yield files.resolve(location)
    elif isinstance(sources, pa.Array | pa.ChunkedArray):
        yield from _flatten(sources.to_pylist())
    elif isinstance(sources, Mapping) or hasattr(sources, "columns"):
        yield sources
    elif isinstance(sources, Iterable):
        items = list(sources)
        if items and all(isinstance(item, Mapping) for item in items):
            names = dict.fromkeys(name for item in items for name in item)
            yield {name: [item.get(name) for item in items] for name in names}
            return
        for item in items:
            yield from _flatten(item)
    else:
        raise UsageError(f"a corpus is a path, a URL, a table or a list, not {sources!r:.60}")


def _need(location: str) -> None:
    if not files.exists(location):
        raise AsrbatchError(f"{printable(location)} does not exist; check the path")


def _read_locations(locations: list[str], encoding: str) -> list[Listing]:
    listings, halves = [], dict[str, list[str]](recordings=[], supervisions=[])
    for location in locations:
        if printable(location) != location:
            raise AsrbatchError(f"the path {printable(location)} is not UTF-8; rename it")
        # A web server's page of links would pass for a folder.
        if not location.startswith(("http://", "https://")) and files.is_folder(location):
            listings += _read_folder(location, encoding)
        elif isinstance(found := _read_file(location, encoding), str):
            halves[found].append(location)
        else:
            listings.append(found)
    return listings + _pair_halves(halves["recordings"], halves["supervisions"], encoding)


def _read_file(location: str, encoding: str) -> Listing | str:
    """The file's utterances, or for half of a Lhotse corpus, which half it is."""
    name = file_name(location).lower()
    if name.endswith(_PACKED):
        raise AsrbatchError(f"{location} is an archive; unpack it and give the folder")
    if name.endswith(_SPREADSHEETS):
        raise AsrbatchError(f"{location} is a spreadsheet; save it as CSV in UTF-8")
    if name in _KALDI_PARTS and files.exists(files.join(parent(location), "wav.scp")):
        raise AsrbatchError(f"{location} is one file of a Kaldi data directory; give its folder")
    with opened(location) as file:
        start = file.read(4096)
    name = name.removesuffix(".gz")
    if start.startswith(b"PAR1") or name.endswith((".parquet", ".pq")):
        return columns.read_parquet(location, encoding)
    if name.endswith(".ark") or (name.endswith(".scp") and re.search(rb"\S:\d+(\[.*)?\s", start)):
        return kaldi.read_features(location, encoding)
    if name.endswith(".scp"):
        read = kaldi.read_features if name == "feats.scp" else kaldi.read_wav_scp
        return read(location, encoding)
    if name.endswith(".trn"):
        return kspon.read_trn(location, encoding)
    opening = start.decode(encoding, "ignore").lstrip("\ufeff \t\r\n")
    if not re.search(_MANIFEST, name) and _ARK.match(start):
        return kaldi.read_features(location, encoding)
    if not name.endswith((".json", ".jsonl", ".ndjson")) and not re.match(r"\[?\s*\{", opening):
        return columns.read_csv(location, encoding)
    first = first_record(location, encoding)
    kind = None if "audio" in fields.roles(first) else lhotse.kind_of(first)
    if kind == "features":
        raise AsrbatchError(f"{location} lists Lhotse's features; give its recordings or cuts")
    if kind == "cuts":
        return lhotse.read_cuts(location, encoding)
    return kind or columns.read_json(location, encoding, first)


def _pair_halves(recordings: list[str], supervisions: list[str], encoding: str) -> list[Listing]:
    """Pair Lhotse's manifests by name, and whatever is left over with each other."""
    listings, unpaired, spare = [], [], list(recordings)
    for location in supervisions:
        other = lhotse.counterpart(location)
        if other and (other in recordings or not recordings):
            listings.append(lhotse.read_recordings([other], [location], encoding))
            spare = [name for name in spare if name != other]
        else:
            unpaired.append(location)
    if unpaired and not recordings:
        raise AsrbatchError(
            f"{unpaired[0]} holds Lhotse supervisions, which name no audio; give the recordings too"
        )
    if unpaired:
        return [*listings, lhotse.read_recordings(spare or recordings, unpaired, encoding)]
    for location in spare:
        other = lhotse.counterpart(location)
        listings.append(lhotse.read_recordings([location], [other] if other else [], encoding))
        listings[-1].notes += [f"Utterances and transcripts came from {other}."] if other else []
    return listings


def _read_folder(root: str, encoding: str) -> list[Listing]:
    if files.exists(scp := files.join(root, "wav.scp")):
        return [kaldi.read_wav_scp(scp, encoding)]
    if files.exists(scp := files.join(root, "feats.scp")):
        return [kaldi.read_features(scp, encoding)]
    if meant := _common_voice_lists(root):
        return _read_meant(root, meant, encoding)
    tree = list_tree(root)
    manifests = sorted(tree.paths.filter(matches(tree.paths, _MANIFEST)).to_pylist())
    manifests = [path[1:] for path in manifests]
    if meant := _lhotse_manifests(root, manifests, encoding):
        return _read_meant(root, meant, encoding)
    listing = folder.read_folder(root, tree, encoding)
    del tree
    if not len(listing):
        if len(manifests) == 1:
            return _read_meant(root, manifests, encoding)
        hint = (
            f"give one of its manifests, such as {manifests[0]}" if manifests else "check the path"
        )
        raise AsrbatchError(f"{root} holds no audio files; {hint}")
    text = listing.columns.get("raw_text")
    if (text is None or text.null_count == len(text)) and len(manifests) <= _MOST_MANIFESTS_TRIED:
        _borrow_transcripts(listing, [files.join(root, name) for name in manifests], encoding)
    return [listing]


def _common_voice_lists(root: str) -> list[str]:
    """`validated.tsv` holds the three splits. The other lists hold clips that failed or wait."""
    for names in (["validated.tsv"], ["train.tsv", "dev.tsv", "test.tsv"]):
        found = [name for name in names if files.exists(files.join(root, name))]
        if found and files.is_folder(files.join(root, "clips")):
            return found
    return []


def _lhotse_manifests(root: str, manifests: list[str], encoding: str) -> list[str]:
    """Those at the top of a folder. Cuts repeat the recordings that they were made from."""
    kinds = {}
    for name in manifests:
        if "/" not in name and lhotse.MANIFEST_NAME.search(name):
            kind = lhotse.kind_of(first_record(files.join(root, name), encoding))
            if kind in ("recordings", "supervisions", "cuts"):
                kinds[name] = kind
    use_cuts = "cuts" in kinds.values() and len(set(kinds.values())) < 3
    return [name for name, kind in kinds.items() if (kind == "cuts") == use_cuts]


def _read_meant(root: str, names: list[str], encoding: str) -> list[Listing]:
    listings = _read_locations([files.join(root, name) for name in names], encoding)
    listings[0].notes.append(f"{root} was read through {', '.join(names):.300}.")
    return listings


def _borrow_transcripts(listing: Listing, manifests: list[str], encoding: str) -> None:
    """Give a folder's audio the transcripts and speakers of the manifests that lie among it."""
    used, own = [], listing.columns
    for manifest in manifests:
        try:
            other = _read_file(manifest, encoding)
        except AsrbatchError as error:
            listing.notes.append(f"No transcripts were taken from a file in the folder: {error}.")
            continue
        if isinstance(other, str) or not (theirs := other.columns).keys() >= {"raw_text", "audio"}:
            continue
        if "start" in theirs or "end" in theirs:
            listing.notes.append(f"{manifest} lists segments; give it as the corpus to use them.")
            continue
        found = positions(own["audio"], theirs["audio"])
        if found.null_count == len(found):
            continue
        for name in ("raw_text", "speaker"):
            if name in theirs:
                new = theirs[name].take(found)
                old = own.get(name, new)
                if name == "raw_text" and (row := first_true(pc.not_equal(old, new))) is not None:
                    raise AsrbatchError(
                        f"the manifests in this folder disagree on the transcript of "
                        f"{own['audio'][row]}; give one of them, such as {manifest}, as the corpus"
                    )
                own[name] = pc.coalesce(old, new)
        listing.transcripts_without_audio += len(other) - pc.count(found).as_py()
        listing.marked_up |= other.marked_up
        used.append(manifest)
    if used:
        listing.notes.append(f"Transcripts came from {', '.join(used):.300}.")
