"""Several OUTs as one dataset, checked against one run over all their audio; and mixes."""

import pickle
from collections import Counter

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import asrbatch
from asrbatch.reading.buckets import BucketSampler
from asrbatch.reading.draws import Shares
from tests.reading.common import VIEWS, every_view, transcribed_rows


def run(rows, out, **options):
    return asrbatch.run(pa.Table.from_pylist(rows), out, quiet=True, **options)


@every_view
def test_two_outs_read_as_one_run_over_both(halves, name):
    whole, first, second = halves
    both = pickle.loads(pickle.dumps(asrbatch.open(second.outs + first.outs)))
    view, wanted = VIEWS[name](both), VIEWS[name](whole)
    assert list(view) == list(wanted) and np.array_equal(view.lengths, wanted.lengths)
    for id, features in view.items():
        np.testing.assert_allclose(features, wanted[id], atol=1e-5)
        assert np.array_equal(view.read(id, 3, 9), features[3:9])
    some, theirs = (one.subset(speakers="en2", min_duration=1) for one in (view, wanted))
    np.testing.assert_allclose(some.to_dask(100).compute(), theirs.to_dask().compute(), atol=1e-5)
    np.testing.assert_allclose(
        *(next(iter(one.frame_batches())).features for one in (some, theirs)), atol=1e-5
    )


def test_statistics_and_columns_of_two_outs(halves):
    whole, first, second = halves
    both = asrbatch.open(first.outs + second.outs)
    np.testing.assert_allclose(both.cmvn, whole.cmvn, rtol=1e-10)
    np.testing.assert_allclose(both.training_feature_cmvn, whole.training_feature_cmvn, rtol=1e-10)
    np.testing.assert_allclose(both.speaker_cmvn["ko1"], whole.speaker_cmvn["ko1"], rtol=1e-10)
    assert dict(both.token_ids) == dict(whole.token_ids)
    assert all(both.summary[n] == whole.summary[n] for n in ("written", "frames", "speakers"))
    table = both.utterances.to_pydict()
    assert table["id"] == list(whole) and table["out"][:2] == second.outs + first.outs
    id = next(iter(first))
    assert np.array_equal(first.normalized_like(both)[id], both.normalized[id])
    assert first.normalized_like(both) != first.normalized
    assert asrbatch.open(first.outs) == first and both.plot(id).axes


def test_the_corporas_own_columns_may_differ(halves):
    sources = [asrbatch.open(half.outs) for half in halves[1:]]
    for data, columns in zip(sources, [{"grade": 1}, {"grade": "good", "room": 7}], strict=True):
        index = data._snapshot.index
        for name, value in columns.items():
            index.table = index.table.append_column(name, pa.array([value] * len(data)))
    table = asrbatch.mix(sources).utterances.to_pydict()
    assert table["grade"][:2] == ["good", "1"] and table["room"][:2] == [7, None]


def test_what_cannot_go_together_is_refused_by_name(halves, tmp_path):
    whole, first, _ = halves
    rows = transcribed_rows()[::4]
    for number, (options, message) in enumerate(
        [
            ({"num_ceps": 12}, r"another front end .*num.ceps=12 \(not 13\)"),
            ({}, "another tokenizer than"),
            ({"tokenizer": None}, "no tokenizer, unlike"),
        ]
    ):
        other = run(rows, tmp_path / str(number), **options)
        with pytest.raises(asrbatch.UsageError, match=f"{other.outs[0]} has {message}"):
            asrbatch.open(first.outs + other.outs)
    with pytest.raises(asrbatch.UsageError, match="21 utterances, such as 'en1-1-0001' in both"):
        asrbatch.mix([first, whole])
    with pytest.raises(asrbatch.UsageError, match="one OUT at a time"):
        asrbatch.export(asrbatch.mix(halves[1:]), "kaldi", tmp_path / "kaldi")


def test_test_sets_keep_their_training_transform(halves, tmp_path):
    rows, whole = transcribed_rows(), halves[0]
    outs = [run(rows[n : n + 2], tmp_path / str(n), like=whole).outs[0] for n in (0, 2)]
    assert asrbatch.open(outs).transform.to_bytes() == whole.transform.to_bytes()


@pytest.mark.parametrize(
    "weights, options, counts",
    [
        ((0.25, 0.75), {}, (7, 21)),
        (None, {}, (21, 7)),
        (None, {"temperature": 0}, (14, 14)),
        ((9, 1), {"temperature": 0.5, "size": 100}, (75, 25)),
        ((1, 0), {"temperature": 0}, (28, 0)),
    ],
)
def test_a_mix_follows_its_weights(halves, weights, options, counts):
    sources = list(zip(halves[1:], weights, strict=True)) if weights else halves[1:]
    examples = asrbatch.mix(sources, **options).normalized.examples()
    ids = [id for batch in examples.batches(examples.sampler(900)) for id in batch.ids]
    assert tuple(sum(id in half for id in ids) for half in halves[1:]) == counts


def test_a_mix_of_views_and_subsets_keeps_their_numbers(halves):
    _, first, second = halves
    both = asrbatch.open(first.outs + second.outs)
    for view in VIEWS.values():
        views = [view(first.subset(speakers="en1")), view(second.subset(speakers="en1"))]
        views.append(view(both.subset(speakers="ko2")))
        mixed = pickle.loads(pickle.dumps(asrbatch.mix(views))).subset(min_duration=1)
        wanted = {id: rows for one in views for id, rows in one.items()}
        assert all(np.array_equal(rows, wanted[id]) for id, rows in mixed.items())
        assert np.array_equal(mixed.to_dask().compute(), np.concatenate(list(mixed.values())))
        assert len(sum(mixed.examples().sampler(), [])) == len(mixed) > 9


def test_wrong_mixes(halves):
    _, first, second = halves
    for sources, message in [
        (first, "a list of datasets"),
        ([(first, 1), second], "pairs"),
        ([(first, -1), (second, 2)], "a weight takes a number of 0 or more"),
        ([(first, 0)], "every weight is 0"),
        ([first, second.subset([])], "source 2 of the mix has no utterances"),
        ([first, first.subset(speakers="ko1")], "in both source 1 and source 2"),
        ([first, second.spliced], "not both features and spliced"),
    ]:
        with pytest.raises(asrbatch.UsageError, match=message):
            asrbatch.mix(sources)


@pytest.mark.filterwarnings("ignore:.*do not divide")
@given(
    utterances=st.lists(st.tuples(st.integers(1, 100), st.integers(0, 2)), max_size=50),
    weights=st.tuples(*[st.floats(0.05, 1)] * 3),
    size=st.none() | st.integers(10, 150),
    world=st.integers(1, 4),
)
def test_a_mix_fits_its_batches_and_gives_all_their_turn(utterances, weights, size, world):
    lengths, sources = np.array([(5, 0), (50, 1), (9, 2), *utterances]).T
    shares, seen = Shares(sources, weights, size), Counter()
    ranks = [
        BucketSampler(lengths, 400, rank=rank, world_size=world, shares=shares)
        for rank in range(world)
    ]
    for _ in range(5):  # without set_epoch
        passes = list(map(list, ranks))
        assert set(map(len, passes)) == {len(ranks[0])}
        assert all(len(batch) * lengths[batch].max() <= 400 for batch in sum(passes, []))
        drawn = {(int(one), one.draw) for batch in sum(passes, []) for one in batch}
        assert np.array_equal(np.bincount([sources[one] for one, _ in drawn]), shares.counts())
        seen.update(one for one, _ in drawn)
    for source in range(3):
        assert np.ptp([seen[one] for one in np.flatnonzero(sources == source)]) <= 1
