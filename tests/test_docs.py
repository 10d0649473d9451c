"""Runs the examples in the README and the manual, and follows their links."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import DEMO_CORPUS, ROOT, need_module

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^(<!-- not run -->\n)?```(sh|python)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def examples(page):
    return [(kind, code) for unrun, kind, code in BLOCK.findall(page.read_text()) if not unrun]


@pytest.mark.parametrize("page", list(filter(examples, PAGES)), ids=lambda page: page.name)
def test_examples_run(page, tmp_path):
    shutil.copytree(DEMO_CORPUS, tmp_path / "demo" / "corpus")
    script = []
    for kind, code in examples(page):
        for module in {"torch", "lhotse", "transformers"} & set(
            re.findall(r"(?:import|from) (\w+)", code)
        ):
            need_module(module)
        shell = f"__import__('subprocess').run(['bash', '-e', '-c', {code!r}], check=True)"
        script.append(code if kind == "python" else shell)
    (tmp_path / "examples.py").write_text("\n".join(script))
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    done = subprocess.run(
        [sys.executable, "examples.py"],
        cwd=tmp_path,
        env=os.environ | {"PATH": path},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`]*`", "", page.read_text(), flags=re.DOTALL)
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings]
