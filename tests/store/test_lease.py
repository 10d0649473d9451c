import errno
import json
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import pytest

import asrbatch
from asrbatch import files
from asrbatch.store import lease
from asrbatch.store.summary import describe_out
from tests.pipeline.common import run, wait_for
from tests.support import DEMO_CORPUS


def leave_lease(out, silent_for, clock_lead=0):
    """As a run on another host leaves it, whether that run lives or not."""
    now = time.time()
    held = {"state": "running", "cause": None, "token": "theirs", "progress": {}}
    held |= {"host": "elsewhere/1", "pid": 1, "started": now - 999, "heartbeat": now + clock_lead}
    (out / ".leases").mkdir(parents=True, exist_ok=True)
    (out / ".leases" / "7.json").write_text(json.dumps(held))
    os.utime(out / ".leases" / "7.json", (now - silent_for,) * 2)


def test_another_hosts_run_holds_the_out_until_its_heartbeat_lapses(tmp_path):
    leave_lease(tmp_path, silent_for=lease.LAPSE_S - 20)
    with pytest.raises(asrbatch.AsrbatchError, match="busy.*elsewhere"):
        run(DEMO_CORPUS, tmp_path)
    leave_lease(tmp_path, silent_for=lease.LAPSE_S + 1)
    assert len(run(DEMO_CORPUS, tmp_path)) == 28


def test_a_run_that_was_taken_over_cannot_commit(tmp_path):
    with lease.Lease(str(tmp_path)) as ours:
        leave_lease(tmp_path, silent_for=0)
        with pytest.raises(asrbatch.AsrbatchError, match="took it over"):
            ours.confirm()
    assert lease.latest_run(str(tmp_path))["token"] == "theirs"


def test_of_runs_that_start_together_one_wins(tmp_path):
    for attempt in range(10):
        with ExitStack() as held, ThreadPoolExecutor(6) as threads:

            def take(_, out=str(tmp_path / str(attempt))):
                with suppress(asrbatch.AsrbatchError):
                    return held.enter_context(lease.Lease(out))

            assert len(list(filter(None, threads.map(take, range(6))))) == 1


@pytest.mark.parametrize("content", ["", "[]", "{}"])
def test_a_damaged_lease_holds_nothing(tmp_path, content):
    (tmp_path / ".leases").mkdir()
    (tmp_path / ".leases" / "9.json").write_text(content)
    assert len(run(DEMO_CORPUS, tmp_path)) == 28


def test_cleaning_does_not_hide_how_the_last_job_ended(tmp_path):
    run(DEMO_CORPUS, tmp_path)
    with pytest.raises(asrbatch.AsrbatchError, match="no tokenizer"):
        run(DEMO_CORPUS, tmp_path, vocab_size=5)
    asrbatch.clean(tmp_path)
    assert asrbatch.attach(tmp_path).status == "failed"
    assert "its last run failed" in describe_out(str(tmp_path))


def test_leases_do_not_pile_up(tmp_path, monkeypatch):
    monkeypatch.setattr(lease, "_LEASES_KEPT", 2)
    for _ in range(5):
        with lease.Lease(str(tmp_path)):
            pass
    assert sorted(path.stem for path in (tmp_path / ".leases").iterdir()) == ["3", "4", "5"]


def test_ctrl_c_does_not_wait_for_a_store_that_is_down(tmp_path, monkeypatch):
    attempts = []

    def fail(*_):
        attempts.append(threading.current_thread())
        raise OSError(errno.EIO, "Input/output error")

    monkeypatch.setattr(lease, "HEARTBEAT_S", 0.01)
    with pytest.raises(KeyboardInterrupt), lease.Lease(str(tmp_path)):
        monkeypatch.setattr(os, "replace", fail)
        wait_for(lambda: attempts)
        raise KeyboardInterrupt
    assert attempts.count(threading.current_thread()) == 1
    assert len(attempts) < len(files.RETRY_DELAYS_S)


@pytest.mark.parametrize("successor", ["run", "clean"])
@pytest.mark.parametrize("frozen_at", ["current.json", "utterances.parquet"])
def test_a_run_frozen_while_it_commits_changes_nothing_later(
    tmp_path, monkeypatch, successor, frozen_at
):
    out, replace, theirs = tmp_path / "out", os.replace, []
    run(DEMO_CORPUS, out)

    def freeze(source, target):
        if target == str(out / frozen_at):
            monkeypatch.setattr(os, "replace", replace)
            with monkeypatch.context() as later:
                later.setattr(lease, "LAPSE_S", -1)
                if successor == "run":
                    run(DEMO_CORPUS, out, vocab_size=190, speed=1)
                asrbatch.clean(out)
            theirs.append(asrbatch.open(out).generation.name)
        replace(source, target)

    monkeypatch.setattr(os, "replace", freeze)
    with pytest.raises(asrbatch.AsrbatchError, match="took it over"):
        run(DEMO_CORPUS, out, vocab_size=180, speed=0.9)
    assert [asrbatch.open(out).generation.name] == theirs
    if (successor, frozen_at) != ("clean", "utterances.parquet"):  # only a run restores copies
        assert asrbatch.verify(out) == []


@pytest.mark.parametrize("lead", [-3600, 3600])
def test_no_hosts_clock_decides_whether_a_lease_has_lapsed(tmp_path, monkeypatch, lead):
    leave_lease(tmp_path / "alive", silent_for=5, clock_lead=lead)
    leave_lease(tmp_path / "dead", silent_for=lease.LAPSE_S + 5, clock_lead=lead)
    true_time = time.time
    monkeypatch.setattr(time, "time", lambda: true_time() - lead)
    assert lease.latest_run(str(tmp_path / "alive"))["state"] == "running"
    assert lease.latest_run(str(tmp_path / "dead"))["state"] == "died"


def test_a_remote_lease_is_seldom_rewritten_and_still_cancelled_at_once(monkeypatch):
    monkeypatch.setattr(lease, "HEARTBEAT_S", 0.01)
    out, stopped = f"memory://{os.urandom(4).hex()}", threading.Event()
    with lease.Lease(out) as held:
        held.on_cancel = stopped.set
        first = lease.latest_run(out)["heartbeat"]
        lease.request_cancel(out, held.token)
        assert stopped.wait(10)
        assert lease.latest_run(out)["heartbeat"] == first


def test_died_is_final(tmp_path):
    def restart(out):
        with lease.Lease(out, "theirs") as again:
            again.confirm()

    leave_lease(tmp_path, silent_for=lease.LAPSE_S + 1)
    assert asrbatch.attach(tmp_path).status == "died"
    leave_lease(tmp_path, silent_for=0)  # it wakes
    assert asrbatch.attach(tmp_path).status == "died"
    with pytest.raises(asrbatch.AsrbatchError, match="dead"):
        restart(str(tmp_path))
    assert asrbatch.attach(tmp_path).status == "died"
