import json
import multiprocessing
import os
import signal
import zlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import asrbatch
from asrbatch.reading.buckets import BucketSampler
from tests.support import need_module

pytestmark = pytest.mark.filterwarnings("ignore:.*set_vital")
LENGTHS = np.random.default_rng(0).integers(20, 100, 30)


def stateful_loader(*arguments, **options):
    return need_module("torchdata.stateful_dataloader").StatefulDataLoader(*arguments, **options)


def train(outs, rank, folder, killed_after):
    """Three epochs with a checkpoint after each batch, and no set_epoch."""
    os.setsid()
    torch = need_module("torch")
    torch.set_num_threads(1)
    mixed = asrbatch.mix(list(zip(outs, (0.4, 0.6), strict=True)))
    examples = mixed.normalized.examples(transform=asrbatch.SpecAugment())
    sampler = examples.sampler(600, rank=rank, world_size=2)
    loader = stateful_loader(examples, batch_sampler=sampler, num_workers=2)
    saved = {"epoch": 0, "loader": {}, "seen": []}
    if (folder / "checkpoint").exists():
        saved = torch.load(folder / "checkpoint")
    loader.load_state_dict(saved["loader"])
    seen = saved["seen"]
    for epoch in range(saved["epoch"], 3):
        for batch in loader:
            sums = [zlib.crc32(field.numpy()) for field in batch[3:]]
            seen.append((epoch, batch.ids, sums))
            state = {"epoch": epoch, "loader": loader.state_dict(), "seen": seen}
            torch.save(state, folder / "checkpoint")
            if len(seen) == killed_after:
                os.killpg(0, signal.SIGKILL)  # this process and its loader's workers


def test_a_killed_run_on_a_mix_resumes_with_the_same_batches(halves, tmp_path):
    torch, outs = need_module("torch"), halves[1].outs + halves[2].outs
    need_module("torchdata.stateful_dataloader")

    def attempt(rank, name, killed_after=None):
        folder = tmp_path / f"{name}{rank}"
        folder.mkdir(exist_ok=True)
        process = multiprocessing.get_context("fork").Process(
            target=train, args=(outs, rank, folder, killed_after)
        )
        process.start()
        process.join()
        assert process.exitcode == (-signal.SIGKILL if killed_after else 0)
        return torch.load(folder / "checkpoint")["seen"]

    whole = [attempt(rank, "whole") for rank in range(2)]
    assert len(whole[0]) == len(whole[1]) >= 12
    assert sum(len(ids) for _, ids, _ in sum(whole, [])) == 3 * 28
    for rank in range(2):
        middle = len(whole[rank]) // 2
        assert len(attempt(rank, "killed", middle)) == middle
        assert attempt(rank, "killed") == whole[rank]


@pytest.mark.parametrize("set_epoch", [False, True])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"num_workers": 1},
        {"num_workers": 1, "persistent_workers": True, "snapshot_every_n_steps": 3},
    ],
)
def test_checkpoints_within_and_between_epochs(set_epoch, options):
    def go(first_epoch=0, state=None):
        sampler = BucketSampler(LENGTHS, 600)
        loader = stateful_loader(range(30), batch_sampler=sampler, collate_fn=list, **options)
        loader.load_state_dict(state or {})
        for epoch in range(first_epoch, 3):
            if set_epoch:
                sampler.set_epoch(epoch)
            for batch in loader:
                yield batch, epoch, loader.state_dict()
            yield None, epoch + 1, loader.state_dict()

    whole = list(go())
    batches = [batch for batch, *_ in whole]
    end = batches.index(None, len(whole) // 2)
    for stop in (end - 2, end - 1, end):
        assert [batch for batch, *_ in go(*whole[stop][1:])] == batches[stop + 1 :]


@given(passes=st.integers(0, 2), stop=st.integers(1, 9), ahead=st.integers(0, 9))
def test_a_sampler_resumes_by_itself(passes, stop, ahead):
    first, second = (BucketSampler(LENGTHS, 200) for _ in range(2))
    first.set_epoch(4)
    for _ in range(passes):
        next(iter(first))
    running = iter(first)
    for _ in range(stop):
        next(running)
    state = json.loads(json.dumps(first.state_dict()))
    rest = [batch for _, batch in zip(range(ahead), running, strict=False)]
    assert first.state_dict(batches_done=stop) == state
    second.load_state_dict(state)
    second.set_epoch(4)
    assert list(second) == rest + list(running) and list(second) == list(first)


def test_frame_batches_resume(data):
    first, second = (data.frame_batches(500, buffer_frames=2000) for _ in range(2))
    whole = [(batch.features, first.state_dict()) for batch in first]
    for stop in (0, 3, 6, len(whole) - 1):
        second.load_state_dict(whole[stop][1])
        for batch, (wanted, _) in zip(second, whole[stop + 1 :], strict=True):
            assert np.array_equal(batch.features, wanted)


def test_a_state_of_another_sampler_is_refused():
    state = BucketSampler(LENGTHS, 200).state_dict()
    for other, message in [
        (BucketSampler(LENGTHS, 200, rank=0, world_size=2), "world_size=1, not 2"),
        (BucketSampler(LENGTHS, 200, seed=1), "seed=0, not 1"),
        (BucketSampler(LENGTHS, 300), "batch sizes"),
        (BucketSampler(LENGTHS[::-1], 200), "other utterances"),
    ]:
        with pytest.raises(asrbatch.UsageError, match=message):
            other.load_state_dict(state)
