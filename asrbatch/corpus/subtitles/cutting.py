"""Replaces each recording of a listing that has subtitles with its cues."""

import codecs
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from asrbatch import files
from asrbatch.corpus.arrays import concat, matches
from asrbatch.corpus.batching import whole
from asrbatch.corpus.options import CorpusOptions
from asrbatch.corpus.paths import ids_from_paths
from asrbatch.corpus.subtitles.captions import read_srt, read_vtt
from asrbatch.corpus.subtitles.cues import BadSubtitles, Cue, in_order, join
from asrbatch.corpus.subtitles.pairing import Recordings, audio_around, files_in, tags_of
from asrbatch.corpus.subtitles.stm import read_stm
from asrbatch.corpus.subtitles.textgrid import read_textgrid
from asrbatch.corpus.subtitles.whisper import read_whisper_tsv
from asrbatch.corpus.suffixes import AUDIO_NAME, VIDEO_SUFFIXES
from asrbatch.corpus.table import Listing
from asrbatch.corpus.tree import list_tree
from asrbatch.errors import AsrbatchError, UsageError
from asrbatch.files.text import NotText, TextDecoder

SUFFIXES = (".srt", ".vtt", ".stm", ".textgrid")
MAX_FILE_BYTES = 256 << 20
_CUE_COLUMNS = pa.schema(
    {
        "row": pa.int64(),  # of the recording
        "ending": pa.string(),  # of the id
        "start": pa.float64(),
        "end": pa.float64(),
        "raw_text": pa.string(),
        "speaker": pa.string(),
        "channel": pa.int64(),
        "problem": pa.string(),
    }
)


class _Subtitles(NamedTuple):
    """One file's share of one recording."""

    location: str
    cues: list[Cue] | None = None  # if the file had to be read to find its recordings


def read_files(locations: list[str], options: CorpusOptions) -> list[Listing]:
    """Subtitle files that are given as the corpus. Other audio near them is left out."""
    if root := options.audio_root:
        paths = list_tree(root).paths
        near = concat(root.rstrip("/"), paths.filter(matches(paths, AUDIO_NAME))).to_pylist()
    else:
        folders = dict.fromkeys(location.rpartition("/")[0] for location in locations)
        near = list(dict.fromkeys(audio for folder in folders for audio in audio_around(folder)))
    sound = {audio.rpartition(".")[0] for audio in near if not _is_video(audio)}
    near = [
        audio for audio in near if not _is_video(audio) or audio.rpartition(".")[0] not in sound
    ]
    found, lone = _pair(Recordings(near), locations, options, anywhere=bool(root))
    if not found:
        raise AsrbatchError(
            f"no audio file was found for {(lone or locations)[0]}, beside it or in a sibling "
            "folder; name the folder of the audio with --audio-root"
        )
    audio = pa.array([near[row] for row in found], pa.string())
    listing = Listing({"id": ids_from_paths(audio), "audio": audio}, lambda row: audio[row].as_py())
    listing.ids_from_paths = True
    _cut(listing, dict(enumerate(found.values())), lone, options)
    return [listing]


def _is_video(location: str) -> bool:
    return location.lower().endswith(VIDEO_SUFFIXES)


def cut_beside(listing: Listing, given: list[str], options: CorpusOptions) -> None:
    """Cut audio files that were named one by one, by the `given` subtitles or those beside them."""
    folders = pc.unique(pc.replace_substring_regex(listing.columns["audio"], "/[^/]*$", ""))
    near = given or [
        name for f in folders.drop_null().to_pylist() for name in files_in(f, SUFFIXES)
    ]
    if near:
        recordings = Recordings(listing.columns["audio"].fill_null("").to_pylist())
        found, lone = _pair(recordings, near, options, anywhere=bool(given), beside=not given)
        if given:
            _cut(listing, found, lone, options)
        else:  # the other recordings were left out on purpose
            _cut(listing, _without_held(listing, found, options), [], options)


def cut_recordings(listing: Listing, subtitles: list[str], options: CorpusOptions) -> None:
    """Cut the audio of a folder by the subtitles in it."""
    found, lone = _pair(Recordings(listing.columns["audio"].to_pylist()), subtitles, options)
    _cut(listing, _without_held(listing, found, options), lone, options)


def _chosen(options: CorpusOptions) -> dict[str, str]:
    return {role: str(choice.column) for role, choice in options.chosen.items()}


def _pair(
    recordings: Recordings,
    locations: list[str],
    options: CorpusOptions,
    anywhere: bool = False,
    beside: bool = False,
) -> tuple[dict[int, list[_Subtitles]], list[str]]:
    """Each recording's subtitles, by its row; and the subtitles that have no audio."""
    found: dict[int, list[_Subtitles]] = {}
    lone = []
    orphans = set() if anywhere else recordings.orphans(locations)
    for location in [] if _chosen(options).get("text") == "none" else sorted(locations):
        if _folder(location) in orphans:
            lone.append(location)
            continue
        shares: Sequence[tuple[str | None, list[Cue] | None]] = [(None, None)]
        if location.lower().endswith(".stm"):
            try:
                shares = list(read_stm(_text(location, options)).items())
            except (BadSubtitles, NotText) as error:
                # Without a recording to skip, the fault would pass unnoticed.
                if not beside and recordings.find(location) is None:
                    raise AsrbatchError(_describe(location, error)) from None
        for name, cues in shares:
            row = recordings.find(location, name, anywhere or bool(name))
            if row is None and name and len(shares) == 1:  # the files may have been renamed
                row = recordings.find(location, None, anywhere)
            if row is None:
                lone.append(f"{name} in {location}" if name else location)
            elif not beside or _folder(recordings.locations[row]) == _folder(location):
                own = found.setdefault(row, [])
                if cues and own and own[-1].location == location:  # it spells the name in two ways
                    cues = [*(own.pop().cues or []), *cues]
                own.append(_Subtitles(location, cues))
    return found, lone


def _folder(location: str) -> str:
    return location.rpartition("/")[0]


def _without_held(
    listing: Listing, found: dict[int, list[_Subtitles]], options: CorpusOptions
) -> dict[int, list[_Subtitles]]:
    """An update does not replace a stored recording with its cues unasked."""
    held = options.held_whole() if found and not options.join_cues else None
    if held is None:
        return found
    is_held = pc.or_(
        *(
            pc.is_in(listing.columns[key], whole(held[key].cast(pa.string())))
            for key in ("id", "audio")
        )
    ).to_pylist()
    if count := sum(is_held[row] for row in found):
        listing.notes.append(
            f"Recordings that have subtitles and stay whole, as the OUT holds them: {count:,}. "
            "To cut them, use a new OUT."
        )
    return {row: subtitles for row, subtitles in found.items() if not is_held[row]}


def _text(location: str, options: CorpusOptions) -> str:
    try:
        data = files.read(location, 0, MAX_FILE_BYTES + 1)
    except FileNotFoundError:
        raise BadSubtitles("is missing") from None
    if len(data) > MAX_FILE_BYTES:
        raise BadSubtitles(f"is larger than the limit of {MAX_FILE_BYTES >> 20} MB")
    # Praat saves UTF-16 by itself, and only where the text is not ASCII.
    is_utf_16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return TextDecoder(location, "utf-16" if is_utf_16 else options.encoding).decode(data, 1, True)


def _describe(location: str, error: Exception) -> str:
    return str(error) if isinstance(error, NotText) else f"{location} {error}"


def _read(subtitles: _Subtitles, has_transcript: bool, options: CorpusOptions) -> list[Cue]:
    location, cues = subtitles
    chosen, suffix = _chosen(options), location.rpartition(".")[2].lower()
    if chosen.get("text", "").casefold() in tags_of(location):
        del chosen["text"]  # it chose the file, not a tier
    try:
        if cues is not None:
            pass
        elif suffix == "textgrid":
            joins = bool(options.join_cues)
            cues = read_textgrid(_text(location, options), location, chosen, has_transcript, joins)
        elif suffix == "stm":
            # Only a faulty one comes here, to raise its fault again.
            cues = sum(read_stm(_text(location, options)).values(), [])
        else:
            read = {"srt": read_srt, "vtt": read_vtt, "tsv": read_whisper_tsv}[suffix]
            cues = read(_text(location, options))
    except (BadSubtitles, NotText) as error:
        raise BadSubtitles(_describe(location, error)) from None
    if chosen.get("speaker") == "none":
        cues = [cue._replace(speaker=None) for cue in cues]
    return in_order(cues)


def _cues(found: list[_Subtitles], has_transcript: bool, options: CorpusOptions) -> list[Cue]:
    """A recording's utterances. If it has several subtitle files, they must say the same."""
    wanted = _chosen(options).get("text", "").casefold()
    found = [subtitles for subtitles in found if wanted in tags_of(subtitles.location)] or [
        # Another language is no stand-in for the one that was asked for.
        subtitles
        for subtitles in found
        if not wanted or len(tags := tags_of(subtitles.location)) == 1 or "textgrid" in tags
    ]
    readings = {s.location: cues for s in found if (cues := _read(s, has_transcript, options))}
    if len({tuple(cue[:3] for cue in cues) for cues in readings.values()}) > 1:
        one, *_, other = readings
        tag = next((tag for tag in tags_of(one) if tag not in tags_of(other)), None)
        remedy = f", or pick a language or a suffix as in --columns text={tag}" if tag else ""
        raise UsageError(
            f"{one} and {other} are different subtitles of one recording; give the right files "
            f"as the corpus{remedy}"
        )
    cues = max(readings.values(), key=lambda cues: any(cue.speaker for cue in cues), default=[])
    return [
        cue for cue in (join(cues, options.join_cues) if options.join_cues else cues) if cue.text
    ]


def _id_endings(cues: list[Cue]) -> Iterator[str]:
    """The span in milliseconds, then the channel and the speaker if that is not enough."""
    spans = [f"-{max(0, cue.start) * 1000:08.0f}-{max(0, cue.end) * 1000:08.0f}" for cue in cues]
    counts = Counter(spans)
    for span, cue in zip(spans, cues, strict=True):
        more = [cue.channel, cue.speaker] if counts[span] > 1 else []
        yield span + "".join("-" + "_".join(str(part).split()) for part in more if part is not None)


def _cut(
    listing: Listing, found: dict[int, list[_Subtitles]], lone: list[str], options: CorpusOptions
) -> None:
    if lone:
        listing.transcripts_without_audio += len(lone)
        listing.notes.append(f"Subtitles without audio, such as {lone[0]}: {len(lone):,}.")
    columns, tables, unused = listing.columns, [], []
    for row, subtitles in found.items():
        has_transcript = "raw_text" in columns and columns["raw_text"][row].is_valid
        try:
            cues = _cues(subtitles, has_transcript, options)
        except BadSubtitles as error:
            records = [{"row": row, "problem": f"bad subtitles: {error}"}]
        else:
            records = [
                {"row": row, "ending": ending, "raw_text": cue.text, **cue._asdict()}
                for cue, ending in zip(cues, _id_endings(cues), strict=True)
            ]
        if records:
            tables.append(pa.Table.from_pylist(records, _CUE_COLUMNS))
        else:
            unused.append(subtitles[0].location)
    if unused:
        listing.notes.append(
            f"Recordings left whole, since files like {unused[0]} cut nothing: {len(unused):,}."
        )
    if tables:
        listing.notes.append(f"Recordings cut by their subtitles: {len(tables):,}.")
        _replace_rows(listing, pa.concat_tables(tables), found)


def _replace_rows(listing: Listing, cues: pa.Table, found: dict[int, list[_Subtitles]]) -> None:
    """A cue takes from its recording's row whatever it does not say itself."""
    every = pa.array(range(len(listing)), pa.int64())
    uncut = pa.table({"row": every.filter(pc.invert(pc.is_in(every, whole(cues["row"]))))})
    table = pa.concat_tables([cues, uncut], promote_options="default").combine_chunks()
    rows, old_place = whole(table["row"]), listing.place
    columns = {name: column.take(rows) for name, column in listing.columns.items()}
    columns["id"] = concat(columns["id"], table["ending"].fill_null(""))
    for name in _CUE_COLUMNS.names[2:]:
        if name in columns:
            columns[name] = pc.coalesce(table[name].cast(columns[name].type), columns[name])
        else:
            columns[name] = table[name]
    if "declared_seconds" in columns:  # the length of a whole file, not of a cue
        is_whole = table["ending"].is_null()
        columns["declared_seconds"] = pc.if_else(is_whole, columns["declared_seconds"], None)
    listing.columns = columns
    listing.extras = {name: column.take(rows) for name, column in listing.extras.items()}
    places, count = {row: subtitles[0].location for row, subtitles in found.items()}, len(cues)
    listing.place = lambda at: (places.__getitem__ if at < count else old_place)(rows[at].as_py())
