"""An awkward OUT, and what each of its views should hold, by zarr-python and plain NumPy."""

import os
import shutil

import numpy as np
import pytest
import zarr

from asrbatch import files
from tests.support import DEMO_CORPUS

VIEWS = {
    "features": lambda data: data,
    "spliced": lambda data: data.spliced,
    "normalized": lambda data: data.normalized,
    "by_speaker": lambda data: data.by_speaker(norm_vars=True),
    "by_utterance": lambda data: data.by_utterance(),
}
every_view = pytest.mark.parametrize("name", VIEWS)


def transcribed_rows():
    return [
        {"id": path.stem, "audio": str(path), "speaker": path.stem[:3], "text": f"say {path.stem}"}
        for path in sorted(DEMO_CORPUS.rglob("*.flac"))
    ]


def centred(features, frames):
    """As in apply-cmvn, the mean is rounded to float32."""
    return features.astype(float) - frames.mean(axis=0, dtype=float).astype(np.float32)


def expected_views(data):
    rows, views = data.utterances.to_pylist(), {name: {} for name in VIEWS}
    parts = f"{data.generation.out}/features.zarr/parts"
    stored = {
        (part, array): zarr.open_array(f"{parts}/{part}/{array}", mode="r")[:]
        for part in {row["part"] for row in rows}
        for array in ("features", "spliced")
    }
    for row in rows:
        id, part = row["id"], row["part"]
        features = stored[part, "features"][row["offset"] :][: row["frames"]]
        spliced = stored[part, "spliced"][row["spliced_offset"] :][: row["spliced_frames"]]
        views["features"][id], views["spliced"][id] = features, spliced
        views["normalized"][id] = data.transform.forward(features)
        views["by_utterance"][id] = centred(features, features)
    for row in rows:
        peers = [r for r in rows if r is row or (row["speaker"] and r["speaker"] == row["speaker"])]
        frames = np.concatenate([views["features"][r["id"]] for r in peers], dtype=float)
        deviation = np.where(frames.std(axis=0) > 0, frames.std(axis=0), 1)
        views["by_speaker"][row["id"]] = centred(views["features"][row["id"]], frames) / deviation
    return views


def assert_rows(found, expected):
    """The same bits, or to float32 rounding where the expectation was worked out in float64."""
    assert found.dtype == np.float32 and found.shape == expected.shape
    if expected.dtype == np.float32:
        assert np.array_equal(found, expected)
    else:
        np.testing.assert_allclose(found, expected, rtol=1e-6, atol=1e-7)


def copy_to(data, destination):
    """A copy of an OUT, at a path or a URL."""
    source = data.generation.out
    if not files.is_url(os.fspath(destination)):
        return str(shutil.copytree(source, destination))
    files.write_all(destination, {n: files.read(f"{source}/{n}") for n in files.walk(source)})
    return destination
