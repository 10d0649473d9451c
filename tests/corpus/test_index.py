"""An OUT's own utterances.parquet, given as a corpus."""

import numpy as np
import pyarrow.compute as pc
import pyarrow.csv
import pytest

import asrbatch
from tests.corpus.helpers import jsonl, refusal, rows
from tests.support import DEMO_CORPUS

CLIPS = [str(clip) for clip in sorted(DEMO_CORPUS.rglob("*.flac"))[:2]]


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    table = {
        "id": ["whole", "sp2-cut", "tail"],
        "audio": [*CLIPS, CLIPS[0]],
        "start": [0, 0.25, 0.5],
        "end": [-1, 1.0, -1],
        "channel": [None, 0, None],
        "speaker": ["a", "b", None],
        "text": ["one", "two", None],
    }
    return asrbatch.run(table, tmp_path_factory.mktemp("first"), speed=(0.9, 1), workers=1)


def saved(table, form, folder):
    if form == "csv":
        pyarrow.csv.write_csv(table, folder / "index.csv")
        return folder / "index.csv"
    return jsonl(folder / "index.jsonl", *table.to_pylist()) if form == "json" else table


def test_the_file_itself_is_refused(first):
    message = refusal(f"{first.generation.out}/utterances.parquet")
    assert "row 1 is a speed copy" in message and "--speed" in message


@pytest.mark.parametrize("form", ["table", "csv", "json"])
def test_speed_copies_are_refused_in_any_form(first, form, tmp_path):
    index = first.utterances
    for table in (index.filter(pc.field("speed") != 1), index.select(["id", "audio", "start"])):
        assert "is a speed copy" in refusal(saved(table, form, tmp_path))


@pytest.mark.parametrize("form", ["table", "csv", "json"])
def test_the_originals_give_the_same_out_again(first, form, tmp_path):
    originals = saved(first.utterances.filter(pc.field("speed") == 1), form, tmp_path)
    again = asrbatch.run(originals, tmp_path / "again", speed=(0.9, 1), workers=1)
    names = ["id", "speaker", "text", "audio", "start", "end", "channel", "speed"]
    assert again.utterances.select(names) == first.utterances.select(names)
    assert all(np.array_equal(again[id], first[id]) for id in first)


@pytest.mark.parametrize("form", ["table", "csv", "json"])
def test_a_row_of_the_store_is_no_start(first, form, tmp_path):
    table = first.utterances.filter(pc.field("speed") == 1).drop_columns(["start", "end"])
    assert set(rows(saved(table, form, tmp_path), "start").values()) == {0}


def test_files_that_are_perturbed_already_are_read():
    assert (
        len(rows({"id": ["a", "sp0.9-a"], "audio": CLIPS, "speed": ["normal", "slow"]}, "id")) == 2
    )
