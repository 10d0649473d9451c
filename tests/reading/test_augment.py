import numpy as np
import pytest

import asrbatch
from tests.support import need_module


def masked(shape, seed, **options):
    example = asrbatch.Example("a", None, None, np.ones(shape, np.float32), None)
    augment = asrbatch.SpecAugment(fill=0, **options)
    return augment(example, np.random.default_rng(seed)).features == 0


@pytest.mark.parametrize("frames", [150, 1500])
def test_as_much_is_masked_as_by_lhotse(frames):
    torch, lhotse = need_module("torch"), need_module("lhotse.dataset")
    need_module("lhotse").fix_random_seed(0)
    features = torch.rand(frames, 80).expand(400, -1, -1)
    theirs = (lhotse.SpecAugment(time_warp_factor=None)(features) != features).numpy()
    ours = np.array([masked((frames, 80), seed) for seed in range(400)])
    for axis in (1, 2):
        assert ours.all(axis).mean() == pytest.approx(theirs.all(axis).mean(), rel=0.15)
    assert ours.all(2).mean(1).max() <= 0.15 and ours.all(1).sum(1).max() <= 52


def test_tiny_utterances_and_warping():
    assert not masked((1, 1), 0, probability=1, warp=5).any()
    ramp = np.repeat(np.arange(50, dtype=np.float32)[:, None], 4, 1)
    warp = asrbatch.SpecAugment(frequency_masks=0, time_masks=0, warp=5, probability=1)
    example = asrbatch.Example("a", None, None, ramp.copy(), None)
    warped = warp(example, np.random.default_rng(1)).features
    assert (np.diff(warped[:, 0]) > 0).all() and 0 < abs(warped - ramp).max() <= 5.001
    assert np.array_equal(warped[[0, -1]], ramp[[0, -1]])


def test_a_band_is_masked_in_every_spliced_frame(halves):
    augment = asrbatch.SpecAugment(time_masks=0, probability=1)
    view, total = halves[0].spliced, 0
    for example in view.examples(transform=augment):
        changed = example.features != view[example.id]
        bands = changed.any(0).reshape(11, 13)
        assert (bands == bands[0]).all()
        np.testing.assert_allclose(example.features[changed], view[example.id].mean(), atol=1e-3)
        total += bands[0].sum()
    assert total > len(view)


def add_noise(example, random):
    return example._replace(features=example.features + np.float32(random.random()))


def by_id(batches):
    return {
        id: np.asarray(features[:length]).tobytes()
        for batch in batches
        for id, features, length in zip(batch.ids, batch.features, batch.lengths, strict=True)
    }


@pytest.mark.parametrize("start, own", [("fork", True), ("fork", False), ("spawn", False)])
def test_the_epoch_and_id_alone_decide_also_in_persistent_workers(halves, start, own):
    tools, transform = need_module("torch").utils.data, [asrbatch.SpecAugment(), add_noise]
    examples, alone = (halves[0].examples(transform=transform) for _ in range(2))
    order = {"batch_sampler": examples.sampler(900)} if own else {"batch_size": 5, "shuffle": True}
    loader = tools.DataLoader(
        examples, **order, num_workers=1, persistent_workers=True, multiprocessing_context=start
    )
    epochs = []
    for epoch in range(2):
        alone.set_epoch(epoch)
        if not own:
            examples.set_epoch(epoch)
        epochs.append(by_id(loader))
        assert epochs[-1] == by_id(asrbatch.pad([one]) for one in alone)
    assert not set(epochs[0].values()) & set(epochs[1].values())


def test_plain_functions_and_wrong_ones(halves):
    examples = halves[0].examples
    assert examples(transform=lambda one: one._replace(text="x"))[0].text == "x"
    with pytest.raises(asrbatch.UsageError, match="must return the example"):
        examples(transform=lambda one: None)[0]
    with pytest.raises(asrbatch.UsageError, match="transform takes a function"):
        examples(transform=asrbatch.SpecAugment)
    with pytest.raises(asrbatch.UsageError, match="probability takes a number from 0 to 1"):
        asrbatch.SpecAugment(probability=90)
