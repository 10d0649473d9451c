"""An epoch of padded, masked batches with token ids, beside Lhotse's on lilcom features."""

import warnings
from collections.abc import Iterator
from functools import partial

import asrbatch
from benchmarks import inputs
from benchmarks.harness import Bench, Row
from benchmarks.reading import in_turns

HOURS = 10
MAX_FRAMES = 20_000
NOTE = "best of 3 epochs; only ours has token ids, which it keeps from the first"


def _lhotse_cuts(bench: Bench, data):
    """The same features and transcripts. The cuts are in memory, which is Lhotse's fastest."""
    from lhotse import CutSet, Features, LilcomChunkyWriter, MonoCut, SupervisionSegment

    cuts, texts = [], data.utterances["text"].to_pylist()
    with LilcomChunkyWriter(bench.scratch("lilcom")) as writer:
        for (id, features), text in zip(data.items(), texts, strict=True):
            seconds = len(features) / 100
            place = writer.name, writer.storage_path, writer.write(id, features)
            stored = Features("fbank", *features.shape, 0.01, 16000, 0, seconds, *place, id, 0)
            said = SupervisionSegment(id, id, 0, seconds, text=text)
            cuts.append(MonoCut(id, 0, seconds, 0, [said], stored))
    return CutSet.from_cuts(cuts)


def _lhotse_loader(cuts, workers: int):
    from lhotse.dataset import DynamicBucketingSampler, K2SpeechRecognitionDataset, SpecAugment
    from torch.utils.data import DataLoader

    dataset = K2SpeechRecognitionDataset(input_transforms=[SpecAugment(time_warp_factor=None)])
    with warnings.catch_warnings(action="ignore"):  # that the cuts could be lazy
        sampler = DynamicBucketingSampler(cuts, max_duration=MAX_FRAMES / 100, shuffle=True)
    options = {"num_workers": workers, "persistent_workers": workers > 0}
    return DataLoader(dataset, sampler=sampler, batch_size=None, **options)


def _loader(data, workers: int):
    from torch.utils.data import DataLoader

    examples = data.examples(transform=asrbatch.SpecAugment())
    options = {"num_workers": workers, "persistent_workers": workers > 0}
    return DataLoader(examples, batch_sampler=examples.sampler(MAX_FRAMES), **options)


def _epoch(loader, key, utterances: int) -> None:
    assert sum(len(batch[key]) for batch in loader) == utterances


def measure(bench: Bench) -> Iterator[Row]:
    import torch

    corpus, options = inputs.corpus(bench, HOURS), {"preset": "wenet", "quiet": True}
    plain = asrbatch.run(corpus, bench.scratch("plain"), **options)
    small = asrbatch.run(corpus, bench.scratch("compressed"), compress=True, **options)
    cuts = _lhotse_cuts(bench, plain)
    torch.set_num_threads(1)  # as in a loader's worker, so that each process has one core
    for workers in (0, 2):
        *ours, theirs = in_turns(
            partial(_epoch, _loader(plain, workers), 0, len(plain)),
            partial(_epoch, _loader(small, workers), 0, len(plain)),
            partial(_epoch, _lhotse_loader(cuts, workers), "inputs", len(plain)),
            rounds=3,
        )
        for store, seconds in zip(("plain", "compressed"), ours, strict=True):
            name = f"An epoch of {HOURS * bench.scale:g} h of {store} fbank-80, {workers} workers"
            yield Row(name, seconds, theirs, "Lhotse", note=NOTE)
