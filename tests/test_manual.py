"""Runs every `sh` and `python` block of the manual, a page at a time, beside the examples."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.shared_files import EXAMPLES, ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(sh|python)\n(.*?)^```", re.MULTILINE | re.DOTALL)
# These would run this test again. test_install.py and CI itself cover them.
SETS_UP = re.compile(r"^(make|pip install) .*\n", re.MULTILINE)


def programs(text):
    """In order. A page's Python blocks share their names, so they run as one program."""
    found, python = [], None
    for language, code in BLOCK.findall(text):
        if language == "sh":
            found.append(["bash", "-euo", "pipefail", "-c", SETS_UP.sub("", code)])
        elif python is None:
            found.append(python := [sys.executable, "-c", code])
        else:
            python[-1] += code
            found.append(found.pop(found.index(python)))
    return found


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_example_runs(page, tmp_path):
    shutil.copytree(EXAMPLES, tmp_path / "examples")
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    environment = {**os.environ, "PATH": path}
    for command in programs(page.read_text()):
        done = subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True
        )
        assert done.returncode == 0, f"{command[-1]}\n{done.stderr}"
        assert "Traceback" not in done.stderr, done.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    targets = re.findall(r"\]\(([^)#:]+)(?:#[^)]*)?\)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in readme] == []
