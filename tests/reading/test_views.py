import pickle
import unicodedata
from collections.abc import Mapping
from unittest import mock

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from hypothesis import given
from hypothesis import strategies as st

import asrbatch
from asrbatch.store import columns, reader
from tests.reading.common import VIEWS, assert_rows, every_view
from tests.support import DEMO_CORPUS, need_module

bounds = st.none() | st.integers(-3000, 3000)


@every_view
def test_every_way_to_read_gives_the_stored_frames(data, expected, name):
    view, wanted = VIEWS[name](data), expected[name]
    assert list(view) == list(wanted) == view.utterances["id"].to_pylist()
    assert view.lengths.tolist() == list(map(len, wanted.values()))
    for position, ((id, scanned), value) in enumerate(
        zip(view.items(), view.values(), strict=True)
    ):
        for found in (view[id], view.at(position), view.at(position - len(view)), scanned, value):
            assert_rows(found, wanted[id])
            assert found.shape[1] == view.dim and found.flags.owndata and found.flags.writeable
    with pytest.raises(IndexError, match="no position 62 among 62"):
        view.at(len(view))


@given(name=st.sampled_from(list(VIEWS)), start=bounds, stop=bounds)
def test_a_frame_range_is_a_slice(data, expected, name, start, stop):
    assert_rows(VIEWS[name](data).read("long", start, stop), expected[name]["long"][start:stop])


@given(name=st.sampled_from(list(VIEWS)), numbers=st.lists(st.integers(0, 61), max_size=30))
def test_many_ids_come_back_in_the_order_asked(data, expected, name, numbers):
    ids = [list(data)[number] for number in numbers]
    for id, found in zip(ids, VIEWS[name](data).read_many(ids), strict=True):
        assert_rows(found, expected[name][id])


@every_view
def test_s3_gives_the_same(remote, expected, name):
    view, ids = VIEWS[name](remote), list(remote)[::-3]
    for id, found in zip(ids, view.read_many(ids), strict=True):
        assert_rows(found, expected[name][id])
    assert_rows(view.read("long", 900, 2100), expected[name]["long"][900:2100])


@every_view
@pytest.mark.parametrize(
    "conditions, keeps",
    [
        ({"speakers": "en2"}, lambda row: row["speaker"] == "en2"),
        ({"speakers": {"ko1", None}}, lambda row: row["speaker"] in ("ko1", None)),
        ({"min_duration": 0.7, "max_duration": 2}, lambda row: 0.7 <= row["seconds"] <= 2),
        ({"ids": ["long", "alone", "long"]}, lambda row: row["id"] in ("alone", "long")),
        ({"ids": pa.array(["한"])}, lambda row: row["id"] == "한"),
        ({"speakers": "en1", "transcribed": False}, lambda row: row["id"] == "long"),
        ({"ids": []}, lambda row: False),
    ],
)
def test_subsets(data, expected, name, conditions, keeps):
    rows = list(filter(keeps, data.utterances.to_pylist()))
    before, after = VIEWS[name](data.subset(**conditions)), VIEWS[name](data).subset(**conditions)
    assert before == after and len(after) == len(rows) and after.utterances.to_pylist() == rows
    assert list(after) == [id for id in data if id in after] == [row["id"] for row in rows]
    for position, (id, found) in enumerate(before.items()):
        assert_rows(found, expected[name][id])
        assert_rows(after.at(position), expected[name][id])


def test_subsets_by_any_condition_and_of_subsets(data):
    korean = data.subset(where=pc.starts_with(data.utterances["text"], "say ko"))
    assert korean.subset(speakers=["ko2", "en1"]) == data.subset(speakers="ko2")
    assert data.subset(max_duration=100) == data
    with pytest.raises(asrbatch.UsageError, match="a bool for each of the 62"):
        data.subset(where=[1, 2])
    with pytest.raises(KeyError, match="no speaker 'en3'"):
        data.subset(speakers="en3")
    with pytest.raises(KeyError, match="not in this subset"):
        korean.subset(["long"])


def test_a_mask_from_a_sorted_data_frame_never_picks_other_utterances(data):
    need_module("pandas")
    table = data.utterances.to_pandas().sort_values("frames")
    mask = table["id"] == "long"
    with pytest.raises(asrbatch.UsageError, match="sort_index"):
        data.subset(where=mask)
    assert list(data.subset(where=mask.sort_index())) == ["long"]


def test_an_id_may_come_straight_from_the_index(data):
    id = data.utterances["id"][3]
    assert np.array_equal(data[id], data.at(3)) and list(data.subset([id])) == [id.as_py()]
    with pytest.raises(KeyError, match="not in this subset"):
        data.subset("long")[id]


def test_seconds_and_lists_are_not_taken_for_frames_and_positions(data):
    with pytest.raises(TypeError, match="frames, not seconds"):
        data.read("long", 0.5, 1.5)
    for several in ([0, 1], slice(2)):
        with pytest.raises(TypeError, match="batch_sampler="):
            data.examples(tokens=False)[several]


def test_it_is_a_mapping_that_compares_without_reading(data):
    again = asrbatch.open(data.generation.out)
    with mock.patch.object(reader.ArrayReader, "_fetch", side_effect=AssertionError):
        assert isinstance(again, Mapping) and again == data and len({again, data}) == 1
        assert len({view(again) for view in VIEWS.values()} | {again.by_speaker()}) == 6
        assert again != {} and again != again.subset("long") and again.keys() == set(data)
        assert "long" in again and 0 not in again and [] not in again and "\udc80" not in again
        assert again.get("lost", 5) == 5
        assert (
            repr(again.spliced) == f"<asrbatch spliced of 62 utterances in {data.generation.out}>"
        )
    assert np.array_equal(data.get("long"), dict(data)["long"])


@pytest.mark.parametrize(
    "key, advice",
    [
        ("lost", "was skipped"),
        (0, r"\.at\(n\)"),
        ("clips/long.wav", "did you mean 'long'"),
        (unicodedata.normalize("NFD", "한"), "did you mean"),
        ("nothing", "look like 'alone'"),
    ],
)
def test_a_wrong_key_is_explained(data, key, advice):
    with pytest.raises(KeyError, match=advice):
        data.normalized[key]


def test_statistics_by_speaker_and_utterance(data, expected):
    def stats(ids):
        frames = np.concatenate([expected["features"][id] for id in ids], dtype=float)
        return [[*frames.sum(axis=0), len(frames)], [*(frames**2).sum(axis=0), 0]]

    groups = {}
    for row in data.utterances.to_pylist():
        groups.setdefault(row["speaker"] or row["id"], []).append(row["id"])
        np.testing.assert_allclose(data.utterance_cmvn[row["id"]], stats([row["id"]]), rtol=1e-10)
    found = data.subset("long").speaker_cmvn
    assert sorted(found) == sorted(groups) and len(found) == len(groups) and "long" not in found
    for speaker, ids in groups.items():
        found[speaker][:] = 0  # must not reach the cache
        np.testing.assert_allclose(found[speaker], stats(ids), rtol=1e-10)
    with pytest.raises(KeyError, match="no speaker"):
        found["long"]


def test_token_ids(data):
    assert data.tokenizer.decode(data.token_ids["ko1-1-0002"]) == "say ko1-1-0002"
    assert data.token_ids["long"] is None and list(data.token_ids) == list(data)


@pytest.mark.parametrize("options", [{"splice": 0}, {"splice": 3, "subsample": 6}])
def test_views_without_splicing_and_with_subsampling(tmp_path, options):
    data = asrbatch.run(DEMO_CORPUS / "en1", tmp_path, tokenizer="none", quiet=True, **options)
    step = options.get("subsample", 1)
    wanted = [data.transform.forward(features)[::step] for features in data.values()]
    array = data.normalized.to_xarray()
    assert_rows(array.values, np.concatenate(wanted))
    assert array.time.values[1] == pytest.approx(0.01 * step)
    assert data.examples()[0].tokens is None
    with pytest.raises(asrbatch.UsageError, match="has no tokenizer"):
        data.token_ids["en1-1-0000"]


def test_a_pickle_holds_neither_index_nor_frames(data):
    data.utterances, data.by_speaker()["long"], data.tokenizer.encode("say")
    assert len(pickle.dumps(data)) < len(pickle.dumps(data.generation.manifest)) + 500


@given(
    chunks=st.lists(st.lists(st.none() | st.text(max_size=3), max_size=12), max_size=3),
    kind=st.sampled_from([pa.string(), pa.large_string()]),
)
def test_strings_keep_their_values(chunks, kind):
    strings = columns.Strings(pa.array(["cut off", *chunk], kind)[1:] for chunk in chunks)
    assert [strings[n] for n in range(len(strings))] == sum(chunks, [])


@given(ids=st.sets(st.text("ab한\0", max_size=4)), asked=st.text("ab한\0", max_size=4))
def test_ids_are_found_between_signposts(ids, asked):
    ids = sorted(ids)
    strings = columns.Strings([pa.array(ids, pa.string())])
    with mock.patch.object(columns, "_MOST_SIGNPOSTS", 3):
        assert [strings.find(id) for id in ids] == list(range(len(ids)))
        assert strings.find(asked) == (ids.index(asked) if asked in ids else -1)


def test_an_index_of_several_row_groups(data):
    from asrbatch.store.index import Index, encode_index

    table = data.utterances.take(np.repeat(np.arange(len(data)), 2200))
    index = Index(encode_index([table]))
    for position in range(0, len(table), 2200):
        [row] = table[position : position + 1].to_pylist()
        assert (index.speaker(position), index.texts[position]) == (row["speaker"], row["text"])
        assert index.place("features", position) == (row["part"], row["offset"], row["frames"])
