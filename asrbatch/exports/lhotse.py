"""Lhotse cuts, with features in .npy files: the one lossless storage that a plain Lhotse reads."""

import gzip
import json
import shlex
from functools import cache, partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from asrbatch import audio, files
from asrbatch.errors import BadAudio
from asrbatch.exports import batches, npy, recordings
from asrbatch.exports.job import ExportJob, Task
from asrbatch.features.extractor import Extractor
from asrbatch.phrases import counted
from asrbatch.recipe import Recipe
from asrbatch.store.arrays import FEATURES
from asrbatch.store.reader import ArrayReader

EXPECTS = ("front_end",)
NAMES = ("cuts.jsonl.gz",)

_LHOTSE_TYPES = {kind: f"kaldi-{kind}" for kind in ("mfcc", "fbank", "spectrogram")}
_FILES_PER_FOLDER = 2000
# Lhotse can put such a file's name into a shell command, and does not escape it.
_NAMED_TO_A_SHELL = r"(?is)^/.*\.(sph|opus)$"


def write(job: ExportJob) -> None:
    recipe = job.data.recipe
    table = job.columns(
        "id", "speaker", "text", "frames", "seconds", "part", "offset", *recordings.COLUMNS
    )
    recording_ids = table["id"]
    if pc.any(recordings.is_segment(table)).as_py():
        recording_ids = recordings.recording_ids(table)
    table = table.append_column("recording", recording_ids)
    table = _with_sources(job, table)
    folder, reader = job.features_folder(), job.reader(FEATURES)

    def task(number: int, rows: np.ndarray) -> Task:
        return partial(_write_batch, reader, recipe, table.take(rows), f"{folder}/{number}")

    shares = enumerate(batches.feature_batches(table, recipe.dim, _FILES_PER_FOLDER))
    results = job.run([partial(task, *share) for share in shares], few_utterances=20_000)
    members, without_audio = zip(*results, strict=True)
    if sum(without_audio):
        job.notes.append(
            f"features but no recording for {counted(sum(without_audio), 'cut')}, since Lhotse "
            "could not load the same samples"
        )
    job.destination.add("cuts.jsonl.gz", members)


def _with_sources(job: ExportJob, table: pa.Table) -> pa.Table:
    """Adds whether each row's audio is `gone`, and whether its name is `unsafe` for Lhotse."""
    audio = table["audio"]
    gone = recordings.vanished(audio) if job.data.recipe.front_end.has_audio else []
    if gone:
        job.notes.append(recordings.describe_vanished(gone))
    unsafe = pc.and_not(
        pc.match_substring_regex(audio, _NAMED_TO_A_SHELL),
        pc.match_substring_regex(audio, recordings.PLAIN_PATH),
    )
    table = table.append_column("gone", pc.is_in(audio, pa.array(gone, audio.type)))
    return table.append_column("unsafe", unsafe)


def _write_batch(
    reader: ArrayReader, recipe: Recipe, table: pa.Table, folder: str
) -> tuple[bytes, int]:
    """The cuts as one gzip member, and how many of them have no recording."""
    shapes = [(frames, recipe.dim) for frames in table["frames"].to_pylist()]
    names = npy.write_folder(folder, shapes, batches.read_in_order(reader, table))
    probe = cache(audio.probe_seconds)
    cuts = [
        _cut(row, recipe, _recording(row, recipe, probe), folder, name)
        for row, name in zip(table.to_pylist(), names, strict=True)
    ]
    text = "\n".join([*map(json.JSONEncoder(check_circular=False).encode, cuts), ""])
    member = gzip.compress(text.encode(), 3, mtime=0)
    return member, sum("recording" not in cut for cut in cuts)


def _cut(
    row: dict[str, Any], recipe: Recipe, recording: dict[str, Any] | None, folder: str, name: str
) -> dict[str, Any]:
    front_end, rate = recipe.front_end, recipe.front_end.sample_rate
    shift = round(front_end.frame_seconds * rate)
    samples, channel = round(row["seconds"] * rate), max(row["channel"], 0)
    # Lhotse counts frames from the duration, as snip_edges=false does. Make that count right.
    if (samples + shift // 2) // shift != row["frames"]:
        samples = row["frames"] * shift
    span = {"start": round(row["start"] / row["speed"] * rate) / rate, "duration": samples / rate}
    supervision = {
        "id": row["id"],
        "recording_id": row["recording"],
        "start": 0,
        "duration": span["duration"],
        "channel": channel,
        **{key: row[key] for key in ("text", "speaker") if row[key] is not None},
    }
    features = {
        "type": _feature_type(front_end),
        "num_frames": row["frames"],
        "num_features": recipe.dim,
        "frame_shift": shift / rate,
        "sampling_rate": rate,
        **span,
        "storage_type": "numpy_files",
        "storage_path": folder,
        "storage_key": name,
        "recording_id": row["recording"],
        "channels": channel,
    }
    cut = {"id": row["id"], **span, "channel": channel, "supervisions": [supervision]}
    cut |= {"features": features, "type": "MonoCut"}
    return cut | {"recording": recording} if recording else cut


def _feature_type(front_end: Extractor) -> str:
    """Lhotse mixes features by their type, which would be wrong for columns such as pitch."""
    kind = "-".join([front_end.kind, *front_end.kaldi_confs()][:2])
    return _LHOTSE_TYPES.get(kind, kind)


def _recording(row: dict[str, Any], recipe: Recipe, probe: Any) -> dict[str, Any] | None:
    """None for commands, raw PCM and averaged channels, which a MonoCut cannot describe."""
    source, rate = row["audio"], recipe.front_end.sample_rate
    averaged = row["channel"] < 0 and row["source_channels"] > 1
    if not recipe.front_end.has_audio or not source or source.lower().endswith(".pcm") or averaged:
        return None
    if row["gone"]:
        return None
    seconds = row["start"] / row["speed"] + row["seconds"]
    if row["end"] >= 0:
        try:
            seconds = max(seconds, probe(source) / row["speed"])
        except (BadAudio, FileNotFoundError):
            return None
    channels, kind = list(range(row["source_channels"])), "url" if files.is_url(source) else "file"
    if row["unsafe"]:
        kind, source = "command", f"cat {shlex.quote(source)}"
    transforms = []
    if row["source_rate"] != rate:
        rates = {"source_sampling_rate": row["source_rate"], "target_sampling_rate": rate}
        transforms.append({"name": "Resample", "kwargs": rates})
    if row["speed"] != 1:
        transforms.append({"name": "Speed", "kwargs": {"factor": row["speed"]}})
    return {
        "id": row["recording"],
        "sources": [{"type": kind, "channels": channels, "source": source}],
        "sampling_rate": rate,
        "num_samples": round(seconds * rate),
        "duration": round(seconds * rate) / rate,
        "channel_ids": channels,
        **({"transforms": transforms} if transforms else {}),
    }
