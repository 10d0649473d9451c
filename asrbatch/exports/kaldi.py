"""A Kaldi data directory that passes the checks of utils/validate_data_dir.sh."""

import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from asrbatch import cmvn, files
from asrbatch.errors import AsrbatchError
from asrbatch.exports import batches, recordings
from asrbatch.exports.job import ROWS_AT_ONCE, ExportJob, Task
from asrbatch.exports.kaldi_names import KaldiNames, kaldi_names
from asrbatch.kaldi_io.writer import ArkWriter
from asrbatch.options import flag, spell
from asrbatch.phrases import counted
from asrbatch.pipeline.utterances import speed_prefix
from asrbatch.recipe import Recipe
from asrbatch.store import layout
from asrbatch.store.arrays import FEATURES, SUMS
from asrbatch.store.reader import ArrayReader, Ranges

EXPECTS = ()
# The last row is never written, but left from another corpus it would spoil the directory.
NAMES = (
    *("feats.scp", "cmvn.scp", "utt2spk", "spk2utt", "text", "utt2num_frames", "utt2dur"),
    *("wav.scp", "segments", "frame_shift", "utt2id", "transcribed.list", layout.TRANSFORM),
    *("utt2uniq", "conf/mfcc.conf", "conf/fbank.conf", "conf/spectrogram.conf"),
    *("conf/plp.conf", "conf/pitch.conf", "conf/pitch_process.conf", "cmvn_opts"),
    *("reco2dur", "reco2file_and_channel", "vad.scp"),
)

_UTTERANCES_PER_ARK = 20_000
_STATS_AT_ONCE = 1024
_MOST_COMPRESSED_VALUES = 1 << 24  # finding its quantiles holds a matrix in memory
_FORBIDDEN = r"</?s>|\B#0\b|[^\P{Z} ]|\p{Cc}"


def write(job: ExportJob) -> None:
    location, recipe = job.destination.location, job.data.recipe
    front_end = recipe.front_end
    if not location.isprintable() or "|" in location:
        raise AsrbatchError(
            "Kaldi cannot read from a folder named with | or a line break; rename it"
        )
    names = _names(job)
    keys, order = names.utterances, names.order
    speakers = pc.run_end_encode(names.speakers.take(order))
    edges = np.concatenate([[0], speakers.run_ends.to_numpy()])
    members = pa.ListArray.from_arrays(edges, keys.take(order))
    _add(job, "spk2utt", None, speakers.values, pc.binary_join(members, " "))
    del members
    _add(job, "utt2spk", order, keys, names.speakers)
    _add(job, "utt2num_frames", order, keys, job.column("frames"))
    _add(job, "utt2dur", order, keys, _seconds(job.column("seconds").to_numpy()))
    job.destination.add("frame_shift", [f"{spell(recipe.frame_seconds)}\n".encode()])
    job.destination.add(layout.TRANSFORM, [job.data.generation.read(layout.TRANSFORM)])
    if recipe.subsample > 1:
        job.notes.append(
            f"{layout.TRANSFORM} keeps every frame; follow it by subsample-feats "
            f"--n={recipe.subsample}"
            + ", less any last row that reaches past the end"
            * front_end.drops_incomplete_splice
        )
    if recipe.cmvn != "global":
        options = f"--norm-means=true --norm-vars={spell(recipe.norm_vars)}"
        job.destination.add("cmvn_opts", [f"{options}\n".encode()])
        job.notes.append(
            f"{layout.TRANSFORM} takes the output of: apply-cmvn {options} "
            "--utt2spk=ark:utt2spk scp:cmvn.scp scp:feats.scp ark:-"
        )
    if len(recipe.speed) > 1:  # keeps an utterance's copies on one side of a validation split
        prefixes = "|".join(re.escape(speed_prefix(x)) for x in recipe.speed if x != 1)
        originals = pc.replace_substring_regex(keys, f"^(?:{prefixes})", "", max_replacements=1)
        _add(job, "utt2uniq", order, keys, originals)
    _add_transcripts(job, names)
    _add_audio(job, names)
    _add_conf(job, recipe)
    _add_features(job, names, speakers.values, edges)


def _names(job: ExportJob) -> KaldiNames:
    ids = job.column("id")
    speakers = job.column("speaker")
    if job.data.recipe.cmvn == "utterance":  # Kaldi's way: each utterance is its own speaker
        speakers = pa.nulls(len(ids), speakers.type)
    names = kaldi_names(ids, speakers)
    if renamed := pc.sum(pc.not_equal(ids, names.utterances)).as_py():
        _add(job, "utt2id", names.order, names.utterances, ids)
        job.notes.append(
            f"changed {counted(renamed, 'id')}, since Kaldi's must hold no white space and sort "
            "by speaker; utt2id gives each one's id in the OUT"
        )
    return names


def _add(job: ExportJob, name: str, rows: np.ndarray | None, *columns: Any) -> None:
    """A line for each of `rows`, or for all. A column is an array, or a function of some rows."""
    chosen = np.arange(len(columns[0])) if rows is None else rows

    def pieces() -> Iterator[pa.Buffer]:
        for first in range(0, len(chosen), ROWS_AT_ONCE):
            some = chosen[first : first + ROWS_AT_ONCE]
            fields = [column(some) if callable(column) else column.take(some) for column in columns]
            text = _joined(_joined(*fields, separator=" "), "\n")
            yield text.buffers()[2][: np.frombuffer(text.buffers()[1], np.int64)[len(text)]]

    job.destination.add(name, pieces())


def _joined(*columns: Any, separator: str = "") -> pa.Array:
    """Nulls are left out."""
    texts = [pc.cast(column, pa.large_string()) for column in (*columns, separator)]
    joined = pc.binary_join_element_wise(*texts, null_handling="skip")
    return joined.combine_chunks() if isinstance(joined, pa.ChunkedArray) else joined


def _seconds(values: np.ndarray) -> pa.Array:
    return pa.array(values.round(7))  # finer than a sample


def _add_features(job: ExportJob, names: KaldiNames, speakers: pa.Array, edges: np.ndarray) -> None:
    """The archives, then the lists that need their results. `edges` bound each speaker's rows."""
    folder, recipe, counts = job.features_folder(), job.data.recipe, np.diff(edges)
    table = job.columns("part", "offset", "frames", "sums_row")
    table = table.append_column("key", names.utterances)
    shares = batches.feature_batches(table, recipe.dim, _UTTERANCES_PER_ARK)
    cuts = batches.cut_by_weight(counts / _UTTERANCES_PER_ARK)
    arks = [f"{folder}/{number + 1}.ark" for number in range(len(shares))]
    stats_arks = [f"{folder}/cmvn.{number + 1}.ark" for number in range(len(cuts))]

    def features_task(rows: np.ndarray, ark: str) -> Task:
        return partial(_write_features, job.reader(FEATURES), table.take(rows), ark, job.compress)

    def stats_task(cut: slice, ark: str) -> Task:
        rows = names.order[edges[cut.start] : edges[cut.stop]]
        numbers = pa.array(np.repeat(np.arange(cut.stop - cut.start), counts[cut]))
        members = table.select(["part", "offset", "sums_row"]).take(rows)
        members = members.append_column("speaker", numbers)
        keys = speakers[cut].to_pylist()
        return partial(_write_stats, job.reader(SUMS), recipe, members, keys, ark)

    results = job.run(
        [partial(features_task, *pair) for pair in zip(shares, arks, strict=True)]
        + [partial(stats_task, *pair) for pair in zip(cuts, stats_arks, strict=True)],
        few_utterances=100_000,
    )
    by_row = np.argsort(np.concatenate(shares))
    _add(job, "cmvn.scp", None, speakers, _places(stats_arks, results[len(shares) :]))
    places = _places(arks, results[: len(shares)])
    _add(job, "feats.scp", names.order, names.utterances, lambda rows: places(by_row[rows]))


def _places(arks: list[str], offsets: Any) -> Callable[[np.ndarray], pa.Array]:
    """ARK:OFFSET for any entries, counted through all the archives."""
    paths, flat = pa.array(arks), np.concatenate(offsets)
    numbers = np.repeat(np.arange(len(arks)), list(map(len, offsets)))
    return lambda rows: _joined(paths.take(numbers[rows]), pa.array(flat[rows]), separator=":")


def _write_features(
    reader: ArrayReader, table: pa.Table, location: str, compress: bool
) -> np.ndarray:
    """Each utterance's offset in the archive."""
    with files.open_write(location) as file, ArkWriter(file) as ark:
        keys, frames = table["key"].to_pylist(), table["frames"].to_pylist()
        most = _MOST_COMPRESSED_VALUES // reader.spec.dim if compress else 0
        matrices = zip(keys, frames, batches.read_in_order(reader, table), strict=True)
        offsets = [
            ark.add_compressed(key, np.concatenate(list(blocks)))
            if rows <= most
            else ark.add_blocks(key, rows, blocks)
            for key, rows, blocks in matrices
        ]
    return np.array(offsets)


def _write_stats(
    reader: ArrayReader, recipe: Recipe, table: pa.Table, speakers: list[str], location: str
) -> np.ndarray:
    table = table.take(batches.stored_order(table))
    parts = table["part"].combine_chunks().dictionary_encode()
    places = parts.indices.to_numpy(), table["sums_row"].to_numpy(), np.ones(len(table), np.int64)
    ranges, owners = Ranges(parts.dictionary.to_pylist(), *places), table["speaker"].to_numpy()
    totals = np.zeros((len(speakers), reader.spec.dim))
    for first in range(0, len(table), _STATS_AT_ONCE):
        some = np.arange(first, min(first + _STATS_AT_ONCE, len(table)))
        np.add.at(totals, owners[some], reader.gather(ranges.take(some).joined()))
    stats = list(totals.reshape(len(speakers), 2, -1))
    if recipe.cmvn != "global":  # feats.scp has any deltas already
        stats = [cmvn.before_deltas(own, recipe.front_end.dim) for own in stats]
    with files.open_write(location) as file, ArkWriter(file) as ark:
        offsets = list(map(ark.add, speakers, stats))
    return np.array(offsets)


def _add_transcripts(job: ExportJob, names: KaldiNames) -> None:
    text = job.column("text")
    if text.null_count == len(text):
        job.notes.append("there are no transcripts, so validate the directory with --no-text")
        return
    # An empty line would be trained and scored as silence.
    transcribed = names.order[text.is_valid().to_numpy(zero_copy_only=False)[names.order]]
    if text.null_count:
        _add(job, "transcribed.list", transcribed, names.utterances)
        job.notes.append(
            f"no transcript for {counted(text.null_count, 'utterance')}; to train on the others: "
            "utils/subset_data_dir.sh --utt-list DEST/transcribed.list DEST NEW"
        )
    if changed := pc.sum(pc.match_substring_regex(text, _FORBIDDEN)).as_py():
        job.notes.append(
            f"{counted(changed, 'transcript')} lost <s>, </s>, #0 or control characters, "
            "which Kaldi forbids"
        )

    def allowed(rows: np.ndarray) -> pa.Array:
        some = text.take(rows)
        if changed:
            some = pc.replace_substring_regex(some, _FORBIDDEN, " ")
            some = pc.utf8_trim(pc.replace_substring_regex(some, "  +", " "), " ")
        return pc.if_else(pc.equal(some, ""), None, some)

    _add(job, "text", transcribed, names.utterances, allowed)


def _add_audio(job: ExportJob, names: KaldiNames) -> None:
    table = job.columns(*recordings.COLUMNS, "plain_wav")
    local = pc.match_substring_regex(table["audio"], r"^/\P{Cc}*$")
    if not job.data.recipe.front_end.has_audio or not pc.all(local, skip_nulls=False).as_py():
        job.notes.append(
            "there is no wav.scp, since not all features came from local audio files; "
            "validate the directory with --no-wav"
        )
        return
    if gone := recordings.vanished(table["audio"]):
        job.notes.append(f"there is no wav.scp, since {recordings.describe_vanished(gone)}")
        return

    _note_rounding(job)

    def sources(rows: np.ndarray) -> pa.Array:
        return recordings.wav_scp_values(table.take(rows), job.data.recipe.front_end.sample_rate)

    if not pc.any(recordings.is_segment(table)).as_py():
        return _add(job, "wav.scp", names.order, names.utterances, sources)
    ids = recordings.recording_ids(table)
    starts = table["start"].to_numpy() / table["speed"].to_numpy()
    ends = starts + job.column("seconds").to_numpy()
    _add(job, "wav.scp", pc.index_in(pc.unique(ids).sort(), ids).to_numpy(), ids, sources)
    _add(job, "segments", names.order, names.utterances, ids, _seconds(starts), _seconds(ends))


def _note_rounding(job: ExportJob) -> None:
    recipe, summary = job.data.recipe, job.data.generation.summary
    front_end = recipe.front_end
    resampled = set(summary["source_rates"]) != {str(front_end.sample_rate)} or recipe.speed != (1,)
    if (resampled or summary["converted"]) and (front_end.kaldi_options() or {}).get("dither") == 0:
        job.notes.append(
            "wav.scp rounds converted audio to 16 bits, so Kaldi finds noise in bands that are "
            "empty in these features; to decode with Kaldi's own features, run with --dither=1"
        )


def _add_conf(job: ExportJob, recipe: Recipe) -> None:
    """The options that make Kaldi compute these features when the model is served."""
    front_end = recipe.front_end
    if (chosen := front_end.kaldi_options()) is None:
        if front_end.has_audio:
            job.notes.append("there is no conf file, since no Kaldi program gives these features")
        return
    options = [f"{flag(name)}={spell(value)}\n" for name, value in chosen.items()]
    if recipe.delta_order:
        deltas = f"--delta-order={recipe.delta_order} --delta-window={recipe.delta_window}"
        options.append(f"# then: add-deltas {deltas}\n")
    job.destination.add(f"conf/{front_end.kind}.conf", ["".join(options).encode()])
    for stem, more in front_end.kaldi_confs().items():
        lines = "".join(f"{flag(name)}={spell(value)}\n" for name, value in more.items())
        job.destination.add(f"conf/{stem}.conf", [lines.encode()])
