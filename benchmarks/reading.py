"""Random reads, full scans and batches, beside kaldiio, Lhotse and zarr-python; and opening."""

import os
import sys
from collections import deque
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
from google_crc32c import value as crc32c

import asrbatch
from asrbatch.store import index, layout
from asrbatch.store.commit import commit_generation
from asrbatch.store.lease import Lease
from benchmarks import inputs
from benchmarks.harness import Bench, Row, best_of, time_command

READS = 2000


def in_turns(*actions: Callable[[], object], rounds: int = 5) -> list[float]:
    """Each action's best time. They take turns, so that a busy moment slows them alike."""
    times = [[best_of(action, 1) for action in actions] for _ in range(rounds)]
    return np.min(times, axis=0).tolist()


def _reads(bench: Bench, data, label: str) -> Iterator[Row]:
    import kaldiio
    from lhotse import Features
    from lhotse.features.io import default_features_storage_backend

    folder, cuts = bench.scratch("peers"), {}
    folder.mkdir()
    with (
        kaldiio.WriteHelper(f"ark,scp:{folder}/feats.ark,{folder}/feats.scp") as ark,
        default_features_storage_backend()(folder / "lhotse") as writer,
    ):
        for id, features in data.items():
            ark(id, features)
            frames, dim = features.shape
            place = writer.name, writer.storage_path, writer.write(id, features)
            cuts[id] = Features("mfcc", frames, dim, 0.01, 16000, 0, frames / 100, *place)
    table = kaldiio.load_scp(f"{folder}/feats.scp")
    ids = np.random.default_rng(0).choice(list(data), READS).tolist()
    assert np.array_equal(data[ids[0]], table[ids[0]])

    def each(read: Callable[[str], object]) -> Callable[[], None]:
        def action() -> None:
            for id in ids:
                read(id)

        return action

    scp = (line.split() for line in (folder / "feats.scp").read_text().splitlines())
    places = {id: (data[id].nbytes, int(place.rpartition(":")[2])) for id, place in scp}

    def floor(id: str) -> None:
        """The least that any checked read does: the system's copy, and a checksum."""
        crc32c(os.pread(archive.fileno(), *places[id]))

    with open(folder / "feats.ark", "rb") as archive:
        readers = data.__getitem__, table.__getitem__, lambda id: cuts[id].load(), floor
        times = in_turns(*map(each, readers))
        scans = in_turns(
            lambda: deque(data.items(), 0),
            lambda: deque(kaldiio.load_scp_sequential(f"{folder}/feats.scp"), 0),
            lambda: deque(map(floor, places), 0),
        )
    ours, kaldi, lhotse, least = (1e6 * seconds / READS for seconds in times)
    name = f"A random utterance, {label}"
    yield Row(name, ours, kaldi, "kaldiio", "µs", f"pread and a checksum alone: {least:.0f} µs")
    yield Row(name, ours, lhotse, f"Lhotse ({writer.name})", "µs")
    note = f"pread and a checksum alone: {scans[2]:.3f} s"
    yield Row(f"Every utterance in turn, {label}", *scans[:2], "kaldiio", note=note)


def _scan(data, view, array: str, label: str) -> Row:
    import dask.array as da

    spec, parts = data.generation.arrays[array], f"{data.generation.out}/{layout.PARTS}"

    def from_zarr():
        # A task for each shard. By default it makes one for each small chunk, and is far slower.
        chunks = spec.shard_rows, spec.dim
        arrays = [
            da.from_zarr(f"{parts}/{p}/{array}", chunks=chunks) for p in data.generation.parts
        ]
        return da.concatenate(arrays).max().compute()

    found = []
    ours, theirs = in_turns(
        lambda: found.append(view.to_dask().max().compute()),
        lambda: found.append(from_zarr()),
        rounds=2,
    )
    assert len(set(found)) == 1
    return Row(f"A full scan with Dask, {label}", ours, theirs, "from_zarr")


def _epochs(data, label: str) -> Iterator[Row]:
    from torch.utils.data import DataLoader

    examples = data.examples()
    loader = DataLoader(examples, batch_sampler=examples.sampler(), num_workers=0)
    seconds = best_of(lambda: sum(1 for _ in loader))
    yield Row(f"An epoch of padded batches with token ids, {label}", seconds, note="one process")
    seconds = best_of(lambda: sum(1 for _ in data.normalized.frame_batches(256)), 1)
    yield Row(f"An epoch of shuffled, normalised frames, {label}", seconds, note="256 a batch")


def with_long_index(data, count: int) -> None:
    """Give an OUT a generation of `count` utterances, which share the frames of its real ones."""
    random, words, old = np.random.default_rng(0), inputs.words(), data.generation
    table = data.utterances.take(np.arange(count) % len(data))
    ids = [f"{n // 120:05d}-{n // 40:06d}-{n % 40:04d}" for n in range(count)]
    texts = [" ".join(words[n : n + 12]) for n in random.integers(len(words), size=count)]
    columns = {"id": ids, "speaker": [id[:5] for id in ids], "text": texts, "raw_text": texts}
    columns["audio"] = [f"/corpus/{id[:5]}/{id}.wav" for id in ids]
    table = pa.table({name: columns.get(name) or table[name] for name in table.column_names})
    contents = {name: old.read(name) for name in old.checksums}
    contents[layout.INDEX] = index.encode_index(
        [table.cast(index.decode_index(contents[layout.INDEX]).schema)]
    )
    facts = old.manifest | {"summary": old.summary | {"written": count, "listed": count}}
    with Lease(old.out) as lease:
        commit_generation(lease, old.recipe, contents, facts, old)


def _opening(out: Path, count: int) -> Iterator[Row]:
    opening = f"import asrbatch; data = asrbatch.open({str(out)!r}); assert len(data) == {count}"
    for name, code in {
        "Open": opening,
        "Open, and read one of": f"{opening}; data['00000-000000-0000']",
    }.items():
        timing = min(time_command([sys.executable, "-c", code]) for _ in range(3))
        note = "a new process, imports included; the index is generated"
        yield Row(f"{name} {count:,} utterances", timing.seconds, note=note)


def measure(bench: Bench) -> Iterator[Row]:
    long, short = inputs.corpus(bench, 20), inputs.corpus(bench, 2, seconds=1.5)
    hours = f"{20 * bench.scale:g} h"
    data = asrbatch.run(long, bench.scratch(), quiet=True)
    yield from _reads(bench, data, f"12 s of MFCC-13, from {hours}")
    yield _scan(data, data, "features", f"{hours} of MFCC-13")
    yield _scan(data, data.spliced, "spliced", f"{hours} spliced to 143")
    yield from _epochs(data, hours)

    data = asrbatch.run(long, bench.scratch(), preset="wenet", tokenizer="none", quiet=True)
    yield from _reads(bench, data, f"12 s of fbank-80, from {hours}")
    yield _scan(data, data, "features", f"{hours} of fbank-80")

    data = asrbatch.run(short, out := bench.scratch(), quiet=True)
    yield from _reads(bench, data, "1.5 s of MFCC-13")
    count = round(1_000_000 * bench.scale)
    with_long_index(data, count)
    yield from _opening(out, count)
