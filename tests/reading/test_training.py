import warnings

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import asrbatch
from asrbatch.reading.buckets import BucketSampler
from tests.reading.common import VIEWS, assert_rows
from tests.support import need_module, real_data


def check_batch(batch, data, wanted):
    features, tokens = np.asarray(batch.features), np.asarray(batch.tokens)
    assert features.shape[1] == max(batch.lengths) and tokens.dtype == np.int64
    for row, id in enumerate(batch.ids):
        frames, count = int(batch.lengths[row]), int(batch.token_lengths[row])
        assert_rows(features[row, :frames], wanted[id])
        assert not features[row, frames:].any() and (tokens[row, count:] == -1).all()
        assert data.tokenizer.decode(tokens[row, :count]) == batch.texts[row] == f"say {id[-10:]}"
        assert batch.speakers[row] == id[:-7]


def test_a_batch_moves_to_a_device(data):
    torch, data = need_module("torch"), data.subset(transcribed=True)
    batch = next(iter(torch.utils.data.DataLoader(data.examples(), batch_size=2))).to("meta")
    assert [field.device.type for field in batch[3:]] == ["meta"] * 4
    assert batch.ids == list(data)[:2]


@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_a_dataloader_with_two_workers_reads_everything_once(anywhere, expected, start):
    torch = need_module("torch")
    view = anywhere.normalized.subset(transcribed=True)
    view.at(0)  # the parent has a connection of its own
    examples = view.examples()
    loader = torch.utils.data.DataLoader(
        examples,
        batch_sampler=examples.sampler(1500),
        num_workers=2,
        multiprocessing_context=start,
        persistent_workers=True,
        timeout=200,
    )
    orders = []
    for _ in range(2):
        batches = list(loader)
        orders.append([id for batch in batches for id in batch.ids])
        assert sorted(orders[-1]) == list(view) and len(batches) == len(loader)
        for batch in batches:
            assert torch.is_tensor(batch.features) and batch.features.numel() <= 1500 * 143
            check_batch(batch, anywhere, expected["normalized"])
    assert orders[0] != orders[1]
    assert_rows(anywhere["long"], expected["features"]["long"])


def test_plain_dataloaders_and_numpy_batches(data, expected):
    tools = need_module("torch").utils.data
    examples = data.subset(transcribed=True).examples()
    for batches in (
        tools.DataLoader(examples, batch_size=9, shuffle=True),
        tools.DataLoader(tools.ConcatDataset([examples]), batch_size=9),
        tools.DataLoader(examples, batch_size=9, collate_fn=asrbatch.pad),
        examples.batches(examples.sampler(900, max_utterances=3)),
    ):
        batches = list(batches)
        assert sorted(id for batch in batches for id in batch.ids) == list(examples.view)
        for batch in batches:
            check_batch(batch, data, expected["features"])
    assert [one.id for one in tools.DataLoader(examples, batch_size=None)] == list(examples.view)
    assert [one.id for one in examples] == list(examples.view)


def test_missing_transcripts_and_long_utterances_are_refused_not_dropped(data):
    with pytest.raises(
        asrbatch.UsageError, match="no transcript for 6 utterances, such as 'alone'"
    ):
        data.examples()
    examples = data.examples(tokens=False)
    assert asrbatch.pad([examples[0], examples[-1]]).tokens is None
    with pytest.raises(asrbatch.UsageError, match="max_frames=1,000 is too few for 2 utterances"):
        examples.sampler(1000)


@pytest.mark.parametrize(
    "options", [{"rank": 1}, {"rank": 2, "world_size": 2}, {"max_utterances": 0}, {"seed": 0.5}]
)
def test_wrong_sampler_options(options):
    with pytest.raises(asrbatch.UsageError, match=next(iter(options))):
        BucketSampler(np.array([5]), **options)


@given(
    lengths=st.lists(st.integers(1, 100), max_size=80),
    max_frames=st.integers(100, 600),
    most=st.none() | st.integers(1, 9),
    world=st.integers(1, 7),
    epoch=st.integers(0, 3),
)
def test_ranks_share_everything_in_equal_numbers_of_batches(
    lengths, max_frames, most, world, epoch
):
    lengths, seen = np.array(lengths, np.int64), []
    for rank in range(world):
        with warnings.catch_warnings(record=True) as warned:
            warnings.simplefilter("always")
            sampler = BucketSampler(
                lengths, max_frames, max_utterances=most, rank=rank, world_size=world
            )
        sampler.set_epoch(epoch)
        for _ in range(rank % 3):  # extra passes on some ranks must do no harm
            next(iter(sampler), None)
        seen.append(list(sampler))
        assert len(seen[-1]) == len(sampler) == len(seen[0])
        assert bool(warned) == bool(sampler.repeated)
    batches = sum(seen, [])
    assert all(0 < len(b) * lengths[b].max() <= max_frames for b in batches)
    assert all(len(batch) <= (most or len(batch)) for batch in batches)
    assert set(sum(batches, [])) == set(range(len(lengths)))
    assert sum(map(len, batches)) == len(lengths) + sampler.repeated
    assert not sampler.repeated or max(map(len, batches)) == 1


def test_buckets_waste_little_and_epochs_differ_but_repeat():
    lengths = np.random.default_rng(0).integers(100, 3000, 20_000)
    sampler = BucketSampler(lengths, rank=1, world_size=4)

    def epoch(number):
        sampler.set_epoch(number)
        return list(sampler)

    first, second = epoch(1), epoch(2)
    assert first == epoch(1) and first != list(sampler)
    assert len(set(map(frozenset, first)) & set(map(frozenset, second))) < 5
    assert set(np.concatenate(first)) != set(np.concatenate(second))
    padded = sum(len(batch) * lengths[batch].max() for batch in first)
    assert lengths[np.concatenate(first)].sum() > 0.95 * padded > 0.8 * 20_000 * len(first)
    fixed = BucketSampler(lengths, shuffle=False)
    assert list(fixed) == list(fixed)


def test_the_rank_comes_from_torch_distributed():
    distributed = need_module("torch").distributed
    from torch.testing._internal.distributed.fake_pg import FakeStore

    distributed.init_process_group("fake", store=FakeStore(), rank=2, world_size=3)
    try:
        sampler = BucketSampler(np.arange(1, 50))
    finally:
        distributed.destroy_process_group()
    assert (sampler.rank, sampler.world_size) == (2, 3)


@given(
    name=st.sampled_from(list(VIEWS)),
    size=st.integers(40, 900),
    buffer_frames=st.none() | st.integers(500, 3000),
    world=st.integers(1, 4),
)
def test_frame_batches_hold_every_frame_once(data, expected, name, size, buffer_frames, world):
    view = VIEWS[name](data).subset(speakers=["en1", None])
    firsts = np.cumsum(view.lengths) - view.lengths
    targets = {id: np.arange(n) + at for id, n, at in zip(view, view.lengths, firsts, strict=True)}
    options = {"buffer_frames": buffer_frames, "world_size": world}
    sources = [view.frame_batches(size, targets, rank=rank, **options) for rank in range(world)]
    next(iter(sources[0]))
    ranks = list(map(list, sources))
    assert {len(batches) for batches in ranks} == {len(source) for source in sources}
    assert len(set(map(len, ranks))) == 1
    for batches in ranks:
        sizes = [len(batch.features) for batch in batches]
        assert set(sizes[:-2]) <= {size} and 0 < min(sizes) <= max(sizes) <= size
    features, labels, utterances, frames = map(np.concatenate, zip(*sum(ranks, []), strict=True))
    assert np.array_equal(np.sort(labels), np.arange(view.lengths.sum()))
    assert np.array_equal(firsts[utterances] + frames, labels)
    assert_rows(features, np.concatenate([expected[name][id] for id in view])[labels])


def test_frames_are_shuffled_anew_and_labelled(data):
    batches = data.frame_batches(200, {id: number for number, id in enumerate(data)})
    first, second = (next(iter(batches)) for _ in range(2))
    assert np.array_equal(first.targets, first.utterances) and len(set(first.utterances)) > 30
    assert not np.array_equal(first.frames, second.frames)
    batches.set_epoch(0)
    assert np.array_equal(next(iter(batches)).features, first.features)
    in_order = np.concatenate([batch.features for batch in data.frame_batches(shuffle=False)])
    assert_rows(in_order, np.concatenate(list(data.values())))
    assert list(data.subset([]).frame_batches()) == []


@pytest.mark.parametrize(
    "targets, message",
    [({}, "no targets for 'alone'"), ({"alone": [0] * 67}, "68 frames in this view, but 67")],
)
def test_targets_that_do_not_fit_are_refused(data, targets, message):
    with pytest.raises(asrbatch.UsageError, match=message):
        list(data.subset("alone").frame_batches(targets=targets))


def test_a_small_model_recognises_an_unheard_speakers_digits(tmp_path):
    need_module("torch")
    from benchmarks import digits

    train, test = digits.prepare(real_data("speech/fsdd"), "theo", tmp_path)
    assert (len(train), len(test)) == (400, 80)
    assert digits.accuracy(train.normalized, test.normalized, epochs=3) > 0.4  # chance is 0.1
