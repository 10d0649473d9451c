"""Finds the real programs and data that tests compare with, and runs the command line."""

import importlib.util
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent
TOOLS = Path(os.environ.get("ASRBATCH_TOOLS", ROOT / ".tools"))
REAL_DATA = Path(os.environ.get("ASRBATCH_DATA", ROOT.parent / "shared" / "data"))
DEMO_CORPUS = ROOT / "demo" / "corpus"


def need(present, what):
    """Skip without `what`, unless every oracle is required, as in CI."""
    if not present:
        required = os.environ.get("ASRBATCH_REQUIRE_ORACLES")
        (pytest.fail if required else pytest.skip)(f"needs {what}")


def need_module(name):
    package = name.partition(".")[0]  # asking for a submodule of an absent package raises
    need(importlib.util.find_spec(package), f"the Python package {package}")
    return importlib.import_module(name)


def need_program(name, tool=""):
    """The path of a program in .tools/TOOL/bin or on PATH."""
    path = shutil.which(name, path=TOOLS / tool / "bin") or shutil.which(name)
    need(path, f"the program {name}")
    return path


def real_data(relative):
    need((REAL_DATA / relative).exists(), f"the real data {relative} (set ASRBATCH_DATA)")
    return REAL_DATA / relative


def kaldi(command, cwd=None, check=True):
    """Run a shell command with Kaldi's programs on PATH."""
    folder = Path(need_program("compute-mfcc-feats", "kaldi")).parent
    environment = {**os.environ, "PATH": f"{os.environ['PATH']}:{folder}", "LC_ALL": "C"}
    done = subprocess.run(
        ["bash", "-o", "pipefail", "-c", command],
        cwd=cwd,
        env=environment,
        capture_output=True,
        text=True,
    )
    assert not check or done.returncode == 0, done.stderr
    return done


def command_line(*arguments):
    return [sys.executable, "-m", "asrbatch", *map(str, arguments)]


def cli(*arguments, status=0, **settings):
    """Run `asrbatch` in its own process, and check its exit status and that nothing crashed."""
    done = subprocess.run(command_line(*arguments), capture_output=True, text=True, **settings)
    assert "Traceback" not in done.stderr, done.stderr
    assert done.returncode == status, done.stderr
    return done
