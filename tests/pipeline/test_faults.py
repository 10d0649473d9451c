"""Real faults: kills, crashes, a full disk, damaged files. Each ends in a clean run's data."""

import os
import random
import shutil
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import psutil
import pytest

import asrbatch
from asrbatch.pipeline import compute
from asrbatch.store.records import recorded_parts
from tests.pipeline.common import (
    assert_same_data,
    gated_corpus,
    kaldi_dir,
    long_corpus,
    parts,
    run,
    wait_for,
)
from tests.support import DEMO_CORPUS, cli, command_line, need

# The updates here triple the corpus, which outgrows the earlier tokenizer.
RETRAIN = "--retrain-tokenizer"


@contextmanager
def started(*arguments):
    """`asrbatch run` in a process group of its own, which ends with the block."""
    job = subprocess.Popen(
        command_line("run", *arguments), start_new_session=True, stderr=subprocess.PIPE, text=True
    )
    try:
        yield job
    finally:
        with suppress(ProcessLookupError):
            os.killpg(job.pid, signal.SIGKILL)
        job.communicate()


def are_gone(processes):
    with suppress(psutil.NoSuchProcess):
        return all(not p.is_running() or p.status() == "zombie" for p in processes)
    return False


@pytest.fixture(scope="module")
def hour(tmp_path_factory):
    """A corpus, its clean result, and an earlier state of that OUT with a third of the corpus."""
    folder = tmp_path_factory.mktemp("hour")
    corpus = long_corpus(folder / "corpus")
    earlier = run(sorted(corpus.glob("u*.wav"))[:40], folder / "earlier")
    return corpus, run(corpus, folder / "clean"), earlier


def test_sigkill_at_random_moments(hour, tmp_path):
    corpus, clean, earlier = hour
    out, moments, seen = tmp_path / "out", random.Random(20), set()
    for trial in range(int(os.environ.get("ASRBATCH_KILLS", 20))):
        shutil.rmtree(out, ignore_errors=True)
        if updating := trial % 4 > 1:
            shutil.copytree(earlier.generation.out, out, ignore=shutil.ignore_patterns(".leases"))
        overwrite = ["--overwrite"] * (trial % 4 == 3)
        with started(corpus, out, *overwrite, "--workers", 2, RETRAIN) as job:
            # Moments are counted in files, so that they spread over the run on any machine.
            wait_for((out / ".leases").exists)
            due = count_files(out) + moments.randrange(45 if updating else 65)
            wait_for(lambda: job.poll() is not None or count_files(out) >= due)  # noqa: B023
            time.sleep(moments.uniform(0, 0.02))
        done = set(recorded_parts(str(out)))
        try:
            survivor = asrbatch.open(out)
        except asrbatch.AsrbatchError as refusal:
            assert not updating
            assert "asrbatch run" in str(refusal)
            seen.add("some parts" if done else "no parts")
        else:
            assert_same_data(survivor, clean if len(survivor) == len(clean) else earlier)
        if overwrite:
            done -= parts(earlier)
        uncommitted = bool(overwrite) and len(survivor) < len(clean)
        resumed = run(corpus, out, retrain_tokenizer=True, overwrite=uncommitted)
        assert done <= parts(resumed)
        assert_same_data(resumed, clean)
        assert asrbatch.verify(out) == []
    assert seen == {"some parts", "no parts"}


def count_files(folder):
    return sum(len(names) for _, _, names in os.walk(folder))


@pytest.mark.parametrize("victims", ["workers", "their template"])
def test_sigkill_of_a_worker(tmp_path, victims):
    corpus, reached, gate = gated_corpus(tmp_path)
    with started(corpus, tmp_path / "out", "--allow-commands", "--workers", 2) as job:
        wait_for(reached.exists)
        (template,) = psutil.Process(job.pid).children()
        for process in template.children() if victims == "workers" else [template]:
            process.kill()
        gate.touch()
        assert job.wait() == 0
    clean = run(corpus, tmp_path / "clean", allow_commands=True)
    assert_same_data(asrbatch.open(tmp_path / "out"), clean)


def test_a_file_that_crashes_its_worker_is_isolated_and_listed(tmp_path):
    entries = {path.stem: path for path in sorted(DEMO_CORPUS.rglob("*.flac"))[:12]}
    corpus = kaldi_dir(tmp_path / "data", entries | {"en1-1-0003x": "kill -SEGV $PPID |"})
    cli("run", corpus, tmp_path / "out", "--allow-commands", status=3)
    data = asrbatch.open(tmp_path / "out")
    assert list(data) == list(entries)
    assert list(data.skipped) == ["en1-1-0003x"]
    assert "Segmentation fault" in data.skipped["en1-1-0003x"]


@pytest.mark.parametrize("ending", ["ctrl-c", "sigterm", "sigkill"])
def test_a_busy_out_is_refused_and_workers_end_with_their_job(tmp_path, ending):
    corpus, reached, gate = gated_corpus(tmp_path)
    out = tmp_path / "out"
    with started(corpus, out, "--allow-commands", "--workers", 2) as job:
        wait_for(lambda: reached.exists() and recorded_parts(str(out)))
        with pytest.raises(asrbatch.AsrbatchError, match=f"busy: .* process {job.pid}"):
            run(corpus, out, allow_commands=True)
        with pytest.raises(asrbatch.AsrbatchError, match="busy"):
            asrbatch.clean(out)
        wait_for(lambda: "running (computing: " in cli("info", out).stdout)
        descendants = psutil.Process(job.pid).children(recursive=True)
        if ending == "ctrl-c":
            os.killpg(job.pid, signal.SIGINT)
            assert job.wait() == 130
        else:
            job.send_signal(getattr(signal, ending.upper()))
        wait_for(lambda: are_gone(descendants), seconds=20)
        assert "Traceback" not in job.stderr.read()
    with pytest.raises(asrbatch.AsrbatchError, match="unfinished"):
        asrbatch.open(out)
    done = set(recorded_parts(str(out)))
    asrbatch.clean(out)
    gate.touch()
    assert done < parts(run(corpus, out, allow_commands=True))


def test_each_task_run_twice_at_once(hour, tmp_path, monkeypatch):
    corpus, clean, _ = hour
    once = compute.compute_part

    def twice(*arguments):
        with ThreadPoolExecutor(2) as threads:
            return list(threads.map(lambda _: once(*arguments), range(2)))[0]

    monkeypatch.setattr(compute, "compute_part", twice)
    data = run(corpus, tmp_path / "out", workers=2)
    assert len(recorded_parts(str(tmp_path / "out"))) == 2 * len(parts(data))
    assert_same_data(data, clean)
    # A run killed just before its end leaves the next one both copies to choose from.
    (tmp_path / "out" / "current.json").unlink()
    assert_same_data(run(corpus, tmp_path / "out"), clean)
    assert asrbatch.clean(tmp_path / "out").parts == len(parts(data))
    assert asrbatch.verify(tmp_path / "out") == []


@pytest.fixture
def small_disk(tmp_path):
    disk = tmp_path / "disk"
    disk.mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=20m", "tmpfs", disk]
    need(os.geteuid() == 0 and subprocess.run(mount).returncode == 0, "root, to mount a small disk")
    yield disk
    subprocess.run(["umount", "--lazy", disk], check=True)


def test_a_full_disk_fails_the_job_and_shrinks_nothing(hour, small_disk):
    corpus, clean, earlier = hour
    out = shutil.copytree(earlier.generation.out, small_disk / "out")
    assert "No space left on device" in cli("run", corpus, out, RETRAIN, status=1).stderr
    assert_same_data(asrbatch.open(out), earlier)
    subprocess.run(["mount", "-o", "remount,size=100m", small_disk], check=True)
    assert_same_data(run(corpus, out, retrain_tokenizer=True), clean)


def test_clean_makes_room_on_a_disk_that_is_quite_full(hour, small_disk):
    corpus, _, earlier = hour
    out = shutil.copytree(earlier.generation.out, small_disk / "out")
    cli("run", corpus, out, RETRAIN, status=1)
    with pytest.raises(OSError, match="No space left"):
        (small_disk / "filler").write_bytes(bytes(20 << 20))
    cleaned = asrbatch.clean(out)
    assert cleaned.parts and shutil.disk_usage(small_disk).free > 0.9 * cleaned.bytes > 0
    assert_same_data(asrbatch.open(out), earlier)


def test_a_reader_during_an_update_sees_one_state_or_the_other(hour, tmp_path):
    corpus, clean, earlier = hour
    out = shutil.copytree(earlier.generation.out, tmp_path / "out")
    first = asrbatch.open(out)
    with started(corpus, out, RETRAIN) as job:
        while job.poll() is None:
            data = asrbatch.open(out)
            assert_same_data(data, clean if len(data) == len(clean) else earlier)
    assert_same_data(first, earlier)
    assert_same_data(asrbatch.open(out), clean)


def test_a_part_is_on_disk_before_its_record(tmp_path, monkeypatch):
    synced, fsync, replace, vouched = set(), os.fsync, os.replace, []

    def note(descriptor):
        fsync(descriptor)
        synced.add(os.fstat(descriptor).st_ino)

    def check(source, target):
        assert os.stat(source).st_ino in synced
        if "/records/" in target:
            part = tmp_path / "out/features.zarr/parts" / os.path.basename(target).split(".")[0]
            vouched.extend([part.parent, part, *part.rglob("*")])
            assert all(path.stat().st_ino in synced for path in vouched)
        replace(source, target)

    monkeypatch.setattr(os, "fsync", note)
    monkeypatch.setattr(os, "replace", check)
    run(DEMO_CORPUS, tmp_path / "out")
    assert len(vouched) > 10
