"""What editors, type checkers and `help` know of the package."""

import inspect
import os
import pydoc
import re
import subprocess
import sys
import zipfile

import jedi
import pytest

import asrbatch
from asrbatch.public.options import GROUPS, options_of
from tests.support import ROOT, cli
from tools.write_stub import STUB, stub_text

SCRIPT = """
from pathlib import Path
import asrbatch

data: asrbatch.Dataset = asrbatch.run(
    "corpus", Path("out"), features=asrbatch.Fbank(num_mel_bins=80), splice=3, speed=[0.9, 1.1],
    max_removed=21, max_skipped="1%", reserved={"<blank>": 0}, config=Path("a.conf"), dither=None,
)
asrbatch.run("dev", "dev-out", like=data, preset="wenet")
reveal_type(asrbatch.open("out")["id"])
reveal_type(data.normalized.subset(speakers="a"))
reveal_type(data.recipe)
reveal_type(asrbatch.run("corpus", "out", dry_run=True))
reveal_type(asrbatch.submit("corpus", "out", workers=2).result())
asrbatch.run("corpus", "out", num_mel_bin=80)  # wrong
asrbatch.run("corpus", "out", num_mel_bins="many")  # wrong
asrbatch.export(data, "kaldi", "dest", splice=3)  # wrong
asrbatch.opne("out")  # wrong
"""
# Reading the other libraries' sources would take mypy most of a minute.
MYPY_INI = """
[mypy]
strict = true
follow_imports = skip
[mypy-asrbatch.*,numpy.*]
follow_imports = normal
"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A built wheel, unpacked as an installer would."""
    folder = tmp_path_factory.mktemp("wheel")
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder]
    subprocess.run(build, cwd=ROOT, check=True, capture_output=True)
    with zipfile.ZipFile(next(folder.glob("*.whl"))) as wheel:
        assert "asrbatch/py.typed" in wheel.namelist()
        wheel.extractall(folder / "site")
    return folder / "site"


def test_the_stub_is_current():
    assert STUB.read_text("utf-8") == stub_text(), "run: python tools/write_stub.py"


def test_mypy_checks_a_users_script(site, tmp_path):
    (tmp_path / "train.py").write_text(SCRIPT)
    (tmp_path / "mypy.ini").write_text(MYPY_INI)
    told = subprocess.run(
        [sys.executable, "-m", "mypy", "train.py"],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(site)},
        capture_output=True,
        text=True,
    ).stdout
    wrong = {n for n, line in enumerate(SCRIPT.splitlines(), 1) if line.endswith("# wrong")}
    assert {int(n) for n in re.findall(r":(\d+): error", told)} == wrong, told
    revealed = re.findall(r'Revealed type is "[\w.]*\.(\w+)', told)
    assert revealed == ["ndarray", "View", "Recipe", "Estimate", "Dataset"], told


def test_jedi_completes_a_users_script(site, tmp_path, monkeypatch):
    monkeypatch.setattr(jedi.settings, "cache_directory", str(tmp_path / "cache"))
    others = [path for path in sys.path if path and not os.path.exists(f"{path}/asrbatch")]
    project = jedi.Project(tmp_path, sys_path=[str(site), *others], smart_sys_path=False)

    def script(code):
        return jedi.Script(f"import asrbatch\n{code}", path=tmp_path / "train.py", project=project)

    def completed(code):
        return {one.name for one in script(code).complete()}

    assert all(one.module_path.is_relative_to(site) for one in script("asrbatch").infer())
    assert completed("asrbatch.") >= set(asrbatch.__all__)
    assert completed("asrbatch.run('corpus', 'out', ") >= {f"{n}=" for n in options_of("run")}
    assert "normalized" in completed("asrbatch.run('corpus', 'out').")
    assert [one.name for one in script("x = asrbatch.open('out')['id']\nx").infer()] == ["ndarray"]


@pytest.mark.parametrize("name", GROUPS)
def test_help_lists_each_option_once(name):
    function = getattr(asrbatch, name)
    text = pydoc.render_doc(getattr(asrbatch, name), renderer=pydoc.plaintext)
    assert text.count("workers: local worker processes") == 1
    for option in options_of(name):
        assert re.search(rf"^ +{option}\b(?: \([^)]*\))?:\s+\S", text, re.MULTILINE)
        assert option in inspect.signature(function).parameters


@pytest.mark.parametrize("command", ["run", "export", "verify"])
def test_each_flag_is_a_keyword(command):
    flags = set(re.findall(r"^  --([\w-]+)", cli(command, "--help").stdout, re.MULTILINE))
    keywords = inspect.signature(getattr(asrbatch, command)).parameters
    assert flags and flags <= {name.replace("_", "-") for name in keywords}


def test_importing_the_package_loads_no_library():
    code = "import sys, asrbatch; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True).split()
    assert not {"numpy", "dask", "asrbatch.public.options"} & set(loaded)
