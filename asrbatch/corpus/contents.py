"""Reads a folder of audio together with the transcripts, labels and manifests that lie in it."""

import codecs
import re
from collections.abc import Callable
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from asrbatch import files
from asrbatch.corpus import folder, labels
from asrbatch.corpus.arrays import concat, first_true, keep, matches
from asrbatch.corpus.batching import Column, rowwise, whole
from asrbatch.corpus.matching import is_among, positions, take, unambiguous, unpaired
from asrbatch.corpus.options import CorpusOptions
from asrbatch.corpus.paths import any_exists, file_name, match_names, stems
from asrbatch.corpus.rule import Unclear
from asrbatch.corpus.suffixes import UNREADABLE_ARCHIVE
from asrbatch.corpus.table import Listing
from asrbatch.corpus.text import nfc
from asrbatch.corpus.transcripts import DOCUMENTS
from asrbatch.corpus.tree import Tree
from asrbatch.errors import AsrbatchError
from asrbatch.files.mounts import SCHEME

MANIFEST = r"(?i)\.(csv|tsv|jsonl?|ndjson|parquet|list|trn|scp)(\.gz)?$"
SUBTITLES = r"(?i)\.(srt|vtt|stm|textgrid)$"

ReadManifest = Callable[[list[str], CorpusOptions], list[Listing]]

_OTHER_MANIFESTS = r"(?i)/(metadata|transcript\.v[\d.]+)\.txt$"  # the second is KSS's
_LIKE_TRANSCRIPTS = (
    r"(?i)\.(txt|lab|trans|tdf|ctm|eaf|cha|trs|xml|xlsx?|docx?|hwp|ass|sbv|lrc|data)$"
    r"|/(prompts|text)$"
)
_READ_ARCHIVE = r"(?i)\.(tar|tgz|tar\.gz|zip)$"
_ANY_ARCHIVE = f"{_READ_ARCHIVE}|{UNREADABLE_ARCHIVE}"
_MOST_MANIFESTS_TRIED = 20
_WHISPER_HEADERS = (b"start\tend\ttext\n", b"start\tend\ttext\r")


def manifests_in(tree: Tree) -> list[str]:
    names = _matching(tree.others, f"{MANIFEST}|{_OTHER_MANIFESTS}").to_pylist()
    return sorted(name for name in names if not name.endswith(".info.json"))  # yt-dlp's


def is_subtitles(location: str) -> bool:
    """By its name or, for a .tsv, by Whisper's header."""
    if not location.lower().endswith(".tsv") or not files.exists(location):
        return bool(re.search(SUBTITLES, file_name(location)))
    return files.read(location, 0, 40).lstrip(codecs.BOM_UTF8).startswith(_WHISPER_HEADERS)


def _matching(paths: Column, pattern: str) -> Column:
    return keep(paths, matches(paths, pattern))


def read_contents(
    root: str, tree: Tree, options: CorpusOptions, read_manifest: ReadManifest
) -> list[Listing]:
    """Transcripts come from lists and text files, else from label files, else from manifests."""
    root, chosen = root.rstrip("/"), options.chosen
    jsons = _matching(tree.others, r"(?i)\.json$")
    if "." in str(chosen.get("audio")) and len(jsons) > 1:
        return [labels.read_naming_audio(root, jsons, replace(options, within=root))]
    listing = folder.read_folder(root, tree, options.encoding, raw=bool(options.pcm_rate))
    if not len(listing):
        return [listing]
    listings, unread = [listing], listing.unread
    wants_text = str(chosen.get("text")) != "none"
    if not wants_text:
        listing.columns.pop("raw_text", None)
    lacks_text = wants_text and not _has(listing, "raw_text")
    has_labels = (lacks_text or (wants_text and "text" in chosen)) and len(jsons)
    if has_labels and (labelled := labels.read_labels(listing, root, jsons, options)):
        listings, unread = labelled, unread.filter(pc.invert(pc.is_in(unread, whole(jsons))))
    subtitles, tsvs = (_matching(tree.others, name) for name in (SUBTITLES, r"(?i)\.tsv$"))
    if wants_text and not len(subtitles) and len(tsvs) and is_subtitles(f"{root}{tsvs[0]}"):
        subtitles, unread, lacks_text = tsvs, keep(unread, ~is_among(unread, tsvs)), False
    tables = listing.tables if wants_text else []
    if listings[0] is listing and lacks_text:
        manifests = [name for name in manifests_in(tree) if name not in tables]
        tables = tables + manifests * (len(manifests) <= _MOST_MANIFESTS_TRIED)
    if tables and listings[0] is listing:
        within = replace(options, within=root)
        if cut := _borrow(listing, root, tables, within, read_manifest):
            return cut
        unread = unread.filter(pc.invert(pc.is_in(unread, pa.array(tables))))
    if len(subtitles):
        from asrbatch.corpus.subtitles import cut_recordings

        cut_recordings(listings[-1], concat(root, subtitles).to_pylist(), options)
    _note_archives(listings[0], root, tree.others)
    if wants_text:
        _note_unread(listings[0], root, unread)
    if "speaker" not in chosen and not any(_has(one, "speaker") for one in listings):
        listings[0].notes.append(
            f"No speakers were found in {root}. If each has a folder, add --columns speaker=folder."
        )
    return listings


def _has(listing: Listing, name: str) -> bool:
    return name in listing.columns and listing.columns[name].null_count < len(listing)


def _note_archives(listing: Listing, root: str, others: Column) -> None:
    by_remedy: dict[str, list[str]] = {}
    for path in _matching(others, _ANY_ARCHIVE).to_pylist():
        is_read = re.search(_READ_ARCHIVE, path)
        remedy = "Give them as the corpus to read them" if is_read else "Unpack them to read them"
        if root.startswith(SCHEME):  # archives are being read, with any loose files beside them
            remedy = "Unpack them to read them; if they lie in an archive, unpack the outer one too"
        by_remedy.setdefault(remedy, []).append(path)
    listing.notes += [
        f"Archives left out, such as {root}{paths[0]}: {len(paths):,}. {remedy}."
        for remedy, paths in by_remedy.items()
    ]


def _note_unread(listing: Listing, root: str, unread: Column) -> None:
    unread = _matching(unread, f"{_LIKE_TRANSCRIPTS}|{MANIFEST}")
    unread = unread.filter(pc.invert(matches(unread, DOCUMENTS)))
    if len(unread) and _has(listing, "raw_text"):  # such as a transcript's other form
        known = stems(keep(listing.columns["audio"], listing.columns["raw_text"].is_valid()))
        unread = keep(unread, ~is_among(stems(unread), known))
    if len(unread):
        names = ", ".join(name[1:] for name in unread[:3].to_pylist())
        more = f" and {len(unread) - 3:,} more" * (len(unread) > 3)
        listing.notes.append(
            f"Files in {root} that look like transcripts and were not read: {names}{more}."
        )


def _borrow(
    listing: Listing, root: str, names: list[str], options: CorpusOptions, read: ReadManifest
) -> list[Listing]:
    """Give the audio what the manifests say of it. Returns segments that --columns asks for."""
    used, segments = [], []
    for name in names:
        try:
            others = read([root + name], options)
        except AsrbatchError as error:
            if name in listing.tables or _is_about(error, listing):
                raise
            listing.notes.append(f"No transcripts were taken from a file in the folder: {error}.")
            continue
        for other in others:
            if "start" in other.columns and "start" in options.chosen:
                segments.append(other)
            elif "start" in other.columns:
                listing.notes.append(
                    f"{root}{name} lists segments; give it as the corpus to use them."
                )
            elif "raw_text" in other.columns and _lend(other, listing, root + name):
                used.append(root + name)
            else:
                listing.notes.append(f"{root}{name} has no transcripts of this folder's audio.")
    if used:
        listing.notes.append(f"Transcripts came from {', '.join(used):.300}.")
    return segments


def _is_about(error: AsrbatchError, listing: Listing) -> bool:
    """Whether a table that is unclear names this audio, and has words."""
    if not isinstance(error, Unclear) or error.is_about_times:
        return False
    named = pc.is_in(
        stems(pa.array(error.cells, pa.string())), whole(stems(listing.columns["audio"]))
    )
    others = [
        cell for cell, is_audio in zip(error.cells, named.to_pylist(), strict=True) if not is_audio
    ]
    return len(others) < len(error.cells) and any(re.search(r"[^\W\d]", cell) for cell in others)


def _lend(lender: Listing, listing: Listing, manifest: str) -> bool:
    own, theirs = listing.columns, lender.columns
    found = positions(own["audio"], theirs["audio"])
    if found.null_count == len(found) and not any_exists(theirs["audio"]):
        found = match_names(own["id"], unambiguous(nfc(theirs["id"])))
    if found.null_count == len(found):
        return False
    text = take(theirs["raw_text"], found)
    if (row := first_true(rowwise(pc.not_equal, own.get("raw_text", text), text))) is not None:
        raise AsrbatchError(
            f"the manifests in this folder disagree on the transcript of "
            f"{own['audio'][row]}; give one of them, such as {manifest}, as the corpus"
        )
    lent = ("raw_text", "speaker", "declared_seconds")
    for ours, given in (
        (own, {name: theirs[name] for name in lent if name in theirs}),
        (listing.extras, lender.extras),
    ):
        for name, column in given.items():
            new = take(column, found)
            old: Column = ours.get(name, new)
            ours[name] = rowwise(pc.coalesce, new, old) if old.type == new.type else old
    listing.transcripts_without_audio += unpaired(found, len(lender)).true_count
    listing.marked_up |= lender.marked_up
    listing.speakers_named |= lender.speakers_named
    return True
