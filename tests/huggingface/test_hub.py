"""huggingface_hub reads its endpoint when it is imported, so these run the command."""

import os

import pytest

import asrbatch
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


def test_a_pattern_of_arrow_files_at_a_revision(hub, tmp_path):
    dataset(clips()[:4]).save_to_disk(hub.folder / "saved", num_shards=2)
    url = f"{URL}@refs/convert/parquet/saved/*.arrow"
    cli("run", url, tmp_path / "out", "--tokenizer=none", env=hub.environment)
    assert list(asrbatch.open(tmp_path / "out")) == ids(clips()[:4])


def test_a_private_dataset_names_the_token(hub, tmp_path):
    environment = hub.environment | {"HF_TOKEN": "hf_other"}
    assert "HF_TOKEN" in cli("run", URL, tmp_path / "out", env=environment, status=1).stderr
