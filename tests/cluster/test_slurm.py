"""--cluster on a real one-node Slurm."""

import re
import shutil
import signal
import stat
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest

import asrbatch
from tests.cluster.common import background_run, need_jobqueue, one_node_slurm
from tests.pipeline.common import assert_same_data
from tests.servers import wait_until
from tests.support import DEMO_CORPUS, ROOT


@pytest.fixture(scope="module")
def slurm():
    need_jobqueue()
    with tempfile.TemporaryDirectory() as name:  # munge refuses pytest's private folders
        Path(name).chmod(0o755)
        with one_node_slurm(Path(name)) as started:
            yield started


@contextmanager
def run_on(slurm, folder, corpus, **keys):
    keys = {"system": "slurm", "cores": 1, "memory": "1GB", "interface": "lo", **keys}
    keys["shared_temp_directory"] = folder
    (folder / "cluster.yaml").write_text("".join(f"{k}: {v}\n" for k, v in keys.items()))
    arguments = [corpus, folder / "out", "--cluster", folder / "cluster.yaml"]
    settings = {"wrapper": slurm.host.wrapper, "env": slurm.environment, "cwd": folder}
    with background_run(folder, *arguments, **settings) as job:
        yield job


def key_folders(folder):
    return list(folder.glob(".asrbatch-cluster-*"))


_GREET = """
import socket, sys
for port in sys.argv[1:]:
    with socket.create_connection(("127.0.0.1", int(port))) as connection:
        connection.sendall(b"GET / HTTP/1.0\\r\\n\\r\\n")
        try:
            assert connection.recv(1) in (b"", b"\\x15"), port  # silence, or a TLS alert
        except ConnectionResetError:
            pass
"""


def test_a_cancelled_job_is_replaced_and_nothing_is_open_or_left(slurm, gated, clean, tmp_path):
    with run_on(slurm, tmp_path, gated.path, jobs=2) as job:
        process, victim = gated.arrival(1, job)
        assert "asrbatch-numba-" in psutil.Process(process).environ()["NUMBA_CACHE_DIR"]
        (keys,) = key_folders(tmp_path)
        assert stat.S_IMODE(keys.stat().st_mode) == 0o700
        assert stat.S_IMODE((keys / "key.pem").stat().st_mode) == 0o600

        def ports():
            lines = [line for line in slurm.run("ss -Hltnp").splitlines() if "slurm" not in line]
            return [re.search(r":(\d+) ", line)[1] for line in lines] if len(lines) >= 3 else None

        listening = wait_until(ports, "the scheduler and both workers")
        assert len(listening) == 3
        (tmp_path / "greet.py").write_text(_GREET)
        slurm.run(f"{sys.executable} {tmp_path}/greet.py {' '.join(listening)}")

        before = slurm.jobs()
        slurm.run(f"scancel {victim}")
        assert gated.arrival(2, job)[1] != victim
        wait_until(lambda: set(slurm.jobs()) - set(before), "a replacement")
        gated.open()
        job.finish()
    assert_same_data(asrbatch.open(tmp_path / "out"), clean)
    assert not key_folders(tmp_path)
    wait_until(lambda: not slurm.jobs(), "the jobs to end", 30)


def test_a_job_that_is_cancelled_while_it_waits_is_replaced(slurm, tmp_path):
    with run_on(slurm, tmp_path, DEMO_CORPUS, job_extra_directives="--hold") as job:
        (first,) = wait_until(slurm.jobs, "a waiting job")
        slurm.run(f"scancel {first}")
        wait_until(lambda: set(slurm.jobs()) - {first}, "a replacement")
        job.process.send_signal(signal.SIGINT)
        job.finish(130)
    assert not key_folders(tmp_path) and not slurm.jobs()


@pytest.mark.parametrize(("ending", "status"), [(signal.SIGKILL, -9), (signal.SIGINT, 130)])
def test_an_ended_client_leaves_no_job_and_no_key(slurm, tmp_path, ending, status):
    with run_on(slurm, tmp_path, DEMO_CORPUS, jobs=3, job_script_prologue="sleep 600") as job:
        wait_until(lambda: len(slurm.jobs()) == 3, "two running jobs and a waiting one")
        wait_until(
            lambda: (
                not any(
                    child.name() == "sbatch" for child in psutil.Process(job.process.pid).children()
                )
            ),
            "the last submission",
        )
        job.process.send_signal(ending)
        job.finish(status)
    wait_until(lambda: not slurm.jobs() and not key_folders(tmp_path), "the cleaning up", 30)


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"python": "/no/such/python", "jobs": 3}, "/no/such/python: No such file"),
        ({"queue": "absent"}, "nvalid partition"),
    ],
)
def test_jobs_that_cannot_start_end_the_run(slurm, tmp_path, keys, cause):
    with run_on(slurm, tmp_path, DEMO_CORPUS, **keys) as job:
        message = job.finish(1).splitlines()[-1]
    assert "jobs in a row gave no worker" in message and cause in message
    assert not key_folders(tmp_path) and not slurm.jobs()


def test_the_sbatch_script_runs_the_whole_job(slurm, tmp_path):
    script = shutil.copy(ROOT / "cluster" / "run.sbatch", tmp_path)
    slurm.run(
        f"cd {tmp_path}; PATH={Path(sys.executable).parent}:$PATH "
        f"sbatch --cpus-per-task=1 --mem=1G {script} {DEMO_CORPUS} out"
    )
    wait_until(lambda: not slurm.jobs(), "the job")
    assert len(asrbatch.open(tmp_path / "out")) == len(list(DEMO_CORPUS.rglob("*.flac")))
