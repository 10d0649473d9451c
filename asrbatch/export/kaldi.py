"""A Kaldi data directory that passes the checks of utils/validate_data_dir.sh."""

from dataclasses import asdict
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from asrbatch.errors import AsrbatchError
from asrbatch.export import batches, recordings
from asrbatch.export.ark import ArkWriter
from asrbatch.export.destination import open_features
from asrbatch.export.job import Job
from asrbatch.export.kaldi_names import kaldi_names
from asrbatch.options import flag, spell
from asrbatch.recipe import Recipe
from asrbatch.store import layout
from asrbatch.store.arrays import FEATURES, SUMS
from asrbatch.store.reader import ArrayReader

EXPECTS = ()
# The last row is never written, but left from another corpus it would spoil the directory.
NAMES = (
    *("feats.scp", "cmvn.scp", "utt2spk", "spk2utt", "text", "utt2num_frames", "utt2dur"),
    *("wav.scp", "segments", "frame_shift", "utt2id", "transcribed.list", layout.TRANSFORM),
    *("conf/mfcc.conf", "conf/fbank.conf", "conf/spectrogram.conf"),
    *("reco2dur", "reco2file_and_channel", "utt2uniq", "vad.scp"),
)

_UTTERANCES_PER_ARK = 20_000


def write(job: Job) -> dict[str, Any]:
    if not job.destination.location.isprintable():
        raise AsrbatchError("an scp cannot name a folder with a line break in it; pick another")
    table, recipe = job.data.utterances, job.data.recipe
    ids = table["id"].combine_chunks()
    names = kaldi_names(ids, table["speaker"].combine_chunks())
    table = table.select([*batches.COLUMNS, "sums_row"]).append_column("key", names.utterances)
    table = table.append_column("speaker_key", names.speakers)
    if (np.diff(names.order) != 1).any():
        table = table.take(names.order)
    keys = table["key"].combine_chunks()
    speakers = pc.run_end_encode(table["speaker_key"].combine_chunks())
    edges = np.concatenate([[0], speakers.run_ends.to_numpy()])

    feature_places, stats_places = _write_arks(job, table, speakers.values, edges)
    lists = {
        "spk2utt": lines(
            speakers.values, pc.binary_join(pa.ListArray.from_arrays(edges, keys), " ")
        ),
        "utt2spk": lines(keys, table["speaker_key"]),
        "utt2num_frames": lines(keys, table["frames"]),
        "utt2dur": lines(keys, _seconds(table["seconds"].to_numpy())),
        "frame_shift": f"{spell(recipe.frame_seconds)}\n".encode(),
        layout.TRANSFORM: job.data.generation.read(layout.TRANSFORM),
        **_transcripts(job, table),
        **_audio(job, table),
        **_conf(job, recipe),
    }
    if renamed := pc.sum(pc.not_equal(ids, names.utterances)).as_py():
        lists["utt2id"] = lines(keys, table["id"])
        job.notes.append(
            f"{renamed:,} ids were changed, since Kaldi's must hold no white space and sort by "
            "speaker; utt2id gives each one's id in the OUT"
        )
    if recipe.subsample > 1:
        job.notes.append(
            f"{layout.TRANSFORM} keeps every frame; follow it by subsample-feats "
            f"--n={recipe.subsample}"
        )
    return lists | {
        "cmvn.scp": lines(speakers.values, stats_places),
        "feats.scp": lines(keys, feature_places),
    }


def lines(*columns: Any) -> pa.Buffer:
    """A line for each row, with its columns apart by spaces."""
    text = _joined(_joined(*columns, separator=" "), "\n")
    end = np.frombuffer(text.buffers()[1], np.int64)[len(text)]
    return text.buffers()[2][:end]


def _joined(*columns: Any, separator: str = "") -> pa.Array:
    """Nulls are left out."""
    texts = [pc.cast(column, pa.large_string()) for column in (*columns, separator)]
    joined = pc.binary_join_element_wise(*texts, null_handling="skip")
    return joined.combine_chunks() if isinstance(joined, pa.ChunkedArray) else joined


def _seconds(values: np.ndarray) -> pa.Array:
    return pa.array(values.round(7))  # finer than a sample


def _write_arks(
    job: Job, table: pa.Table, speakers: pa.Array, edges: np.ndarray
) -> tuple[pa.Array, pa.Array]:
    """Where each utterance's features are, and where each speaker's statistics."""
    folder, counts = job.features_folder(), np.diff(edges)
    feature_rows = batches.feature_batches(table, job.data.recipe.dim, _UTTERANCES_PER_ARK)
    places = table.select(["key", "part", "offset", "frames"])
    tasks = [
        partial(_write_features, job.reader(FEATURES), places.take(rows), f"{folder}/{n}.ark")
        for n, rows in enumerate(feature_rows, 1)
    ]
    places = table.select(["part", "offset", "sums_row"])
    places = places.append_column("speaker", pa.array(np.repeat(np.arange(len(counts)), counts)))
    for n, cut in enumerate(batches.cut_by_weight(counts / _UTTERANCES_PER_ARK), 1):
        members = places.take(np.arange(edges[cut.start], edges[cut.stop]))
        ark = f"{folder}/cmvn.{n}.ark"
        tasks.append(
            partial(_write_stats, job.reader(SUMS), members, speakers[cut].to_pylist(), ark)
        )

    results = job.run(tasks)
    found = [
        _joined(task.args[-1], pa.array(offsets), separator=":")
        for task, offsets in zip(tasks, results, strict=True)
    ]
    split, by_key = len(feature_rows), np.argsort(np.concatenate(feature_rows))
    return pa.concat_arrays(found[:split]).take(by_key), pa.concat_arrays(found[split:])


def _write_features(reader: ArrayReader, table: pa.Table, location: str) -> np.ndarray:
    entries = zip(table["key"].to_pylist(), table["frames"].to_pylist(), strict=True)
    with open_features(location) as file, ArkWriter(file) as ark:
        offsets = [
            ark.add_blocks(key, frames, blocks)
            for (key, frames), blocks in zip(
                entries, batches.read_in_order(reader, table), strict=True
            )
        ]
    return np.array(offsets)


def _write_stats(
    reader: ArrayReader, table: pa.Table, speakers: list[str], location: str
) -> np.ndarray:
    first, table = table["speaker"][0].as_py(), table.take(batches.stored_order(table))
    totals = np.zeros((len(speakers), 1, reader.spec.dim))
    members = zip(table["speaker"].to_pylist(), batches.read_in_order(reader, table), strict=True)
    for speaker, (stats,) in members:
        totals[speaker - first] += stats
    with open_features(location) as file, ArkWriter(file) as ark:
        offsets = list(map(ark.add, speakers, totals.reshape(len(speakers), 2, -1)))
    return np.array(offsets)


def _transcripts(job: Job, table: pa.Table) -> dict[str, Any]:
    text, lists = table["text"].combine_chunks(), {}
    if text.null_count == len(text):
        job.notes.append("there are no transcripts, so validate the directory with --no-text")
        return {}
    if text.null_count:
        lists["transcribed.list"] = lines(table["key"].filter(text.is_valid()))
        job.notes.append(
            f"{text.null_count:,} utterances have no transcript; to train on the others: "
            "utils/subset_data_dir.sh --utt-list DEST/transcribed.list DEST NEW"
        )
    forbidden = r"</?s>|\B#0\b|[^\P{Z} ]|\p{Cc}"
    if changed := pc.sum(pc.match_substring_regex(text, forbidden)).as_py():
        text = pc.replace_substring_regex(text, forbidden, " ")
        text = pc.utf8_trim(pc.replace_substring_regex(text, "  +", " "), " ")
        job.notes.append(
            f"{changed:,} transcripts lost <s>, </s>, #0 or control characters, which Kaldi forbids"
        )
    return lists | {"text": lines(table["key"], pc.if_else(pc.equal(text, ""), None, text))}


def _audio(job: Job, table: pa.Table) -> dict[str, Any]:
    local = pc.match_substring_regex(table["audio"], r"^/\P{Cc}*$")
    if job.data.recipe.imported_dim or not pc.all(local, skip_nulls=False).as_py():
        job.notes.append(
            "there is no wav.scp, since not all features came from local audio files; "
            "validate the directory with --no-wav"
        )
        return {}
    rate = job.data.recipe.front_end.sample_rate
    if not pc.any(recordings.is_segment(table)).as_py():
        return {"wav.scp": lines(table["key"], recordings.wav_scp_values(table, rate))}
    ids = recordings.recording_ids(table)
    listed = pc.unique(ids).sort()
    starts = table["start"].to_numpy() / table["speed"].to_numpy()
    ends = starts + table["seconds"].to_numpy()
    return {
        "wav.scp": lines(
            listed, recordings.wav_scp_values(table.take(pc.index_in(listed, ids)), rate)
        ),
        "segments": lines(table["key"], ids, _seconds(starts), _seconds(ends)),
    }


def _conf(job: Job, recipe: Recipe) -> dict[str, Any]:
    """The options that make Kaldi compute these features when the model is served."""
    front_end = recipe.front_end
    if recipe.imported_dim:
        return {}
    if front_end.sample_scale != 1:
        job.notes.append("there is no conf file, since Kaldi's programs have no --sample-scale")
        return {}
    defaults = asdict(type(front_end)())
    options = [
        f"{flag(name)}={spell(value)}\n"
        for name, value in asdict(front_end).items()
        if name in ("sample_frequency", "dither") or (name != "seed" and value != defaults[name])
    ]
    if recipe.delta_order:
        deltas = f"--delta-order={recipe.delta_order} --delta-window={recipe.delta_window}"
        options.append(f"# then: add-deltas {deltas}\n")
    return {f"conf/{front_end.kind}.conf": "".join(options).encode()}
