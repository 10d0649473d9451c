"""Runs each notebook in a real Jupyter kernel, in a folder that holds only demo/."""

import shutil

import pytest

from tests.support import ROOT, need_module

NOTEBOOKS = sorted((ROOT / "notebooks").glob("*.ipynb"))
# A word in a notebook's code, and the optional package that it calls for.
NEEDS = {"torch": "torch", "morpheme": "kiwipiepy"}


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_notebook_runs_and_leaves_nothing_behind(path, tmp_path):
    nbformat, nbclient = need_module("nbformat"), need_module("nbclient")
    notebook = nbformat.read(path, as_version=4)
    nbformat.validate(notebook)
    cells = [cell for cell in notebook.cells if cell.cell_type == "code"]
    assert path.stat().st_size < 400_000, "keep its saved outputs small"
    for word, module in NEEDS.items():
        if any(word in cell.source for cell in cells):
            need_module(module)

    folder = tmp_path / "work"
    shutil.copytree(ROOT / "demo", folder / "demo")
    before = set(folder.rglob("*"))
    nbclient.NotebookClient(notebook, timeout=240).execute(cwd=folder)

    assert set(folder.rglob("*")) == before
    outputs = [output for cell in cells for output in cell.outputs]
    assert outputs
    printed = "".join(output.get("text", "") for output in outputs)
    assert "Traceback" not in printed and "Warning" not in printed, printed


def test_the_notebooks_are_found():
    assert len(NOTEBOOKS) >= 3
