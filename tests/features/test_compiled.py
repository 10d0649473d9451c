"""The cache of compiled code, on a small package made for the purpose."""

import os
import subprocess
import sys

import pytest

from tests.support import ROOT

INNER = "from asrbatch.compiled import helper\n@helper\ndef factor():\n    return {}\n"
OUTER = """
from asrbatch.compiled import compiled
from sample.inner import factor
@compiled
def scale(x):
    return x * factor()
"""
REPORT = "from sample.outer import scale; print(scale(10), len(scale.stats.cache_hits))"


@pytest.fixture
def package(tmp_path):
    (tmp_path / "sample").mkdir()
    (tmp_path / "sample/inner.py").write_text(INNER.format(2))
    (tmp_path / "sample/outer.py").write_text(OUTER)
    return tmp_path / "sample"


def result_and_hits(package, setup="", **environment):
    environment = os.environ | {"PYTHONPATH": str(ROOT), "NUMBA_CACHE_DIR": ""} | environment
    command = [sys.executable, "-B", "-c", setup + REPORT]
    printed = subprocess.check_output(command, cwd=package.parent, env=environment)
    return tuple(map(int, printed.split()))


def test_cache_follows_inlined_files_and_survives_damage(package):
    assert result_and_hits(package) == (20, 0)
    (package / "inner.py").write_text(INNER.format(3))
    assert result_and_hits(package) == (30, 0)
    for path in package.glob("__pycache__/*.nb?"):
        path.write_bytes(path.read_bytes()[:20])
    assert result_and_hits(package) == (30, 0)
    assert result_and_hits(package) == (30, 1)


@pytest.mark.parametrize(
    "name", ["IndexDataCacheFile", "Cache._load_overload", "Cache.save_overload"]
)
def test_a_numba_without_the_private_names_compiles_each_time(package, name):
    setup = f"import numba; del numba.core.caching.{name}; "
    assert [result_and_hits(package, setup) for _ in range(2)] == [(20, 0), (20, 0)]


def test_no_folder_is_writable(package):
    blocker = package / "__pycache__"
    blocker.touch()  # Even root cannot make a folder where a file is.
    assert result_and_hits(package, HOME=str(blocker), XDG_CACHE_HOME=str(blocker)) == (20, 0)
    assert not list(package.parent.rglob("*.nbc"))
