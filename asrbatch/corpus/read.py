"""Tells each source's layout, and reads them all into one corpus."""

import os
import re
from dataclasses import replace
from importlib import import_module
from itertools import filterfalse
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from asrbatch import files
from asrbatch.corpus import contents, folder, manifests
from asrbatch.corpus.arrays import matches
from asrbatch.corpus.choices import NO_COLUMN
from asrbatch.corpus.combine import combine
from asrbatch.corpus.options import CorpusOptions
from asrbatch.corpus.paths import file_name, parent
from asrbatch.corpus.sources import KaldiTable, flatten
from asrbatch.corpus.splits import audio_of_split, narrow_to_split, rows_of_split
from asrbatch.corpus.suffixes import AUDIO_SUFFIXES
from asrbatch.corpus.table import Corpus, Listing
from asrbatch.corpus.tree import Tree, list_tree, printable
from asrbatch.errors import AsrbatchError, UsageError
from asrbatch.files.text import open_decompressed


class Layout(NamedTuple):
    """A way that corpora are laid out, and the module of this package that reads it.

    For `file` and `start`, the module has `read_files(locations, options) -> list[Listing]`, which
    gets all such files of a run at once. If those do not settle it, the module also has
    `takes(location, options) -> bool`. For `folder`, it has
    `read_folder(root, tree, options) -> list[Listing] | None`, where None passes the folder on.
    """

    module: str
    file: str | None = None  # matches the name of a file that is given, in lower case
    folder: str | None = None  # matches any path in a folder that is given, as /sub/name
    start: bytes | None = None  # matches the first bytes of a file whose name tells nothing


# The first that fits reads a source. Other files are tables, and other folders hold plain audio.
LAYOUTS = [
    Layout("huggingface.read", r"\.(parquet|pq|arrow)$", r"\.(parquet|pq|arrow)$", b"PAR1|ARROW1"),
    Layout(
        "archives.layout",
        r"\.(tar|tgz|tar\.gz|zip)(\.part\d+)?$|\.(list|lst|txt|jsonl?)(\.gz)?$",
        r"\.(tar|tgz|tar\.gz|zip)(\.part0)?$",
    ),
    Layout(
        "kaldi", r"\.(scp|ark)(\.gz)?$", start=rb"(?!\s*[{[])\s*\S+[ \t]\s*(\0B|RIFF|\[[\s\d.\]-])"
    ),
    Layout("kspon", r"\.trn(\.gz)?$"),
    Layout("sphinx", r"\.(transcription|fileids)$"),
    Layout("festvox", r"^txt\.done\.data$", r"/etc/txt\.done\.data$"),
    Layout("thchs", folder=r"/[a-d]\d+_\d+\.wav\.trn$"),
    Layout("fairseq", r"\.tsv$"),
    Layout("common_voice", folder=r"/(validated|train|dev|test)\.tsv$"),
    Layout(
        "lhotse_files",
        r"\.(jsonl?|ndjson)(\.gz)?$",
        r"^/[^/]*(recordings|supervisions|cuts)[^/]*\.jsonl?(\.gz)?$",
        rb"\s*\[?\s*\{",
    ),
]

_AUDIO_START = re.compile(rb"(?s)RIFF....WAVE|fLaC|OggS|NIST_1A|....ftyp")
_PACKED = (".bz2", ".xz", ".7z", ".rar", ".zst")
_SPREADSHEETS = (".xlsx", ".xls", ".ods", ".numbers")
_KALDI_PARTS = ("text", "segments", "utt2spk", "spk2utt")


def read_corpus(sources: Any, options: CorpusOptions) -> Corpus:
    """Read a path or URL, a table, or a list of any of these, audio files included."""
    files.forget_listings()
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
    listings, audio, others, tables = list[Listing](), [], [], 0
    suffixes = AUDIO_SUFFIXES + (".raw",) * bool(options.pcm_rate)
    for source in flatten(sources, options.working_directory):
        if isinstance(source, KaldiTable):
            _need_nameable(source.location)
            listings += _from([_reader("kaldi").read_table(*source, options)], source.location)
        elif not isinstance(source, str):
            held = _reader("huggingface.in_memory").read_held(source, options)
            name = f"table {tables}" if (tables := tables + 1) > 1 else "table"
            listings += _from(held or [manifests.read_frame(source, options)], name)
        elif file_name(source).lower().endswith(suffixes) and not os.path.isdir(source):
            audio.append(source)
        else:
            others.append(source)
    if len(audio) == 1:
        _need(audio[0])
    if audio:
        subtitles = list(filter(contents.is_subtitles, others))
        others = list(filterfalse(set(subtitles).__contains__, others))
        listing = folder.read_audio_files(audio, options.encoding)
        _reader("subtitles").cut_beside(listing, subtitles, options)
        listings += _from([listing], _shared_folder(audio))
    listings += read_locations(others, options)
    if not sum(map(len, listings)):
        raise AsrbatchError(f"{others[0] if others else 'the corpus'} lists no utterances")
    for role, column in (("text", "raw_text"), ("speaker", "speaker")):
        for listing in listings if str(options.chosen.get(role)) == NO_COLUMN else ():
            listing.columns.pop(column, None)
    return [listing for listing in listings if len(listing)]


def _from(listings: list[Listing], location: str) -> list[Listing]:
    for listing in listings:
        listing.corpus = location
    return listings


def _shared_folder(locations: list[str]) -> str:
    return parent(os.path.commonprefix([min(locations), max(locations)]))


def _need(location: str) -> None:
    if not files.exists(location):
        raise UsageError(f"{printable(location)} does not exist; check the path")


def _need_nameable(location: str) -> None:
    _need(location)
    if printable(location) != location:
        raise AsrbatchError(f"the path {printable(location)} is not UTF-8; rename it")


def read_locations(locations: list[str], options: CorpusOptions) -> list[Listing]:
    listings, grouped = [], dict[str, list[str]]()
    known = _remote_files(locations)
    for location in locations:
        if location not in known:
            _need_nameable(location)
        # A web server's page of links would pass for a folder.
        if location not in known and not files.is_web(location) and files.is_folder(location):
            listings += _from(_read_folder(location, options), location)
        elif module := _layout_of(location, options):
            grouped.setdefault(module, []).append(location)
        else:
            listings += _from(
                [rows_of_split(_read_table(location, options), location, options)], location
            )
    for module, group in grouped.items():
        found = _reader(module).read_files(group, options)
        if len(found) == len(group):
            for listing, location in zip(found, group, strict=True):
                listing.corpus = listing.corpus or location
        for listing in found:
            listing.corpus = listing.corpus or (_shared_folder(group) if group[1:] else group[0])
        listings += found
    return listings


def _remote_files(locations: list[str]) -> set[str]:
    """Those that are files, asked for all at once and not shard after shard."""
    urls = [url for url in locations if files.is_object_store(url) or files.is_web(url)]
    urls = urls if len(locations) > 2 else []
    return {
        url for url, stamp in zip(urls, files.stamps(urls), strict=True) if stamp and stamp.size
    }


def _start_of(location: str) -> bytes:
    with open_decompressed(location) as file:
        return file.read(4096)


def _layout_of(location: str, options: CorpusOptions) -> str | None:
    def takes(layout: Layout) -> bool:
        check = getattr(_reader(layout.module), "takes", None)
        return not check or check(location, options)

    if contents.is_subtitles(location):
        return "subtitles"
    name = file_name(location).lower()
    for layout in LAYOUTS:
        if layout.file and re.search(layout.file, name) and takes(layout):
            return layout.module
    if name.endswith(_PACKED):
        raise AsrbatchError(f"{location} is an archive; unpack it and give the folder")
    if name.endswith(_SPREADSHEETS):
        raise AsrbatchError(f"{location} is a spreadsheet; save it as CSV in UTF-8")
    if name in _KALDI_PARTS and files.exists(files.join(parent(location), "wav.scp")):
        raise AsrbatchError(f"{location} is one file of a Kaldi data directory; give its folder")
    start = b"" if re.search(contents.MANIFEST, name) else _start_of(location)
    fitting = (layout for layout in LAYOUTS if layout.start and re.match(layout.start, start))
    return next((layout.module for layout in fitting if takes(layout)), None)


def _read_table(location: str, options: CorpusOptions) -> Listing:
    start, name = _start_of(location), file_name(location).lower().removesuffix(".gz")
    if _AUDIO_START.match(start):
        return folder.read_audio_files([location], options.encoding)
    opening = start.decode(options.encoding, "ignore").lstrip("\ufeff \t\r\n")
    if name.endswith((".json", ".jsonl", ".ndjson")) or re.match(r'\[?\s*\{\s*["}]', opening):
        return manifests.read_json(location, options)
    return manifests.read_csv(location, options)


def _read_folder(root: str, options: CorpusOptions) -> list[Listing]:
    for name in ("wav.scp", "feats.scp"):
        if files.exists(files.join(root, name)):
            return read_locations([files.join(root, name)], options)
    tree = list_tree(root)
    if listings := _read_laid_out(root, tree, options):
        return listings
    if options.split and (part := narrow_to_split(root, tree, options)):
        return read_locations(part, replace(options, split=None, within=root.rstrip("/")))
    if options.split:
        tree = audio_of_split(root, tree, options)
    listings = contents.read_contents(root, tree, replace(options, split=None), read_locations)
    if options.split:  # those of the other splits were left out on purpose
        listings[0].transcripts_without_audio = 0
    if sum(map(len, listings)):
        return listings
    names = [path[1:] for path in contents.manifests_in(tree)]
    subtitles = tree.paths.filter(matches(tree.paths, contents.SUBTITLES)).to_pylist()
    if len(names) == 1:
        listings = read_locations([files.join(root, names[0])], options)
        listings[0].notes.append(f"{root} was read through {names[0]}.")
        return listings
    if subtitles:
        return read_locations([root.rstrip("/") + path for path in sorted(subtitles)], options)
    hint = f"give one of its manifests, such as {names[0]}" if names else "check the path"
    raise AsrbatchError(". ".join([f"{root} holds no audio files; {hint}", *listings[0].notes]))


def _read_laid_out(root: str, tree: Tree, options: CorpusOptions) -> list[Listing] | None:
    others = tree.others
    for layout in LAYOUTS:
        fits = layout.folder and pc.any(matches(others, f"(?i){layout.folder}")).as_py()
        if fits and (listings := _reader(layout.module).read_folder(root, tree, options)):
            return listings
    return None
