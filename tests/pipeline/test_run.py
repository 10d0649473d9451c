"""The main job: what it stores, on any number of workers."""

import os
import subprocess
import sys

import numpy as np
import pytest
import soundfile
import zarr

import asrbatch
from asrbatch.features.deltas import add_deltas
from asrbatch.features.splice import splice
from asrbatch.pipeline import frame_buffer
from asrbatch.store.reader import ArrayReader
from tests.pipeline.common import assert_same_data, kaldi_dir, noise, run, workers_of
from tests.support import DEMO_CORPUS


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    return run(DEMO_CORPUS, tmp_path_factory.mktemp("demo") / "out")


def test_views_hold_the_front_end_its_splice_and_its_normalisation(demo):
    paths = sorted(DEMO_CORPUS.rglob("*.flac"))
    assert list(demo) == [path.stem for path in paths]
    for path in paths:
        expected = asrbatch.Mfcc().compute(soundfile.read(path, dtype="int16")[0], key=path.stem)
        assert np.array_equal(demo[path.stem], expected)
        rows = np.clip(np.arange(len(expected))[:, None] + np.arange(-5, 6), 0, len(expected) - 1)
        assert np.array_equal(demo.spliced[path.stem], expected[rows].reshape(-1, 143))
    spliced = np.concatenate(list(demo.spliced.values())).astype(np.float64)
    sums = [[*spliced.sum(0), len(spliced)], [*(spliced**2).sum(0), 0]]
    np.testing.assert_allclose(demo.cmvn, sums, rtol=1e-12)
    normalized = np.concatenate(list(demo.normalized.values())).astype(np.float64)
    np.testing.assert_allclose(normalized.mean(0), 0, atol=1e-5)
    np.testing.assert_allclose(normalized.std(0), 1, atol=1e-5)


@pytest.mark.parametrize("workers", [1, 2, 5])
def test_any_number_of_worker_processes_gives_the_same_bits(demo, tmp_path, workers):
    data = run(DEMO_CORPUS, tmp_path / "out", workers=workers)
    assert_same_data(data, demo)
    processes = {int(worker.rpartition(":")[2]) for worker in workers_of(data)}
    assert len(processes) >= min(workers, 2)
    assert os.getpid() not in processes


def test_the_order_of_the_input_changes_nothing(demo, tmp_path):
    paths = sorted(DEMO_CORPUS.rglob("*.flac"), reverse=True)
    data = run(kaldi_dir(tmp_path / "data", {path.stem: path for path in paths}), tmp_path / "out")
    assert list(data) == list(demo)
    assert all(np.array_equal(data[id], demo[id]) for id in demo)
    assert data.tokenizer is None
    assert not (tmp_path / "out" / "tokenizer").exists()


def test_plain_zarr_reads_a_part(demo):
    root = zarr.open(f"{demo.generation.out}/features.zarr", mode="r")
    assert root.attrs["asrbatch"]["format"] == 2
    for row in demo.utterances.to_pylist():
        part = root["parts"][row["part"]]
        for name, view, start in (
            ("features", demo, "offset"),
            ("spliced", demo.spliced, "spliced_offset"),
        ):
            assert np.array_equal(
                part[name][row[start] : row[start] + row["frames"]], view[row["id"]]
            )


def test_a_script_needs_no_main_guard(tmp_path):
    script = tmp_path / "prepare.py"
    script.write_text(
        f"import asrbatch\nprint(len(asrbatch.run({str(DEMO_CORPUS)!r}, 'out', workers=2)))"
    )
    done = subprocess.run([sys.executable, script], cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout == "28\n", done.stderr


@pytest.mark.parametrize("subsample", [1, 7])
def test_a_long_recording_is_the_same_in_blocks_as_whole(tmp_path, monkeypatch, subsample):
    monkeypatch.setattr(frame_buffer, "_MEMORY_BYTES", 100_000)
    monkeypatch.setattr("asrbatch.features.chain._BLOCK_SPLICED_ROWS", 500)
    samples = noise(tmp_path / "corpus" / "long.wav", 200)
    options = {"delta_order": 2, "splice": (7, 2), "subsample": subsample, "subtract_mean": True}
    data = run(tmp_path / "corpus", tmp_path / "out", **options)
    expected = add_deltas(asrbatch.Mfcc(subtract_mean=True).compute(samples, key="long"), 2, 2)
    assert np.array_equal(data["long"], expected)
    assert np.array_equal(data.spliced["long"], splice(expected, range(-7, 3))[::subsample])
    assert asrbatch.verify(tmp_path / "out") == []


@pytest.mark.parametrize(
    "options",
    [
        {"splice": (5, 5)},
        {"splice": (0, 0)},
        {"splice": (0, 0), "subsample": 2},
        {"splice": (7, 2), "subsample": 3, "delta_order": 2, "subtract_mean": True},
    ],
)
def test_short_clips_take_nothing_from_their_neighbours(tmp_path, options):
    lengths = np.random.default_rng(0).choice([0.01, 0.025, 0.04, 0.1, 0.7, 2, 9, 19, 21], 80)
    clips = {f"u{n:02}": noise(tmp_path / f"in/u{n:02}.wav", x, n) for n, x in enumerate(lengths)}
    data = run(tmp_path / "in", tmp_path / "out", max_duration=20, max_skipped="50%", **options)
    assert list(data) == [id for id, x in zip(clips, lengths, strict=True) if 0.01 < x < 20]
    left, right = options["splice"]
    for id in data:
        front_end = asrbatch.Mfcc(subtract_mean="subtract_mean" in options)
        expected = front_end.compute(clips[id], key=id)
        expected = add_deltas(expected, 2, 2) if "delta_order" in options else expected
        assert np.array_equal(data[id], expected)
        spliced = splice(expected, range(-left, right + 1))[:: options.get("subsample")]
        assert np.array_equal(data.spliced[id], spliced)
    sums = data.generation.arrays["sums"]
    for row in data.utterances.to_pylist():
        own = data[row["id"]].astype(np.float64)
        stored = ArrayReader(data.generation.out, sums).read(row["part"], row["sums_row"], 1)
        expected = [*own.sum(0), len(own), *(own**2).sum(0), 0]
        np.testing.assert_allclose(stored[0], expected, rtol=1e-12, atol=1e-9)
    assert asrbatch.verify(tmp_path / "out") == []


def test_no_splice_stores_one_array(tmp_path):
    data = run(DEMO_CORPUS, tmp_path / "out", splice=0)
    assert np.array_equal(data.spliced["en1-1-0000"], data["en1-1-0000"])
    assert data.cmvn.shape == (2, 14)
    assert not list((tmp_path / "out").rglob("spliced"))


def test_speed_copies_have_kaldis_names_and_their_text_counts_once(demo, tmp_path):
    data = run(DEMO_CORPUS, tmp_path / "out", speed="0.9,1.0,1.1")
    assert len(data) == 3 * len(demo)
    rows = {row["id"]: row for row in data.utterances.to_pylist()}
    slow, plain = rows["sp0.9-en1-1-0000"], rows["en1-1-0000"]
    assert (slow["speaker"], slow["text"]) == ("sp0.9-" + plain["speaker"], plain["text"])
    assert slow["seconds"] == pytest.approx(plain["seconds"] / 0.9, abs=1e-4)
    assert np.array_equal(data["en1-1-0000"], demo["en1-1-0000"])
    assert data.generation.tokenizer_files() == demo.generation.tokenizer_files()


def test_like_takes_the_front_end_transform_tokenizer_and_text_rule_only(tmp_path):
    options = {"features": asrbatch.Fbank(num_mel_bins=30), "splice": 1, "text_rule": "lower"}
    train = run(DEMO_CORPUS / "en1", tmp_path / "train", speed=(1, 1.1), min_duration=1, **options)
    dev = run([DEMO_CORPUS / "en2", DEMO_CORPUS / "ko1"], tmp_path / "dev", like=tmp_path / "train")
    assert dev.recipe.front_end == train.recipe.front_end
    assert (dev.recipe.speed, dev.recipe.min_duration) == ((1,), 0)
    for name in ("final.feature_transform", "tokenizer/tokenizer.json"):
        assert (tmp_path / "dev" / name).read_bytes() == (tmp_path / "train" / name).read_bytes()
    assert np.array_equal(dev.normalized["en2-1-0000"], train.transform.forward(dev["en2-1-0000"]))
    assert dev.utterances["text"][0].as_py().islower()
    assert train.tokenizer.info["unknown_rate"] == 0 < dev.tokenizer.info["unknown_rate"]
    with pytest.raises(asrbatch.UsageError, match="--splice=5,5"):
        run(DEMO_CORPUS / "en2", tmp_path / "other", like=tmp_path / "train", splice=5)
    with pytest.raises(asrbatch.UsageError, match="no --like"):
        run(DEMO_CORPUS / "en2", tmp_path / "dev", **options)


def test_every_listed_utterance_is_written_skipped_or_filtered(tmp_path):
    corpus = tmp_path / "corpus"
    for name, seconds in {"kept": 1, "long": 3, "short": 0.2}.items():
        noise(corpus / f"{name}.wav", seconds)
    (corpus / "=1+1.wav").write_text("not audio")
    with pytest.warns(asrbatch.SkippedWarning, match="1 of 4"):
        data = run(corpus, tmp_path / "out", min_duration=0.5, max_duration=2)
    assert [data.summary[n] for n in ("listed", "written", "skipped", "filtered")] == [4, 1, 1, 2]
    assert (list(data), list(data.skipped)) == (["kept"], ["=1+1"])
    assert data.cmvn[0, -1] == 98
    header, row = (tmp_path / "out" / "skipped.tsv").read_text().splitlines()
    assert header == "id\tcause"
    assert row.startswith("'=1+1\t")
    wider = run(corpus, tmp_path / "out", min_duration=0.5, max_duration=None, max_skipped="25%")
    assert list(wider) == ["kept", "long"]


def test_a_tokenizer_failure_never_costs_the_features(tmp_path):
    with pytest.raises(asrbatch.AsrbatchError, match="features are kept"):
        run(DEMO_CORPUS, tmp_path / "out", vocab_size=5)
    first = asrbatch.open(tmp_path / "out")
    assert (len(first), first.tokenizer) == (28, None)
    second = run(DEMO_CORPUS, tmp_path / "out", vocab_size=200)
    assert (second.generation.parts, len(second.tokenizer)) == (first.generation.parts, 200)
    with pytest.raises(asrbatch.AsrbatchError, match="features are kept"):
        run(DEMO_CORPUS, tmp_path / "out", vocab_size=5)
    assert len(asrbatch.open(tmp_path / "out").tokenizer) == 200


def test_a_dry_run_estimates_and_writes_nothing(demo, tmp_path):
    estimate = asrbatch.run(DEMO_CORPUS, tmp_path / "out", dry_run=True)
    assert not (tmp_path / "out").exists()
    assert estimate.to_compute == 28
    assert estimate.hours * 3600 == pytest.approx(demo.summary["seconds"], rel=0.01)
    stored = sum(len(demo[id]) for id in demo) * 13 * 4 * 2
    assert estimate.bytes == pytest.approx(stored, rel=0.2)
    assert asrbatch.run(DEMO_CORPUS, demo.generation.out, dry_run=True).to_compute == 0
