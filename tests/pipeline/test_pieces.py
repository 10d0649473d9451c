"""Properties of the reduction, the partitioning, splicing and the recipe."""

import json
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import asrbatch
from asrbatch.execution import WorkerOptions, start_workers
from asrbatch.execution.reduce import tree_reduce
from asrbatch.features.splice import splice
from asrbatch.pipeline.job import make_job
from asrbatch.pipeline.partition import partition
from asrbatch.pipeline.utterances import UtteranceTable
from asrbatch.presets import PRESETS
from asrbatch.recipe import Recipe


@given(count=st.integers(1, 100), fan_in=st.integers(2, 9))
def test_the_reduction_takes_each_item_once_in_order_with_bounded_fan_in(count, fan_in):
    def merge(lists):
        assert len(lists) <= fan_in
        return sum(lists, [])

    with start_workers(WorkerOptions(), small=True) as workers:
        total = tree_reduce(workers, lambda item: [item], range(count), merge, tuple, fan_in)
    assert total == tuple(range(count))


@given(
    segments=st.lists(st.tuples(st.integers(0, 20), st.floats(0.1, 5000)), min_size=1, max_size=60),
    workers=st.integers(1, 8),
)
def test_partitions_hold_every_row_once_and_split_no_recording(segments, workers):
    recordings, ends = map(np.array, zip(*segments, strict=True))
    fixed = {"audio": "a.wav", "member": "a", "start": 0.0, "speed": 1.0}
    table = pa.table({"end": ends} | {name: [value] * len(ends) for name, value in fixed.items()})
    rows = np.arange(len(ends))
    utterances = UtteranceTable(table, [], rows, recordings, rows, rows + 1, rows, rows, None)
    found = partition(utterances, rows, SimpleNamespace(count=workers), spread=True)
    assert sorted(np.concatenate(found)) == list(rows)
    assert all(map(len, found))
    assert sum(len(set(recordings[part])) for part in found) == len(set(recordings))


@given(frames=st.integers(0, 12), offsets=st.lists(st.integers(-20, 20), min_size=1, max_size=6))
def test_splice_repeats_the_edge_frames(frames, offsets):
    features = np.arange(frames * 2, dtype=np.float32).reshape(frames, 2)
    expected = [
        [value for offset in offsets for value in features[min(max(t + offset, 0), frames - 1)]]
        for t in range(frames)
    ]
    assert splice(features, offsets).tolist() == expected


@pytest.mark.parametrize("preset", PRESETS)
def test_a_recipe_survives_json(preset):
    recipe = make_job("corpus", "out", {"preset": preset, "speed": "0.9,1", "merges": 9}).recipe
    assert Recipe.from_json(json.loads(json.dumps(recipe.to_json()))) == recipe


def test_options_beat_the_conf_file_which_beats_the_preset(tmp_path):
    conf = tmp_path / "fbank.conf"
    conf.write_text("--num-mel-bins=40\n--dither=0.5\n--min-duration=0.3\n")
    recipe = make_job("corpus", "out", {"preset": "funasr", "config": conf, "dither": 2}).recipe
    assert recipe.front_end == asrbatch.Fbank(num_mel_bins=40, dither=2, window_type="hamming")
    assert (recipe.splice, recipe.subsample, recipe.min_duration) == ((3, 3), 6, 0.3)
