"""Damage, updates, threads, forks, and what a read costs."""

import multiprocessing
import os
import pickle
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from unittest import mock

import numpy as np
import psutil
import pytest

import asrbatch
from asrbatch import files
from asrbatch.store import reader
from tests.reading.common import VIEWS, assert_rows, copy_to
from tests.support import DEMO_CORPUS


def flipped(content, place):
    changed = bytearray(content)
    changed[place] ^= 4
    return bytes(changed)


DAMAGES = {
    "deleted": None,
    "emptied": lambda content: b"",
    "cut in its index": lambda content: content[:20],
    "cut after its index": lambda content: content[:600],
    "cut by a byte": lambda content: content[:-1],
    "flipped in its index": lambda content: flipped(content, 9),
    "flipped in a chunk": lambda content: flipped(content, len(content) // 2),
    "flipped in a checksum": lambda content: flipped(content, -1),
}
NEEDS = {
    "features": ["features", "by_speaker", "by_utterance"],
    "spliced": ["spliced", "normalized"],
    "sums": ["by_speaker", "by_utterance"],
}


@pytest.fixture(scope="module", params=["disk", "s3"])
def spare(request, data, tmp_path_factory):
    if request.param == "s3":
        return copy_to(data, request.getfixturevalue("s3_server").folder())
    return copy_to(data, tmp_path_factory.mktemp("spare") / "out")


@contextmanager
def damaged(out, array, change):
    """Spoil a shard that only the long utterance's frames stand in, or that holds its sums."""
    data = asrbatch.open(out)
    [row], spec = data.subset("long").utterances.to_pylist(), data.generation.arrays[array]
    number = 0 if array == "sums" else row["offset"] // spec.shard_rows + 1
    location = f"{out}/features.zarr/parts/{row['part']}/{spec.shard_key(number)}"
    content = files.read(location)
    files.write(location, change(content)) if change else files.remove([location])
    try:
        yield
    finally:
        files.write(location, content)


@pytest.mark.parametrize("damage", DAMAGES)
@pytest.mark.parametrize("array", NEEDS)
def test_a_damaged_shard_raises_in_every_view(spare, array, damage):
    ways = [
        lambda view: view["long"],
        lambda view: view.to_dask().compute(),
        lambda view: view.read_many(["alone", "long"]),
        lambda view: view.to_xarray().values,
        lambda view: list(view.values()),
        lambda view: view.examples(tokens=False)[1],
        lambda view: list(view.frame_batches()),
    ]
    with damaged(spare, array, DAMAGES[damage]):
        data = asrbatch.open(spare).subset(["alone", "long"])
        for name in NEEDS[array]:
            for way in ways:
                with pytest.raises(asrbatch.DamagedStore, match=f"{array}/c/.*asrbatch verify"):
                    way(VIEWS[name](data))


@pytest.mark.parametrize("damage", ["deleted", "cut after its index", "flipped in a chunk"])
def test_damage_after_a_first_read_raises_too(spare, damage):
    data = asrbatch.open(spare)
    data["long"]
    with damaged(spare, "features", DAMAGES[damage]), pytest.raises(asrbatch.DamagedStore):
        data["long"]


def test_a_read_fetches_only_the_chunks_that_it_needs(anywhere):
    fetched, name = [], "_fetch_remote" if anywhere._rows.reader.is_remote else "_fetch_local"
    fetch, spec = getattr(reader, name), anywhere.generation.arrays["features"]
    chunk = spec.chunk_bytes + 4 + reader.TAG_BYTES

    def recording(location, start, end):
        fetched.append(end - start)
        return fetch(location, start, end)

    def cost(action):
        fetched.clear()
        action()
        return list(fetched)

    with mock.patch.object(reader, name, recording):
        data = asrbatch.open(anywhere.generation.out)
        first = -data.subset("long").utterances["offset"][0].as_py() % spec.shard_rows
        assert cost(lambda: data.read("long", first + 5, first + 9)) == [spec.index_bytes, chunk]
        assert cost(lambda: data.read("long", first, first + 256)) == [chunk]
        assert cost(lambda: data.read("long", first + 255, first + 257)) == [2 * chunk]
        assert cost(lambda: data.read("long", 7, 7)) == []
        data.read_many(data)
        rows = data.utterances.to_pylist()[::5]
        chunks = {
            (row["part"], frame // spec.chunk_rows)
            for row in rows
            for frame in range(row["offset"], row["offset"] + row["frames"])
        }
        assert sum(cost(lambda: data.read_many([r["id"] for r in rows]))) == len(chunks) * chunk


def test_remote_reads_overlap(remote):
    meeting, fetch = threading.Barrier(2, timeout=60), reader._fetch_remote

    def together(*arguments):
        meeting.wait()
        return fetch(*arguments)

    with mock.patch.object(reader, "_fetch_remote", together):
        found = asrbatch.open(remote.generation.out).read_many(["alone", "한"])
    assert list(map(len, found)) == [68, 1]


def test_threads_share_a_view_and_leave_no_file_open(data, expected):
    fresh, work = asrbatch.open(data.generation.out), [(n, id) for id in data for n in VIEWS] * 3
    before = {(file.path, file.fd) for file in psutil.Process().open_files()}
    with mock.patch.object(reader, "_KEPT_INDEX_BYTES", 200), ThreadPoolExecutor(8) as threads:
        found = list(threads.map(lambda item: VIEWS[item[0]](fresh)[item[1]], work))
    for (name, id), rows in zip(work, found, strict=True):
        assert_rows(rows, expected[name][id])
    assert {(file.path, file.fd) for file in psutil.Process().open_files()} <= before
    assert len(fresh._rows.reader._shards) < 12


def test_views_survive_a_fork_and_leave_the_parent_working(anywhere, expected):
    def check():
        for name, view in VIEWS.items():
            for id, rows in zip(ids, view(anywhere).read_many(ids), strict=True):
                assert_rows(rows, expected[name][id])

    ids = ["long", "alone", "ko1-1-0000"]
    check()
    child = multiprocessing.get_context("fork").Process(target=check, daemon=True)
    child.start()
    check()
    child.join(60)
    assert child.exitcode == 0
    check()


def test_a_new_process_unpickles_and_reads_without_heavy_imports(data, expected, tmp_path):
    views = {name: view(data.subset(speakers="en1")) for name, view in VIEWS.items()}
    (tmp_path / "views").write_bytes(pickle.dumps(views))
    code = f"""
import pickle, sys, asrbatch, numpy
data = asrbatch.open({data.generation.out!r})
data["long"], data.at(3), list(data.values()), data.utterances, data.token_ids["en1-1-0000"]
data.subset(speakers="en2", min_duration=1, transcribed=True).examples()[0]
numpy.savez("found", **{{n: v["long"] for n, v in pickle.load(open("views", "rb")).items()}})
print(*sys.modules)
"""
    loaded = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True).split()
    assert not {"numba", "distributed", "dask", "pandas", "torch", "zarr", "fsspec"} & set(loaded)
    for name, rows in np.load(tmp_path / "found.npz").items():
        assert_rows(rows, expected[name]["long"])


def test_an_open_dataset_keeps_its_generation_through_an_update(tmp_path):
    corpus, out = shutil.copytree(DEMO_CORPUS / "en1", tmp_path / "corpus"), tmp_path / "out"
    first = asrbatch.run(corpus, out, tokenizer="none", quiet=True)
    wanted = {name: dict(view(first)) for name, view in VIEWS.items()}

    def check(data):
        for name, view in VIEWS.items():
            assert list(view(data)) == list(wanted[name])
            for id, rows in view(data).items():
                assert_rows(rows, wanted[name][id])

    untouched, sent = asrbatch.open(out), pickle.dumps(asrbatch.open(out))
    os.replace(corpus / "1" / "en1-1-0001.flac", corpus / "1" / "en1-1-0000.flac")
    with ThreadPoolExecutor(1) as thread:
        update = thread.submit(asrbatch.run, corpus, out, tokenizer="none", quiet=True)
        while not update.done():
            check(first)
    new = update.result()
    assert len(new) == len(first) - 1 and new != first
    assert new.to_dask().name != first.to_dask().name
    for old in (first, untouched, pickle.loads(sent)):
        check(old)
    asrbatch.clean(out)
    with pytest.raises(asrbatch.DamagedStore, match="cleaned, open it again"):
        first["en1-1-0000"]


def test_a_forked_process_leaves_its_parents_connections_alone(remote):
    code = f"""
import gc, multiprocessing, asrbatch
data = asrbatch.open({remote.generation.out!r})
def read_and_collect():
    for _ in range(3):
        data.read_many(data), gc.collect()

data.read_many(data)
child = multiprocessing.get_context("fork").Process(target=read_and_collect)
child.start()
child.join()
assert child.exitcode == 0
data.read_many(data)
"""
    command = [sys.executable, "-W", "ignore::DeprecationWarning", "-c", code]
    done = subprocess.run(command, capture_output=True, text=True, timeout=200)
    assert (done.returncode, done.stderr) == (0, "")
