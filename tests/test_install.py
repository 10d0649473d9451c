"""A user's installation: a new environment outside the checkout, with no extras."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.support import DEMO_CORPUS, ROOT, need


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
