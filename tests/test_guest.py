"""A run leaves the process that called it as it found it."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.cluster.common import need_jobqueue, one_node_slurm
from tests.servers import dask_cluster
from tests.support import DEMO_CORPUS

# Libraries add loggers and warning filters of their own when they are imported, so these load
# first. dask-jobqueue does not: it would replace the Ctrl-C handler.
_HOST = """
import gc, json, logging, os, signal, sys, threading, time, warnings
import dask.local, distributed, numba, pyarrow.compute, zarr

def state(names=tuple(logging.root.manager.loggerDict)):
    loggers = [logging.root, *map(logging.getLogger, names)]
    return {
        "loggers": [(log.name, log.level, log.disabled, log.propagate) for log in loggers],
        "handlers": [(handler, handler.level) for log in loggers for handler in log.handlers],
        "logging.disable": logging.root.manager.disable,
        "signals": [signal.signal, *map(signal.getsignal, signal.valid_signals())],
        "warnings": [warnings.showwarning, *warnings.filters],
        "environment": dict(os.environ),
        "importers": [each for each in sys.meta_path if type(each).__module__ != "six"],
        "collector": gc.get_threshold(),
    }

def compare(skip=None):
    for name, now in state().items():
        if name != skip and now != before[name]:
            changed[name] = repr([each for each in now if each not in before[name]])

def watch():
    while True:
        compare(skip="warnings")  # Numba changes them for a moment while it compiles
        time.sleep(0.05)

before, changed = state(), {}
threading.Thread(target=watch, daemon=True).start()
import asrbatch
for number, options in enumerate(json.loads(sys.argv[2])):
    assert len(asrbatch.run(sys.argv[1], f"{sys.argv[3]}/out{number}", quiet=True, **options)) == 7
compare()
assert not changed, changed
"""


def run_in_a_host(folder, places, wrapper=(), **settings):
    command = [sys.executable, "-c", _HOST, DEMO_CORPUS / "en1", json.dumps(places), folder]
    done = subprocess.run([*wrapper, *command], capture_output=True, text=True, **settings)
    assert done.returncode == 0 and not done.stderr, done.stderr


def test_on_threads_processes_and_a_scheduler(tmp_path):
    with dask_cluster(tmp_path / "dask", workers=1) as cluster:
        run_in_a_host(tmp_path, [{}, {"workers": 2}, {"scheduler": cluster.address}])


def test_on_slurm(tmp_path):
    need_jobqueue()
    (path := tmp_path / "cluster.yaml").write_text(
        f"system: slurm\ncores: 1\nmemory: 1GB\ninterface: lo\nshared_temp_directory: {tmp_path}"
    )
    with tempfile.TemporaryDirectory() as name:  # munge refuses pytest's private folders
        Path(name).chmod(0o755)
        with one_node_slurm(Path(name)) as slurm:
            places = [{"cluster": str(path)}]
            run_in_a_host(tmp_path, places, slurm.host.wrapper, env=slurm.environment)
