"""Every wait is named, and ends, under a shortened limit."""

import os
import signal
import threading
import time
from functools import partial

import pytest

import asrbatch
from asrbatch import files
from asrbatch.calls import one_call
from asrbatch.errors import AsrbatchError, StorageError
from asrbatch.execution import WorkerDied, WorkerOptions, start_workers
from asrbatch.files import text
from asrbatch.files.waits import naming_waits
from asrbatch.store import liveness
from asrbatch.store.lease import Lease
from asrbatch.store.summary import describe_out
from tests.pipeline.common import kaldi_dir, run
from tests.servers import dask_cluster, kill_tree, wait_until
from tests.storage.stand_ins import Handler, StandIn
from tests.support import DEMO_CORPUS

STALL_S = 0.25
CLIP = next(DEMO_CORPUS.rglob("*.flac"))


@pytest.fixture
def told(monkeypatch):
    """Shortens the limits, and collects the waits that are named."""
    monkeypatch.setenv("ASRBATCH_STALL_SECONDS", str(STALL_S))
    with naming_waits((lines := []).append):
        yield lines


@pytest.mark.parametrize("action", [files.read, files.names, lambda url: files.write(url, b"x")])
def test_an_s3_endpoint_that_never_answers(start_store, s3_client, told, action):
    server = start_store("s3")
    with one_call(server.options, []):
        files.write("s3://speech/y", b"")  # or setting the client up would use the time for retries
    server.requests.clear()
    told.clear()
    server.refuse = lambda _: server.closing.wait() and None
    with one_call(server.options, []), pytest.raises(StorageError, match="x: timed out"):
        action("s3://speech/x")
    assert 2 <= len(server.requests) <= 4 and told[0].endswith("for s3://speech/x")


class SlowBody(Handler):
    def answer(self):
        self.reply(200, b"0", {"Content-Length": 20})
        for _ in range(19 * (self.command == "GET")):
            self.server.closing.wait(None if "stalled" in self.path else STALL_S / 10)
            self.wfile.write(b"0")


def test_a_stalled_body_ends_and_a_slow_one_arrives(told):
    with StandIn(SlowBody) as server:
        with pytest.raises(StorageError, match="stalled: timed out"):
            files.read(f"{server.endpoint}/stalled?sig=hunter2")
        assert told[0].endswith("/stalled")
        with pytest.raises(StorageError, match="stalled.csv: timed out"):
            list(text.read_chunks(f"{server.endpoint}/stalled.csv", "utf-8"))
        assert files.read(f"{server.endpoint}/slow") == b"0" * 20


def test_a_hung_command_is_tried_again_and_then_skipped(tmp_path, told):
    entries = {
        "hung": "sleep 600 |",
        "half": f"head -c 999 {CLIP}; sleep 600 |",
        "once": f"mkdir {tmp_path}/tried 2>/dev/null && sleep 600; cat {CLIP} |",
        "busy": f"timeout {6 * STALL_S} sh -c 'while :; do :; done'; cat {CLIP} |",
    }
    data = run(
        kaldi_dir(tmp_path / "data", entries), tmp_path / "out", allow_commands=True, max_skipped=2
    )
    assert list(data) == ["busy", "once"]
    assert set(data.skipped.values()) == {"command failed: it hung, with no output for 1 s"}
    assert any("for the command sleep (process" in line for line in told)


def test_a_frozen_worker_is_replaced_and_a_slow_one_is_not(told):
    def hold_the_gil(seconds):
        start = time.process_time()
        sum(range(10**6))
        return sum(range(int(10**6 * seconds / (time.process_time() - start)))) and "done"

    with start_workers(WorkerOptions(workers=1)) as workers:

        def outcome(function, item):
            return next(workers.attempt(function, [item]))[1]

        assert "froze (no progress for 1 s)" in str(outcome(signal.raise_signal, signal.SIGSTOP))
        assert any("for worker process" in line for line in told)
        assert outcome(time.sleep, 6 * STALL_S) is None
        assert outcome(hold_the_gil, 5 * STALL_S) == "done"
        assert isinstance(outcome(time.sleep, 600), WorkerDied)
        os.kill(workers.call(os.getpid), signal.SIGSTOP)  # before a task that fills its socket
        assert workers.call(partial(len, bytes(1 << 22))) == 1 << 22


def test_info_names_what_a_run_waits_for(tmp_path, told):
    run(CLIP, tmp_path)
    with Lease(str(tmp_path)) as lease:
        lease.progress = {"stage": "planning"}
        waiting = lambda: "s for /mnt/dead" in describe_out(str(tmp_path))  # noqa: E731
        assert files.retrying("/mnt/dead", partial(wait_until, waiting, "info"))


def test_a_job_whose_scheduler_died_does_not_stay_queued(tmp_path, monkeypatch):
    monkeypatch.setattr(liveness, "_ASK_AGAIN_S", 0.1)
    with dask_cluster(tmp_path / "dask", workers=0) as cluster:
        job = asrbatch.submit(CLIP, tmp_path / "out", scheduler=cluster.address)
        assert job.status == "queued"
        kill_tree(cluster.scheduler)
        with pytest.raises(AsrbatchError, match=r"\(died\): its scheduler .* is gone"):
            job.result(timeout=30)
    assert asrbatch.attach(tmp_path / "out").status == "died"


def test_a_job_fails_once_dask_has_paused_every_worker(tmp_path):
    with dask_cluster(tmp_path / "dask", workers=0) as cluster:
        cluster.add_worker("--no-nanny", "--memory-limit=10MB")
        wait_until(lambda: "Pausing" in (tmp_path / "dask" / "worker-0.log").read_text(), "a pause")
        with pytest.raises(AsrbatchError, match="paused every worker .* lack of memory"):
            run(CLIP, tmp_path / "out", scheduler=cluster.address, worker_timeout=1)


def test_a_submitted_jobs_memory_does_not_pause_its_worker(tmp_path):
    held = []

    def large_plan(transcript):
        held.append(held or b"x" * (400 << 20))
        return transcript

    with dask_cluster(tmp_path / "dask", workers=0) as cluster:
        cluster.add_worker("--no-nanny", "--memory-limit=450MB")
        given = {"scheduler": cluster.address, "text_rule": large_plan}
        job = asrbatch.submit(DEMO_CORPUS / "en1", tmp_path / "out", **given)
        assert len(job.result(timeout=200)) == 7
    assert "Pausing" not in (tmp_path / "dask" / "worker-0.log").read_text()


@pytest.mark.parametrize(
    ("error", "lack"),
    [(MemoryError(), "memory"), (RuntimeError("can't start new thread"), "threads")],
)
def test_running_out_says_so_in_one_line(tmp_path, monkeypatch, error, lack):
    def fail(*_):
        raise error

    monkeypatch.setattr(threading.Thread, "start", fail)
    with pytest.raises(AsrbatchError, match=f"^out of {lack}.*again$"):
        asrbatch.run(CLIP, tmp_path)
