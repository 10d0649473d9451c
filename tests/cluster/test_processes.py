"""Our worker processes, and the two faults of loky's that are the reason for them."""

import os
import subprocess
import sys
import traceback
from unittest import mock

import pytest

from asrbatch import execution
from asrbatch.execution import WorkerDied, WorkerOptions, start_workers
from tests.support import need_module

# As when the kernel ends a process for its memory: between a result's header and its body.
_DIE_WHILE_SENDING = """
import os, signal, sys
def die_while_sending(_=None):
    def watch(frame, event, function):
        if event == "c_return" and function is os.write:
            os.kill(os.getpid(), signal.SIGKILL)
    sys.setprofile(watch)
    return bytes(1 << 20)
"""

_LOKY = """
import concurrent.futures, loky, multiprocessing
multiprocessing.current_process().daemon = True  # as a nanny starts its worker
try:
    loky.ProcessPoolExecutor(1).submit(int)
except AssertionError as refusal:
    print(refusal)
multiprocessing.current_process().daemon = False
pool = loky.ProcessPoolExecutor(1)
pid = pool.submit(os.getpid).result()
dying = pool.submit(die_while_sending)
os.waitpid(pid, 0)
print("hangs" if concurrent.futures.wait([dying], 1).not_done else "notices", flush=True)
os._exit(0)
"""


def test_loky_cannot_start_under_a_nanny_and_hangs_on_half_a_result():
    need_module("loky")
    command = [sys.executable, "-c", _DIE_WHILE_SENDING + _LOKY]
    told = subprocess.run(command, capture_output=True, text=True, timeout=60).stdout
    assert "not allowed to have children" in told and "hangs" in told


def test_half_a_result_is_a_death_and_the_next_task_runs():
    exec(_DIE_WHILE_SENDING, scope := {"__name__": "notebook"})
    with start_workers(WorkerOptions(workers=1)) as workers:
        ((_, result),) = workers.attempt(scope["die_while_sending"], [0])
        assert isinstance(result, WorkerDied)
        assert workers.call(abs, -1) == 1


def test_a_process_lives_across_tasks_and_may_import_pandas():
    need_module("pandas")

    class FromANotebook:
        def __call__(self, value):
            import pandas

            return os.getpid(), int(pandas.Series([value]).sum())

    with start_workers(WorkerOptions(workers=1)) as workers:
        results = [result for _, result in workers.map(FromANotebook(), [1, 2])]
        assert sorted(results) == [(workers.call(os.getpid), value) for value in (1, 2)]


def test_forked_workers_draw_their_own_random_numbers():
    def draw_and_die():
        import numpy.random

        os._exit(numpy.random.randint(1, 256))

    with start_workers(WorkerOptions(workers=1), preload=["numpy.random"]) as workers:
        deaths = {str(death) for _, death in workers.attempt(lambda _: draw_and_die(), range(6))}
    assert len(deaths) > 1


def test_a_failure_keeps_its_traceback():
    def faulty_step():
        raise KeyError("here")

    with start_workers(WorkerOptions(workers=1)) as workers, pytest.raises(KeyError) as failure:
        workers.call(faulty_step)
    assert traceback.extract_tb(failure.tb)[-1].name == "faulty_step"


@pytest.mark.parametrize(("limit", "count"), [("max", 4), (str(1 << 30), 2), ("1", 1)])
def test_the_default_count_fits_a_containers_limits(tmp_path, monkeypatch, limit, count):
    (tmp_path / "memory.max").write_text(f"{limit}\n")
    monkeypatch.setattr(execution, "_MEMORY_LIMITS", [tmp_path / "memory.max"])
    with mock.patch("dask.system.cpu_count", lambda: 4):
        assert execution.usable_cores() == count
