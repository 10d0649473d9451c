"""A user's installation: what it requires, and a new environment with no extras."""

import os
import shutil
import subprocess
import sys
import tomllib

import pytest
from packaging.requirements import Requirement

from tests.support import DEMO_CORPUS, ROOT, need

AS_ON_WINDOWS = """
import argparse, logging, sys
sys.platform, sys.modules["fcntl"] = "win32", None
import asrbatch, asrbatch.cli
"""


def test_the_requirements_allow_what_works_and_nothing_else():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    core = {one.name: one.specifier for one in map(Requirement, project["dependencies"])}
    assert "1.9.0" not in core["google-crc32c"]
    assert "0.22.1" in core["tokenizers"]  # transformers 4.57 takes no later series
    assert "protobuf" not in core
    extras = project["optional-dependencies"]
    optional = [line for name in extras.keys() - {"all", "dev", "peers"} for line in extras[name]]
    assert all(">=" in line for line in project["dependencies"] + optional)


def test_windows_gets_one_line_that_names_wsl():
    def on_windows(code):
        words = [sys.executable, "-c", AS_ON_WINDOWS + code]
        return subprocess.run(words, cwd=ROOT, capture_output=True, text=True)

    done = on_windows("sys.exit(asrbatch.cli.main(['run', 'corpus', 'out']))")
    assert done.returncode == 1 and done.stderr.count("\n") == 1 and "WSL" in done.stderr
    assert "WSL" in on_windows("asrbatch.open").stderr.splitlines()[-1]


@pytest.mark.timeout(900)
def test_a_wheel_and_a_git_url_each_run_the_main_job(tmp_path):
    need(os.environ.get("ASRBATCH_REQUIRE_ORACLES"), "ASRBATCH_REQUIRE_ORACLES=1: it downloads")

    def call(*words):
        done = subprocess.run(words, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done

    call(sys.executable, "-m", "build", "--wheel", "--outdir", "dist", ROOT)
    shutil.copytree(DEMO_CORPUS, tmp_path / "corpus")
    call(sys.executable, "-m", "venv", "env")
    pip = ["env/bin/python", "-m", "pip"]
    for number, source in enumerate([*tmp_path.glob("dist/*.whl"), f"git+file://{ROOT}"]):
        call(*pip, "install", "--no-compile", source)
        assert "28 written" in call("env/bin/asrbatch", "run", "corpus", f"out{number}").stderr
        call("env/bin/asrbatch", "report", f"out{number}")
        reading = f"import asrbatch; print(asrbatch.open('out{number}').normalized.to_dask().shape)"
        assert call("env/bin/python", "-c", reading).stdout == "(5366, 143)\n"
        call(*pip, "uninstall", "--yes", "asrbatch")
    assert number == 1
