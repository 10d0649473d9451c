import pickle
from unittest import mock

import numpy as np
import pytest

import asrbatch
from asrbatch.reading import lazy
from asrbatch.store import reader
from tests.reading.common import VIEWS, assert_rows, every_view
from tests.servers import dask_cluster
from tests.support import need_module


def joined(expected, view):
    return np.concatenate([expected[id] for id in view])


@every_view
@pytest.mark.parametrize("chunk_frames", [None, 777])
def test_dask_gives_all_frames_in_the_order_of_the_index(data, expected, name, chunk_frames):
    for view in (VIEWS[name](data), VIEWS[name](data).subset(min_duration=2)):
        array = view.to_dask(chunk_frames)
        assert_rows(array.compute(), joined(expected[name], view))
        assert_rows(array[1500:1600].compute(), joined(expected[name], view)[1500:1600])
    assert view.subset([]).to_dask().compute().shape == (0, view.dim)


def test_a_long_utterance_is_cut_into_bounded_chunks(data):
    with mock.patch.object(lazy, "CHUNK_BYTES", 143 * 4 * 1000):
        assert data.spliced.subset("long").to_dask().chunks == ((1000, 1000, 498), (143,))
    with pytest.raises(asrbatch.UsageError, match="chunk_frames"):
        data.to_dask(0)


@every_view
def test_xarray_labels_every_frame_and_building_reads_no_part(data, expected, name):
    need_module("xarray")
    view = VIEWS[name](asrbatch.open(data.generation.out)).subset(speakers=["ko2", None])
    with mock.patch.object(reader.ArrayReader, "_fetch", side_effect=AssertionError):
        array = view.to_xarray(500)
        labels = {label: array[label].values.tolist() for label in ("id", "speaker", "time")}
    assert array.dims == ("frame", "feature")
    assert_rows(array.values, joined(expected[name], view))
    for label in ("id", "speaker"):
        assert labels[label] == np.repeat(view.utterances[label], view.lengths).tolist()
    assert labels["time"] == pytest.approx([n / 100 for size in view.lengths for n in range(size)])


def test_names_are_repeatable_and_tell_views_apart(data):
    def names(data):
        views = [view(part) for view in VIEWS.values() for part in (data, data.subset("long"))]
        return [
            view.to_dask(size).name for view in [*views, data.by_speaker()] for size in (None, 999)
        ]

    assert names(data) == names(asrbatch.open(data.generation.out))
    assert len(set(names(data))) == 22


def test_a_distributed_client_reads_disk_and_s3(data, remote, expected, tmp_path):
    from distributed import Client

    with dask_cluster(tmp_path, workers=1) as cluster, Client(cluster.address) as client:
        for name, view in VIEWS.items():
            for source in (data, remote):
                assert_rows(view(source).to_dask(8000).compute(), joined(expected[name], data))
        found = data.normalized.to_xarray().compute()
        assert found.id.values[-1] == "한" and found.shape == (data.lengths.sum(), 143)
        assert_rows(client.submit(lambda view: view["long"], data).result(), data["long"])


def test_a_graph_carries_no_index(data):
    graph = pickle.dumps(data.normalized.to_dask())
    assert b"Snapshot" not in graph and b"_receive" not in graph and len(graph) < 8000
