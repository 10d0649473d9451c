"""Datasets at hf://, from a stand-in for the Hub."""

import os
import time

import pytest

import asrbatch
from asrbatch.files.storage_options import applying
from tests.corpus.helpers import read
from tests.huggingface.common import clips, dataset, ids, write_parquet
from tests.huggingface.hub import hub_serving
from tests.pipeline.common import assert_same_data
from tests.support import cli

URL = "hf://datasets/me/speech"


@pytest.fixture
def hub(tmp_path):
    (tmp_path / "repo").mkdir()
    with hub_serving(tmp_path / "repo") as hub:
        settings = {"HF_ENDPOINT": hub.url, "HF_HOME": str(tmp_path / "home")}
        hub.environment = os.environ | settings | {"HF_TOKEN": "hf_dummy", "HF_HUB_OFFLINE": "0"}
        yield hub


def test_calls_are_few_and_a_429_is_waited_out(hub, loose, tmp_path):
    for number, row in enumerate(clips()):
        write_parquet(hub.folder / f"data/train-{number:05d}-of-00028.parquet", [row])
    write_parquet(hub.folder / "data/test-00000-of-00001.parquet", clips()[:1])
    hub.limited = {"api": {2}, "resolve": {5}}
    command = "run", URL, tmp_path / "out", "--split=train", "--workers=2"
    cli(*command, env=hub.environment)
    assert_same_data(asrbatch.open(tmp_path / "out"), loose)
    assert hub.calls["api"] <= 12
    assert hub.calls["resolve"] <= 3 * len(clips())

    hub.calls.clear()
    hub.limited = {}
    cli(*command, env=hub.environment)
    assert hub.calls.keys() == {"api"}


def test_listing_reads_no_audio_and_a_new_shard_is_seen(hub, tmp_path):
    rows = [{"id": str(n), "audio": {"bytes": os.urandom(2 << 20)}} for n in range(5)]
    write_parquet(hub.folder / "a.parquet", rows[:4], row_group_size=2)
    with applying({"hf://": {"endpoint": hub.url, "token": "hf_dummy"}}):
        assert len(read(URL).table) == 4
        assert hub.calls["bytes"] < 1 << 20
        write_parquet(hub.folder / "b.parquet", rows[4:])
        assert len(read(URL).table) == 5


def test_a_429_is_waited_out_for_as_long_as_it_asks(hub, monkeypatch):
    write_parquet(hub.folder / "a.parquet", clips()[:1])
    hub.limited, hub.reset, waits = {"api": {1}}, 200, []
    monkeypatch.setattr(time, "sleep", waits.append)
    with applying({"hf://": {"endpoint": hub.url, "token": "hf_dummy"}}):
        assert len(read(URL).table) == 1
    assert max(waits) == 201


def test_a_pattern_of_arrow_files_at_a_revision(hub, tmp_path):
    dataset(clips()[:4]).save_to_disk(hub.folder / "saved", num_shards=2)
    url = f"{URL}@refs/convert/parquet/saved/*.arrow"
    cli("run", url, tmp_path / "out", "--tokenizer=none", env=hub.environment)
    assert list(asrbatch.open(tmp_path / "out")) == ids(clips()[:4])


def test_a_private_dataset_names_the_token(hub, tmp_path):
    environment = hub.environment | {"HF_TOKEN": "hf_other"}
    assert "HF_TOKEN" in cli("run", URL, tmp_path / "out", env=environment, status=1).stderr
