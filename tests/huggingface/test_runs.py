"""Packed audio gives what the same files give loose."""

import os
import shutil
import subprocess

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from asrbatch.audio.sources import Address
from asrbatch.audio.sources.parquet import ParquetRows
from asrbatch.corpus.huggingface import shards
from asrbatch.store.records import recorded_parts
from tests.corpus.helpers import read
from tests.huggingface.common import clips, dataset, ids, write_parquet, write_shards
from tests.pipeline.common import assert_same_data, noise, parts, run, wait_for, workers_of
from tests.servers import kill_tree
from tests.support import command_line, need_module


def assert_same_features(found, expected, rows):
    assert list(found) == ids(rows)
    for row in rows:
        assert np.array_equal(found[row["id"]], expected[row["id"]])
    texts = dict(zip(found, found.utterances["text"].to_pylist(), strict=True))
    assert texts == {row["id"]: row["text"] for row in rows}


def test_parquet_is_never_read_from_loose_files_of_the_same_name(loose, tmp_path):
    write_shards(tmp_path / "set")
    for row in clips()[:3]:
        noise(tmp_path / "set" / row["audio"]["path"], 1)
    data = run(tmp_path / "set", tmp_path / "out")
    assert_same_data(data, loose)
    data.plot("ko1-1-0005", tmp_path / "plot.png")
    assert (tmp_path / "plot.png").stat().st_size


def test_saved_dataset_leaves_out_the_files_that_map_caches(loose, tmp_path):
    datasets = need_module("datasets")
    datasets.DatasetDict(train=dataset(), test=dataset(clips()[:2])).save_to_disk(
        tmp_path / "set", num_shards={"train": 3, "test": 1}
    )
    shutil.copy(*(tmp_path / "set/test").glob("*.arrow"), tmp_path / "set/train/cache-1.arrow")
    assert_same_data(run(tmp_path / "set", tmp_path / "out", split="train"), loose)
    assert read(tmp_path / "set/test").table["id"].to_pylist() == ids(clips()[:2])


@pytest.mark.parametrize("on_disk", [True, False])
def test_dataset_after_select_filter_and_shuffle(loose, tmp_path, on_disk):
    whole = dataset()
    if on_disk:
        whole.save_to_disk(tmp_path / "set", num_shards=2)
        whole = need_module("datasets").load_from_disk(tmp_path / "set")
    chosen = whole.select(range(3, 25)).filter(lambda id: id[-1] != "4", input_columns="id")
    rows = [row for row in clips()[3:25] if row["id"][-1] != "4"]
    data = run(chosen.shuffle(seed=1), tmp_path / "out", workers=2)
    assert_same_features(data, loose, rows)
    assert set(data.utterances["source"].to_pylist()) == {"range" if on_disk else "in-memory"}
    assert parts(run(chosen, tmp_path / "out")) == parts(data)


def test_changed_audio_in_memory_is_computed_again(loose, tmp_path):
    first, second = clips()[:2]
    run(pa.Table.from_pylist([first]), tmp_path / "out", tokenizer=None)
    frame = need_module("pandas").DataFrame([first | {"audio": second["audio"]}])
    data = run(frame, tmp_path / "out", tokenizer=None)
    assert len(data[first["id"]]) == len(loose[second["id"]]) != len(loose[first["id"]])


def test_rows_without_bytes_name_files_and_empty_rows_are_skipped(loose, tmp_path):
    rows = [dict(row) for row in clips()[:4]]
    (tmp_path / "elsewhere.flac").write_bytes(rows[1]["audio"]["bytes"])
    rows[1]["audio"] = {"bytes": None, "path": "elsewhere.flac"}
    rows[3]["audio"] = None
    shard = write_parquet(tmp_path / "mixed.parquet", rows)
    data = run(shard, tmp_path / "out", max_skipped=1, tokenizer=None)
    assert_same_features(data, loose, rows[:3])
    assert data.skipped == {rows[3]["id"]: f"the row holds no audio: {shard} row 4"}


def test_an_update_opens_only_the_new_shard(loose, tmp_path, monkeypatch):
    *_, last = write_shards(tmp_path / "set")
    last.rename(tmp_path / "later")
    first = run(tmp_path / "set", tmp_path / "out")
    (tmp_path / "later").rename(last)
    opened, real = set(), pa.OSFile
    monkeypatch.setattr(pa, "OSFile", lambda path: opened.add(os.fsdecode(path)) or real(path))
    data = run(tmp_path / "set", tmp_path / "out", retrain_tokenizer=True)
    assert_same_data(data, loose)
    assert parts(first) < parts(data)
    assert opened == {str(last)}
    opened.clear()
    run(tmp_path / "set", tmp_path / "out")
    assert not opened


def test_a_damaged_page_skips_its_row_group_by_name(loose, tmp_path):
    rows = clips()[:9]
    shard = write_parquet(tmp_path / "a.parquet", rows, row_group_size=3, write_page_checksum=True)
    data = bytearray(shard.read_bytes())
    data[pq.read_metadata(shard).row_group(1).column(1).dictionary_page_offset + 500] ^= 1
    shard.write_bytes(data)
    data = run(shard, tmp_path / "out", max_skipped=3, tokenizer=None)
    assert_same_features(data, loose, rows[:3] + rows[6:])
    assert sorted(data.skipped) == ids(rows[3:6])
    assert all(cause.startswith(f"damaged shard: {shard}") for cause in data.skipped.values())


def hour_of_rows(folder):
    noise(folder / "noise.flac", 36)
    audio = {"bytes": (folder / "noise.flac").read_bytes(), "path": "noise.flac"}
    return [{"id": f"u{number:03d}", "audio": audio} for number in range(100)]


def test_a_killed_run_over_fifty_shards_resumes_to_the_same_bits(tmp_path):
    rows, out = hour_of_rows(tmp_path), tmp_path / "out"
    for number in range(50):
        write_parquet(tmp_path / "set" / f"{number}.parquet", rows[2 * number : 2 * number + 2])
    job = subprocess.Popen(command_line("run", tmp_path / "set", out, "--workers=2", "--quiet"))
    try:
        wait_for(lambda: recorded_parts(str(out)))
    finally:
        kill_tree(job)
    done = set(recorded_parts(str(out)))
    resumed = run(tmp_path / "set", out)
    assert done <= parts(resumed)

    one_row_group = write_parquet(tmp_path / "all.parquet", rows)
    clean = run(one_row_group, tmp_path / "clean", workers=2)
    assert len(parts(clean)) > 1 and workers_of(clean)
    assert_same_data(resumed, clean, tokenizer=False)


@settings(max_examples=40)
@given(
    cells=st.lists(st.none() | st.binary(max_size=9) | st.just(b"long" * 40_000), min_size=1),
    group=st.integers(1, 30),
    compression=st.sampled_from(["none", "snappy", "zstd"]),
    version=st.sampled_from(["1.0", "2.0"]),
    flags=st.tuples(st.booleans(), st.booleans(), st.booleans()),
    step=st.integers(1, 4),
)
def test_each_listed_row_is_read_back(
    tmp_path_factory, cells, group, compression, version, flags, step
):
    path = str(tmp_path_factory.mktemp("rows") / "shard.parquet")
    dictionary, statistics, nested = flags
    column = pa.array(cells, pa.binary())
    pq.write_table(
        pa.table(
            {
                "n": range(len(cells)),
                "audio": pa.StructArray.from_arrays([column], ["bytes"]) if nested else column,
            }
        ),
        path,
        row_group_size=group,
        compression=compression,
        data_page_version=version,
        use_dictionary=dictionary,
        write_statistics=statistics,
        write_batch_size=3,
        data_page_size=20,
        dictionary_pagesize_limit=200_000,
    )
    offsets = shards.list_shard(None, path)[shards.OFFSET].to_pylist()
    assert [offset is None for offset in offsets] == [cell is None for cell in cells]
    addresses = [Address(path, "", offset) for offset in offsets if offset is not None][::step]
    found = [bytes(opener().read(0, 1 << 20)) for opener in ParquetRows().open_all(addresses)]
    assert found == [cell for cell in cells if cell is not None][::step]


def test_a_stored_id_stays_when_a_new_shard_has_a_file_of_that_name(loose, tmp_path):
    first, second = ({"bytes": row["audio"]["bytes"], "path": "0.flac"} for row in clips()[:2])
    write_parquet(tmp_path / "set/b.parquet", [{"audio": first}])
    before = run(tmp_path / "set", tmp_path / "out")["0"]
    write_parquet(tmp_path / "set/a.parquet", [{"audio": second}])
    data = run(tmp_path / "set", tmp_path / "out")
    assert list(data) == ["0", "a-000000"]
    assert np.array_equal(data["0"], before)


def test_a_nameless_rows_id_stays_when_a_shard_of_the_same_name_is_added(tmp_path):
    for language, row in zip(("ko", "en"), clips(), strict=False):
        write_parquet(tmp_path / language / "0.parquet", [{"audio": row["audio"]["bytes"]}])
        data = run(tmp_path / "*" / "0.parquet", tmp_path / "out")
    assert list(data) == ["0-000000", "en/0-000000"]
