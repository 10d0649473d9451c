"""Tells each source's layout, and reads them all into one corpus."""

import os
import re
from contextlib import suppress
from importlib import import_module
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from asrbatch import files
from asrbatch.corpus import fields, folder
from asrbatch.corpus.arrays import Column, first_true, matches, positions, unambiguous, unpaired
from asrbatch.corpus.options import CorpusOptions
from asrbatch.corpus.paths import file_name, match_names, parent
from asrbatch.corpus.sources import KaldiTable, flatten
from asrbatch.corpus.suffixes import AUDIO_SUFFIXES
from asrbatch.corpus.table import Corpus, Listing, combine
from asrbatch.corpus.text import nfc
from asrbatch.corpus.tree import Tree, list_tree, printable
from asrbatch.errors import AsrbatchError, UsageError
from asrbatch.files.text import open_decompressed
from asrbatch.kaldi_io.archive import ARK_START

_MANIFEST = r"(?i)\.(csv|tsv|jsonl?|ndjson|parquet|list|trn|scp)(\.gz)?$"
_OTHER_MANIFESTS = r"(?i)/(metadata|transcript\.v[\d.]+)\.txt$"  # the second is KSS's
_LHOTSE_NAME = r"(?i)(?<![a-z])(recordings|supervisions|cuts)(?![a-z]).*\.jsonl?(\.gz)?$"
_AUDIO_START = re.compile(rb"(?s)RIFF....WAVE|fLaC|OggS|NIST_1A|....ftyp")
_PACKED = (".zip", ".tar", ".tgz", ".tar.gz", ".bz2", ".xz", ".7z", ".rar", ".zst")
_SPREADSHEETS = (".xlsx", ".xls", ".ods", ".numbers")
_KALDI_PARTS = ("text", "segments", "utt2spk", "spk2utt")
_MOST_MANIFESTS_TRIED = 20
_MOST_FILES_TRIED = 5


class Layout(NamedTuple):
    """A way that corpora are laid out, and the module of this package that reads it.

    For `file`, the module has `read_files(locations, options) -> list[Listing]`, which gets all
    such files of a run at once. If the name does not settle it, the module also has
    `takes(location, options) -> bool`. For `folder`, it has
    `read_folder(root, tree, options) -> list[Listing] | None`, where None passes the folder on.
    """

    module: str
    file: str | None = None  # matches the name of a file that is given, in lower case
    folder: str | None = None  # matches any path in a folder that is given, as /sub/name


# The first that fits reads a source. Other files are tables, and other folders hold plain audio.
LAYOUTS: list[Layout] = []


def read_corpus(sources: Any, options: CorpusOptions) -> Corpus:
    """Read a path or URL, a table, or a list of any of these, audio files included."""
    try:
        return combine(_list_all(sources, options), options)
    except (pa.ArrowCapacityError, pa.ArrowInvalid) as error:
        if not isinstance(error, pa.ArrowCapacityError) and "overflow" not in str(error):
            raise
        raise AsrbatchError(
            "this corpus has over 2 GB of ids, paths or transcripts; give it in smaller parts"
        ) from None


def _reader(name: str) -> Any:
    """A module of this package, imported only when its layout is met."""
    return import_module(f"{__package__}.{name}")


def _list_all(sources: Any, options: CorpusOptions) -> list[Listing]:
    listings, audio, others = [], [], []
    for source in flatten(sources, options.working_directory):
        if isinstance(source, KaldiTable):
            _need_nameable(source.location)
            listings.append(_reader("kaldi").read_table(*source, options))
        elif not isinstance(source, str):
            listings.append(_reader("columns").read_frame(source, options))
        elif file_name(source).lower().endswith(AUDIO_SUFFIXES) and not os.path.isdir(source):
            audio.append(source)
        else:
            others.append(source)
    if len(audio) == 1:
        _need(audio[0])
    if audio:
        listings.append(folder.read_audio_files(audio, options.encoding))
    listings += _read_locations(others, options)
    if not sum(map(len, listings)):
        raise AsrbatchError(f"{others[0] if others else 'the corpus'} lists no utterances")
    return listings


def _need(location: str) -> None:
    if not files.exists(location):
        raise UsageError(f"{printable(location)} does not exist; check the path")


def _need_nameable(location: str) -> None:
    _need(location)
    if printable(location) != location:
        raise AsrbatchError(f"the path {printable(location)} is not UTF-8; rename it")


def _read_locations(locations: list[str], options: CorpusOptions) -> list[Listing]:
    listings, halves = [], dict[str, list[str]](recordings=[], supervisions=[])
    grouped: dict[str, list[str]] = {}
    for location in locations:
        _need_nameable(location)
        # A web server's page of links would pass for a folder.
        if not files.is_web(location) and files.is_folder(location):
            listings += _read_folder(location, options)
        elif module := _layout_of(location, options):
            grouped.setdefault(module, []).append(location)
        elif isinstance(found := _read_file(location, options), str):
            halves[found].append(location)
        else:
            listings.append(found)
    for module, group in grouped.items():
        listings += _reader(module).read_files(group, options)
    return listings + _pair_halves(halves["recordings"], halves["supervisions"], options)


def _layout_of(location: str, options: CorpusOptions) -> str | None:
    for layout in LAYOUTS:
        if layout.file and re.search(layout.file, file_name(location).lower()):
            takes = getattr(_reader(layout.module), "takes", None)
            if not takes or takes(location, options):
                return layout.module
    return None


def _read_laid_out(root: str, tree: Tree, options: CorpusOptions) -> list[Listing] | None:
    for layout in LAYOUTS:
        fits = layout.folder and pc.any(matches(tree.paths, f"(?i){layout.folder}")).as_py()
        if fits and (listings := _reader(layout.module).read_folder(root, tree, options)):
            return listings
    return None


def _read_file(
    location: str, options: CorpusOptions, audio_optional: bool = False
) -> Listing | str:
    """The file's utterances, or for half of a Lhotse corpus, which half it is."""
    name = file_name(location).lower()
    if name.endswith(_PACKED):
        raise AsrbatchError(f"{location} is an archive; unpack it and give the folder")
    if name.endswith(_SPREADSHEETS):
        raise AsrbatchError(f"{location} is a spreadsheet; save it as CSV in UTF-8")
    if name in _KALDI_PARTS and files.exists(files.join(parent(location), "wav.scp")):
        raise AsrbatchError(f"{location} is one file of a Kaldi data directory; give its folder")
    with open_decompressed(location) as file:
        start = file.read(4096)
    name = name.removesuffix(".gz")
    if start.startswith(b"PAR1") or name.endswith((".parquet", ".pq")):
        return _reader("columns").read_parquet(location, options)
    if _AUDIO_START.match(start):
        return folder.read_audio_files([location], options.encoding)
    if name.endswith(".scp"):
        return _reader("kaldi").read_table(location, False, options)
    if name.endswith(".trn"):
        return _reader("kspon").read_trn(location, options)
    opening = start.decode(options.encoding, "ignore").lstrip("\ufeff \t\r\n")
    may_be_ark = not re.search(_MANIFEST, name) and not opening.startswith(("{", "["))
    if name.endswith(".ark") or (may_be_ark and ARK_START.match(start)):
        return _reader("kaldi").read_table(location, True, options)
    if not name.endswith((".json", ".jsonl", ".ndjson")) and not re.match(r"\[?\s*\{", opening):
        return _reader("columns").read_csv(location, options, audio_optional)
    first = _reader("records").first_record(location, options.encoding)
    kind = None if "audio" in fields.roles(first) else _reader("lhotse").kind_of(first)
    if kind == "features":
        raise AsrbatchError(f"{location} lists Lhotse's features; give its recordings or cuts")
    if kind == "cuts":
        return _reader("lhotse").read_cuts(location, options)
    return kind or _reader("columns").read_json(location, options, first)


def _pair_halves(
    recordings: list[str], supervisions: list[str], options: CorpusOptions
) -> list[Listing]:
    """Pair Lhotse's manifests by name, and whatever is left over with each other."""
    if not recordings and not supervisions:
        return []
    lhotse = _reader("lhotse")
    listings, lone, spare = [], [], list(recordings)
    for location in supervisions:
        other = lhotse.counterpart(location)
        if other and (other in recordings or not recordings):
            listings.append(lhotse.read_recordings([other], [location], options))
            spare = [name for name in spare if name != other]
        else:
            lone.append(location)
    if lone and not recordings:
        raise AsrbatchError(
            f"{lone[0]} holds Lhotse supervisions, which name no audio; give the recordings too"
        )
    if lone:
        return [*listings, lhotse.read_recordings(spare or recordings, lone, options)]
    for location in spare:
        other = lhotse.counterpart(location)
        listings.append(lhotse.read_recordings([location], [other] if other else [], options))
        listings[-1].notes += [f"Utterances and transcripts came from {other}."] if other else []
    return listings


def _read_folder(root: str, options: CorpusOptions) -> list[Listing]:
    for name in ("wav.scp", "feats.scp"):
        if files.exists(files.join(root, name)):
            return _read_locations([files.join(root, name)], options)
    if meant := _common_voice_lists(root):
        return _read_meant(root, meant, options)
    tree = list_tree(root)
    if listings := _read_laid_out(root, tree, options):
        return listings
    manifests = sorted(
        tree.paths.filter(matches(tree.paths, f"{_MANIFEST}|{_OTHER_MANIFESTS}")).to_pylist()
    )
    manifests = [path[1:] for path in manifests]
    if meant := _lhotse_manifests(root, manifests, options):
        return _read_meant(root, meant, options)
    listing = folder.read_folder(root, tree, options.encoding)
    del tree
    if not len(listing):
        if len(manifests) == 1:
            return _read_meant(root, manifests, options)
        hint = (
            f"give one of its manifests, such as {manifests[0]}" if manifests else "check the path"
        )
        raise AsrbatchError(". ".join([f"{root} holds no audio files; {hint}", *listing.notes]))
    text = listing.columns.get("raw_text")
    if (text is None or text.null_count == len(text)) and len(manifests) <= _MOST_MANIFESTS_TRIED:
        _borrow_transcripts(listing, [files.join(root, name) for name in manifests], options)
    return [listing]


def _common_voice_lists(root: str) -> list[str]:
    """`validated.tsv` holds the three splits. The other lists hold clips that failed or wait."""
    for names in (["validated.tsv"], ["train.tsv", "dev.tsv", "test.tsv"]):
        found = [name for name in names if files.exists(files.join(root, name))]
        if found and files.is_folder(files.join(root, "clips")):
            return found
    return []


def _lhotse_manifests(root: str, manifests: list[str], options: CorpusOptions) -> list[str]:
    """Those at the top of a folder. Cuts repeat the recordings that they were made from."""
    kinds = {}
    for name in manifests:
        if "/" not in name and re.search(_LHOTSE_NAME, name):
            # A file that is no Lhotse manifest is tried again, and named, with the other files.
            with suppress(AsrbatchError):
                first = _reader("records").first_record(files.join(root, name), options.encoding)
                kind = _reader("lhotse").kind_of(first)
                if kind in ("recordings", "supervisions", "cuts"):
                    kinds[name] = kind
    use_cuts = "cuts" in kinds.values() and len(set(kinds.values())) < 3
    return [name for name, kind in kinds.items() if (kind == "cuts") == use_cuts]


def _read_meant(root: str, names: list[str], options: CorpusOptions) -> list[Listing]:
    listings = _read_locations([files.join(root, name) for name in names], options)
    listings[0].notes.append(f"{root} was read through {', '.join(names):.300}.")
    return listings


def _borrow_transcripts(listing: Listing, manifests: list[str], options: CorpusOptions) -> None:
    """Give a folder's audio the transcripts and speakers of the manifests that lie among it."""
    used, own = [], listing.columns
    for manifest in manifests:
        try:
            other = _read_file(manifest, options, audio_optional=True)
        except AsrbatchError as error:
            listing.notes.append(f"No transcripts were taken from a file in the folder: {error}.")
            continue
        if isinstance(other, str) or not (theirs := other.columns).keys() >= {"raw_text", "audio"}:
            continue
        if "start" in theirs or "end" in theirs:
            listing.notes.append(f"{manifest} lists segments; give it as the corpus to use them.")
            continue
        found = positions(own["audio"], theirs["audio"])
        if found.null_count == len(found) and not _names_other_audio(theirs["audio"]):
            found = match_names(own["id"], unambiguous(nfc(theirs["id"])))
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
        listing.transcripts_without_audio += unpaired(found, len(other)).true_count
        listing.marked_up |= other.marked_up
        used.append(manifest)
    if used:
        listing.notes.append(f"Transcripts came from {', '.join(used):.300}.")


def _names_other_audio(paths: Column) -> bool:
    """Whether a manifest's files exist, so that like ids are a coincidence."""
    return any(map(files.exists, paths[:_MOST_FILES_TRIED].drop_null().to_pylist()))
