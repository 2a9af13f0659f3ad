import os
import tempfile
import textwrap

import pytest

from hotstep.tuning.launcher import Program
from hotstep.tuning.runner import Runner
from hotstep.tuning.trial.orders import Orders


@pytest.fixture
def project(tmp_path, monkeypatch):
    """The working folder. Trials must leave their temporary folder empty."""
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")
    with tempfile.TemporaryDirectory(dir="/tmp") as scratch:
        monkeypatch.setattr("tempfile.tempdir", scratch)
        monkeypatch.setenv("TMPDIR", scratch)
        yield tmp_path / "project"
        assert os.listdir(scratch) == []


@pytest.fixture
def trial(project):
    """Runs a script once, as the scout does unless other orders are given, and gives its Report."""

    def run(script, *arguments, choices=(), limit=120, **orders):
        (project / "script.py").write_text(textwrap.dedent(script))
        with Runner(Program("script.py", list(map(str, arguments))), "tuned.py") as runner:
            return runner.trial(choices, Orders(**{"seconds": 1e9} | orders), limit).report

    return run
