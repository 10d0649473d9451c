"""--scheduler and client=, against a real scheduler with real workers."""

import operator
import os
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from unittest import mock

import psutil
import pytest
from distributed import Client, LocalCluster, SchedulerPlugin

import asrbatch
from asrbatch.errors import AsrbatchError, UsageError
from asrbatch.execution import WorkerOptions, connect, remote, start_workers
from asrbatch.execution.reduce import tree_reduce
from tests.cluster.common import background_run, hiding, need_namespaces, write_key
from tests.pipeline.common import assert_same_data, kaldi_dir, run
from tests.servers import LOOPBACK, dask_cluster, free_ports, kill_tree, wait_until
from tests.support import DEMO_CORPUS, command_line

PRIVATE = {"host": LOOPBACK, "dashboard_address": f"{LOOPBACK}:0", "processes": False}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with dask_cluster(tmp_path_factory.mktemp("dask"), workers=0) as started:
        started.add_worker("--no-nanny", "--nthreads", 2)
        yield started


@pytest.fixture(scope="module")
def client(cluster):
    with Client(cluster.address, set_as_default=False) as connected:
        connected.wait_for_workers(1)
        yield connected


@pytest.fixture
def workers(client):
    with start_workers(WorkerOptions(), client) as started:
        yield started


@pytest.fixture
def newcomer(cluster, client):
    """Adds one worker for the length of a test."""
    added = []

    def add(**settings):
        added.append(cluster.add_worker("--no-nanny", "--name", "newcomer", **settings))
        client.wait_for_workers(2)
        return added[-1]

    yield add
    for process in added:
        kill_tree(process)
    wait_until(lambda: len(client.nthreads()) == 1, "the newcomer to leave")


def on_scheduler(client):
    return client.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.tasks))


def has_ended(pid):
    return not psutil.pid_exists(pid)


def test_a_scheduler_file_gives_the_same_data(cluster, client, gated, clean, tmp_path):
    gated.open()
    data = run(gated.path, tmp_path / "out", scheduler=cluster.scheduler_file, allow_commands=True)
    assert_same_data(data, clean)
    assert not list((tmp_path / "out").glob(".check*"))
    assert asrbatch.verify(tmp_path / "out", client=client) == []
    assert client.status == "running"


def test_a_crashing_file_costs_no_worker_and_no_other_file(client, tmp_path):
    entries = {clip.stem: clip for clip in sorted(DEMO_CORPUS.rglob("*.flac"))[:2]}
    corpus = kaldi_dir(tmp_path / "corpus", entries | {"fatal": "kill -KILL $PPID |"})
    before = client.nthreads()
    data = run(corpus, tmp_path / "out", client=client, allow_commands=True, max_skipped=1)
    assert list(data) == list(entries) and "crashed" in str(data.skipped)
    assert client.nthreads() == before


def test_lost_workers_never_blame_a_file(gated, clean, tmp_path, monkeypatch):
    # Dask now gives a task up at its first lost worker, instead of its fourth.
    monkeypatch.setenv("DASK_DISTRIBUTED__SCHEDULER__ALLOWED_FAILURES", "0")
    with dask_cluster(tmp_path / "dask", workers=0) as cluster:
        worker = cluster.add_worker("--no-nanny")
        arguments = [gated.path, tmp_path / "out", "--scheduler", cluster.address]
        with background_run(tmp_path, *arguments) as job:
            gated.arrival(1, job)
            kill_tree(worker)
            cluster.add_worker("--no-nanny")
            gated.arrival(2, job)
            gated.open()
            job.finish()
    assert_same_data(asrbatch.open(tmp_path / "out"), clean)


def test_ctrl_c_stops_the_running_task(cluster, client, gated, tmp_path):
    arguments = [gated.path, tmp_path / "out", "--scheduler", cluster.address]
    with background_run(tmp_path, *arguments) as job:
        process, _ = gated.arrival(1, job)
        job.process.send_signal(signal.SIGINT)
        job.finish(130)
    wait_until(lambda: has_ended(process) and not on_scheduler(client), "the task to stop", 20)


def test_a_failure_drops_the_other_tasks(client):
    with pytest.raises(ValueError, match="negative"), start_workers(WorkerOptions(), client) as own:
        results = own.map(time.sleep, [-1, 0.5, 0.5, 0.5] * 170)
        list(results)
    wait_until(lambda: not on_scheduler(client), "the tasks to go", 10)


def test_the_scheduler_knows_the_tasks_by_name_and_a_failure_by_its_traceback(client, workers):
    def faulty_step(_):
        raise KeyError("here")

    def errors(dask_scheduler):
        return [kwargs["traceback_text"] for kwargs in dask_scheduler.plugins["errors"].seen]

    class Errors(SchedulerPlugin):
        seen = []

        def transition(self, key, start, finish, *_, **kwargs):
            self.seen += [kwargs] if finish == "erred" and "traceback_text" in kwargs else []

    client.register_plugin(Errors(), name="errors")
    with pytest.raises(KeyError, match="here"):
        tree_reduce(workers, abs, range(3), faulty_step, names=("count-words", "cmvn-merge"))
    assert "faulty_step" in client.run_on_scheduler(errors)[0]
    names = client.run_on_scheduler(lambda dask_scheduler: list(dask_scheduler.task_prefixes))
    assert {"count-words", "cmvn-merge"} <= set(names)


def test_stop_ends_a_wait(workers):
    with ThreadPoolExecutor(1) as thread:
        waiting = thread.submit(workers.call, time.sleep, 600)
        time.sleep(0.3)
        workers.stop()
        assert isinstance(waiting.exception(10), InterruptedError)


def test_the_scheduler_holds_only_a_window_of_a_large_tree(client, workers, monkeypatch):
    monkeypatch.setattr(remote, "_MAX_SENT_BYTES", 100_000)
    shares = [bytes(10_000 + number) for number in range(200)]
    with ThreadPoolExecutor(1) as thread:
        total = thread.submit(tree_reduce, workers, len, shares, sum, operator.neg)
        most = 0
        while not total.done():
            most = max(most, on_scheduler(client))
            time.sleep(0.02)
    assert total.result() == -sum(map(len, shares))
    assert 0 < most < 50


def test_a_tree_survives_the_worker_that_holds_its_results(client, workers, newcomer, tmp_path):
    doomed = newcomer(wrapper=["env", "DOOMED=1"])
    shell = partial(subprocess.check_output, shell=True, cwd=tmp_path)
    wait = 'until [ "$DOOMED" ] || [ -e gate ]; do sleep 0.1; done'
    lines = [f"{wait}; echo {number}" for number in range(30)]

    def holds_results():
        return client.run(
            lambda dask_worker: dask_worker.name == "newcomer" and len(dask_worker.data)
        )

    with ThreadPoolExecutor(1) as thread:
        total = thread.submit(tree_reduce, workers, shell, lines, b"".join, fan_in=32)
        try:
            wait_until(lambda: any(holds_results().values()), "a result on the newcomer")
            kill_tree(doomed)
        finally:
            (tmp_path / "gate").touch()
    assert total.result().split() == [b"%d" % number for number in range(30)]


@pytest.mark.parametrize(
    ("source", "fault"),
    [("__version__ = '0.0.0'", "has asrbatch 0.0.0"), ("raise ImportError", "has no asrbatch")],
)
def test_a_worker_with_another_version_is_named(workers, newcomer, tmp_path, source, fault):
    (tmp_path / "asrbatch.py").write_text(source)
    newcomer(cwd=tmp_path)
    with pytest.raises(AsrbatchError, match=f"worker newcomer at .* {fault}"):
        workers.check(None, [])


def test_a_worker_with_other_folders_is_named_even_if_it_comes_late(workers, newcomer, tmp_path):
    (shared := tmp_path / "shared").mkdir()
    (shared / "a.wav").touch()
    workers.check(str(shared), [str(tmp_path / "missing-everywhere.wav")])
    newcomer(wrapper=hiding(shared))
    with pytest.raises(AsrbatchError, match=f"newcomer .* does not see the same {shared}"):
        list(workers.map(time.sleep, [0.2] * 30))
    with pytest.raises(AsrbatchError, match=f"newcomer .* cannot read {shared}/a.wav"):
        workers.check(None, [str(shared / "a.wav")])


def test_submit_names_a_worker_that_cannot_see_the_out(client, newcomer, tmp_path):
    with pytest.raises(UsageError, match="cannot see memory://"):
        asrbatch.submit(DEMO_CORPUS, f"memory://{tmp_path.name}", client=client)
    newcomer(wrapper=hiding(tmp_path))
    with pytest.raises(AsrbatchError, match="newcomer .* does not see the same"):
        asrbatch.submit(DEMO_CORPUS, tmp_path / "out", client=client)
    assert asrbatch.attach(tmp_path / "out").status == "failed"


def test_a_dry_run_counts_the_workers_that_the_job_would_have(cluster, client, tmp_path):
    corpus = kaldi_dir(tmp_path / "corpus", {"a": "absent.wav"})
    estimate = partial(asrbatch.run, corpus, tmp_path / "out", dry_run=True)
    (tmp_path / "pbs.yaml").write_text("system: pbs\njobs: 5\ncores: 7\nmemory: 8GB\n")
    assert estimate(cluster=tmp_path / "pbs.yaml").workers == 35
    with mock.patch("asrbatch.pipeline.estimate.usable_cores", lambda: 99):
        assert estimate(scheduler=cluster.address).workers == estimate(client=client).workers == 2
    assert "1 listed, 0 to compute, 1 missing or unusable" in str(estimate())


def test_verify_works_on_a_read_only_out(cluster, clean):
    need_namespaces()
    out = clean.generation.out
    frozen = ["unshare", "--mount", "sh", "-c", 'mount --bind -o ro "$0" "$0" && exec "$@"', out]
    subprocess.run(
        [*frozen, *command_line("verify", out, "--scheduler", cluster.address)], check=True
    )


def test_an_adaptive_cluster_of_threads_grows_from_nothing(tmp_path):
    with (
        LocalCluster(n_workers=0, threads_per_worker=1, protocol="tcp://", **PRIVATE) as local,
        Client(local, set_as_default=False) as client,
    ):
        local.adapt(minimum=0, maximum=1, interval="100ms")
        with start_workers(WorkerOptions(), client) as workers:
            workers.check(str(tmp_path), [])
            assert workers.call(os.getpid) != os.getpid()


def test_no_worker_and_then_no_scheduler_are_clear_failures(tmp_path):
    with dask_cluster(tmp_path, workers=0) as cluster:
        with pytest.raises(AsrbatchError, match="no worker for 0.5 s"):
            run(DEMO_CORPUS, tmp_path / "out", scheduler=cluster.address, worker_timeout=0.5)
        with background_run(
            tmp_path, DEMO_CORPUS, tmp_path / "out", "--scheduler", cluster.address
        ) as job:
            wait_until(lambda: list((tmp_path / "out").glob(".check*")), "the job to wait")
            kill_tree(cluster.scheduler)
            assert "went away" in job.finish(1).splitlines()[-1]


def test_mistakes_get_one_line(tmp_path, monkeypatch):
    monkeypatch.setattr(connect, "_CONNECT_S", 0.3)
    nobody = f"{LOOPBACK}:{free_ports(1)[0]}"
    key = write_key(tmp_path / "key.pem")[1]
    (junk := tmp_path / "junk.json").write_text("[]")
    for options, cause in [
        ({"scheduler": nobody}, "no scheduler answers"),
        ({"scheduler": f"http://{nobody}"}, "takes tcp://HOST:PORT"),
        ({"scheduler": ""}, "takes tcp://HOST:PORT"),
        ({"scheduler": tmp_path / "none.json"}, "No such file"),
        ({"scheduler": junk}, "holds no address"),
        ({"scheduler": f"tls://{nobody}"}, "needs a key"),
        ({"scheduler": nobody, "tls_cert": key}, "needs both"),
        ({"scheduler": nobody, "tls_cert": junk, "tls_ca_file": key}, "cannot be used"),
        ({"scheduler": f"tcp://{nobody}", "tls_cert": key, "tls_ca_file": key}, "not encrypted"),
        ({"tls_key": key}, "are for --scheduler"),
    ]:
        with pytest.raises(AsrbatchError, match=cause), start_workers(WorkerOptions(**options)):
            pass
    with pytest.raises(UsageError, match="not str"), start_workers(WorkerOptions(), nobody):
        pass
