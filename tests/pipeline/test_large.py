"""What only a large corpus meets, with the limits lowered: spilling, and stamping on workers."""

import shutil
import threading

import pytest
import soundfile

import asrbatch
from asrbatch.corpus import batching, spill
from asrbatch.execution.local import LocalWorkers
from asrbatch.pipeline import early_stamps, run, stamps, utterances
from tests.servers import wait_until


def test_a_large_corpus_gives_and_keeps_what_a_small_one_does(corpus, tmp_path, monkeypatch):
    options = {"speed": "0.9,1", "tokenizer": None, "quiet": True}
    small = asrbatch.run(corpus, tmp_path / "small", **options)
    monkeypatch.setattr(spill, "LARGE_BYTES", 50)
    monkeypatch.setattr(spill, "FEW_ROWS", 0)
    monkeypatch.setattr(batching, "BATCH_ROWS", 5)
    monkeypatch.setattr(utterances, "_NEARBY_ROWS", 2)
    large = asrbatch.run(corpus, tmp_path / "large", **options)
    assert large.utterances.drop_columns("part") == small.utterances.drop_columns("part")

    monkeypatch.setattr(stamps, "FILES_WORTH_WORKERS", 1)
    monkeypatch.setattr(stamps, "_FILES_PER_TASK", 7)
    again = asrbatch.run(corpus, tmp_path / "large", **options)
    assert again.generation.name == large.generation.name

    gone = large.utterances["audio"][0].as_py()
    (corpus / gone).unlink()
    fewer = asrbatch.run(corpus, tmp_path / "large", **options).utterances
    assert fewer.drop_columns("distance").to_pylist() == [
        row for row in large.utterances.drop_columns("distance").to_pylist() if row["audio"] != gone
    ]


@pytest.fixture
def stamping_early(monkeypatch):
    """Gives the number of files in each call that stamps some."""
    counts = []

    def count(source, locations, *more):
        counts.append(len(locations))
        return stamps.stamp_files(source, locations, *more)

    monkeypatch.setattr(early_stamps, "stamp_files", count)
    monkeypatch.setattr(stamps, "_FILES_PER_TASK", 1)
    for module in (run, stamps):
        monkeypatch.setattr(module, "FILES_WORTH_WORKERS", 1)
    return counts


def test_an_update_stamps_stored_files_early_and_the_new_ones_later(
    corpus, tmp_path, stamping_early
):
    options = {"tokenizer": None, "quiet": True}
    before = asrbatch.run(corpus, tmp_path / "out", **options).utterances
    gone, edited, copied = (corpus / path for path in before["audio"][:3].to_pylist())
    gone.unlink()
    samples, rate = soundfile.read(edited, dtype="int16")
    soundfile.write(edited, samples[::-1], rate)
    shutil.copy(copied, copied.with_stem("new"))

    updated = asrbatch.run(corpus, tmp_path / "out", **options)
    assert stamping_early == [len(before), 1]
    fresh = asrbatch.run(corpus, tmp_path / "fresh", **options)
    assert list(updated) == list(fresh)
    assert all((updated[id] == fresh[id]).all() for id in fresh)


def test_an_earlier_corpus_is_not_touched(corpus, tmp_path, stamping_early):
    listed = len(asrbatch.run(corpus, tmp_path / "out", tokenizer=None, quiet=True))
    moved = shutil.copytree(corpus, tmp_path / "moved")
    asrbatch.run(moved, tmp_path / "out", tokenizer=None, quiet=True)
    assert stamping_early == [listed]


def test_a_refused_corpus_ends_the_early_stamping(corpus, tmp_path, stamping_early, monkeypatch):
    def refuse(*_):
        wait_until(lambda: stamping_early, "the stamping")
        raise asrbatch.AsrbatchError("refused")

    asrbatch.run(corpus, tmp_path / "out", tokenizer=None, quiet=True)
    threads = set(threading.enumerate())
    monkeypatch.setattr(run, "read_job_corpus", refuse)
    with pytest.raises(asrbatch.AsrbatchError, match="refused"):
        asrbatch.run(corpus, tmp_path / "out", tokenizer=None, quiet=True)
    wait_until(lambda: set(threading.enumerate()) <= threads, "its threads to end")


def test_a_task_that_comes_after_closing_starts_no_thread():
    threads, workers = set(threading.enumerate()), LocalWorkers(2, None)
    workers.close()
    with pytest.raises(InterruptedError):
        list(workers.attempt(abs, [1, 2]))
    assert set(threading.enumerate()) <= threads
