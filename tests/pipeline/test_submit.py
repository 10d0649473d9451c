"""Jobs in the background, on a real scheduler, and from real Jupyter kernels."""

import asyncio
import os
import signal
import time
from contextlib import contextmanager

import pytest
from jupyter_client.manager import start_new_kernel

import asrbatch
from asrbatch.store import lease
from tests.pipeline.common import assert_same_data, gated_corpus, kaldi_dir, run, wait_for
from tests.servers import dask_cluster
from tests.support import DEMO_CORPUS


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with dask_cluster(tmp_path_factory.mktemp("cluster"), workers=2) as started:
        yield started


@pytest.fixture(params=["background", "scheduler"])
def where(request):
    if request.param == "background":
        return {}
    return {"scheduler": request.getfixturevalue("cluster").address}


def test_a_job_is_watched_cancelled_and_resumed(tmp_path, where):
    corpus, reached, gate = gated_corpus(tmp_path)
    out = tmp_path / "<b>out"
    job = asrbatch.submit(corpus, out, allow_commands=True, **where)
    with pytest.raises(asrbatch.AsrbatchError, match="busy"):
        asrbatch.submit(corpus, out, allow_commands=True, **where)
    wait_for(lambda: reached.exists() and job.progress.get("stage") == "computing")
    assert (job.status, job.progress["total"]) == ("running", 28)
    assert "&lt;b&gt;out" in job._repr_html_()
    with pytest.raises(TimeoutError):
        job.result(timeout=0.1)
    assert asrbatch.attach(out).cancel()
    with pytest.raises(asrbatch.AsrbatchError, match="cancelled"):
        job.result()

    gate.touch()
    again = asrbatch.submit(corpus, out, allow_commands=True, **where)
    assert_same_data(again.result(), run(corpus, tmp_path / "clean", allow_commands=True))
    assert (job.status, again.status, again.cancel()) == ("cancelled", "finished", False)


def test_a_failure_reaches_the_result_and_relative_paths_are_the_callers(
    tmp_path, monkeypatch, where
):
    monkeypatch.chdir(DEMO_CORPUS)
    failing = asrbatch.submit("absent", tmp_path / "out", **where)
    with pytest.raises(asrbatch.AsrbatchError, match="absent does not exist"):
        failing.result()
    assert failing.status == "failed"

    async def in_an_event_loop():
        job = asrbatch.submit("en1", tmp_path / "out", **where)
        os.chdir(tmp_path)
        return await job

    assert len(asyncio.run(in_an_event_loop())) == 7


def test_a_later_job_does_not_change_an_earlier_ones_fate(tmp_path):
    failing = asrbatch.submit(tmp_path / "absent", tmp_path / "out")
    wait_for(asrbatch.attach(tmp_path / "out").done)
    run(DEMO_CORPUS, tmp_path / "out")
    with pytest.raises(asrbatch.AsrbatchError, match="absent does not exist"):
        failing.result()


def test_a_job_that_waited_for_a_worker_does_not_undo_a_later_one(tmp_path, monkeypatch):
    with dask_cluster(tmp_path / "dask", workers=0) as empty:
        waiting = asrbatch.submit(DEMO_CORPUS / "en1", tmp_path / "out", scheduler=empty.address)
        with monkeypatch.context() as a_minute_later:
            a_minute_later.setattr(lease, "LAPSE_S", 0)
            run(DEMO_CORPUS, tmp_path / "out")
        empty.add_worker("--no-nanny")
        wait_for(lambda: "a later job" in (tmp_path / "dask" / "worker-0.log").read_text())
    assert waiting.status == "died" and len(asrbatch.open(tmp_path / "out")) == 28


def test_a_submitted_job_outlives_a_file_that_crashes_workers(tmp_path, cluster):
    entries = {path.stem: path for path in sorted(DEMO_CORPUS.rglob("*.flac"))[:1]}
    corpus = kaldi_dir(tmp_path / "data", entries | {"poison": "kill -KILL $PPID |"})
    options = {"allow_commands": True, "max_skipped": 1, "scheduler": cluster.address}
    data = asrbatch.submit(corpus, tmp_path / "out", **options).result()
    assert (list(data), list(data.skipped)) == (list(entries), ["poison"])


@contextmanager
def kernel():
    """Gives (manager, execute); `execute` returns the messages that the notebook would get."""
    manager, client = start_new_kernel(startup_timeout=120)

    def execute(code):
        messages = []
        reply = client.execute_interactive(code, output_hook=messages.append, timeout=200)
        assert reply["content"]["status"] == "ok", reply["content"]
        return messages

    try:
        yield manager, execute
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)


def shown(messages, kind):
    return [m["content"]["data"]["text/html"] for m in messages if m["msg_type"] == kind]


def test_the_job_outlives_its_kernel_and_another_kernel_reads_it(tmp_path, cluster):
    corpus, _, gate = gated_corpus(tmp_path)
    out = str(tmp_path / "out")
    with kernel() as (manager, execute):
        messages = execute(
            "import asrbatch, distributed\n"
            f"client = distributed.Client({cluster.address!r})\n"
            f"asrbatch.submit({str(corpus)!r}, {out!r}, client=client, allow_commands=True)"
        )
        (view,) = shown(messages, "display_data")
        assert "<progress" in view
        os.kill(manager.provisioner.pid, signal.SIGKILL)
    time.sleep(1)  # for the scheduler to notice
    with kernel() as (_, execute):
        messages = execute(
            "import asrbatch, pathlib, time\n"
            f"job = asrbatch.attach({out!r})\n"
            "assert not job.done()\n"
            "display(job)\n"
            f"pathlib.Path({str(gate)!r}).touch()\n"
            "data = await job\n"
            "assert data.normalized['zz'].shape[1] == 143 and len(data) == 28\n"
            "time.sleep(2)"
        )
        assert "28 written" in shown(messages, "update_display_data")[-1]
    assert_same_data(asrbatch.open(out), run(corpus, tmp_path / "clean", allow_commands=True))
